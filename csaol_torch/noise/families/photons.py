"""Noise whose variance grows in a line with the light."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...core.tensors import require_positive
from .. import poisson
from ..bins import Bins
from ..family import Family


@dataclass(frozen=True)
class Photons(Family):
    """The variance at the true value x is `gain * x + variance`, as in `noise.poisson`."""

    name = "poisson-gaussian"
    penalty = 4.0
    gain: float
    variance: float

    def __post_init__(self) -> None:
        require_positive(gain=self.gain)
        if not math.isfinite(self.variance):
            raise ValueError(f"variance must be finite, not {self.variance}")

    @classmethod
    def fit(cls, bins: Bins) -> tuple[Self, float]:
        # The line must not reach zero above any brightness that the image has.
        zeros = bins.darkest - bins.span * np.geomspace(1e-4, 30, 120)
        index, gain, cost = bins.best(bins.means - zeros[:, None])
        return cls(gain, float(-gain * zeros[index])), cost

    @property
    def zero(self) -> float:
        return -self.variance / self.gain

    @property
    def photon(self) -> float:
        return self.gain

    def deviation(self, clean: Tensor) -> Tensor:
        return (clean / self.gain + self.variance / self.gain**2).clamp(min=0).sqrt() * self.gain

    def stabilize(self, noisy: Tensor) -> Tensor:
        return poisson.stabilize(noisy, self.gain, self.variance)

    def invert(self, mean: Tensor) -> Tensor:
        return poisson.unstabilize(mean, self.gain, self.variance)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.gain * factor, self.variance * factor)

    def sample(self, clean: Tensor, unit: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator is None:
            return super().sample(clean, unit, None)
        # A negative `variance` is a black level, and a positive one read noise.
        black = max(0, -self.variance / self.gain)
        counts = torch.poisson(((clean - black) / self.gain).clamp(min=0).cpu(), generator).to(
            clean
        )
        return clean.clamp(max=black) + self.gain * counts + max(0, self.variance) ** 0.5 * unit

    def __str__(self) -> str:
        sign = "-" if self.variance < 0 else "+"
        return f"Poisson-Gaussian, variance {self.gain:.3g} x value {sign} {abs(self.variance):.3g}"
