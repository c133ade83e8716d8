"""Tell print, dithering and points from noise, by how often neighbouring pixels nearly agree.

A picture can only widen the differences that its noise makes. So if far more of them are small than
the fitted noise allows, the fit has taken the picture's own steps for noise.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch

from ..core import cosines
from . import blocks
from .bins import EDGE
from .families.gaussian import Gaussian
from .family import Family

_LAGS = ((0, 1), (1, 0), (1, 1), (0, 2))
# How many times more often than in Gaussian noise a difference may be under each of these sizes,
# in σ. Few photons go beyond plain white noise, and cameras' JPEGs reach 1.3 and 1.25.
_SIZES = (0.15, 0.4)
_PLAIN = 1.25, 1.17  # white noise of constant variance
_SIGNAL_DEPENDENT = 1.4, 1.28
_CORRELATED = 1.7, 1.5
_FEWEST_BLOCKS = 6  # that the test needs
_FEWEST_LEVELS = 32  # fewer distinct values are a pattern, and not rounding
_DENSEST_POINTS = 0.2  # the largest share of pixels that isolated points may light


class Pattern(NamedTuple):
    """`sigma` is the noise between its steps. `points` if these lead to isolated pixels."""

    sigma: float
    points: bool


@functools.cache
def _to_covariances() -> np.ndarray:
    return cosines.covariances([0, 1, 2]).numpy()


def _covariances(spectrum: np.ndarray) -> np.ndarray:
    """(3, 3): between pixels that lie so many rows and columns apart."""
    return _to_covariances() @ spectrum @ _to_covariances().T


def correlation_in(spectrum: np.ndarray) -> float:
    """Between neighbours, over both axes."""
    covariances = _covariances(spectrum)
    return float((covariances[0, 1] + covariances[1, 0]) / 2 / covariances[0, 0])


def pattern_in(tiles: np.ndarray, level_function: Family, spectrum: np.ndarray) -> Pattern | None:
    """None if one channel's (tiles, h, w) may well have this noise, whose spectrum is (7, 7)."""
    covariances = _covariances(spectrum)
    spreads = np.sqrt(2 * (covariances[0, 0] - covariances).clip(min=1e-12))
    pixels, means, sigmas = _busy(tiles, level_function, (spreads[0, 1] + spreads[1, 0]) / 2)
    if len(means) < _FEWEST_BLOCKS:
        return None
    step, usual = _rounding(tiles), float(np.sort(sigmas)[len(sigmas) // 2])
    pixels = _unrounded(pixels, step, _clipped_at(pixels, usual))
    scaled = [_differences(pixels, lag) / (sigmas * spreads[lag]) for lag in _LAGS]
    allowed = _PLAIN if isinstance(level_function, Gaussian) else _SIGNAL_DEPENDENT
    allowed = allowed if spectrum.max() <= 1.001 * spectrum.min() else _CORRELATED
    excesses = [_excess(differences, allowed) for differences in scaled]
    if max(excesses) < 1:
        return None

    # Few photons agree often too. If the fit holds where there are many, it is shot noise.
    dark = np.nanquantile(tiles, 0.02)
    bright = (means - dark > 1.5 * sigmas) & (sigmas >= usual) & (means >= np.median(means))
    where_bright = max(_excess(differences[..., bright], allowed) for differences in scaled)
    enough = bright.sum() >= max(_FEWEST_BLOCKS, 0.02 * len(bright))
    if enough and where_bright < min(1.1, 0.85 * max(excesses)):
        return None

    variance = _narrowest(_differences(pixels, _LAGS[np.argmax(excesses)])) ** 2 / 2 - step**2 / 12
    sigma = math.sqrt(variance) if variance > (0.2 * step) ** 2 else 0.0
    if sigma > 0.7 * np.sqrt(np.square(sigmas).mean()):
        return None
    if _are_photons(tiles - dark - 1.5 * sigma, max(sigma, step)):
        return None
    return Pattern(sigma, _are_points(tiles, max(sigma, step)))


def _differences(pixels: np.ndarray, lag: tuple[int, int]) -> np.ndarray:
    down, across = lag
    return np.abs(pixels[down:, across:] - pixels[: EDGE - down, : EDGE - across])


def _busy(tiles: np.ndarray, level_function: Family, spread: float) -> tuple[np.ndarray, ...]:
    """The blocks with detail to lose as (8, 8, blocks), their means, and the σ taken from each."""
    pixels = np.ascontiguousarray(blocks.apart(tiles, EDGE).transpose(1, 2, 0))
    if not (enough := np.isnan(pixels).mean((0, 1)) < 0.75).any():
        return pixels[..., :0], np.zeros(0), np.zeros(0)
    pixels = pixels if enough.all() else pixels[..., enough]
    steps = np.concatenate(
        [_differences(pixels, lag).reshape(-1, enough.sum()) for lag in _LAGS[:2]]
    )
    own = np.sqrt(_known_mean(np.square(steps))) / spread
    means = _known_mean(pixels.reshape(EDGE**2, -1))
    # Where the level function lies far above nearly all blocks, their own σ takes its place.
    most = 1.2 * np.maximum(own, np.sort(own)[len(own) * 9 // 10])
    sigmas = np.minimum(level_function.deviation(torch.from_numpy(means)).numpy(), most)
    busy = (own > 0.7 * sigmas) & (sigmas > 0)
    return np.compress(busy, pixels, 2), means[busy], sigmas[busy]


def _known_mean(values: np.ndarray) -> np.ndarray:
    if not np.isnan(means := values.mean(0)).any():
        return means
    return np.nansum(values, 0) / np.maximum(np.isfinite(values).sum(0), 1)


def _rounding(tiles: np.ndarray) -> float:
    """The step that the values were rounded to. A few coarse levels are a pattern, and give 0."""
    step = blocks.step_of(tiles)
    levels = step and (np.nanmax(tiles) - np.nanmin(tiles)) / step
    return step if levels > _FEWEST_LEVELS or (step == 1 and levels > 3) else 0.0


def _clipped_at(pixels: np.ndarray, sigma: float) -> list[float]:
    """The extremes that noise runs into. At the paper's value in clean print, none comes near."""
    limits = []
    for limit in (np.nanmin(pixels), np.nanmax(pixels)):
        gaps = np.abs(pixels - limit)
        if 8 < np.count_nonzero(gaps == 0) < 0.88 * np.count_nonzero(gaps < sigma):
            limits.append(float(limit))
    return limits


def _unrounded(pixels: np.ndarray, step: float, limits: list[float]) -> np.ndarray:
    """Without the agreements that only rounding and clipping make."""
    pixels = np.where(np.isin(pixels, limits), np.nan, pixels) if limits else pixels
    return pixels + step * np.random.default_rng(0).random(pixels.shape) if step else pixels


def _excess(differences: np.ndarray, allowed: tuple[float, ...]) -> float:
    """The share of small ones among differences in units of their σ, over the allowed share."""
    count = np.count_nonzero(np.isfinite(differences))
    return max(
        np.count_nonzero(differences < size) / (count * math.erf(size / 2**0.5) * times + 10)
        for size, times in zip(_SIZES, allowed, strict=True)
    )


def _narrowest(differences: np.ndarray) -> float:
    """The σ of the Gaussian peak at 0, from below and without what lies beyond 2.5 σ."""
    sizes = np.sort(differences[np.isfinite(differences)])
    squares, sigma = np.cumsum(np.square(sizes)), sizes[len(sizes) // 12] * 3
    for _ in range(12):
        count = np.searchsorted(sizes, 2.5 * sigma, "right")
        sigma = math.sqrt(squares[count - 1] / count) / 0.955
    return sigma


def _are_photons(heights: np.ndarray, sigma: float) -> bool:
    """Whether tiles of `heights` above the dark level are photon pulses, which leave gaps.

    Unlike points they come thick somewhere, and unlike dithering and strokes they are white there.
    Their heights are either random, or the multiples of one photon that Poisson counts give.
    """
    heights = blocks.apart(heights, min(16, *heights.shape[1:]))
    # An uneven background is no signal of this kind, so each block has its own floor.
    floors = np.quantile(heights, 0.25, axis=(1, 2), keepdims=True) - sigma
    lit = heights > floors.clip(min=0) + 4 * sigma
    dense = heights[(lit.mean((1, 2)) > _DENSEST_POINTS) & ~np.isnan(heights.sum((1, 2)))]
    if len(dense) <= len(heights) // 200:
        return False
    sums, halves = blocks.squares(dense)
    ratios = np.square(halves[:, sums > 4 * sigma]) / sums[sums > 4 * sigma]
    plain = ratios.max(0) < 10 * ratios[0].mean()  # the other squares lie on an edge
    if plain.mean() < 0.85:
        return False
    diagonal, *straight = ratios[:, plain].mean(1)
    if not 0.87 * diagonal < np.mean(straight) < 1.6 * diagonal:
        return False

    sigma = max(sigma, 1e-3 * dense.max())
    left, right = dense[..., :-1], dense[..., 1:]
    steps = np.abs(left - right)[np.minimum(left, right) > 4 * sigma]
    near, farther = (np.count_nonzero(abs(steps - at * sigma) <= sigma / 2) for at in (0.5, 3.5))
    photon = np.quantile(heights[heights > 2.5 * sigma], 0.1)
    counted = 0.8 < diagonal / photon < 1.3 and dense.max() > 2.5 * photon
    return bool(near < 3.5 * farther or counted)


def _are_points(tiles: np.ndarray, sigma: float) -> bool:
    """Whether the steps lead to few pixels, most of which stand alone."""
    steps = np.diff(tiles)
    rises, falls = steps > 6 * sigma, steps < -6 * sigma
    alone = (rises[..., :-1] & falls[..., 1:]).sum() > 0.7 * rises.sum()
    return bool(alone and rises.mean() < _DENSEST_POINTS / 2 and _is_white(tiles))


def _is_white(tiles: np.ndarray) -> bool:
    """Whether neighbours differ about as much as pixels that lie three apart."""
    near, far = (
        np.nanmean(np.square(tiles[:, lag:] - tiles[:, :-lag]))
        + np.nanmean(np.square(tiles[..., lag:] - tiles[..., :-lag]))
        for lag in (1, 3)
    )
    return bool(0.65 * far < near < 1.06 * far)
