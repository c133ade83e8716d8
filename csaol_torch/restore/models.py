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

from ..core import cosines, multilinear
from ..core.files import PathLike
from ..core.tensors import Array, as_batch, as_float, by_parts, working_dtype
from ..kernels.choice import backend_for
from ..kernels.spec import MOST_CUDA_DENSE, MOST_CUDA_PRODUCTS
from ..models.files import load, shipped_models
from ..models.frames import FrameDenoiser
from ..models.protocol import Denoiser, first_weight, operators_of, traits_of
from ..models.proximal import ProximalDenoiser
from ..nn.features import FeatureDenoiser
from ..nn.operator import AnalysisOperator
from .reach import measured_reach
from .tiling import tile_edge, tiles

Choice = Denoiser | AnalysisOperator | PathLike | None

_TILE_VALUES, _BATCH_VALUES = 2**24, 2**20
FRAMES = "volume-v2 and grey-v2"


@functools.cache
def shipped(name: str) -> Any:
    """A shipped model that is loaded once, and never handed to the user."""
    return FrameDenoiser(*map(shipped, name.split(" and "))) if name == FRAMES else load(name)


def blotchy(model: Any) -> Tensor | None:
    """The spectrum of strongly correlated noise, under which a network smooths most widely."""
    if not (traits := traits_of(model)).takes_spectrum:
        return None
    profile = torch.tensor([8, 6, 4, 2, 0.7, 0.2, 0.05], dtype=torch.float64, device="cpu")
    cells = multilinear.kronecker(
        [profile / (profile @ cosines.shares(1))] * (traits.spatial_dims or 2)
    )
    return cells.view([cosines.CELLS] * (traits.spatial_dims or 2)).expand(
        traits.channels or 1, *[-1] * (traits.spatial_dims or 2)
    )


def resolve(choice: Choice) -> Denoiser | None:
    """The denoiser that an operator, a name or a path stands for."""
    model = shipped(choice) if isinstance(choice, str) and choice in shipped_models() else choice
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if model is not None and not callable(model):
        raise TypeError(
            "model must be an AnalysisOperator, a network or function of (x, sigma), a name or a "
            f"path, not {type(model).__name__}"
        )
    return ProximalDenoiser(model) if isinstance(model, AnalysisOperator) else model


def batch_for(
    images: Tensor, model: Denoiser | None, spatial_dims: int | None, *, finite: bool = True
) -> Tensor:
    """`images` as (B, C, *spatial) in at least single precision, if the model can take them."""
    traits = traits_of(model)
    dims = (traits.spatial_dims or 2) if spatial_dims is None else spatial_dims
    batch = as_batch(images, dims, finite=finite)
    if model is None and dims == 1:
        raise ValueError("no shipped model is for signals with one axis; learn one and pass it")
    if (traits.spatial_dims or dims) > dims:
        raise ValueError(
            f"the model is for {traits.spatial_dims} spatial axes, but the image has {dims}"
        )
    if traits.channels not in (None, 1, batch.shape[1]):
        raise ValueError(
            f"the model is for {traits.channels} channels, but the image has {batch.shape[1]}"
        )
    return batch.to(working_dtype(batch.dtype))


def default_name(batch: Tensor) -> str:
    """The shipped network that serves this batch by default."""
    if batch.ndim == 5 and batch.shape[2] > 1:
        return "volume-v2"
    return "rgb-v2" if batch.shape[1] == 3 else "grey-v2"


def placed(model: Denoiser | None, batch: Tensor) -> Denoiser:
    """The model, or the default, on the batch's device and in its precision."""
    chosen: Any = shipped(default_name(batch)) if model is None else model
    first, wanted = first_weight(chosen), (batch.device, batch.real.dtype)
    if first is not None and (first.device, first.dtype) != wanted:
        return copy.deepcopy(chosen).to(*wanted)
    return chosen


def prepare(images: Tensor, choice: Choice, spatial_dims: int | None) -> tuple[Tensor, Denoiser]:
    """`images` as (B, C, *spatial), and the model for them on their device."""
    model = resolve(choice)
    batch = batch_for(images, model, spatial_dims)
    return batch, placed(model, batch)


def like_batch(init: Array, images: Tensor, batch: Tensor) -> Tensor:
    """A first guess, laid out as `prepare` has laid out `images`."""
    init = as_float(init)
    if init.shape != images.shape:
        raise ValueError(f"init has shape {tuple(init.shape)}, but the image {tuple(images.shape)}")
    return as_batch(init, batch.ndim - 2, "init").to(batch)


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
