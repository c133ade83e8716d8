"""Rules that end a stochastic descent."""

from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.tensors import require_positive


class RelativeVariation:
    """The paper's stopping rule (13), on the relative variation of the cost's running mean.

    Call it with each step's cost; it returns True when |φ − φ̄| / φ̄ < `threshold`. φ is the mean
    of all costs so far, and φ̄ the mean of its values in the last `window` steps. The rule holds
    trivially at the first step, so it waits for a full window.

    >>> stop = RelativeVariation(window=3)
    >>> [stop(10.0) for _ in range(3)]
    [False, False, True]
    """

    def __init__(self, *, window: int = 200, threshold: float = 5e-5) -> None:
        require_positive(window=window, threshold=threshold)
        self.threshold, self.count, self.mean = threshold, 0, 0.0
        self.means: deque[float] = deque(maxlen=window)

    def __call__(self, cost: float) -> bool:
        self.count += 1
        self.mean += (float(cost) - self.mean) / self.count
        self.means.append(self.mean)
        average = sum(self.means) / len(self.means)
        full = len(self.means) == self.means.maxlen
        return full and abs(self.mean - average) < self.threshold * abs(average)


@dataclass
class Annealing:
    """Lower the step size whenever the filters only jitter, and stop when the jitter is small.

    It compares the filters' moves over two successive spans of steps. A drift continues its move,
    while filters that are held in a minimum and shaken by the batches take half of it back. This
    test needs no scale, and sees progress that is far below the noise of the cost.
    """

    anchor: Tensor
    move: Tensor | None = None
    span: int = 300
    due: int = 300
    returns: int = 0

    RETURNING = -0.2
    PATIENCE = 2
    FACTOR = 0.5
    GROWTH = 1.3
    TOLERANCE = 0.015

    def settled(self, point: Tensor, step: int, rows: int) -> tuple[bool, bool]:
        """Whether to lower the step size, and whether to stop, after `step` steps."""
        if step < self.due:
            return False, False
        before, self.move, self.anchor = self.move, point - self.anchor, point.clone()
        cosine = 1.0 if before is None else float(torch.cosine_similarity(before, self.move, 0))
        still = float(self.move.square().mean()) * len(point) < rows * self.TOLERANCE**2
        self.returns = self.returns + 1 if cosine < self.RETURNING or not self.move.any() else 0
        lower = self.returns >= self.PATIENCE
        if lower:
            self.span, self.move, self.returns = round(self.span * self.GROWTH), None, 0
        self.due = step + self.span
        return lower, lower and still
