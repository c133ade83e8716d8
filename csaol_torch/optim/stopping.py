"""Rules that end a stochastic descent."""

from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from ..tensors import require_positive


class RelativeVariation:
    """The paper's rule (13): stop when |φ − φ̄| / φ̄ < `threshold`.

    φ is the mean of all costs so far, and φ̄ the mean of the last `window` values of φ. The rule
    holds trivially at the first step, so it waits for a full window. Call it with each step's cost.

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

    A random walk covers a squared distance equal to the sum of its squared steps, and a drift covers
    more. Filters that stay well below that are held in a minimum and shaken by the batches. This
    test needs no scale, and sees progress that is far below the noise of the cost.
    """

    anchor: Tensor
    travel_before: float = 0.0
    rounds: int = 0

    SETTLED = 0.01
    FACTOR = 0.5
    TOLERANCE = 0.01

    def settled(self, point: Tensor, travel: float, rows: int) -> tuple[bool, bool]:
        """Whether to lower the step size, and whether to stop, given the squared steps so far."""
        distance = float(torch.dist(point, self.anchor)) ** 2
        if distance > self.SETTLED * (travel - self.travel_before):
            return False, False
        self.anchor, self.travel_before = point.clone(), travel
        self.rounds += 1
        return True, distance < rows * self.TOLERANCE**2
