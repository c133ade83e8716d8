"""Goodness-of-fit tests of a blind noise fit against the picture that it was fitted to.

The fit sees blocks, and in blocks print, dithering, points and textures all look like noise. Each
test here is a bound that true noise keeps, whatever picture lies under it. A fit that breaks one is
replaced by the white noise that the bound allows, with a warning.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch

from . import blocks, clipping, shrinkage
from .bins import EDGE, FEWEST_BLOCKS
from .families.gaussian import Gaussian
from .family import Family
from .features import power_of
from .levels import sigma_between_levels
from .model import NoiseModel
from .patterns import correlation_in, pattern_in
from .periodogram import SMALLEST_EDGE, Periodogram
from .shrinkage import ShrunkEstimate

_FEW_TILES = 4  # enough to pass a fit
_SOME_TILES = 8  # for the histogram, and the other tests that run only once
_MANY_TILES = 64  # what it takes to reject a fit
_LEAST_SHOWN = 0.45  # of the fitted noise's power, in the periodogram
_LEAST_SHOULDER = 1.0  # a smaller `Periodogram.shoulder` is a texture's power law
_CLEAR_SHOULDER = 1.4  # between the two the fit stands, with a warning
_LEAST_LOW = 0.66  # of the highest ring's power, in the lower rings of white noise
_LEAST_FLOOR = 0.82  # the periodogram's floor under white noise, over the fitted power
_LEAST_FLOOR_OF_FLAT = 0.9  # the same floor, over the flattest blocks' power
_FLAT_MEANS = 0.3  # of the pixels' deviation; chance gives an eighth
_LOST_TO_CLIPPING = 1.4  # times the share of clipped values, of the variance
# Correlations between the noise of neighbouring pixels:
_CORRELATED = 0.36  # above it, a spectrum without a shoulder is rejected
_SMOOTH = 0.55  # above it, one without a clear shoulder gets a warning
_MOST_CORRELATED = 0.87  # above it, every spectrum is taken for texture


class Rejection(NamedTuple):
    """Why a channel's fit cannot be its noise, and the level of white noise to take instead."""

    warning: str
    sigma: float


class _Fit(NamedTuple):
    """One channel's fit. `component` is None if too few blocks were left to estimate a spectrum."""

    level_function: Family
    limits: clipping.Limits
    spectrum: np.ndarray
    component: ShrunkEstimate | None


def checked(
    noise: NoiseModel, components: dict[int, ShrunkEstimate], tiles: np.ndarray
) -> NoiseModel:
    """`noise`, unless its (C, tiles, h, w) fail a test. Of three colours the busiest decides."""
    count, dims = len(tiles), noise.spatial_dims
    identity = torch.eye(count, dtype=torch.float64, device="cpu")
    spectra = noise.in_dimensions(2).spectrum_along(identity).numpy()
    fits = [
        _Fit(noise.laws[c], noise.limits[c % len(noise.limits)], spectra[c], components.get(c))
        for c in range(count)
    ]
    busiest = 0 if count == 1 else _busiest(tiles)
    found = {busiest: _rejection(tiles[busiest], fits[busiest])}
    if found[busiest] or count != 3:
        found |= {c: _rejection(tiles[c], fits[c]) for c in range(count) if c != busiest}
    if not any(found.values()):
        warning = _grain_warning(tiles[busiest], fits[busiest])
        if not (warning or noise.doubts) and _may_be_power_law(tiles[busiest], fits[busiest]):
            warning = shrinkage.GRAIN
        return dataclasses.replace(noise, doubts=(warning,)) if warning else noise

    def replacement(channel: int) -> NoiseModel:
        if (own := found[channel] or (found[busiest] if count == 3 else None)) is None:
            return noise.for_channels([channel])
        return NoiseModel((Gaussian(own.sigma),), spatial_dims=dims, doubts=(own.warning,))

    return NoiseModel.joined([replacement(channel) for channel in range(count)])


def _busiest(tiles: np.ndarray) -> int:
    steps = np.abs(np.diff(tiles[:, :_SOME_TILES, ::EDGE]))
    return int(np.nansum(steps, (1, 2, 3)).argmax())


def _rejection(tiles: np.ndarray, fit: _Fit) -> Rejection | None:
    if fit.level_function.noiseless:
        return None
    few, many = blocks.some(tiles, _FEW_TILES), blocks.some(tiles, _MANY_TILES)
    found = _rejection_in(few, fit)
    found = _rejection_in(many, fit) if found and len(many) > len(few) else found
    if found is None and not isinstance(fit.level_function, Gaussian):
        return None  # single photons make levels too
    sigma = found.sigma if found else fit.level_function.sigma_at(0.0)
    bound = sigma and sigma_between_levels(blocks.some(tiles, _SOME_TILES), sigma)
    if not bound:
        return found
    points = found is not None and found.warning == shrinkage.POINTS
    return Rejection(shrinkage.POINTS if points else shrinkage.PATTERN, bound)


def _rejection_in(tiles: np.ndarray, fit: _Fit) -> Rejection | None:
    pattern = pattern_in(tiles, fit.level_function, fit.spectrum)
    warning = None if pattern else _spectral_warning(tiles, fit)
    power = Periodogram.of(tiles) if pattern or warning else None
    if warning and power:
        # Only what must be white noise is taken, and sharp edges may pass for that too.
        white = Gaussian(max(power.least_white, shrinkage.LEAST**2 * power.most_white) ** 0.5)
        if not (pattern := pattern_in(tiles, white, np.ones_like(fit.spectrum))):
            removable = power_of(np.minimum(1, white.sigma**2 / (power.binned + 1e-300)))
            return Rejection(warning, white.sigma * shrinkage.worth(removable / 2))
    if pattern is None:
        return None
    sigma = min(pattern.sigma, power.most_white**0.5) if power else pattern.sigma
    return Rejection(shrinkage.POINTS if pattern.points else shrinkage.PATTERN, sigma)


def _spectral_warning(tiles: np.ndarray, fit: _Fit) -> str | None:
    """A warning, if the periodogram shows that the fitted spectrum is the picture's own."""
    if fit.component is None:
        return None
    if (power := Periodogram.of(_stabilised(tiles, fit))) is None:
        return None
    shown = np.minimum(fit.spectrum, 1.5 * power.binned)
    if power_of(shown) < _LEAST_SHOWN * power_of(fit.spectrum):
        return shrinkage.PATTERN
    if np.ptp(fit.spectrum) < 1e-3 * fit.spectrum.max():
        # Dithering pushes its error to the highest frequencies, where white noise is no stronger.
        if power.ceilings[1:].min() < _LEAST_LOW * power.rings[-1]:
            return shrinkage.PATTERN
        # Or it gathers it in peaks, and leaves less between them than white noise would.
        clipped = np.mean((tiles <= fit.limits[0]) | (tiles >= fit.limits[1]))
        least = min(_LEAST_FLOOR, _LEAST_FLOOR_OF_FLAT / fit.component.flat_share)
        least *= fit.spectrum.max() * (1 - _LOST_TO_CLIPPING * clipped)
        return shrinkage.PATTERN if power.ceilings[3:].min() < least else None
    correlation = correlation_in(fit.spectrum)
    stationary = fit.component.stationary and isinstance(fit.level_function, Gaussian)
    power_law = stationary and correlation > _CORRELATED and power.shoulder < _LEAST_SHOULDER
    too_smooth = correlation > _MOST_CORRELATED
    return shrinkage.TEXTURE if fit.component.buried or too_smooth or power_law else None


def _stabilised(tiles: np.ndarray, fit: _Fit) -> np.ndarray:
    return fit.level_function.stabilize(torch.from_numpy(tiles)).numpy()


def _may_be_power_law(tiles: np.ndarray, fit: _Fit) -> bool:
    """Whether correlated noise has a shoulder, so that the fit stands, but no clear one."""
    if not (fit.component and fit.component.stationary and correlation_in(fit.spectrum) > _SMOOTH):
        return False
    power = Periodogram.of(_stabilised(blocks.some(tiles, _SOME_TILES), fit))
    return power is not None and power.shoulder < _CLEAR_SHOULDER


def _grain_warning(tiles: np.ndarray, fit: _Fit) -> str | None:
    """A warning, if correlated noise is much of the picture and no coarse structure exceeds it."""
    if fit.level_function.noiseless or min(tiles.shape[1:]) < SMALLEST_EDGE:
        return None
    if correlation_in(fit.spectrum) < 0.3:
        return None
    means = [blocks.apart(tiles, edge).mean((1, 2)) for edge in (8, 32)]
    fine, coarse = (values[~np.isnan(values)] for values in means)
    if len(coarse) < 4:
        return None
    # Under noise alone it is 1 or 2, and under a picture alone nearly 16.
    rise = 16 * coarse.var(ddof=1) / (fine.var() + 1e-300)
    if rise > 5.5 or (share := fit.level_function.sigma_at(fine.mean()) / np.nanstd(tiles)) < 0.25:
        return None
    return shrinkage.NO_PICTURE if rise < 3.3 and share > 0.4 else shrinkage.GRAIN


def is_drawing(tiles: np.ndarray) -> bool:
    """Whether many blocks are all fill, and next to none is free of it."""
    if min(tiles.shape[2:]) < EDGE or not (missing := np.isnan(tiles[0])).any():
        return False
    shares = blocks.windows(missing, EDGE).mean(1)
    return bool((shares == 1).mean() > 0.1 and (shares == 0).sum() < 0.03 * (shares < 1).sum())


def fills_strokes(tiles: np.ndarray, noise: NoiseModel) -> bool:
    """Whether missing pixels form areas, and `noise` would be much of all that lies between."""
    missing = np.isnan(tiles[0])
    rate, in_pairs = missing.mean(), (missing[..., 1:] & missing[..., :-1]).mean()
    areas = 0.3 < rate < 1 and in_pairs - rate**2 > 0.4 * rate * (1 - rate)
    return bool(areas and noise.sigmas and noise.sigmas[0] > 0.2 * np.nanstd(tiles[0]))


def slope_is_from_points(tiles: np.ndarray, noise: NoiseModel) -> bool:
    """Whether the noise seems to grow with the flux only because a point raises both in a block.

    So it is if the noise has long tails, and the blocks' means differ by little more than chance.
    """
    if shrinkage.UNLIKE not in noise.doubts or isinstance(noise.laws[0], Gaussian):
        return False
    means = blocks.apart(tiles[0], EDGE).mean((1, 2))
    return bool(np.nanstd(means) < _FLAT_MEANS * np.nanstd(tiles[0]))


def clipping_holds(tiles: np.ndarray, level_function: Family, limit: float) -> bool:
    """Whether the values that pile up at one channel's lower `limit` are this noise, cut off.

    Photon counts pile up at zero too, with less noise than a fit of the bright parts says. Taking
    off the bias of that much clipped noise would remove their flux.
    """
    if not clipping.cuts(level_function, limit):
        return True
    heights = blocks.apart(blocks.some(tiles, 16), EDGE).reshape(-1, EDGE**2) - limit
    shares, means = (heights == 0).mean(1), heights.mean(1)
    cut = (shares > 0.04) & (shares < 0.9) & ~np.isnan(means)
    if cut.sum() < max(FEWEST_BLOCKS, 0.05 * len(cut)):
        return True
    sigmas = means[cut] / clipping.mean_above(shares[cut])
    return bool(np.quantile(sigmas, 0.4) > 0.75 * level_function.sigma_at(limit))
