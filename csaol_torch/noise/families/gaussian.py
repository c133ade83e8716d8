"""Noise of one strength at every brightness."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...core.tensors import require_non_negative
from ..bins import Bins
from ..family import Family


@dataclass(frozen=True)
class Gaussian(Family):
    """With `sigma` = 0, the channel has no noise."""

    name = "gaussian"
    penalty = 0.0
    sigma: float

    def __post_init__(self) -> None:
        require_non_negative(sigma=self.sigma)

    @classmethod
    def fit(cls, bins: Bins) -> tuple[Self, float]:
        _, level, cost = bins.best(np.ones((1, len(bins.means))))
        return cls(level**0.5), cost

    @classmethod
    def from_sigma(cls, sigma: float) -> Self:
        return cls(sigma)

    @property
    def noiseless(self) -> bool:
        return self.sigma == 0

    def deviation(self, clean: Tensor) -> Tensor:
        return torch.full_like(clean, self.sigma)

    def stabilize(self, noisy: Tensor) -> Tensor:
        return noisy / (self.sigma or 1)

    def invert(self, mean: Tensor) -> Tensor:
        return mean * (self.sigma or 1)

    def in_units(self, factor: float) -> Self:
        return type(self)(self.sigma * factor)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.sigma * factor**0.5)

    def __str__(self) -> str:
        return f"Gaussian, sigma {self.sigma:.3g}" if self.sigma else "none"
