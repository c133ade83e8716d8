"""Choose the model that a restoration uses, and apply it to a batch of any size."""

import copy
import functools
import itertools
import math
import os
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..checkpoint import Model, load
from ..files import PathLike
from ..kernels.choice import backend_for
from ..nn.operator import AnalysisOperator
from ..nn.prior import AnalysisPrior
from ..nn.unrolled import UnrolledDenoiser
from ..tensors import Array, as_batch, as_float, working_dtype
from .tiling import tile_edge, tiles

Choice = Model | PathLike | None

# The paper's τ is 0.02·σ for 64 filters, and ‖Ωx‖₁ grows with the number of filters.
_TAU = 0.02 * 64
_TILE_VALUES, _BATCH_VALUES = 2**25, 2**20
_shipped = functools.cache(load)


def prepare(images: Tensor, choice: Choice, spatial_dims: int | None) -> tuple[Tensor, Model]:
    """`images` as (B, C, *spatial), and the model for them on their device."""
    model = load(choice) if isinstance(choice, str | os.PathLike) else choice
    if model is not None and not isinstance(model, Model):
        raise TypeError(
            "model must be an AnalysisOperator, an UnrolledDenoiser, a name or a path, "
            f"not {type(model).__name__}"
        )
    dims = (model.spatial_dims if model else 2) if spatial_dims is None else spatial_dims
    batch = as_batch(images, dims)
    if model is None and dims == 1:
        raise ValueError("no shipped model is for signals with one axis; learn one and pass it")
    if model is None:
        model = _shipped(
            "volume-v1" if dims == 3 else "rgb-v1" if batch.shape[1] == 3 else "grey-v1"
        )
    if model.spatial_dims > dims:
        raise ValueError(
            f"the model is for {model.spatial_dims} spatial axes, but the image has {dims}"
        )
    if channels_of(model) not in (1, batch.shape[1]):
        raise ValueError(
            f"the model is for {channels_of(model)} channels, but the image has {batch.shape[1]}"
        )
    first, dtype = next(model.parameters()), working_dtype(images.real.dtype)
    if (first.device, first.dtype) != (images.device, dtype):
        model = copy.deepcopy(model).to(images.device, dtype)
    return batch.to(working_dtype(batch.dtype)), model


def like_batch(init: Array, images: Tensor, batch: Tensor) -> Tensor:
    """A first guess, laid out as `prepare` has laid out `images`."""
    init = as_float(init)
    if init.shape != images.shape:
        raise ValueError(f"init has shape {tuple(init.shape)}, but the image {tuple(images.shape)}")
    return as_batch(init, batch.ndim - 2, "init").to(batch)


def channels_of(model: Model) -> int:
    """How many channels the model sees at once."""
    return model.channels if isinstance(model, UnrolledDenoiser) else 1


def apply(
    model: Model,
    batch: Tensor,
    sigma: Tensor,
    *,
    tile: int | None = None,
    progress: bool = False,
    init: Tensor | None = None,
    **solver: Any,
) -> Tensor:
    """Denoise `batch` at the levels `sigma`, (B, C, 1, …), in pieces that bound the memory.

    A model with fewer axes than the batch takes it slice by slice. `solver` is for `prior.prox`.
    """
    dims, channels = model.spatial_dims, channels_of(model)
    shape, stacked = batch.shape[-dims:], batch.movedim(1, -dims - 1).shape

    def as_items(values: Tensor) -> Tensor:
        moved = values.movedim(1, -dims - 1).expand(*stacked[:-dims], *values.shape[-dims:])
        return moved.reshape(-1, channels, *values.shape[-dims:])

    items, levels = as_items(batch), as_items(sigma)
    starts = items if init is None else as_items(init)
    halo, most_pixels = _extent(model, items)
    edge = tile or tile_edge(shape, halo, most_pixels)
    together = max(1, min(most_pixels, _BATCH_VALUES) // math.prod(shape))
    pieces = list(itertools.product(range(0, len(items), together), tiles(shape, edge, halo)))
    result = torch.empty_like(items)
    hidden = not progress or len(pieces) == 1
    for first, (read, keep, write) in tqdm(
        pieces, "denoising", unit=" tiles", disable=hidden, leave=False
    ):
        part = slice(first, first + together)
        noisy = items[part][read]
        if isinstance(model, UnrolledDenoiser):
            denoised = model(noisy, levels[part])
        else:
            tau = _TAU / model.filter_count * levels[part]
            denoised = AnalysisPrior(model).prox(
                noisy, gamma=tau, init=starts[part][read], **solver
            )
        result[part][write] = denoised[keep]
    return result.reshape(stacked).movedim(-dims - 1, 1)


def _extent(model: Model, items: Tensor) -> tuple[int, int]:
    """The halo that a tile needs, and the most pixels to work on at once."""
    if isinstance(model, AnalysisOperator):
        # The ℓ1 problem couples all pixels, but a pixel's effect dies out within a few patches.
        op, halo, cost = model, 12 * max(model.patch_shape), 8
    else:
        op, halo, cost = model.operators[0], model.reach, model.channels
    if not op.separable or backend_for(items.real) == "reference":
        cost *= op.filter_count  # the responses are stored
    return halo, _TILE_VALUES // cost
