"""Measure noise on pairs of images, where no guess about the picture is needed."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core import cosines
from .fitting import assembled, fit_noise
from .model import NoiseModel

Pair = tuple[Tensor, Tensor]
_EDGE = {1: 1024, 2: 128, 3: 32}


def fit_pairs(pairs: Sequence[Pair], family: str = "auto") -> tuple[NoiseModel, bool]:
    """The noise of the first images, and whether the second have as much, or else are clean."""
    dims, channels = pairs[0][0].ndim - 1, len(pairs[0][0])
    noise = fit_noise([noisy for noisy, _ in pairs], spatial_dims=dims, family=family)
    noise = dataclasses.replace(noise, spectrum=None, mixing=None, doubts=(), blind=False)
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
    return assembled(noise, list(range(channels)), basis, spectrum, True), exposures


def _tiles(image: Tensor) -> Tensor:
    """(C, tiles, *edges)."""
    dims = image.ndim - 1
    for axis in range(1, dims + 1):
        edge = min(_EDGE[dims], image.shape[axis])
        image = image.unfold(axis, edge, edge)
    return image.flatten(1, dims)
