"""The weights that did best on held-out data."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn


class Best:
    """`scores` has each step after the start, and what `score()` gave there.

    `on_score` is called with each such pair, and with that of the start too.
    """

    def __init__(
        self,
        net: nn.Module,
        score: Callable[[], float],
        on_score: Callable[[int, float], Any] | None = None,
    ) -> None:
        self.net, self.score, self.on_score = net, score, on_score
        self.scores: list[tuple[int, float]] = []
        self.step, self.value = 0, -math.inf
        self.weights: list[Tensor] = []

    def consider(self, step: int) -> float:
        value = self.score()
        self.scores += [(step, value)] * (step > 0)
        if self.on_score:
            self.on_score(step, value)
        if value >= self.value:
            self.step, self.value = step, value
            self.weights = [tensor.clone() for tensor in self.net.state_dict().values()]
        return value

    def restore(self, last: int) -> int:
        """Give the network the best weights, and return their step."""
        if not self.weights:
            return last
        self.net.load_state_dict(dict(zip(self.net.state_dict(), self.weights, strict=True)))
        if self.step == 0:
            warnings.warn(
                "no step did better on held-out data, so the weights are as they were", stacklevel=3
            )
        return self.step

    def state(self) -> dict[str, Any]:
        best = [self.step, self.value, self.weights] if self.weights else None
        return {"validation": self.scores, "best": best}

    def load(self, state: dict[str, Any]) -> None:
        self.scores = [tuple(pair) for pair in state["validation"]]
        self.step, self.value, self.weights = state.get("best") or (0, -math.inf, [])
