"""Dark and flat frames as people have them: a picture or a stack, an array or a file."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...core.tensors import as_float
from ...io.named import Image, open_image

_LEAST_FLUX = 0.02  # of the flat's lit level; a pixel with less is dead or covered
_WINDOW = 7  # pixels; the neighbourhood that tells whether a pixel lies in an unlit part
_SIGNIFICANT = 5  # standard deviations, which noise reaches in one pixel of three million
_TRIMMED = 5  # in a stack this deep, each pixel's extremes are left out, which drops cosmic rays


def master(given: Any, name: str, frame: Sequence[int], channel_axes: Sequence[int]) -> Tensor:
    """(1 or channels, Y, X), for an image whose frames have the shape `frame`.

    `channel_axes` are those axes of `frame` that are neither Y nor X.
    """
    plane = tuple(size for axis, size in enumerate(frame) if axis not in channel_axes)
    channels = torch.Size(frame[axis] for axis in channel_axes).numel()
    given = open_image(given) if isinstance(given, str | os.PathLike) else given
    if isinstance(given, Image):
        name, shape, stack = f"{name} {given.info.path}", given.shape, _of_image(given, channels)
    else:
        values = as_float(given).detach().cpu()
        shape, stack = tuple(values.shape), _of_array(values, frame, channel_axes, channels)
    fits = stack is not None and stack.shape[2:] == plane and stack.shape[1] in (1, channels)
    if stack is None or not fits or not len(stack):
        raise ValueError(f"{name} has shape {shape}, but the image's frames have {tuple(frame)}")
    if stack.is_complex() or not stack.isfinite().any():
        raise ValueError(f"{name} has no real, finite values")
    return _mean(stack)


def _of_image(image: Image, channels: int) -> Tensor | None:
    """(frames, C, Y, X). Programs that know no better save a stack as channels."""
    axes = image.axes
    own = [n for n, letter in enumerate(axes) if letter == "S" or (letter == "C" and channels > 1)]
    plane = [n for n, letter in enumerate(axes) if letter in "YX"]
    if len(plane) != 2:
        return None
    stacked = [n for n in range(len(axes)) if n not in own + plane]
    values = image.read().permute(*stacked, *own, *plane)
    if image.info.nodata is not None:
        values = torch.where(values == image.info.nodata, torch.nan, values)
    return values.reshape(-1, values.shape[len(stacked) : -2].numel(), *values.shape[-2:])


def _of_array(
    values: Tensor, frame: Sequence[int], channel_axes: Sequence[int], channels: int
) -> Tensor | None:
    if values.ndim < 2:
        return None
    if values.shape[-len(frame) :] == tuple(frame):
        stack = values.reshape(-1, *frame)
        moved = [axis + 1 for axis in channel_axes]
        stack = stack.movedim(moved, list(range(1, len(moved) + 1)))
        return stack.reshape(len(stack), channels, *stack.shape[-2:])
    by_channel = values.ndim > 2 and values.shape[-3] == channels
    return values.reshape(-1, channels if by_channel else 1, *values.shape[-2:])


def _mean(stack: Tensor) -> Tensor:
    stack = stack.to(torch.promote_types(stack.dtype, torch.float32))
    if len(stack) < _TRIMMED or not stack.sum().isfinite():
        return torch.where(stack.isfinite(), stack, torch.nan).nanmean(0)
    return (stack.sum(0) - stack.amin(0) - stack.amax(0)) / (len(stack) - 2)


def illumination_of(flat: Tensor, dark: Tensor | None) -> Tensor:
    """The flat less the dark, with NaN at unlit pixels, however much of the sensor those are.

    A flat with values around 1 that is not above the dark has had it subtracted already.
    """
    flux = flat if dark is None or _is_normalised(flat, dark) else flat - dark
    # Noise is as often below zero as above, and a swapped pair's flux is below.
    above, below = (_broad(each).double().square().sum((1, 2)) for each in (flux, -flux))
    if not (above > 4 * below).all():
        than = "zero" if dark is None else "the dark frame; are the two swapped?"
        raise ValueError(f"the flat frame is no brighter than {than}")
    return torch.where(torch.stack([_lit(plane) for plane in flux]), flux, torch.nan)


def _broad(flux: Tensor) -> Tensor:
    """An erosion of the positive part. It drops hot pixels, and keeps a Bayer mosaic's sites."""
    flux = flux.nan_to_num(0, 0, 0).clamp(min=0)
    return flux.minimum(flux.roll(2, -1)).minimum(flux.roll(2, -2))


def _lit_level(flux: Tensor) -> Tensor:
    """The flux-weighted median, to which unlit pixels add nothing."""
    values = _broad(flux).flatten().sort().values
    totals = values.double().cumsum(0)
    return values[torch.searchsorted(totals, totals[-1] / 2)]


def _is_normalised(flat: Tensor, dark: Tensor) -> bool:
    flat, dark = torch.broadcast_tensors(flat, dark)
    if not (flat <= dark).any():
        return False
    level = _lit_level(flat)
    lit, near_one = flat > level / 2, 0.5 < level < 2 or 0.5 < flat.nanmean() < 2
    unlike_a_dark = _broad(flat).mean() > flat.abs().nanmean() / 2
    return bool(near_one and unlike_a_dark and (flat <= dark)[lit].float().mean() > 0.01)


def _lit(flux: Tensor) -> Tensor:
    """In and next to an unlit part, a pixel must also stand out of that part's noise."""

    def share(marked: Tensor) -> Tensor:
        return avg_pool2d(marked[None].float(), _WINDOW, 1, _WINDOW // 2, count_include_pad=False)[
            0
        ]

    level = _lit_level(flux)
    lit = flux > _LEAST_FLUX * level
    shaded = share(flux <= _LEAST_FLUX * level) > 1.5 / _WINDOW  # more than a dead column
    if len(noise := flux[shaded & (flux < level / 2)]):
        middle = noise.median()
        sigma = 1.48 * (noise - middle).abs().median()
        lit &= ~shaded | (flux > (middle + _SIGNIFICANT * sigma).minimum(level / 2))
    return lit & (share(lit) > 0.5 / _WINDOW)  # a few alone are hot pixels
