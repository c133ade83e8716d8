"""The noise's variance in bins of brightness, to which a noise level function is fitted."""

from typing import NamedTuple, Self

import numpy as np

_LEAST_ERROR = 0.05  # of a bin's log-variance: no level function is exact
_BLOCK_VARIANCE = 0.25  # of the logarithm of the energy that one block measures


class Bins(NamedTuple):
    """For each range of brightness: its mean, its variance, how many blocks measured that, and the
    `excess` error of its logarithm, beyond chance. `darkest` is the lowest mean of a block."""

    means: np.ndarray
    variances: np.ndarray
    counts: np.ndarray
    darkest: float
    excess: np.ndarray | float = 0.0

    @classmethod
    def joined(cls, several: list[Self]) -> Self:
        """The bins of channels that share one noise level function."""
        means, variances, counts, darkest, excess = zip(*several, strict=True)
        means, variances, counts, excess = map(np.hstack, (means, variances, counts, excess))
        return cls(means, variances, counts, min(darkest), excess)

    @property
    def span(self) -> float:
        """From the darkest block to the last bin."""
        return float(max(self.means.max() - self.darkest, self.variances.min() ** 0.5))

    def best(self, shapes: np.ndarray) -> tuple[int, float, float]:
        """The row of variances that fits best at some level: its index, that level, and its cost.

        The cost is a heavy-tailed likelihood. Texture can only raise a bin, so a bin above the
        curve counts for less than one below.
        """
        gaps = np.log(self.variances / shapes)
        below = 4 * (_BLOCK_VARIANCE / self.counts + np.square(_LEAST_ERROR + self.excess))
        above, weights = 2.25 * below, np.broadcast_to(1 / below, gaps.shape)
        for _ in range(5):
            levels = (gaps * weights).sum(1) / weights.sum(1)
            misses = gaps - levels[:, None]
            scales = np.where(misses > 0, above, below)
            weights = 1 / (scales + misses * misses)
        costs = -2.5 * np.log(scales * weights).sum(1)
        index = int(costs.argmin())
        return index, float(np.exp(levels[index])), float(costs[index])
