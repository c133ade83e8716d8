"""Register a whole movie in overlapping windows of frames, and chain their shifts."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from . import likeness
from .details import details_of
from .groups import Group, groups_of

LEAST_SIZE = 32  # pixels a side, below which a frame has too little to be registered by
_MOST_VALUES = {2: 2**19, 3: 2**21}  # larger frames are compared by their binned pixels
_THIN = 8  # a volume with fewer slices is moved only within them
_READ_VALUES = 2**22


class Frames(NamedTuple):
    """A movie whose noise has unit variance, to be read in parts."""

    read: Callable[[int, int], Tensor]  # the frames from start to stop, with NaN where missing
    shape: tuple[int, ...]  # of a frame: (C, *space)
    spectrum: Tensor | None  # the noise power spectrum (C, *bins), or None if it is white


class Window(NamedTuple):
    """The `groups` among the frames of a `stretch`, which count from the movie's start."""

    stretch: range
    groups: tuple[Group, ...]
    temporal_change: float  # the share of the detail that changes between unregistered frames


def stretches(count: int, step: int, overlap: int) -> list[range]:
    """
    >>> stretches(45, 16, 8)
    [range(0, 24), range(16, 40), range(32, 45)]
    """
    starts = range(0, max(1, count - overlap), step)
    return [range(start, min(count, start + step + overlap)) for start in starts]


def windows_of(
    movie: Frames, parts: Sequence[range], *, non_rigid: bool = True
) -> Iterator[Window]:
    """Register the frames of each of the `parts`, reading one part at a time."""
    read, shape, spectrum = movie
    sizes = list(shape[1:])
    bins = _bins(sizes)
    thin = len(sizes) == 3 and sizes[0] < _THIN
    # A block's halo grows with the shifts, so frames that lie very far apart stay in other groups.
    limits = [min(n // 4, max(32, n // 16)) // b for n, b in zip(sizes, bins, strict=True)]
    together = max(1, _READ_VALUES // math.prod(shape))
    spectrum = None if thin or max(bins) > 1 else spectrum
    for stretch in parts:
        starts = range(stretch.start, stretch.stop, together)
        frames = torch.cat(
            [_binned(read(n, min(n + together, stretch.stop)), bins) for n in starts]
        )
        details = details_of(frames.flatten(1, 2) if thin else frames, spectrum)
        del frames
        groups = groups_of(details, limits[thin:], non_rigid=non_rigid)
        placed = (_in_full(group, stretch.start, bins[thin:], thin) for group in groups)
        yield Window(stretch, tuple(placed), likeness.temporal_change(details))


def _bins(sizes: Sequence[int]) -> list[int]:
    """Axes that are short beside the longest are binned last."""
    bins, left = [1] * len(sizes), list(sizes)
    while math.prod(left) > _MOST_VALUES[len(sizes)]:
        bins = [edge + (2 * n > max(left)) for n, edge in zip(left, bins, strict=True)]
        left = [size // edge for size, edge in zip(sizes, bins, strict=True)]
    return bins


def _binned(frames: Tensor, bins: Sequence[int]) -> Tensor:
    """With the noise at its level."""
    if max(bins) == 1:
        return frames.float()
    pool = F.avg_pool2d if len(bins) == 2 else F.avg_pool3d
    return pool(frames.float(), list(bins)) * math.sqrt(math.prod(bins))


def _in_full(group: Group, first: int, bins: Sequence[int], thin: bool) -> Group:
    """In the movie's own frames, pixels and axes."""
    scale = torch.tensor(bins, device="cpu")
    shifts, displacements = group.shifts * scale, group.displacements
    if displacements is not None:
        displacements = displacements * scale.view(-1, *[1] * len(bins))
    if thin:
        shifts = F.pad(shifts, (1, 0))
        displacements = (
            None if displacements is None else F.pad(displacements, (0, 0, 0, 0, 1, 0))[:, :, None]
        )
    return Group(tuple(first + frame for frame in group.frames), shifts, displacements, group.span)


def track(windows: Sequence[Window], count: int, dims: int) -> Tensor:
    """(frames, axes): how far the scene has moved since the first frame, or NaN in no group.

    Groups are chained by the frames that they share. After a cut the track goes on where it was.
    """
    places = torch.full((count, dims), torch.nan, dtype=torch.float64, device="cpu")
    for window in windows:
        for group in sorted(window.groups, key=lambda each: each.frames):
            own = places[list(group.frames)]
            offset = (own - group.shifts).nanmean(0)
            if offset.isnan().any():
                earlier = places[: group.frames[0]]
                earlier = earlier[~earlier[:, 0].isnan()]
                offset = (earlier[-1] if len(earlier) else 0) - group.shifts[0]
            places[list(group.frames)] = torch.where(own.isnan(), group.shifts + offset, own)
    return places
