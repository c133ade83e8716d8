"""Restore a picture on a finer grid than its sensor's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...core.tensors import Array, Level, as_float, require_positive
from ...noise.choice import Noise
from ...noise.white import estimate_noise
from ...physics.downsampling import Downsampling
from .. import model_choice
from ..tiling import Region, region, tile_edge, tiles
from .reconstruction import reconstruct
from .splitting import unit_of

_HALO, _TILE_VALUES, _LARGEST_FACTOR = 16, 2**22, 8


@torch.no_grad()
def upscale(
    image: Array,
    factor: int | Sequence[int] = 2,
    sigma: Level | None = None,
    model: model_choice.Choice = None,
    *,
    spatial_dims: int | None = None,
    noise: Noise = None,
    nonnegative: bool | None = None,
    strength: float = 1.0,
    tile: int | None = None,
) -> Tensor:
    """Recover the picture of which each pixel of `image` is the mean over `factor` pixels a side.

    The values keep their units, so a region keeps its mean. A number enlarges the last two axes;
    `factor` may also have an entry for each spatial axis. With neither `sigma` nor `noise`, white
    noise is estimated and removed. `tile` is in the pixels of `image`. The other arguments are as
    for `reconstruct`.

    >>> upscale(torch.linspace(0, 1, 20).expand(12, 20), 3, sigma=0.01).shape
    torch.Size([36, 60])
    """
    image, chosen = as_float(image), model_choice.resolve(model, with_physics=True)
    if spatial_dims is None and isinstance(factor, Sequence):
        spatial_dims = len(factor)
    batch = model_choice.batch_for(image, chosen, spatial_dims)
    shape, dims = batch.shape[2:], batch.ndim - 2
    factors, unit = _factors(factor, dims), unit_of(batch)
    if sigma is None and noise is None:
        sigma = estimate_noise(batch / unit, spatial_dims=dims, per_channel=True) * unit
    require_positive(tile=1 if tile is None else tile)
    most = _TILE_VALUES // math.prod([*batch.shape[:2], *factors])

    def finer(cut: Region) -> Region:
        pairs = zip(cut[1:], factors, strict=True)
        return region(slice(part.start * n, part.stop * n) for part, n in pairs)  # type: ignore[union-attr]

    sizes = [size * n for size, n in zip(shape, factors, strict=True)]
    result = batch.new_empty(*batch.shape[:2], *sizes)
    for read, keep, write in tiles(shape, tile or tile_edge(shape, _HALO, most), _HALO, 4):
        found = reconstruct(
            batch[read],
            Downsampling(factors),
            sigma,
            chosen,
            spatial_dims=dims,
            noise=noise,
            nonnegative=nonnegative,
            strength=strength,
        )
        result[finer(write)] = found[finer(keep)]
    return result.reshape(*image.shape[:-dims], *sizes).to(image.dtype)


def _factors(factor: int | Sequence[int], dims: int) -> tuple[int, ...]:
    factors = tuple(factor) if isinstance(factor, Sequence) else (1, factor, factor)[-dims:]
    if len(factors) != dims:
        raise ValueError(f"factor has {len(factors)} entries, but the image {dims} spatial axes")
    if not all(isinstance(n, int) and 1 <= n <= _LARGEST_FACTOR for n in factors):
        raise ValueError(f"factor must be a whole number from 1 to {_LARGEST_FACTOR}, not {factor}")
    return factors
