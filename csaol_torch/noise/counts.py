"""Recognise the counts of a detector that sees single photons, where most pixels have none.

Such noise is far from Gaussian, so blocks say little about it. But the values show the gain.
"""

import numpy as np

from .families.photons import Photons

_LEAST_EMPTY, _FEWEST_EVENTS = 0.3, 50


def counting_law(tiles: np.ndarray) -> Photons | None:
    """The law of one channel's (tiles, h, w), if they are sparse, independent Poisson counts."""
    sample = tiles.ravel()[:: tiles.size // 4000 * 2 + 1]
    sample = sample[~np.isnan(sample)]
    if not len(sample) or (sample == sample.min()).mean() < _LEAST_EMPTY:
        return None
    zero = np.nanmin(tiles)
    if len(lit := tiles[tiles > zero] - zero) < _FEWEST_EVENTS:
        return None
    counts = (tiles - zero) / (gain := lit.min())
    if np.nanmax(np.abs(counts - (whole := counts.round()))) > 0.01:
        return None
    # A drawing has too few twos for its ones, and its neighbours agree.
    none, one, two = ((whole == n).sum() for n in range(3))
    if two < 0.4 * one**2 / (2 * none) - 2:
        return None
    for axis in (1, 2):
        first, second = (np.delete(whole, end, axis) for end in (0, -1))
        sums, squares = first + second, np.square(first - second)
        dim, bright = sums < 8, sums >= 8
        if not 0.85 * sums[dim].sum() < squares[dim].sum() < 1.2 * sums[dim].sum():
            return None
        if bright.sum() > 1000 and not 0.35 < np.median(squares[bright] / sums[bright]) < 0.8:
            return None
    return Photons(float(gain), float(-gain * zero))
