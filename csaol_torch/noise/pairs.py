"""Measure noise on pairs of images, where no guess about the picture is needed."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core import cosines, filling
from .bins import Bins
from .family import family_named
from .fitting import assembled, fit_noise
from .level_functions import best_level_function
from .model import NoiseModel

Pair = tuple[Tensor, Tensor]
_EDGE = {1: 1024, 2: 128, 3: 32}  # pixels a side of a tile for the spectrum, by the number of axes
_BINS = 16  # of brightness, for the level function


def fit_pairs(pairs: Sequence[Pair], family: str = "auto") -> tuple[NoiseModel, bool]:
    """The noise of the first images, and whether the second have as much, or else are clean."""
    dims, channels = pairs[0][0].ndim - 1, len(pairs[0][0])
    noise = fit_noise([noisy for noisy, _ in pairs], spatial_dims=dims, family=family)
    if not noise.white and family != "rician":
        noise = _with_measured_level_functions(noise, pairs, family)
    noise = dataclasses.replace(noise, spectrum=None, mixing=None, doubts=(), margins=())
    basis = cosines.basis(channels)
    spectra, shared, total = [], 0.0, 0.0
    for pair in pairs:
        noisy, target = (torch.tensordot(basis, noise.stabilize(x).cpu().double(), 1) for x in pair)
        known = (difference := noisy - target).isfinite()
        if min(difference.shape[1:]) < 16 or not known.any():
            continue
        difference = (difference - difference.nanmean()).nan_to_num_(0, 0, 0)
        spectra.append(
            cosines.spectrum_of(_tiles(difference), dims).mean(1) / known.double().mean()
        )
        # The difference's detail is all the noisy image's if the target is clean, and else half.
        step, own = difference.diff(2), noisy.diff(2).nan_to_num_(0, 0, 0)
        own = own.clamp_(-6 * float(step.std()), 6 * float(step.std()))
        shared, total = shared + float((step * own).sum()), total + float(step.square().sum())
    if not total:
        raise ValueError("the targets equal the noisy images, or all are under 16 pixels a side")
    exposures = shared < 0.7 * total
    spectrum = torch.stack(spectra).mean(0) / (1 + exposures)
    return assembled(noise, list(range(channels)), basis, spectrum, False), exposures


def _with_measured_level_functions(
    noise: NoiseModel, pairs: Sequence[Pair], family: str
) -> NoiseModel:
    """Correlated noise's level function is hard to fit in one image, and plain in a difference."""
    found = []
    for channel in range(len(pairs[0][0])):
        low, high = noise.limits[channel % len(noise.limits)]
        columns = []
        for pair in pairs:
            noisy, target = (image[None, channel : channel + 1].cpu().double() for image in pair)
            noisy = torch.where((noisy > low) & (noisy < high), noisy, torch.nan)
            parts = (noisy + target) / 2, (noisy - target).square()
            columns.append(torch.stack([filling.pooled(part, 4).flatten() for part in parts]))
        table = torch.cat(columns, 1)
        table = table[:, table.isfinite().all(0) & (table[1] > 0)]
        if table.shape[1] < 16 * _BINS:
            return noise
        rows = []
        for part in table[:, table[0].argsort()].tensor_split(_BINS, 1):
            part = part[:, part[1] < 20 * part[1].median()]
            rows.append([*part.mean(1).tolist(), part.shape[1] // 4 + 1, 1.0])
        means, variances, counts, texture = np.array(rows).T
        span = max(np.ptp(means), variances.min() ** 0.5)
        found.append(Bins(means, variances, counts.astype(int), texture, means[0], span))
    kind = None if family == "auto" else family_named(family)
    return dataclasses.replace(
        noise, laws=tuple(best_level_function(bins, kind, 1.0) for bins in found)
    )


def _tiles(image: Tensor) -> Tensor:
    """(C, tiles, *edges)."""
    dims = image.ndim - 1
    for axis in range(1, dims + 1):
        edge = min(_EDGE[dims], image.shape[axis])
        image = image.unfold(axis, edge, edge)
    return image.flatten(1, dims)
