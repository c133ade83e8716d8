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


def limits_of(values: np.ndarray) -> Limits:
    """The extremes at which many values stand. Counts pile up at zero unclipped, a step apart."""
    noise = np.abs(np.diff(values[: 2**16])).mean()

    def pile(signed: np.ndarray) -> float:
        least = signed.min()
        if np.count_nonzero(at := signed == least) < max(8, 2e-4 * len(signed)) or at.all():
            return -math.inf
        return float(least) if signed[~at].min() - least < 0.6 * noise else -math.inf

    return pile(values), -pile(-values)


@functools.cache
def _table() -> tuple[np.ndarray, np.ndarray]:
    """The mean of max(x + n, 0) for unit noise n, and by how much it exceeds x ≥ 0."""
    x = np.linspace(0, _REACH, 15)
    excess = np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi) - x * ndtr(-x)
    return np.array([0, *(x + excess), 2 * _REACH]), np.array([0, *excess[:-1], 0, 0])


def unclipped(mean: Tensor, law: Family, limits: Limits) -> Tensor:
    """The stabilised values that have these means once their noise is clipped at `limits`."""
    for limit, sign in zip(limits, (1, -1), strict=True):
        # Where the noise dies out towards a limit, as that of few photons does, none was lost.
        if (
            math.isfinite(limit)
            and limit - 2 * float(law.deviation(at := mean.new_tensor(limit))) > law.zero
        ):
            distance = (mean - law.stabilize(at[None])).mul_(sign)
            near = (distance < _REACH).nonzero(as_tuple=True)
            mean = mean.index_put(
                near, -sign * interpolate(distance[near], *_table()), accumulate=True
            )
    return mean
