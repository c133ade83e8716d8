"""Recognise the values of a detector that counts single photons.

Few counts are far from Gaussian, so blocks say little about them. But the step between the values
shows the gain, and the Poisson distribution then has no free parameter, so it can be tested.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from . import blocks
from .families.photons import Photons
from .family import Family

_FEWEST_EVENTS = 50  # pixels above the lowest value
_ENOUGH_EVENTS = 2**11, 2**15  # such pixels for the quick test, and for the full one
_SUMS = 2 ** np.arange(1, 14)  # where the classes of brightness begin
_EDGE = 12.0  # a squared difference of this many variances is the picture's
_LAGS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (2, 2), (0, 4), (4, 0))
_DENSEST_BINARY = 0.45  # the largest share of ones in an image that still passes for photons
_RUN = 8  # neighbouring pixels whose counts are summed
_BRIGHT = 4  # counts a pixel, above which only the flattest blocks are tested
_FLAT_SHARE = 0.05  # of the blocks of an image with no empty pixel
_FEWEST_SQUARES = 64  # of 2×2 pixels, that the test of a bright image needs


def counting_law(tiles: np.ndarray) -> Photons | None:
    """The variance model of one channel's (tiles, h, w), if they are independent Poisson counts."""
    lowest = np.nanmin(tiles)
    events = np.cumsum([np.count_nonzero(tile) for tile in tiles > lowest])
    if events[-1] < _FEWEST_EVENTS or min(tiles.shape[1:]) < 8:
        return None
    few, many = np.searchsorted(events, _ENOUGH_EVENTS) + 1
    if few < len(tiles) and _far_from_counts(tiles[:few], lowest):
        return None
    return _tested(tiles[:many], lowest)


def _far_from_counts(tiles: np.ndarray, lowest: float) -> bool:
    """A quick look, which spares most pictures the full test."""
    if not (gain := blocks.step_of(tiles)):
        return bool(np.nanmax(tiles) > np.nanmin(tiles))
    if np.nanmax(tiles) < lowest + 1.5 * gain:
        return False
    sums, halves = blocks.squares((tiles - min(0, lowest)) / gain)
    most, least = sums, sums - 4 * max(0, lowest) / gain
    lit = least >= _SUMS[0]
    if lit.sum() < 200:
        return False
    spread = np.square(halves[0][lit])
    return bool(np.mean(spread / least[lit]) < 0.5 or np.mean(spread > 4 * most[lit]) > 0.4)


def _tested(tiles: np.ndarray, lowest: float) -> Photons | None:
    if not (gain := blocks.step_of(tiles)):
        return None
    counts = ((tiles - lowest) / gain).round()
    if np.nanmax(counts) == 1:
        # Dots of one height are like photons in all but their values, or that they draw no picture.
        plausible = (lowest, gain) == (0, 1) and _rate_varies(counts)
        return _photon_noise(gain, lowest) if plausible and _independent(counts) else None
    # The least value is either no photon at all, or some number of them above the value 0.
    fewest = lowest / gain
    if fewest > 0 and abs(fewest - round(fewest)) < 0.01:
        whole = counts + round(fewest)
        if _has_flat_parts(whole) and _poissonian(whole):
            return _photon_noise(gain, 0.0)
    empty = np.count_nonzero(counts == 0) > 2e-3 * counts.size
    return _photon_noise(gain, lowest) if empty and _poissonian(counts) else None


def photons_in(images: Sequence[Tensor], level_function: Family) -> float | None:
    """The photons a pixel in one channel's lit parts; None unless its values are whole counts.

    It is the mean number of other photons that a photon meets in its pixel, or in a run of them.
    """
    if not level_function.photon:
        return None
    for most in (64, 2**15 // len(images)):  # a few runs show that most values are no counts
        runs = np.concatenate([blocks.runs(image, _RUN, most) for image in images])
        runs = (runs[np.isfinite(runs.sum(1))] - level_function.zero) / level_function.photon
        if ((runs < -0.01) | (np.abs(runs - runs.round()) > 0.01)).any():
            return None
    if not runs.any():
        return None
    sums = runs.sum(1)
    in_pixel, in_run = (runs * (runs - 1)).sum(), (sums * (sums - 1)).sum() / _RUN
    return float(max(in_pixel / sums.sum(), in_run / sums.sum(), runs.mean()))


def _photon_noise(gain: float, zero: float) -> Photons:
    return Photons(float(gain), float(0 - gain * zero))


def _poissonian(counts: np.ndarray) -> bool:
    """A dispersion test: whether squares of four pixels vary within as Poisson counts do.

    Given its sum s, the difference between any two halves of a square has the variance s. Detail
    only adds to that, and least along the diagonals. So no brightness may show less, and the usual
    one and those below it must show no more.
    """
    level = np.nanmean(counts)
    bright = level > _BRIGHT
    sums, halves = blocks.squares(_flattest(counts) if bright else counts, bool(level < 0.5))
    lit = sums >= _SUMS[0]
    ratios, classes = np.square(halves[:, lit]) / sums[lit], np.digitize(sums[lit], _SUMS) - 1
    plain = ratios.max(0, initial=0) < _EDGE
    # A map of labels is nearly all flat fill, and so few squares would pass any test.
    if plain.sum() < max(0.5 * len(plain), _FEWEST_SQUARES if bright else 0):
        return False
    usual = np.bincount(classes[plain], minlength=1).argmax()
    for brightness in np.unique(classes[plain]):
        members = ratios[:, plain & (classes == brightness)]
        found, chance = members.mean(1), 5 / members.shape[1] ** 0.5
        # Among a few counts, more excess still cannot be another variance model.
        most = (1.4 if _SUMS[brightness] < 16 else 1.15) + chance
        too_wide = found[0] > most or found.max() > 1.3 * most
        if found.min() < 0.85 - chance or (brightness <= usual and too_wide):
            return False
    return True


def _has_flat_parts(counts: np.ndarray) -> bool:
    """Else the finest detail of a texture may have the variance of its values by chance."""
    sums, _ = blocks.squares(blocks.apart(counts, 8))
    return bool(np.mean(sums.var((1, 2)) < 2 * sums.mean((1, 2))) > _FLAT_SHARE)


def _flattest(counts: np.ndarray) -> np.ndarray:
    """The third of the blocks whose squares' sums vary least; their halves' noise has no say. Dark
    blocks that vary no more join them, since any noise is like photons' at one brightness."""
    parts = blocks.apart(counts, 8)
    sums, _ = blocks.squares(parts)
    means, variances = sums.mean((1, 2)), sums.var((1, 2))
    flattest = np.argsort(variances / (means + 1))[: max(32, len(means) // 3)]
    dark = (means < np.median(means[flattest]) / 2) & (variances < np.median(variances[flattest]))
    return parts[np.union1d(flattest, np.flatnonzero(dark))]


def _independent(lit: np.ndarray) -> bool:
    """Whether ones are as likely beside a one as a little way off, and unlikely.

    In a drawing they cling together, and in a dithered picture they keep apart.
    """
    rate, (height, width) = np.nanmean(lit), lit.shape[1:]
    first = lit[:, : height - 4, : width - 4]
    pairs = np.array(
        [np.nansum(first * lit[:, y : height - 4 + y, x : width - 4 + x]) for y, x in _LAGS]
    )
    usual = max(pairs.mean(), rate * np.nansum(first))
    if usual > _DENSEST_BINARY * np.nansum(first):
        return False
    return bool(np.abs(pairs - usual).max() < 0.2 * usual + 3.5 * usual**0.5)


def _rate_varies(lit: np.ndarray) -> bool:
    """Whether blocks differ in their number of ones by more than chance."""
    sums = blocks.apart(lit, 16).sum((1, 2))
    sums = sums[~np.isnan(sums)]
    return len(sums) > 1 and sums.var() > sums.mean() * (1 + 3 * (2 / len(sums)) ** 0.5)
