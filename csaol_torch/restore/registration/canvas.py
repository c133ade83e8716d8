"""The common ground of a group's registered frames, and the ways onto it and back."""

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
        starts = [-margin for margin in margins_of(self.group)]
        sizes = [size - 2 * start for size, start in zip(self.sizes, starts, strict=True)]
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
        pairs = zip(margins_of(self.group), self.sizes, strict=True)
        inner = (slice(None), *(slice(margin, margin + size) for margin, size in pairs))
        placed = zip(stack, self._placed(stack), strict=True)
        return torch.stack([warping.unwarped(x[at], offsets)[inner] for x, (at, offsets) in placed])

    def _placed(self, like: Tensor) -> Iterator[tuple[tuple[slice, ...], warping.Offsets]]:
        """For each frame with its margin: its place in whole pixels, and the rest of its move."""
        group, margins = self.group, torch.tensor(margins_of(self.group), device="cpu")
        steps, sizes = group.shifts.round(), (margins.new_tensor(self.sizes) + 2 * margins).tolist()
        for n, corner in enumerate((steps.amax(0) - steps).int().tolist()):
            offsets = (group.shifts[n] - steps[n]).tolist()
            if group.displacements is not None:
                first = (margins.new_tensor(self.origin) - margins - steps[n]).int().tolist()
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
    return [span + 2 * (margin + warping.LOBES) if margin else 0 for span, margin in pairs]
