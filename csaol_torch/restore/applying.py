"""Apply a model to a batch of any size."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..core.tensors import as_float, by_parts
from ..kernels.choice import backend_for
from ..kernels.spec import MOST_CUDA_DENSE, MOST_CUDA_PRODUCTS
from ..models.protocol import Denoiser, operators_of, traits_of
from ..nn.features import FeatureDenoiser
from .reach import measured_reach
from .tiling import tile_edge, tiles

_TILE_VALUES, _BATCH_VALUES = 2**24, 2**20


def apply(
    model: Denoiser,
    batch: Tensor,
    sigma: Tensor,
    *,
    spectrum: Tensor | None = None,
    tile: int | None = None,
    progress: bool = False,
    init: Tensor | None = None,
    **solver: Any,
) -> Tensor:
    """Denoise `batch` at the levels `sigma`, (B, C, 1, …), in pieces that bound the memory.

    A model with fewer axes than the batch takes it slice by slice. `spectrum` is (B, C, *cells) in
    the model's axes. `init` and `solver` go to a model that is iterative.
    """
    traits = traits_of(model)
    dims, channels = traits.spatial_dims or batch.ndim - 2, traits.channels or batch.shape[1]
    shape, stacked = batch.shape[-dims:], batch.movedim(1, -dims - 1).shape

    def as_items(values: Tensor) -> Tensor:
        values = values[(slice(None), slice(None), *[None] * (batch.ndim - values.ndim))]
        moved = values.movedim(1, -dims - 1).expand(*stacked[:-dims], *values.shape[-dims:])
        return moved.reshape(-1, channels, *values.shape[-dims:])

    items, levels = as_items(batch), as_items(sigma)
    levels = levels[:, :1] if (levels == levels[:, :1]).all() else levels
    starts, spectra = (None if part is None else as_items(part) for part in (init, spectrum))
    cost = channels * traits.working_copies
    cost *= traits.stored_responses if _stores_responses(model, items.real) else 1
    # A volume's halo costs most, and beside a large one a fifth of it is little memory.
    most_pixels = max(_TILE_VALUES, batch.numel() // 5 * (dims == 3)) // cost
    if tile and traits.reach is None:
        raise ValueError("tiles need the model's reach; give it that attribute, or leave tile out")
    edge, halo = max(shape), 0
    if traits.reach is not None and (tile < edge if tile else math.prod(shape) > most_pixels):
        halo = measured_reach(model, None if spectra is None else spectra[0])
        edge = tile or tile_edge(shape, halo, most_pixels)
    together = max(1, min(most_pixels, _BATCH_VALUES) // math.prod(shape))
    cuts = tiles(shape, edge, halo, traits.alignment)
    pieces = list(itertools.product(range(0, len(items), together), cuts))
    result = torch.empty_like(items)
    hidden = not progress or len(pieces) == 1
    for first, (read, keep, write) in tqdm(
        pieces, "denoising", unit=" tiles", disable=hidden, leave=False
    ):
        part, extras = slice(first, first + together), dict(solver) if traits.iterative else {}
        if traits.iterative and starts is not None:
            extras["init"] = starts[part][read]
        if spectra is not None:
            alike = (spectra[part] == spectra[first]).all()
            extras["spectrum"] = spectra[first] if alike else spectra[part]
        result[part][write] = _checked(model, items[part][read], levels[part], extras)[keep]
    return result.reshape(stacked).movedim(-dims - 1, 1)


def _stores_responses(model: Any, like: Tensor) -> bool:
    if (backend := backend_for(like)) != "cuda" or not isinstance(model, torch.nn.Module):
        return backend == "reference"
    if isinstance(model, FeatureDenoiser):
        return model.spec.filters > MOST_CUDA_DENSE
    products = (op.filter_count * max(op.patch_shape[-2:]) for op in operators_of(model))
    return max(products, default=0) * (traits_of(model).channels or 1) > MOST_CUDA_PRODUCTS


def _checked(model: Any, noisy: Tensor, sigma: Tensor, extras: dict[str, Any]) -> Tensor:
    def run(part: Tensor) -> Tensor:
        # A user's function may work in place, and `noisy` may be the user's image.
        denoised = as_float(
            model(part if traits_of(model).reach else part.clone(), sigma, **extras)
        )
        if denoised.shape != part.shape:
            raise ValueError(
                f"the model returned the shape {tuple(denoised.shape)} for {tuple(part.shape)}"
            )
        return denoised.to(part)

    return run(noisy) if traits_of(model).iterative else by_parts(run, noisy)
