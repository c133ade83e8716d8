"""From files to a network that deblurs or upscales, as `csaol train-reconstructor` does."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..core import provenance
from ..core.tensors import require_positive
from ..data.sources import in_colour, spatial_dims_of
from ..models.defaults import default_model, is_speed
from ..models.files import load
from ..models.reconstructor import UnrolledReconstructor
from ..physics import psf
from ..physics.blur import Blur
from ..physics.downsampling import Downsampling
from ..physics.linear import Physics
from .recipes import Learned, resumed_start
from .reconstructor import CROP_EDGES, train_reconstructor


def learn_reconstructor(
    files: list[Path],
    *,
    kernel: Tensor | None,
    factor: int | None,
    init: str | None,
    iterations: int | None,
    crop: int | None,
    device: torch.device,
    **training: Any,
) -> Learned:
    """For a `kernel` as `read_image` gives it, or a `factor`. Other keywords are training's."""
    dims = spatial_dims_of(files)
    if kernel is not None:
        kernel = psf.cleaned(_as_one_kernel(kernel, dims))
        dims = kernel.ndim
    start = init
    if is_speed(init):
        suited = default_model(init, colour=dims == 2 and in_colour(files), deep=dims == 3)
        start = resumed_start(suited, training)
    net = _network(load(str(start)), iterations).to(device)
    require_positive(crop=(edge := CROP_EDGES[net.spatial_dims] if crop is None else crop))
    physics: Physics
    if kernel is None:
        assert factor is not None
        physics = Downsampling(factor)
        shape = [max(1, edge // factor) * factor] * net.spatial_dims
    elif kernel.ndim == net.spatial_dims:
        physics = Blur(kernel.to(device), [edge] * kernel.ndim)
        shape = [edge + taps - 1 for taps in kernel.shape]
    else:
        raise ValueError(
            f"the kernel has {kernel.ndim} axes, but {start} is for {net.spatial_dims}"
        )
    result = train_reconstructor(net, files, physics, crop=shape, **training)
    provenance.of(net).update(init=Path(str(start)).name, factor=factor)
    return Learned(net, result, result.skipped)


def _as_one_kernel(values: Tensor, dims: int) -> Tensor:
    """A small array has no names for its axes, and for volumes three of them are space."""
    return values if values.ndim == dims == 3 and len(values) > 1 else values.mean(0)


def _network(start: Any, iterations: int | None) -> UnrolledReconstructor:
    if not isinstance(start, UnrolledReconstructor):
        sizes = () if iterations is None else (iterations,)
        return UnrolledReconstructor(start, *sizes)
    if iterations not in (None, start.iterations):
        raise ValueError("--init fixes the iterations; leave out one or the other")
    return start
