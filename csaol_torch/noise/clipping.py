"""Noise that was cut off at a file's or a sensor's limits."""

import functools
import math

import numpy as np
from scipy.special import ndtr
from torch import Tensor

from ..core.tables import interpolate
from .family import Family

Limits = tuple[float, float]
UNCLIPPED = -math.inf, math.inf
_REACH = 3.5  # in σ; clipping farther away leaves no bias
_FEWEST_SATURATED = 3  # pixels at the very largest value
_BRIGHT = 6  # σ above the mean; noise does not reach so far
# The values at a limit, times those in the second σ above it, over those in the first, squared.
# Any mixture of clipped Gaussians has about 0.45 or more.
_THINNING = 0.3
_KINK = 0.02  # of the height: a blurred flat top is reached by smaller steps


def limits_of(values: np.ndarray) -> Limits:
    """The extremes at which many values stand. Counts pile up at zero unclipped, a step apart."""

    def piles_up(extreme: float) -> bool:
        count = np.count_nonzero(values == extreme)
        if not max(8, 2e-4 * len(values)) <= count < len(values):
            return False
        reach = 0.6 * np.abs(np.diff(values[: 2**14])).mean()
        near = (values < extreme + reach) & (values > extreme - reach)
        return bool(np.count_nonzero(near) > count)

    low, high = float(values.min()), float(values.max())
    return low if piles_up(low) else -math.inf, high if piles_up(high) else math.inf


def saturation(values: Tensor, law: Family) -> float:
    """The level of a plateau that cuts off one channel's brightest peaks, or infinity.

    `limits_of` needs many clipped values, and this only the core of one star. NaN is left out.
    """
    top = values.nan_to_num(-math.inf).max()
    if int((plateau := values == top).sum()) < _FEWEST_SATURATED:
        return math.inf
    height, step = top - values.nanmean(), values.diff()[plateau.diff()].abs().nanmedian()
    cut_off = height > _BRIGHT * law.sigma_at(float(top)) and step > _KINK * height
    return float(top) if cut_off else math.inf


@functools.cache
def _table() -> tuple[np.ndarray, np.ndarray]:
    """The mean of max(x + n, 0) for unit noise n, and by how much it exceeds x ≥ 0."""
    x = np.linspace(0, _REACH, 15)
    excess = np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi) - x * ndtr(-x)
    return np.array([0, *(x + excess), 2 * _REACH]), np.array([0, *excess[:-1], 0, 0])


def cuts(law: Family, limit: float) -> bool:
    """Whether noise is lost at this limit. That of few photons dies out towards it instead."""
    if not math.isfinite(limit) or law.noiseless:
        return False
    return limit - 2 * law.sigma_at(limit) > law.zero


def spreads_from(limit: float, law: Family, values: np.ndarray) -> bool:
    """Whether the values thin out above a lower limit no faster than this noise would."""
    sigma = law.sigma_at(limit)
    near, far = (np.count_nonzero((values > limit) & (values < limit + n * sigma)) for n in (1, 2))
    return bool(np.count_nonzero(values == limit) * (far - near) > _THINNING * near**2)


def unclipped(mean: Tensor, law: Family, limits: Limits) -> Tensor:
    """The stabilised values that have these means once their noise is clipped at `limits`."""
    means, excess = _table()
    for limit, sign in _cutting(law, limits):
        at = law.stabilize(mean.new_tensor([limit]))
        mean = _moved(mean, (mean - at).mul_(sign), means, -sign * excess)
    return mean


def expected(clean: Tensor, law: Family, limits: Limits) -> Tensor:
    """The mean of the noisy values, once they are clipped."""
    (means, excess), clean = _table(), law.expected(clean)
    for limit, sign in _cutting(law, limits):
        step = sign * law.sigma_at(limit)
        clean = _moved(clean, (clean - limit) / step, (means - excess)[1:], step * excess[1:])
    return clean


def from_expected(mean: Tensor, law: Family, limits: Limits) -> Tensor:
    """The inverse of `expected`. It gives no value beyond a limit."""
    means, excess = _table()
    for limit, sign in _cutting(law, limits):
        step = sign * law.sigma_at(limit)
        mean = _moved(mean, (mean - limit) / step, means, -step * excess)
    return law.from_expected(mean)


def _cutting(law: Family, limits: Limits) -> list[tuple[float, int]]:
    """Each limit at which noise is lost, and the direction in which the values lie."""
    return [(limit, sign) for limit, sign in zip(limits, (1, -1), strict=True) if cuts(law, limit)]


def _moved(values: Tensor, distance: Tensor, knots: np.ndarray, moves: np.ndarray) -> Tensor:
    """Values within reach of a limit are moved by a function of their `distance` from it, in σ."""
    near = (distance < _REACH).nonzero(as_tuple=True)
    return values.index_put(near, interpolate(distance[near], knots, moves), accumulate=True)
