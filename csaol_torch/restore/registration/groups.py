"""Sort a run of frames into groups that match once they are registered."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .details import Details
from .fitting import Aligned, fitted
from .shifts import register_frames

_MOST_FAILURES = 3
_LEAST_SAVING = 0.02  # of `_change`; fitting shifts to mere noise saves less
_LEAST_SHARE = 0.2  # of what is no noise in it; laying one active cell on another saves less


class Group(NamedTuple):
    """Frame `frames[n]` at x + `shifts[n]` + `displacements[n]`(x) shows what all show at x."""

    frames: tuple[int, ...]
    shifts: Tensor  # (frames, axes), in pixels
    displacements: Tensor | None  # (frames, axes, *grid), in pixels; None if the motion is rigid
    unmatched: tuple[int, ...] = ()  # frames that only share the motion of the nearest other

    @classmethod
    def still(cls, frames: Sequence[int], dims: int) -> Self:
        shifts = torch.zeros(len(frames), dims, dtype=torch.float64, device="cpu")
        return cls(tuple(frames), shifts, None)

    @property
    def moves(self) -> bool:
        return self.displacements is not None or bool(self.shifts.any())

    @property
    def matched(self) -> int:
        return len(self.frames) - len(self.unmatched)

    @property
    def extent(self) -> float:
        """The root mean square of the pixels' movements about their mean places."""
        rigid = (self.shifts - self.shifts.mean(0)).square().sum(1).mean()
        local = 0 if self.displacements is None else self.displacements.square().sum(1).mean()
        return float((rigid + local).sqrt())

    def renumbered(self, numbers: Sequence[int]) -> Self:
        own = (tuple(numbers[n] for n in each) for each in (self.frames, self.unmatched))
        return self._replace(frames=next(own), unmatched=next(own))

    def taking(self, frames: Sequence[int]) -> Self:
        """With just these frames. One that it lacks moves as the nearest in time does."""
        distances = torch.tensor(frames, device="cpu")[:, None] - self.shifts.new_tensor(
            self.frames
        )
        nearest = distances.abs().argmin(1)
        fields = None if self.displacements is None else self.displacements[nearest]
        unmatched = (n for n in frames if n in self.unmatched or n not in self.frames)
        return type(self)(tuple(frames), self.shifts[nearest], fields, tuple(unmatched))


def groups_of(details: Details, limits: Sequence[int], *, non_rigid: bool = True) -> list[Group]:
    """A group is grown from the frame in the middle, the next from what is left, and so on.

    So the scenes before and after a cut each get one. A frame that matches no other joins the group
    that is nearest in time. If nothing moves, all frames are one group.
    """
    count = len(details.frames)
    groups, left, failed = [], list(range(count)), set[int]()
    while len(left) > 1 and len(failed) < _MOST_FAILURES and set(left) - failed:
        seed = _middle_of_longest_run([frame for frame in left if frame not in failed])
        group = _grown(details, left, seed, limits, non_rigid and not failed)
        if group is not None:
            groups.append(group)
            left = [frame for frame in left if frame not in group.frames]
        if group is None or not group.moves:
            failed.add(seed)
    if not any(group.moves for group in groups):
        return [Group.still(range(count), len(limits))]
    members = [list(group.frames) for group in groups]
    for frame in left:
        distances = [min(abs(frame - other) for other in group.frames) for group in groups]
        members[distances.index(min(distances))].append(frame)
    return [group.taking(sorted(own)) for group, own in zip(groups, members, strict=True)]


def _middle_of_longest_run(frames: Sequence[int]) -> int:
    runs: dict[int, list[int]] = {}
    for place, frame in enumerate(frames):
        runs.setdefault(frame - place, []).append(frame)
    longest = max(runs.values(), key=len)
    return longest[len(longest) // 2]


def _grown(
    details: Details, frames: list[int], seed: int, limits: Sequence[int], non_rigid: bool
) -> Group | None:
    """The frames that match the seed. They are moved only if that makes them more alike."""
    shifts, found = register_frames(_only(details, frames), frames.index(seed), limits)
    if found.sum() < 2:
        return None
    frames = [frame for frame, matches in zip(frames, found.tolist(), strict=True) if matches]
    details = _only(details, frames)
    shifts, displacements, aligned = fitted(details, shifts[found], non_rigid=non_rigid)
    lying = _change(Aligned(details.frames, aligned.inside), details.noise)
    least = _LEAST_SAVING + _LEAST_SHARE * max(0, lying - math.log(2))
    if lying - _change(aligned, details.noise) < least:
        return Group.still(frames, len(limits))
    if displacements is None:
        return Group(tuple(frames), shifts, None)
    common = displacements.mean(tuple(range(2, displacements.ndim)), keepdim=True)
    return Group(tuple(frames), shifts + common.flatten(1), (displacements - common).float())


def _change(aligned: Aligned, noise: float) -> float:
    """A soft rank of the frames' departures from their mean, over their number: the mean of
    log(1 + energy / noise) over their principal components."""
    changes = ((aligned.frames - aligned.mean()) * aligned.inside).flatten(1)
    covariance = (changes @ changes.T).cpu().double() / aligned.frames[0, 0].numel()
    return float(torch.linalg.eigvalsh(covariance).clamp(min=0).div(noise + 1e-30).log1p().mean())


def _only(details: Details, frames: list[int]) -> Details:
    whole = len(frames) == len(details.frames)
    return details if whole else details._replace(frames=details.frames[frames])
