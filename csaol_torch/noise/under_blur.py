"""What only a blurred image allows its fit: to pass over defects, and two tests.

A blur confines an image's patches to a subspace, and all that lies outside it is noise (Chen, Zhu
and Heng, 2015). A deconvolution amplifies whatever noise it is not told of, so no fit may stay
below that white floor. And a blurred texture can pass for correlated noise, so a doubtful fit gives
way to a floor that fills about half of all dimensions.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.devices import median_along
from . import blocks, hot_pixels
from .bins import Bins
from .families.gaussian import Gaussian
from .families.photons import Photons
from .family import Family
from .level_functions import best_level_function
from .model import NoiseModel
from .white import estimate_noise

_EDGE, _MOST_PATCHES, _FEWEST_PATCHES = 7, 12_000, 600
_BINS, _SMALLEST_BIN = 8, 100
_SPIKES, _SPIKE_SHARE = 3, 0.8  # so few pixels with so much of a patch's variance are hot, or stars
_MOST_WEIGHT = 8  # of a bin, in independent patches: some detail always passes the blur
_TOLERANCE = 1.25  # on a variance, for that detail
# Of the 49 dimensions. A widefield camera's correlated noise leaves up to 16 at the floor.
_WIDE_FLOOR = 22
_AT_THE_FLOOR = 1.5  # times the smallest eigenvalues
_SPARSE = 0.2  # of the pixels that hold an event, and of the correlation between neighbours
_FEWEST_EVENTS = 20
_MOSTLY_WHITE = 2.0  # noise of less than this many times the floor's variance


def without_defects(part: Tensor) -> Tensor:
    """(C, *space) for the fit. Clusters of hot pixels, which would distort the power spectrum, are
    NaN. Scattered holes, which would leave no whole block to measure it in, have their neighbours'
    mean."""
    if part.ndim < 3 or part.is_complex() or part.shape[-1] < 2:
        return part
    rough = median_along(part.diff().abs().flatten(1), 1).nan_to_num().numpy(force=True)
    if len(hot := hot_pixels.find_clusters(part[None], rough, hot_pixels.ISOLATION)):
        places = torch.as_tensor(hot, device=part.device)
        part = part.flatten().index_fill(0, places, torch.nan).view(part.shape)
    if part.sum().isfinite():
        return part
    padded = torch.nn.functional.pad(part, (1, 1, 1, 1), value=torch.nan)
    rows, columns = padded[..., 1:-1, :], padded[..., 1:-1]
    around = torch.stack([rows[..., :-2], rows[..., 2:], columns[..., :-2, :], columns[..., 2:, :]])
    return torch.where(part.isnan() & (around.isnan().sum(0) < 2), around.nanmean(0), part)


def checked(noise: NoiseModel, parts: Sequence[Tensor], kind: type[Family] | None) -> NoiseModel:
    """The fit, or the floor's own level function where the fit is too low or holds the scene.

    `parts` are (C, *space), with NaN where they are missing. `kind` fixes the family.
    """
    if parts[0].ndim < 3:
        return noise
    tiles = blocks.tiles_of([part.real for part in parts], [None] * len(parts))
    laws, white = list(noise.laws * (len(tiles) // len(noise.laws))), []
    for channel, floor in enumerate(map(_measured, tiles)):
        if (
            kind in (None, Photons)
            and not laws[channel].photon
            and (events := _of_events(tiles[channel]))
        ):
            laws[channel] = events
            white.append(True)
            continue
        if floor is None:
            if laws[channel].noiseless and kind in (None, Gaussian):
                laws[channel] = Gaussian(_white_level(tiles[channel]))
            continue
        (bins, dimensions), own = floor, noise.for_channels([channel]).in_dimensions(1)
        fitted = own.deviation(torch.from_numpy(bins.means)).numpy() ** 2
        texture = bool(noise.doubts) and not noise.white and dimensions >= _WIDE_FLOOR
        if texture or (bins.variances > fitted * (_TOLERANCE + bins.counts**-0.5)).any():
            capped = bins._replace(counts=bins.counts.clip(max=_MOST_WEIGHT))
            laws[channel] = best_level_function(capped, kind)
            white.append(texture or fitted.mean() < _MOSTLY_WHITE * bins.variances.mean())
    if white and all(white):
        noise = dataclasses.replace(noise, spectrum=None, mixing=None, margins=())
    return dataclasses.replace(noise, laws=tuple(laws), doubts=() if noise.white else noise.doubts)


def _of_events(tiles: np.ndarray) -> Photons | None:
    """For single photons of any height on an empty ground, their variance over their mean.

    Under a blur, sources would raise their neighbours too.
    """
    heights = np.nan_to_num(tiles - (ground := np.nanmin(tiles, initial=np.inf)))
    if not _FEWEST_EVENTS <= np.count_nonzero(heights) < _SPARSE * np.isfinite(tiles).sum():
        return None
    power, shared = np.square(heights).sum(), (heights[..., 1:] * heights[..., :-1]).sum()
    gain = float((power - shared) / heights.sum())
    return Photons(gain, float(0 - gain * ground)) if shared < _SPARSE * power else None


def _white_level(tiles: np.ndarray) -> float:
    if min(tiles.shape[1:]) < 3 or not np.isfinite(tiles).any():
        return 0.0
    return float(estimate_noise(np.concatenate(tiles)))


def _measured(tiles: np.ndarray) -> tuple[Bins, int] | None:
    """The variance outside the patches' subspace at each brightness, and how many dimensions lie
    at the floor; None for too few patches."""
    if min(tiles.shape[1:]) < _EDGE:
        return None
    step = int(np.ceil((tiles.size / _MOST_PATCHES) ** 0.5))
    windows = np.lib.stride_tricks.sliding_window_view(tiles, (_EDGE, _EDGE), (1, 2))
    patches = windows[:, ::step, ::step].reshape(-1, _EDGE**2)
    patches = patches[np.isfinite(patches.sum(1))]
    if len(patches) < _FEWEST_PATCHES:
        return None
    darkest = float(patches.mean(1).min())
    energies = np.sort(np.square(patches - np.median(patches, 1, keepdims=True)), 1)
    spiked = energies[:, -_SPIKES:].sum(1) > _SPIKE_SHARE * energies.sum(1)
    # On a ground without noise of its own, spikes are single photons.
    patches = patches[energies.any(1) & ~(spiked & (energies[:, _EDGE**2 // 2] > 0))]
    if len(patches) < _FEWEST_PATCHES:
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(patches.T))
    size = len(eigenvalues)
    while size > 2 and eigenvalues[:size].mean() > np.median(eigenvalues[:size]):
        size -= 1
    means = patches.mean(1)
    variances = np.square((patches - patches.mean(0)) @ eigenvectors[:, :size]).mean(1)
    variances /= (1 - 2 / (9 * size)) ** 3  # which makes the median of χ² its mean

    order = np.argsort(means)
    # Halfway between bins of equal counts and bins of equal ranges.
    shares = (means[order] - darkest) / (means[order[-_SMALLEST_BIN]] - darkest or 1)
    places = np.linspace(0, 1, len(order)) + np.sqrt(shares.clip(max=1))
    groups = np.split(order, np.searchsorted(places, np.linspace(0, 2, _BINS + 1)[1:-1]))
    groups = [group for group in groups if len(group) >= _SMALLEST_BIN]
    rows = [(np.median(means[g]), np.median(variances[g]), len(g)) for g in groups]
    mean, variance, count = np.array(rows).T
    if not variance.min() > 0:
        return None
    independent = np.ceil(count * min(1, step / _EDGE) ** 2).astype(int)
    dimensions = int((eigenvalues < _AT_THE_FLOOR * np.median(eigenvalues[:8])).sum())
    return Bins(mean, variance, independent, darkest), dimensions
