"""The noise of a magnitude image, as in MRI: |x + σ·(n₁ + i·n₂)|."""

import functools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import i0e
from torch import Tensor

from ...core.tables import interpolate
from ...core.tensors import require_positive
from ..bins import Bins
from ..family import Family


class _Table(NamedTuple):
    """For σ = 1 and each true value: the noisy values' moments, before and after stabilising."""

    values: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    transform: np.ndarray
    transformed_means: np.ndarray


@functools.cache
def _table() -> _Table:
    values = np.concatenate([np.linspace(0, 4, 41), np.geomspace(4.5, 60, 12)])
    noisy = np.arange(0.005, 70, 0.01)
    density = noisy * np.exp(-((noisy - values[:, None]) ** 2) / 2) * i0e(noisy * values[:, None])
    density /= density.sum(1, keepdims=True)
    means = density @ noisy
    deviations = np.sqrt(density @ noisy**2 - means**2)
    fine = np.cumsum(0.01 / np.interp(noisy, means, deviations))
    transform = np.interp(values, noisy, fine)
    return _Table(values, means, deviations, transform, density @ fine)


@dataclass(frozen=True)
class Rician(Family):
    """`sigma` is that of the real and of the imaginary part. The inverse takes off the floor."""

    name = "rician"
    unbiased = False
    sigma: float

    def __post_init__(self) -> None:
        require_positive(sigma=self.sigma)

    @classmethod
    def fit(cls, bins: Bins) -> tuple[Self, float]:
        if bins.darkest < 0:
            raise ValueError("Rician noise is for magnitudes, but the image has negative values")
        # Dark parts have less spread, by how much depends on σ.
        table, level = _table(), float(np.median(bins.variances))
        for _ in range(8):
            spread = np.interp(bins.means / level**0.5, table.means, table.deviations)
            _, level, cost = bins.best(spread[None] ** 2)
        return cls(level**0.5), cost

    @classmethod
    def from_sigma(cls, sigma: float) -> Self:
        return cls(sigma)

    def deviation(self, clean: Tensor) -> Tensor:
        ratio = (clean / self.sigma).clamp(0, _table().values[-1])
        return interpolate(ratio, _table().values, _table().deviations) * self.sigma

    def stabilize(self, noisy: Tensor) -> Tensor:
        return interpolate(noisy / self.sigma, _table().values, _table().transform)

    def invert(self, mean: Tensor) -> Tensor:
        values = interpolate(mean, _table().transformed_means, _table().values)
        return values.clamp_(min=0).mul_(self.sigma)

    def expected(self, clean: Tensor) -> Tensor:
        return interpolate(clean / self.sigma, _table().values, _table().means).mul_(self.sigma)

    def from_expected(self, mean: Tensor) -> Tensor:
        values = interpolate(mean / self.sigma, _table().means, _table().values)
        return values.clamp_(min=0).mul_(self.sigma)

    def in_units(self, factor: float) -> Self:
        return type(self)(self.sigma * factor)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.sigma * factor**0.5)

    def anchored(self, bins: Bins) -> Self:
        """An empty background has the mean σ·√(π/2), which is known far better than its spread."""
        darkest = bins.means < 1.25 * bins.means[0]
        sigma = float(np.average(bins.means[darkest], weights=bins.counts[darkest]))
        sigma /= _table().means[0]
        return type(self)(sigma) if 0.8 < sigma / self.sigma < 1.15 else self

    def sample(self, clean: Tensor, unit: Tensor, generator: torch.Generator | None) -> Tensor:
        # The spectrum is the same at ±ω, so the mirrored noise serves as the imaginary part.
        imaginary = unit.flip(tuple(range(1, unit.ndim)))
        return torch.hypot(clean + self.sigma * unit, self.sigma * imaginary)

    def __str__(self) -> str:
        return f"Rician, sigma {self.sigma:.3g}"
