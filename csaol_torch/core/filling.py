"""Smooth stand-ins for an image: its holes closed, or its detail averaged away."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .devices import adaptively_pooled

POOLS: dict[int, Any] = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}
INTERPOLATIONS = {1: "linear", 2: "bilinear", 3: "trilinear"}


def filled(values: Tensor, weights: Tensor) -> Tensor:
    """Close the holes of a batch, where `weights` is 0, from ever coarser averages of the rest."""
    dims, sizes = values.ndim - 2, values.shape[2:]
    if weights.all() or max(sizes) == 1:
        return values
    halves = [(n + 1) // 2 for n in sizes]
    sums, shares = (adaptively_pooled(t, halves) for t in (values * weights, weights.to(values)))
    coarse = filled(sums / shares.clamp(min=1e-30), shares > 0)
    closed = F.interpolate(coarse, sizes, mode=INTERPOLATIONS[dims])
    return torch.where(weights > 0, values, closed)


def closed(batch: Tensor, known: Tensor) -> Tensor:
    """As `filled`, on a grid that does not depend on the size, so a block agrees with the whole."""
    result = torch.where(known, batch, 0).contiguous()
    for image, valid in zip(result.split(1), known.split(1), strict=True):
        for channel, own in zip(image.split(1, 1), valid.split(1, 1), strict=True):
            channel.copy_(_closed(channel, own))
    return result


def _closed(values: Tensor, known: Tensor) -> Tensor:
    if known.all() or max(values.shape) == 1:
        return values
    sums, shares = pooled(values * known, 2), pooled(known.to(values), 2)
    coarse = _closed(sums / shares.clamp(min=1e-30), shares > 0)
    return torch.where(known, values, enlarged(coarse, 2, values.shape[2:]))


def pooled(batch: Tensor, edge: int) -> Tensor:
    """The means of blocks of `edge` pixels a side; the last ones may be cut short."""
    if batch.ndim == 5:  # in two passes, since on CUDA one has no deterministic gradient
        planes = pooled(batch.flatten(1, 2), edge).unflatten(1, batch.shape[1:3])
        means = F.avg_pool2d(planes.flatten(3), (min(edge, batch.shape[2]), 1), ceil_mode=True)
        return means.unflatten(3, planes.shape[3:])
    return POOLS[batch.ndim - 2](batch, [min(edge, n) for n in batch.shape[2:]], ceil_mode=True)


def enlarged(batch: Tensor, edge: int, sizes: torch.Size) -> Tensor:
    """The way back from `pooled`, by linear interpolation."""
    large = F.interpolate(batch, scale_factor=edge, mode=INTERPOLATIONS[len(sizes)])
    if not torch.compiler.is_compiling() and large.shape[2:] == sizes:
        return large
    return large[(slice(None), slice(None), *map(slice, sizes))]


def averaged(batch: Tensor, edge: int) -> Tensor:
    """A smooth mean over about three blocks of `edge` pixels along each axis. It keeps the sum."""
    small = pooled(batch, edge)
    for axis in range(2, batch.ndim):
        wide = torch.cat([small.narrow(axis, 0, 1), small, small.narrow(axis, -1, 1)], axis)
        small = small + wide.diff(2, axis) / 4
    return enlarged(small, edge, batch.shape[2:])
