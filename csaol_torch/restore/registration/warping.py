"""Warp a frame by a sub-pixel shift or a displacement field, with Lanczos interpolation.

A warp goes along one axis after the other, so it serves pictures and volumes alike, and the same
steps in reverse undo it.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

LOBES = 3  # of the Lanczos kernel: it reads this many pixels to each side
_PHASE_BITS = 10
_PHASES = 2**_PHASE_BITS

Offsets = Sequence[float | Tensor]  # for each axis, a number or one for each pixel


def warped(frame: Tensor, offsets: Offsets) -> Tensor:
    """(C, *space), read at each pixel's place plus its offset. The edges are repeated."""
    for axis, offset in enumerate(offsets, 1):
        frame = _along(frame, axis, offset)
    return frame


def unwarped(frame: Tensor, offsets: Offsets) -> Tensor:
    """The way back from `warped`, for offsets that change slowly."""
    for axis, offset in reversed(list(enumerate(offsets, 1))):
        if isinstance(offset, Tensor) and offset.shape[axis - 1] > 1:
            stretch = 1 + torch.gradient(offset, dim=axis - 1)[0]
            offset = offset / stretch.clamp(0.5, 2)
        frame = _along(frame, axis, -offset)
    return frame


def cut_out(frame: Tensor, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """A region of (C, *space) that may reach past the edges, which are then repeated."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 1):
        frame = _stretch(frame, axis, start, size)
    return frame


def covered(
    like: Tensor,
    starts: Sequence[int],
    sizes: Sequence[int],
    offsets: Offsets,
    rims: Sequence[float],
) -> Tensor:
    """1 where `warped(cut_out(like, starts, sizes), offsets)` reads within the rims, else 0."""
    inside = like.new_ones(())
    for axis, (start, size, offset) in enumerate(zip(starts, sizes, offsets, strict=True)):
        places = torch.arange(start, start + size, dtype=like.dtype, device=like.device)
        places = places.view(-1, *[1] * (len(sizes) - axis - 1)) + offset
        beyond = torch.maximum(-places, places - (like.shape[axis + 1] - 1))
        inside = inside * (1 - rims[axis] - beyond).clamp_(0, 1)
    return inside


def spread(
    nodes: Tensor, frame: Sequence[int], starts: Sequence[int], sizes: Sequence[int]
) -> Tensor:
    """A smooth field on a region of a frame, from (axes, *grid) values at the centres of cells."""
    for axis, (whole, start, size) in enumerate(zip(frame, starts, sizes, strict=True), 1):
        matrix = _spreading(nodes.shape[axis], whole, start, size).to(nodes)
        nodes = (nodes.movedim(axis, -1) @ matrix.T).movedim(-1, axis)
    return nodes.contiguous()


@functools.lru_cache(64)
def _spreading(cells: int, whole: int, start: int, size: int) -> Tensor:
    """(size, cells), along one axis. Most frames of a group ask for the same."""
    pixels = torch.arange(start, start + size, dtype=torch.float64, device="cpu")
    places = (pixels + 0.5) * cells / whole - 0.5
    return _cubic(places.clamp(-0.5, cells - 0.5), cells)


def _cubic(places: Tensor, count: int) -> Tensor:
    """(places, count): Catmull-Rom interpolation, with the nodes continued along straight lines."""
    if count == 1:
        return places.new_ones(len(places), 1)
    nodes = torch.arange(-2, count + 2, device="cpu")
    distance = (places[:, None] - nodes).abs()
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, near, far) * (distance < 2)
    left = nodes.clamp(0, count - 2)
    share = (nodes - left).to(places)[:, None]
    each = torch.eye(count, dtype=places.dtype, device="cpu")
    return weights @ (each[left] * (1 - share) + each[left + 1] * share)


@functools.cache
def _taps() -> Tensor:
    """(taps, phases): the weights of the pixels around a place."""
    phases = torch.arange(_PHASES, dtype=torch.float64, device="cpu") / _PHASES
    distance = torch.arange(1 - LOBES, LOBES + 1, device="cpu")[:, None] - phases
    weights = torch.sinc(distance) * torch.sinc(distance / LOBES)
    return weights / weights.sum(0)


def _stretch(values: Tensor, axis: int, start: int, size: int) -> Tensor:
    length = values.shape[axis]
    if start >= 0 and start + size <= length:
        return values.narrow(axis, start, size)
    index = torch.arange(start, start + size, device=values.device).clamp_(0, length - 1)
    return values.index_select(axis, index)


def _along(values: Tensor, axis: int, offset: float | Tensor) -> Tensor:
    if isinstance(offset, Tensor):
        return _along_each(values, axis, offset)
    whole, phase = divmod(round(offset * _PHASES), _PHASES)
    size = values.shape[axis]
    if not phase:
        return _stretch(values, axis, whole, size)
    wide = _stretch(values, axis, whole + 1 - LOBES, size + 2 * LOBES - 1)
    result = torch.zeros_like(values)
    for tap, weight in enumerate(_taps()[:, phase].tolist()):
        result.add_(wide.narrow(axis, tap, size), alpha=weight)
    return result


def _along_each(values: Tensor, axis: int, offset: Tensor) -> Tensor:
    steps = (offset * _PHASES).round_().long()
    whole, phase = steps >> _PHASE_BITS, (steps & (_PHASES - 1)).flatten()
    size, margin = values.shape[axis], math.ceil(float(offset.abs().max())) + LOBES
    wide = _stretch(values, axis, -margin, size + 2 * margin + 1).contiguous()
    places = torch.arange(size, device=values.device).view(-1, *[1] * (values.ndim - axis - 1))
    first = (whole + places + (margin + 1 - LOBES)).expand_as(values)
    result = torch.zeros_like(values)
    for tap, weights in enumerate(_taps().to(values)):
        neighbours = wide.narrow(axis, tap, wide.shape[axis] - tap).gather(axis, first)
        result.addcmul_(neighbours, weights.index_select(0, phase).view(offset.shape))
    return result
