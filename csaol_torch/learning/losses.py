"""The losses of a run. They stay on their device until they are wanted, so a GPU never waits."""

import math

import torch
from torch import Tensor


class Losses:
    def __init__(self, known: list[float]) -> None:
        self._known, self._waiting = known, list[Tensor]()

    def __len__(self) -> int:
        return len(self._known) + len(self._waiting)

    def add(self, loss: Tensor) -> None:
        self._waiting.append(loss)

    def read(self) -> list[float]:
        """All of them, if they are finite."""
        if self._waiting:
            new, self._waiting = torch.stack(self._waiting).tolist(), []
            if not all(map(math.isfinite, new)):
                raise ValueError("the loss is not finite; lower lr, or check the images and sigma")
            self._known += new
        return self._known
