"""Noise whose strength changes over the frame, as with parallel MRI or corrected vignetting."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core import filling
from .model import NoiseModel

_BLOCK = {1: 64, 2: 8, 3: 4}
_DEGREE = 2  # of a lower envelope's polynomial
_QUANTILE = 0.05  # the share of blocks below it
_MOST_BLOCKS = 2**12  # to which it is fitted


def _energies(
    noise: NoiseModel, images: Sequence[Tensor], valid: Sequence[Tensor | None]
) -> Tensor:
    """(1, 1, *blocks): the mean energy of the stabilised images' finest detail, or NaN."""
    energies = []
    for image, mask in zip(images, valid, strict=True):
        detail = noise.stabilize(image if mask is None else torch.where(mask, image, torch.nan))
        for axis in range(max(1, image.ndim - 2), image.ndim):
            detail = detail.diff(2, axis, detail.narrow(axis, 1, 1), detail.narrow(axis, -2, 1))
        energies.append(filling.pooled(detail.square_()[None], _BLOCK[image.ndim - 1])[0].cpu())
    return torch.cat(energies).nanmean(0)[None, None]


def lower_envelope(noise: NoiseModel, image: Tensor, valid: Tensor | None) -> Tensor:
    """The shape of a picture's σ, at any level: a polynomial surface, by quantile regression."""
    levels = _energies(noise, [image], [valid])[0, 0].sqrt().double().numpy()
    down, across = np.meshgrid(*(np.linspace(-1, 1, size) for size in levels.shape), indexing="ij")
    terms = np.polynomial.legendre.legvander2d(down, across, [_DEGREE] * 2)
    terms = terms[..., np.add.outer(*[range(_DEGREE + 1)] * 2).ravel() <= _DEGREE]
    step = np.count_nonzero(levels > 0) // _MOST_BLOCKS + 1
    rows, measured = terms[levels > 0][::step], levels[levels > 0][::step]
    least, weights = np.quantile(measured, 0.01), 1 / measured
    for _ in range(20):
        coefficients = np.linalg.lstsq(rows * weights[:, None], measured * weights)[0]
        misses = measured / (fitted := (rows @ coefficients).clip(min=least)) - 1
        weights = np.sqrt(np.abs(_QUANTILE - (misses < 0)) / (np.abs(misses) + 0.05)) / fitted
    surface = torch.from_numpy((terms @ coefficients).clip(min=least)).float()
    return filling.enlarged(surface[None, None], _BLOCK[2], image.shape[1:])[0, 0].contiguous()


def level_map(
    noise: NoiseModel, images: Sequence[Tensor], valid: Sequence[Tensor | None]
) -> Tensor:
    """A smooth factor for σ, from a low quantile of the finest detail's energy nearby."""
    if len({image.shape for image in images}) > 1:
        raise ValueError("a map of sigma needs images of one shape")
    dims, energy = noise.spatial_dims, _energies(noise, images, valid)
    energy = filling.filled(energy.nan_to_num(), energy > 0)
    # Texture only adds, so a low quantile is the noise. The same filter on the model's own noise
    # tells what level 1 looks like.
    sample = noise.unit_noise(
        (1, len(images[0]), *[12 * _BLOCK[dims]] * dims), torch.Generator().manual_seed(0)
    )
    for axis in range(max(2, sample.ndim - 2), sample.ndim):
        sample = sample.diff(2, axis)
    unit = filling.pooled(sample.square(), _BLOCK[dims]).mean(1)
    unit = unit.mean() + (unit.quantile(0.4) - unit.mean()) / len(images) ** 0.5
    low = ndimage.percentile_filter(energy[0, 0].numpy(), 40, size=5, mode="reflect")
    smooth = torch.from_numpy(
        ndimage.gaussian_filter((low / float(unit)) ** 0.5, 1, mode="nearest")
    )
    return filling.enlarged(smooth[None, None], _BLOCK[dims], images[0].shape[1:])[
        0, 0
    ].contiguous()
