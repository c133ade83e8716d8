"""Noise whose variance is affine in the intensity."""

import math
import sys
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...core.tensors import require_positive, working_dtype
from ..bins import Bins
from ..family import Family

TOO_SMALL = (
    "the image is too small or too flat to estimate Poisson-Gaussian noise; give its gain and "
    "variance"
)
_DEPTHS = np.geomspace(1e-4, 30, 120)  # of the line's zero below the darkest block, in spans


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
        zeros = bins.darkest - bins.span * _DEPTHS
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
        return stabilize(noisy, self.gain, self.variance)

    def invert(self, mean: Tensor) -> Tensor:
        return unstabilize(mean, self.gain, self.variance)

    def in_units(self, factor: float) -> Self | None:
        variance = self.variance * factor * factor
        held = not self.variance or sys.float_info.min < abs(variance) < math.inf
        return type(self)(self.gain * factor, variance) if held else None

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


def stabilize(noisy: Tensor, gain: float, variance: float) -> Tensor:
    """The generalised Anscombe transform 2·√(photons + 3/8), after which the noise has σ ≈ 1."""
    require_positive(gain=gain)
    photons = noisy.to(working_dtype(noisy.dtype)) / gain
    return photons.add_(variance / gain**2 + 3 / 8).clamp_(min=0).sqrt_().mul_(2)


def unstabilize(denoised: Tensor, gain: float, variance: float) -> Tensor:
    """The true value whose transform has the mean `denoised`.

    The algebraic inverse is too dark by a quarter of a photon or so, because the mean of a root is
    not the root of the mean. This is Mäkitalo and Foi's closed form of the exact unbiased inverse.
    """
    root, floor = math.sqrt(1.5), 2 * math.sqrt(3 / 8)
    mean = denoised.clamp(min=floor)
    inverse = mean.reciprocal()
    photons = (inverse * (5 / 8 * root)).sub_(11 / 8).mul_(inverse).add_(root / 4).mul_(inverse)
    photons.addcmul_(mean, mean, value=1 / 4).sub_(1 / 8 + variance / gain**2)
    return photons.mul_(gain)
