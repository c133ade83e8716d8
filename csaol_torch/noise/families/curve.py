"""Noise whose strength is some other smooth function of brightness, as after a tone curve."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...core.tables import interpolate
from ..bins import Bins
from ..family import Family

_KNOTS = 17
# Further knots for speckle: on the way to its zero, and in spans of the brightness.
_BELOW, _BEYOND = np.array([0.85, 0.7, 0.4]), (1.5, 2.2, 3.3, 5, 8, 13)
_SPECKLE = 0.15  # σ a unit of brightness; from here the inverse hangs on the noise's distribution
_NODES = np.linspace(-10, 5, 61)  # of the quadrature over the noise's logarithm, in σ
# The shapes that the fit tries: a hump's height in the middle and at the end, and a line's offset.
_MIDDLES, _ENDS = np.meshgrid(np.linspace(-0.75, 1.5, 10), np.linspace(-1.5, 1.5, 13))
_HUMPS = np.stack([_MIDDLES, _ENDS])[:, _MIDDLES >= _ENDS / 2 - 0.01, None]
_OFFSETS = np.geomspace(1e-3, 1, 24)[:, None]


@dataclass(frozen=True)
class Curve(Family):
    """σ is `sigmas` at the rising `values`, a line between them, and constant beyond."""

    name = "curve"
    penalty = 9.0
    values: tuple[float, ...]
    sigmas: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(map(float, self.values)))
        object.__setattr__(self, "sigmas", tuple(map(float, self.sigmas)))
        paired = len(self.values) == len(self.sigmas) > 1
        if not (paired and (np.diff(self.values) > 0).all() and np.min(self.sigmas) > 0):
            raise ValueError("a curve needs two or more rising values, each with a positive sigma")

    @classmethod
    def fit(cls, bins: Bins) -> tuple[Self, float]:
        """Among humps, and σ in a line with the brightness, as speckle has it."""
        middle, end = _HUMPS

        def shapes(share: np.ndarray) -> np.ndarray:
            root = np.sqrt(share.clip(0, 1))
            humps = np.exp(4 * middle * root * (1 - root) + end * root * (2 * root - 1))
            return np.concatenate([humps, (share + _OFFSETS) ** 2])

        index, level, cost = bins.best(shapes((bins.means - bins.darkest) / bins.span))
        shares = np.linspace(0, 1, _KNOTS) ** 2
        if index >= len(middle):  # speckle's values reach far beyond its blocks' means
            shares = np.hstack([-_OFFSETS[index - len(middle)] * _BELOW, shares, _BEYOND])
        sigmas = np.sqrt(level * shapes(shares)[index])
        return cls(tuple(bins.darkest + bins.span * shares), tuple(sigmas)), cost

    def _knots(self, parts: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Values and sigmas, with one more knot at each end to give the slopes beyond."""
        first, last, count = self.values[0], self.values[-1], len(self.values)
        inner = np.interp(np.arange((count - 1) * parts + 1) / parts, range(count), self.values)
        knots = np.array([2 * first - last, *inner, 2 * last - first])
        return knots, np.interp(knots, self.values, self.sigmas)

    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """∫dx/σ. A curve of few knots gets more, as the integral is a line between them."""
        knots, sigmas = self._knots(max(1, 32 // len(self.values)))
        return knots, np.cumsum([0, *(2 * np.diff(knots) / (sigmas[1:] + sigmas[:-1]))])

    def deviation(self, clean: Tensor) -> Tensor:
        return interpolate(clean, *self._knots())

    def stabilize(self, noisy: Tensor) -> Tensor:
        return interpolate(noisy, *self._table())

    def invert(self, mean: Tensor) -> Tensor:
        return interpolate(mean, *_unbiased_table(self))

    @property
    def is_speckle(self) -> bool:
        rise = (self.sigmas[-1] - self.sigmas[0]) / (self.values[-1] - self.values[0])
        return rise > _SPECKLE

    def in_units(self, factor: float) -> Self:
        return type(self)(*(tuple(x * factor for x in xs) for xs in (self.values, self.sigmas)))

    def scaled(self, factor: float) -> Self:
        return type(self)(self.values, tuple(sigma * factor**0.5 for sigma in self.sigmas))

    def __str__(self) -> str:
        return f"sigma from {min(self.sigmas):.3g} to {max(self.sigmas):.3g} with the brightness"


@functools.lru_cache(16)
def _unbiased_table(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """The means of the stabilised noisy values, and the true values that have them.

    The noise is taken to be skewed as the exponential family with this level function is: not at
    all where σ is constant, and as a gamma distribution where σ is proportional to the brightness.
    """
    knots, transform = curve._table()
    # Far beyond the curve there is no bias, and the table ends with the transform's own slopes.
    reach = np.multiply.outer([8, 4, 1], [curve.sigmas[0], curve.sigmas[-1]])
    inner = curve._knots(max(4, 32 // len(curve.values)))[0][1:-1]
    values = np.concatenate([inner[0] - reach[:, 0], inner, inner[-1] + reach[::-1, 1]])
    sigma = np.interp(values, curve.values, curve.sigmas)
    below, above = (
        np.interp(values + d * sigma, curve.values, curve.sigmas) for d in (-0.25, 0.25)
    )
    slopes = (2 * (above - below) / sigma).clip(-2, 2)[:, None]
    slopes[np.abs(slopes) < 1e-4] = 1e-4
    logs = np.abs(slopes) * _NODES
    weights = np.exp((logs - np.expm1(logs)) / slopes**2)
    noisy = values[:, None] + sigma[:, None] * np.expm1(logs) / slopes
    stable = interpolate(torch.from_numpy(noisy), knots, transform).numpy()
    means = np.average(stable, 1, weights)
    rising = np.append(True, means[1:] > np.maximum.accumulate(means)[:-1])
    return means[rising], values[rising]
