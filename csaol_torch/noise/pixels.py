"""Pixels that are no noisy measurements: missing ones and flat fill."""

import functools
import itertools
import math
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from ..core.tensors import Array, as_float, require_finite

_RUN, _MOST_FILLS, _SAMPLE = 8, 3, 2**14
_STEEPEST = 5  # from one pixel to the next, a blurred edge's slope grows less than this


def mask_for(mask: Array, images: Tensor, batch: Tensor) -> Tensor:
    """A user's two-valued mask for `images`, as booleans laid out like `batch`."""
    mask = as_float(mask).to(images.device)
    sizes = zip(reversed(mask.shape), reversed(images.shape), strict=False)
    if (
        mask.ndim > images.ndim
        or any(size not in (1, wanted) for size, wanted in sizes)
        or mask.shape[2 - batch.ndim :] != batch.shape[2:]
    ):
        raise ValueError(
            f"the mask has shape {tuple(mask.shape)}, but the image {tuple(images.shape)}"
        )
    return two_valued(mask).expand(images.shape).reshape(batch.shape)


def two_valued(mask: Array) -> Tensor:
    require_finite(mask := as_float(mask), "the mask")
    if ((mask != 0) & (mask != mask.max())).any():
        raise ValueError("the mask has more than two values; give True where a pixel is known")
    return mask != 0


def valid_pixels(
    images: Tensor, mask: Array | None, batch: Tensor, nodata: float | None = None
) -> Tensor | None:
    """Where `batch` is finite, not `nodata`, and True in `mask`; None if that is everywhere."""
    valid = None if batch.sum().isfinite() else batch.isfinite()
    if valid is not None and not valid.any():
        require_finite(batch, "the image")
    if nodata is not None:
        valid = both(valid, (images != nodata).reshape(batch.shape))
    if mask is not None:
        valid = both(valid, mask_for(mask, images, batch))
    return None if valid is None or valid.all() else valid


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return first if second is None else second if first is None else first & second


def without_fill(batch: Tensor, valid: Tensor | None, blurred: bool = False) -> Tensor | None:
    """`valid`, less each channel's fill: areas of exactly one value that end abruptly.

    A masked background and a strip of −9999 are fill. Empty pixels between photons, clipped noise
    and a JPEG's flat blocks are not, because their neighbours are a small step away. In a `blurred`
    image, neither is a plateau towards which the values around it slope, as at saturation.
    """
    fill = None
    fetched = batch.real.float() if batch.real.itemsize < 4 else batch.real
    channels = fetched.numpy(force=True)
    known = None if valid is None else valid.numpy(force=True)
    for index in itertools.product(*map(range, batch.shape[:2])):
        values = (
            channels[index] if known is None else np.where(known[index], channels[index], np.nan)
        )
        for found in _fills(values, blurred):
            fill = torch.zeros_like(batch, dtype=torch.bool) if fill is None else fill
            fill[index] |= torch.from_numpy(found).to(batch.device)
    return valid if fill is None else both(valid, fill.logical_not_())


@functools.lru_cache(8)
def _sampled_places(size: int) -> np.ndarray:
    """In rising order, which the memory serves faster."""
    return np.sort(np.random.default_rng(0).integers(size, size=min(_SAMPLE, 4 * size)))


def _fills(values: np.ndarray, blurred: bool) -> list[np.ndarray]:
    flat = values.reshape(-1)
    places = _sampled_places(len(flat))
    sample, runs = flat[places], Counter[float]()
    for axis in (axis for axis, size in enumerate(values.shape) if size >= _RUN):
        stride, level = math.prod(values.shape[axis + 1 :]), places
        for step in range(1, _RUN):
            level = level[flat[level] == flat.take(level + step * stride, mode="wrap")]
        found, counts = np.unique(flat[level], return_counts=True)
        runs.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
    distinct = np.unique(sample[np.isfinite(sample)]).astype(np.float64)
    if len(distinct) < 3:
        return []
    # A marker such as −9999 needs no area: it lies farther from the rest than they spread.
    gaps, spread = np.diff(distinct), distinct[-2] - distinct[1]
    markers = [
        distinct[end]
        for end in (0, -1)
        if gaps[end] > 5 * spread > 0 and (sample == distinct[end]).sum() > 4
    ]
    common = [value for value, _ in runs.most_common(_MOST_FILLS)]
    abrupt = [value for value in common if not _fades(flat, places[sample == value], gaps.min())]
    areas = (_area(values, value, gaps.min()) for value in abrupt)
    fills = [*(values == marker for marker in markers), *(a for a in areas if a is not None)]
    return [area for area in fills if not (blurred and _is_approached(values, area))]


def _is_approached(values: np.ndarray, area: np.ndarray) -> bool:
    """Whether the slope just outside an area accounts for the step into it."""
    steps, slopes = [], []
    for axis, way in itertools.product(range(values.ndim), (1, -1)):
        inside, line = (np.moveaxis(each, axis, 0)[::way] for each in (area, values))
        edge = inside[:-2] & ~inside[1:-1] & ~inside[2:]
        steps.append(line[1:-1][edge] - line[:-2][edge])
        slopes.append((line[2:][edge] - line[1:-1][edge]) * np.sign(steps[-1]))
    step, slope = np.abs(np.concatenate(steps)), np.concatenate(slopes)
    known = np.isfinite(slope)
    return bool(known.any() and np.median(step[known]) < _STEEPEST * np.median(slope[known]))


def _fades(flat: np.ndarray, places: np.ndarray, step: float) -> bool:
    """Whether a sample of one value's `places` shows that its neighbours are only a step away."""
    beside = flat.take(np.concatenate([places - 1, places + 1]), mode="wrap")
    jumps = np.abs(beside - flat[places[0]])
    return bool(np.count_nonzero(jumps > 0) > 30 and np.median(jumps[jumps > 0]) < 1.5 * step)


def _area(values: np.ndarray, value: float, step: float) -> np.ndarray | None:
    """The runs of `value`, if they hold most of it, and their border jumps by more than `step`."""
    same, area = values == value, np.zeros(values.shape, bool)
    for axis in (axis for axis, size in enumerate(values.shape) if size >= _RUN):
        starts, target = np.moveaxis(same, axis, 0), np.moveaxis(area, axis, 0)
        for shift in (1, 2, 4):
            starts = starts[:-shift] & starts[shift:]
        for shift in range(_RUN):
            target[shift : shift + len(starts)] |= starts
    if np.count_nonzero(area) < 0.6 * np.count_nonzero(same):
        return None
    jumps, islands = [], 0
    for axis in range(values.ndim):
        inside, line = np.moveaxis(area, axis, 0), np.moveaxis(values, axis, 0)
        after, before = inside[:-1] & ~inside[1:], inside[1:] & ~inside[:-1]
        jumps += [line[1:][after], line[:-1][before]]
        islands += 2 * int(np.count_nonzero(after[:-1] & before[1:]))
    border = np.abs(np.concatenate(jumps) - value)
    border = border[~np.isnan(border)]
    abrupt = len(border) and np.median(border) > 2.5 * step and islands < 0.4 * len(border)
    return area if abrupt else None
