"""The weights that did best on held-out data."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..nn.swamped import locally
from .validation import Metric, Score


class Best:
    """`scores` has each step after the start, and the figure in dB, where `score()` gave one.

    `on_score` is called with each such pair, and with that of the start too.
    """

    def __init__(
        self,
        net: nn.Module,
        score: Callable[[], Score],
        metric: Metric,
        on_score: Callable[[int, float], Any] | None = None,
    ) -> None:
        self.net, self.score, self.metric, self.on_score = net, score, metric, on_score
        self.scores: list[tuple[int, float]] = []
        self.step, self.value = 0, -math.inf
        self.weights: list[Tensor] = []

    def consider(self, step: int) -> float | None:
        with locally():
            merit, decibels = self.score()
        if decibels is not None:
            self.scores += [(step, decibels)] * (step > 0)
            if self.on_score:
                self.on_score(step, decibels)
        if merit >= self.value:
            self.step, self.value, self.weights = step, merit, self._copied()
        return decibels

    def _copied(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self.net.state_dict().values()]

    def _give(self, weights: list[Tensor]) -> None:
        self.net.load_state_dict(dict(zip(self.net.state_dict(), weights, strict=True)))

    def restore(self, last: int) -> int:
        """Give the network the best weights, and return their step."""
        if not self.weights:
            return last
        self._give(self.weights)
        if self.step == 0:
            warnings.warn(
                "no step did better on held-out data, so the weights are as they were", stacklevel=3
            )
        return self.step

    def state(self) -> dict[str, Any]:
        best = [self.step, self.value, self.weights] if self.weights else None
        return {"validation": self.scores, "best": best, "metric": self.metric}

    def load(self, state: dict[str, Any]) -> None:
        self.scores = [tuple(pair) for pair in state["validation"]]
        self.step, self.value, self.weights = state.get("best") or (0, -math.inf, [])
        if state.get("metric", "gain") != self.metric:  # an earlier version's scores do not compare
            self.scores, self.value = [], -math.inf
            if self.weights:
                current = self._copied()
                self._give(self.weights)
                self.consider(self.step)
                self._give(current)
