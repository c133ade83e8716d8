"""Sort a run of frames into groups that match once they are registered."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from . import likeness
from .details import Details
from .fitting import fitted
from .shifts import register_frames

_MISFIT = 0.5  # beyond it, the others' mean would cost a frame more than it gives
_MOST_FAILURES = 3


class Group(NamedTuple):
    """Frame `frames[n]` at x + `shifts[n]` + `displacements[n]`(x) shows what all show at x."""

    frames: tuple[int, ...]
    shifts: Tensor  # (frames, axes), in pixels
    displacements: Tensor | None  # (frames, axes, *grid), in pixels; None if the motion is rigid
    span: int  # the frames for which the detail lasts, or `likeness.ALL`


def groups_of(details: Details, limits: Sequence[int], *, non_rigid: bool = True) -> list[Group]:
    """A group is grown from the frame in the middle, the next from what is left, and so on.

    So the scenes before and after a cut each get one. A frame that is like no other is in none.
    """
    groups, left, failed = [], list(range(len(details.frames))), set[int]()
    while len(left) > 1 and len(failed) < _MOST_FAILURES and set(left) - failed:
        seed = _middle_of_longest_run([frame for frame in left if frame not in failed])
        if group := _grown(details, left, seed, limits, non_rigid and not failed):
            groups.append(group)
            left = [frame for frame in left if frame not in group.frames]
        else:
            failed.add(seed)
    return groups


def _middle_of_longest_run(frames: Sequence[int]) -> int:
    runs: dict[int, list[int]] = {}
    for place, frame in enumerate(frames):
        runs.setdefault(frame - place, []).append(frame)
    longest = max(runs.values(), key=len)
    return longest[len(longest) // 2]


def _grown(
    details: Details, frames: list[int], seed: int, limits: Sequence[int], non_rigid: bool
) -> Group | None:
    shifts, found = register_frames(_only(details, frames), frames.index(seed), limits)
    if found.sum() < 2:
        return None
    frames = [frame for frame, matches in zip(frames, found.tolist(), strict=True) if matches]
    shifts = shifts[found]
    for _ in range(2):
        fit = fitted(_only(details, frames), shifts, non_rigid=non_rigid)
        span = likeness.span_of(fit.aligned)
        alike = likeness.misfits(fit.aligned, details, span) < _MISFIT
        if span == 1 or alike.sum() < 2:
            return None
        frames = [frame for frame, kept in zip(frames, alike.tolist(), strict=True) if kept]
        shifts = fit.shifts[alike]
        if alike.double().mean() > 0.8:
            break
    if not likeness.have_in_common(fit.aligned, details):
        return None
    if fit.displacements is None:
        return Group(tuple(frames), shifts, None, span)
    displacements = fit.displacements[alike]
    common = displacements.mean(tuple(range(2, displacements.ndim)), keepdim=True)
    return Group(tuple(frames), shifts + common.flatten(1), (displacements - common).float(), span)


def _only(details: Details, frames: list[int]) -> Details:
    whole = len(frames) == len(details.frames)
    return details if whole else details._replace(frames=details.frames[frames])
