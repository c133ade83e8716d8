"""Register a whole movie, a run of frames at a time, and chain the runs' shifts."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .details import details_of
from .groups import Group, groups_of

LEAST_SIZE = 32  # pixels a side, below which a frame has too little to be registered by
_MOST_VALUES = {2: 2**19, 3: 2**21}  # larger frames are compared by their binned pixels
_THIN = 8  # a volume with fewer slices is moved only within them
_READ_VALUES = 2**22
_HELD_VALUES, _LEAST_HELD = 2**23, 16  # what is registered together, in values and in frames
_PROBED = 12, 6  # frames from all over a run, and neighbours in its middle
_STILL = 0.4  # pixels; the factor along time follows smaller movements by itself


class Frames(NamedTuple):
    """A movie whose noise has unit variance, to be read in parts."""

    read: Callable[[range], Tensor]  # these frames, with NaN where values are missing
    shape: tuple[int, ...]  # of a frame: (C, *space)
    spectrum: Tensor | None  # the noise power spectrum (C, *bins), or None if it is white


def runs_of(frames: range, most: int) -> list[range]:
    """As few runs as have at `most` so many frames. All but the last have one length.

    >>> runs_of(range(45), 16)
    [range(0, 15), range(15, 30), range(30, 45)]
    """
    length = math.ceil(len(frames) / math.ceil(len(frames) / most))
    return [frames[start : start + length] for start in range(0, len(frames), length)]


def probe_of(run: range) -> list[int]:
    """A few frames, among which both slow drift and fast shaking show."""
    spread, together = _PROBED
    if len(run) <= sum(_PROBED):
        return list(run)
    middle = run[(len(run) - together) // 2 :][:together]
    return sorted({*np.linspace(run[0], run[-1], spread).astype(int).tolist(), *middle})


def registered(movie: Frames, frames: Sequence[int], *, non_rigid: bool = True) -> list[Group]:
    """The groups among these frames of the movie, which are held in memory together."""
    read, shape, spectrum = movie
    sizes = list(shape[1:])
    bins = _bins(sizes)
    thin = len(sizes) == 3 and sizes[0] < _THIN
    # A block's halo grows with the shifts, so frames that lie very far apart stay in other groups.
    limits = [min(n // 4, max(32, n // 16)) // b for n, b in zip(sizes, bins, strict=True)]
    together = max(1, _READ_VALUES // math.prod(shape))
    unbroken = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    parts = (part for run in unbroken for part in runs_of(range(run[0], run[-1] + 1), together))
    values = torch.cat([_binned(read(part), bins) for part in parts])
    spectrum = None if thin or max(bins) > 1 else spectrum
    details = details_of(values.flatten(1, 2) if thin else values, spectrum)
    del values
    groups = groups_of(details, limits[thin:], non_rigid=non_rigid)
    return [_in_full(group.renumbered(frames), bins[thin:], thin) for group in groups]


def tracked(movie: Frames, runs: Sequence[range]) -> tuple[list[Group], Tensor]:
    """Groups that each lie within a run, and (frames, axes): how far the scene has moved since the
    first frame, or NaN for a frame that matches no other.

    A long run is registered only if a few of its frames show motion. Groups are chained by a frame
    that they share, and after a cut the track goes on where it was.
    """
    dims, pixels = len(movie.shape) - 1, math.prod(movie.shape) / math.prod(_bins(movie.shape[1:]))
    places = torch.full((runs[-1].stop, dims), torch.nan, dtype=torch.float64, device="cpu")
    groups = []
    for run in runs:
        probed = registered(movie, probe_of(run)) if len(run) > sum(_PROBED) else None
        found = []
        moving = sum(group.matched for group in probed or () if group.extent > _STILL)
        if not probed or moving > sum(_PROBED) / 4:
            for part in runs_of(run, max(_LEAST_HELD, int(_HELD_VALUES / pixels))):
                shared = registered(movie, range(max(0, part.start - 1), part.stop))
                found += [(group, part) for group in sorted(shared)]
        if not any(group.moves for group, _ in found):
            found = [(Group.still(run, dims), run)]
        for group, part in found:
            _chain(places, group)
            if own := [frame for frame in group.frames if frame in part]:
                groups.append(group.taking(own))
    return groups, places


def _chain(places: Tensor, group: Group) -> None:
    """Write a group's shifts into the track, from where that stands at its first frame."""
    matched = group.taking([frame for frame in group.frames if frame not in group.unmatched])
    earlier = places[: matched.frames[0] + 1]
    earlier = earlier[~earlier[:, 0].isnan()]
    offset = (earlier[-1] if len(earlier) else 0) - matched.shifts[0]
    places[list(matched.frames)] = matched.shifts + offset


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


def _in_full(group: Group, bins: Sequence[int], thin: bool) -> Group:
    """In the movie's own pixels and axes."""
    scale = torch.tensor(bins, device="cpu")
    shifts, displacements = group.shifts * scale, group.displacements
    if displacements is not None:
        displacements = displacements * scale.view(-1, *[1] * len(bins))
    if thin:
        shifts = F.pad(shifts, (1, 0))
        displacements = (
            None if displacements is None else F.pad(displacements, (0, 0, 0, 0, 1, 0))[:, :, None]
        )
    return group._replace(shifts=shifts, displacements=displacements)
