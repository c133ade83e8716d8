"""A pilot fit of each channel's noise level function (variance against brightness), from the
finest detail of the flattest blocks at each brightness."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from . import blocks
from .bins import Bins
from .blocks import EDGE, Blocks
from .clipping import Limits, limits_of
from .families.gaussian import Gaussian
from .family import Family, families

BINS = 12  # of brightness
_MOST_BLOCKS = 1280
_FEWEST_BLOCKS = 2 * BINS
_SMALLEST_BIN = 16  # blocks, if there are enough
_FLAT_SHARE = 0.2  # of a bin's blocks: the flattest, whose variance is measured
_FEWEST_FLAT = 6  # blocks
_FREQUENCY = np.add.outer(np.arange(EDGE), np.arange(EDGE)).ravel()
# Masks of a block's DCT coefficients: texture is judged by the low ones, noise by the high ones.
_LOW, _HIGH = (_FREQUENCY > 0) & (_FREQUENCY < 6), _FREQUENCY >= 6
BANDS = np.stack([_LOW / _LOW.sum(), _HIGH / _HIGH.sum()], 1).astype(np.float32)
_ALIKE = 1.35  # three channels share a level function if their variances are within this factor
_SHARED_CORRELATION = 0.45  # or within a factor of 4, if their noise correlates by more than this


class Binned(NamedTuple):
    """One channel's `bins`. `members` and `flattest` are (bins, blocks): the weights that average
    over each bin, and over the part of it that was measured."""

    bins: Bins
    members: np.ndarray
    flattest: np.ndarray

    def variance_at(self, level_function: Family, means: np.ndarray) -> np.ndarray:
        """That of the level function, but never far below what any bin has measured."""
        return _variance_at(level_function, means).clip(min=self.bins.variances.min() / 2)


class Pilot(NamedTuple):
    """For each channel its level function, its clipping limits and its measurements; a channel
    without detail has none.

    `shared` if one function serves all channels. `correlation` is between the channels' finest
    detail where the image is flat.
    """

    families: list[Family]
    limits: list[Limits]
    binned: list[Binned | None]
    sample: Blocks
    shared: bool
    correlation: np.ndarray

    @property
    def measured(self) -> list[Binned]:
        """For the channels that have detail."""
        return list(filter(None, self.binned))

    @property
    def bins(self) -> list[Bins]:
        return [each.bins for each in self.measured]

    def variances(self, means: np.ndarray) -> np.ndarray:
        """At (C, …) brightnesses, if all channels have detail."""
        return np.stack(list(map(Binned.variance_at, self.measured, self.families, means)))

    def of_channels(self, channels: list[int]) -> Self:
        return self._replace(
            families=[self.families[c] for c in channels],
            limits=[self.limits[c] for c in channels],
            binned=[self.binned[c] for c in channels],
            sample=self.sample.of_channels(channels),
            correlation=self.correlation[np.ix_(channels, channels)],
        )


def fit_pilot(tiles: np.ndarray) -> Pilot | None:
    """For (C, tiles, h, w). None if too few blocks are whole."""
    if (places := blocks.places_in(tiles, EDGE, _MOST_BLOCKS)).shape[1] < _FEWEST_BLOCKS:
        return None
    # What lies between holes, as a caption on its banner does, may be beyond the sensor's limits.
    measurements = blocks.cut_out(tiles, places, EDGE) if np.isnan(tiles.sum()) else tiles
    limits = [limits_of(channel.ravel()) for channel in measurements]
    sample = Blocks.at(tiles, places, EDGE, limits)
    bands = blocks.product(np.square(sample.coefficients), BANDS)
    binned = list(map(_binned, sample.means, bands, sample.clipped, sample.units))
    correlation = _correlation(sample.coefficients, bands[..., 0].sum(0))
    if len(measured := [each.bins for each in binned if each]) == len(tiles) == 3:
        shared = level_functions(measured, None, shared=True)
        levels = list(map(level_over, measured, shared))
        most = 4 if correlation.min() > _SHARED_CORRELATION else _ALIKE
        if max(levels) < most * min(levels):
            return Pilot(shared, limits, binned, sample, True, correlation)
    functions = [best_level_function(each.bins) if each else Gaussian(0.0) for each in binned]
    return Pilot(functions, limits, binned, sample, False, correlation)


def level_functions(bins: Sequence[Bins], kind: type[Family] | None, shared: bool) -> list[Family]:
    """Each channel's. Channels that share one are no independent evidence for its family."""
    groups, weight = ([Bins.joined(list(bins))], 2.0) if shared else (bins, 1.0)
    found = [
        best_level_function(each, None if kind is Gaussian else kind, weight) for each in groups
    ]
    if kind is Gaussian:  # one level for noise that has several is best their mean
        found = list(map(_mean_level, groups, found))
    return found * len(bins) if shared else found


def _mean_level(measured: Bins, level_function: Family) -> Family:
    variances = _variance_at(level_function, measured.means)
    return Gaussian(float(np.average(variances, weights=measured.counts)) ** 0.5)


def best_level_function(
    measured: Bins, kind: type[Family] | None = None, penalty_weight: float = 1.0
) -> Family:
    """The fit of `kind`, or else of the family with the least cost plus weighted penalty."""
    if kind is not None:
        return kind.fit(measured)[0]
    penalised = [
        (k.penalty * penalty_weight, k) for k in families().values() if k.penalty is not None
    ]
    best: Family = Gaussian(0.0)
    least = np.inf
    for penalty, family in sorted(penalised, key=lambda pair: pair[0]):
        if penalty < least and (fit := family.fit(measured))[1] + penalty < least:
            best, least = fit[0], fit[1] + penalty
    return best


def _variance_at(level_function: Family, means: np.ndarray) -> np.ndarray:
    return level_function.deviation(torch.from_numpy(means)).numpy() ** 2


def level_over(measured: Bins, level_function: Family) -> float:
    """The factor by which a channel's measured variance exceeds the level function's."""
    predicted = _variance_at(level_function, measured.means)
    return measured.best(predicted[None] + 1e-6 * predicted.max())[1]


def _binned(
    means: np.ndarray, bands: np.ndarray, clipped: np.ndarray, unit: float
) -> Binned | None:
    """The variance is the energy of the high DCT frequencies. Blocks are chosen by their low ones,
    whose noise is independent of that, so the choice avoids texture without favouring weak noise.
    """
    low, high = bands.T
    if len(live := np.flatnonzero(high > 1e-9 * low)) < _FEWEST_BLOCKS:
        return None
    heights = (means[live] - (darkest := means.min())) / unit
    order = blocks.ranks(heights + np.sqrt(high[live]).mean() / 100)
    cuts = _cuts(heights[order])
    sizes, numbers = np.diff(cuts), np.repeat(np.arange(BINS), np.diff(cuts))
    by_texture = blocks.ranks(low[live[order]])
    order = live[order[by_texture[np.argsort(numbers[by_texture].astype("u1"), kind="stable")]]]
    counts = np.maximum(_FLAT_SHARE * sizes, np.minimum(_FEWEST_FLAT, sizes)).astype(int)
    members, flattest = np.zeros((2, BINS, len(means)), np.float32)
    members[numbers, order] = 1 / sizes[numbers]
    flattest[numbers, order] = (np.arange(len(order)) < (cuts[:-1] + counts)[numbers]) / counts[
        numbers
    ]
    columns = np.stack([(means - darkest) / unit, low, high, clipped], 1).astype(np.float32)
    height, coarse, variance, share = blocks.product(flattest, columns).T.astype(np.float64)

    texture = np.log(coarse / variance + 1e-6)
    plain = np.sort(np.repeat(texture, np.minimum(counts, 50)))
    plain = plain[len(plain) // 5]
    excess = 0.25 * (texture - plain).clip(min=0) + 0.03 * abs(plain) + 3 * share
    # Blocks that are bright only because a star or a line lies in them say nothing. Their detail is
    # coarser than the darkest bin's, far stronger, and as large as their flux.
    objects = (texture > texture[0] + 1) & (variance > np.maximum(3 * variance[0], height**2 / 20))
    bins = Bins(darkest + unit * height, unit**2 * variance, counts, darkest, excess + 30 * objects)
    return Binned(bins, members, flattest)


def _cuts(heights: np.ndarray) -> np.ndarray:
    """Where sorted heights are split: halfway between equal counts and equal ranges."""
    count, smallest = len(heights), min(_SMALLEST_BIN, len(heights) // BINS)
    roots = np.sqrt(np.maximum.accumulate(heights) / (heights[-smallest // 2] + 1e-30))
    places = np.arange(count) / count + roots.clip(max=1)
    cuts, least = (
        np.searchsorted(places, np.arange(BINS + 1) * 2 / BINS),
        np.arange(BINS + 1) * smallest,
    )
    return least + np.maximum.accumulate(cuts - least).clip(0, count - least[-1])


def _correlation(coefficients: np.ndarray, texture: np.ndarray) -> np.ndarray:
    if len(coefficients) == 1:
        return np.ones((1, 1))
    live = np.flatnonzero(texture > 0)
    fine = coefficients[:, live[blocks.ranks(texture[live])[: len(live) // 4 + 1]]] * _HIGH
    # Each block counts alike, so that a few bright or hot pixels cannot decide.
    fine /= np.sqrt(np.square(fine).sum(0).sum(1, keepdims=True) + 1e-30)
    fine = fine.reshape(len(fine), -1)
    covariance = blocks.product(fine, fine.T) + 1e-30 * np.eye(len(fine))
    return covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
