"""Fit each channel's noise level function (variance against brightness), and its clipping."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch

from . import bins, blocks
from .bins import Bins
from .clipping import UNCLIPPED, Limits, limits_of
from .families.gaussian import Gaussian
from .family import Family, families

_MOST_CLIPPED = 3  # of a block's 64 values
_ALIKE = 1.35  # three channels share a level function if their variances are within this factor
_SHARED_CORRELATION = 0.45  # or within a factor of 4, if their noise correlates by more than this


class LevelFunctions(NamedTuple):
    """For each channel its noise level function, its clipping limits and its measured variances.

    `shared` if one function serves all channels. `correlation` is between the channels' finest
    detail where the image is flat.
    """

    families: list[Family]
    limits: list[Limits]
    bins: list[Bins | None]
    shared: bool
    correlation: np.ndarray


def fit_level_functions(
    tiles: np.ndarray, kind: type[Family] | None, unclipped: Collection[int] = ()
) -> LevelFunctions | None:
    """For (C, tiles, h, w); `kind` None chooses the family. None if too few blocks are whole.

    The `unclipped` channels are known to have no lower limit.
    """
    if min(tiles.shape[2:]) < bins.EDGE:
        return None
    found, limits, cut = [], [], []
    for index, channel in enumerate(tiles):
        holed = bool(np.isnan(channel.sum()))
        values = channel[~np.isnan(channel)] if holed else channel.ravel()
        if not len(values):
            return None
        sample = values[:: len(values) // 4096 + 1]
        centre, unit = (
            np.median(sample),
            float(np.abs(np.diff(sample)).mean() or np.ptp(values) or 1),
        )
        pixels = blocks.windows(((channel - centre) / unit).astype(np.float32), bins.EDGE)
        usable = blocks.whole(pixels, holed)
        if usable.sum() < bins.FEWEST_BLOCKS:
            return None
        bounds = limits_of(values)
        bounds = (-math.inf, bounds[1]) if index in unclipped else bounds
        if bounds != UNCLIPPED:
            low, high = (np.float32((bound - centre) / unit) for bound in bounds)
            free = usable & (((pixels <= low) | (pixels >= high)).sum(1) <= _MOST_CLIPPED)
            if free.sum() >= max(2 * bins.FEWEST_BLOCKS, 0.05 * usable.sum()):
                usable = free
            else:  # the clipped values' own spread is all there is to go by
                bounds = UNCLIPPED
        found.append(bins.measure(pixels if usable.all() else pixels[usable], centre, unit))
        limits.append(bounds)
        cut.append(pixels[:: len(pixels) // 1500 + 1])
    correlation = _correlation(cut)
    measured = [item for item in found if item is not None]
    if len(measured) == len(tiles) == 3:
        level_function = best_level_function(bins.joined(measured), kind, 2.0)
        levels = [level_over(item, level_function) for item in measured]
        if max(levels) < _ALIKE * min(levels) or (
            correlation.min() > _SHARED_CORRELATION and max(levels) < 4 * min(levels)
        ):
            return LevelFunctions([level_function] * 3, limits, found, True, correlation)
    functions = [
        Gaussian(0.0) if item is None else best_level_function(item, kind, 1.0) for item in found
    ]
    return LevelFunctions(functions, limits, found, False, correlation)


def best_level_function(measured: Bins, kind: type[Family] | None, penalty_weight: float) -> Family:
    """The fit of `kind`, or else of the family with the least cost plus weighted penalty."""
    if kind is not None:
        return kind.fit(measured)[0]
    fits = [(k.fit(measured), k.penalty) for k in families().values() if k.penalty is not None]
    return min(fits, key=lambda item: item[0][1] + penalty_weight * item[1])[0][0]


def level_over(measured: Bins, level_function: Family) -> float:
    """The factor by which a channel's measured variance exceeds the level function's."""
    predicted = level_function.deviation(torch.from_numpy(measured.means)).numpy() ** 2
    return measured.best(predicted[None] + 1e-6 * predicted.max())[1]


def _correlation(channels: list[np.ndarray]) -> np.ndarray:
    if len(channels) == 1:
        return np.ones((1, 1))
    coefficients = np.stack([blocks.transformed(pixels) for pixels in channels])
    coefficients = coefficients[:, ~np.isnan(coefficients[:, :, 0]).any(0)]
    texture = np.square(coefficients[:, :, bins.LOW]).sum((0, 2))
    flattest = blocks.ranks(texture)[: len(texture) // 4 + 1]
    fine = coefficients[:, flattest][:, :, bins.HIGH].astype(np.float64)
    # Each block counts alike, so that a few bright or hot pixels cannot decide.
    fine = (fine / np.sqrt(np.square(fine).sum((0, 2), keepdims=True) + 1e-30)).reshape(
        len(fine), -1
    )
    covariance = np.einsum("an,bn->ab", fine, fine) + 1e-30 * np.eye(len(fine))
    return covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
