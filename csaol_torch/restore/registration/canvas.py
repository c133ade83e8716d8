"""The common ground of a group's registered frames, and the ways onto it and back."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from . import warping
from .groups import Group

_MARGIN = 2  # pixels past a frame's edge, which a sub-pixel shift reads


@dataclass(frozen=True)
class Canvas:
    """For the region of these `sizes` at `origin`, in frames of the size `whole`.

    On the canvas of the whole frames, that of the region starts at `origin` too.
    """

    group: Group
    origin: Sequence[int]
    sizes: Sequence[int]
    whole: Sequence[int]

    def grown(self, sizes: Sequence[int]) -> list[int]:
        """The size of the canvas for frames of these `sizes`."""
        steps = self.group.shifts.round()
        spans = (steps.amax(0) - steps.amin(0)).int().tolist()
        margins = margins_of(self.group)
        return [n + span + 2 * m for n, span, m in zip(sizes, spans, margins, strict=True)]

    def onto(self, frames: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """(T, C, *space) registered, and where it then holds measurements; None for everywhere."""
        if not self.group.moves:
            return frames, known
        stack = frames.new_zeros(*frames.shape[:2], *self.grown(self.sizes))
        covered = torch.zeros_like(stack, dtype=torch.bool)
        starts, sizes = self._with_margins
        for n, (place, offsets) in enumerate(self._placed(frames)):
            stack[n][place] = warping.warped(warping.cut_out(frames[n], starts, sizes), offsets)
            inside = warping.covered(frames[n], starts, sizes, offsets, [0] * len(sizes)) > 0.5
            if known is not None:
                inside = inside & warping.cut_out(known[n], starts, sizes)
            covered[n][place] = inside
        return stack, covered

    def back(self, stack: Tensor) -> Tensor:
        """The way back from `onto`."""
        if not self.group.moves:
            return stack
        frames = stack.new_empty(*stack.shape[:2], *self.sizes)
        for n, (place, offsets) in enumerate(self._placed(stack)):
            frames[n] = self._trimmed(warping.unwarped(stack[n][place], offsets))
        return frames

    def lost(self, frames: Tensor) -> Tensor:
        """What frames would lose on the ways onto the canvas and back."""
        lost = torch.empty_like(frames)
        for n, (_, offsets) in enumerate(self._placed(frames)):
            registered = warping.warped(warping.cut_out(frames[n], *self._with_margins), offsets)
            lost[n] = frames[n] - self._trimmed(warping.unwarped(registered, offsets))
        return lost

    @functools.cached_property
    def _with_margins(self) -> tuple[list[int], list[int]]:
        """The starts and the sizes of a frame with its margins."""
        margins = margins_of(self.group)
        return [-m for m in margins], [n + 2 * m for n, m in zip(self.sizes, margins, strict=True)]

    def _trimmed(self, frame: Tensor) -> Tensor:
        return warping.cut_out(frame, [-start for start in self._with_margins[0]], self.sizes)

    def _placed(self, like: Tensor) -> Iterator[tuple[tuple[slice, ...], warping.Offsets]]:
        """For each frame with its margin: its place in whole pixels, and the rest of its move."""
        group, (starts, sizes), steps = self.group, self._with_margins, self.group.shifts.round()
        for n, corner in enumerate((steps.amax(0) - steps).int().tolist()):
            offsets = (group.shifts[n] - steps[n]).tolist()
            if group.displacements is not None:
                first = (
                    (steps.new_tensor(self.origin) + steps.new_tensor(starts) - steps[n])
                    .int()
                    .tolist()
                )
                field = warping.spread(group.displacements[n].to(like), self.whole, first, sizes)
                offsets = [part + offset for part, offset in zip(field, offsets, strict=True)]
            cuts = (slice(a, a + size) for a, size in zip(corner, sizes, strict=True))
            yield (slice(None), *cuts), offsets


def margins_of(group: Group) -> list[int]:
    """How far a warp reads past a frame's edge, along each axis."""
    if group.displacements is None:
        return (_MARGIN * group.shifts.any(0)).tolist()
    largest = group.displacements.transpose(0, 1).flatten(1).abs().amax(1).tolist()
    return [math.ceil(each) + _MARGIN for each in largest]


def halo_of(group: Group) -> list[int]:
    """What the ways onto the canvas and back need around a block, along each axis."""
    spans = (group.shifts.amax(0) - group.shifts.amin(0)).ceil().int().tolist()
    pairs = zip(spans, margins_of(group), strict=True)
    return [span + 2 * margin + 4 * warping.LOBES if margin else 0 for span, margin in pairs]
