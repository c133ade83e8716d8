"""Measure noise on pairs of images, where no guess about the picture is needed."""

import dataclasses
import math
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
EQUAL, CLEAN = 0.5, 1.0  # the `noise_share` beside a second exposure, and beside a clean target
_SHARE_TOLERANCE = 0.05  # clipping and the transform's bias move a share so far
_STANDARD_ERRORS = 4.0  # and sampling by so many of these
_LEAST_SHARE = 0.02  # a target with 50 times the variance; a smaller share is lost in its error
_EDGE_LIMIT = 6.0  # σ; stronger detail is the scene's, and would only add scatter


def noise_share(noisy: Tensor, target: Tensor) -> float:
    """σ² / (σ² + τ²), for a stabilised image of noise variance σ² and a target of τ².

    The difference has no scene, so its fine detail covaries with the noisy image's by σ² alone. A
    share that cannot be told from `EQUAL` or `CLEAN` is returned as that.
    """
    step, own = (image.cpu().double().diff(2) for image in (noisy - target, noisy))
    step, own = step[known := step.isfinite()], own[known]
    if not (total := float(step.square().sum())):
        return CLEAN
    limit = _EDGE_LIMIT * math.sqrt(total / len(step))
    products = step * own.clamp(-limit, limit)
    share = float(products.sum()) / total
    error = float((products - share * step.square()).norm()) / total
    nearest = min(EQUAL, CLEAN, key=lambda usual: abs(usual - share))
    if abs(nearest - share) < max(_SHARE_TOLERANCE, _STANDARD_ERRORS * error):
        return nearest
    return min(max(share, _LEAST_SHARE), CLEAN)


def fit_pairs(pairs: Sequence[Pair], family: str = "auto", equal: bool = False) -> NoiseModel:
    """The noise of the first images. That of the second is measured, unless known to be `equal`."""
    dims, channels = pairs[0][0].ndim - 1, len(pairs[0][0])
    noise = fit_noise([noisy for noisy, _ in pairs], spatial_dims=dims, family=family)
    if not noise.white and family != "rician":
        noise = _with_measured_level_functions(noise, pairs, family)
    noise = dataclasses.replace(noise, spectrum=None, mixing=None, doubts=(), margins=())
    basis = cosines.basis(channels)
    spectra = []
    for pair in pairs:
        stable = [noise.stabilize(image).cpu().double() for image in pair]
        noisy, target = (torch.tensordot(basis, image, 1) for image in stable)
        known = (difference := noisy - target).isfinite()
        if min(difference.shape[1:]) < 16 or not known.any():
            continue
        difference = (difference - difference.nanmean()).nan_to_num_(0, 0, 0)
        power = cosines.spectrum_of(_tiles(difference), dims).mean(1) / known.double().mean()
        spectra.append(power * (EQUAL if equal else noise_share(*stable)))
    if not any(spectrum.any() for spectrum in spectra):
        raise ValueError("the targets equal the noisy images, or all are under 16 pixels a side")
    return assembled(noise, list(range(channels)), basis, torch.stack(spectra).mean(0), False)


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
            rows.append([*part.mean(1).tolist(), part.shape[1] // 4 + 1])
        means, variances, counts = np.array(rows).T
        found.append(Bins(means, variances, counts, means[0]))
    kind = None if family == "auto" else family_named(family)
    return dataclasses.replace(noise, laws=tuple(best_level_function(bins, kind) for bins in found))


def _tiles(image: Tensor) -> Tensor:
    """(C, tiles, *edges)."""
    dims = image.ndim - 1
    for axis in range(1, dims + 1):
        edge = min(_EDGE[dims], image.shape[axis])
        image = image.unfold(axis, edge, edge)
    return image.flatten(1, dims)
