"""The frames of a movie help each other, wherever the scene has moved to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from ..corrections.base import Correction
from ..corrections.holes import Holes
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series, middle
from ..pipeline.step import Halo, Inner
from ..registration import canvas, tracking
from ..registration.canvas import Canvas
from ..registration.groups import Group
from . import single_frames
from .conditions import is_noisy, obstacle_to_factor, wants_time_factor
from .low_rank import Whitening
from .movie import Movie, as_frames
from .stack import Stack
from .tiles import TileGrid
from .unit_noise import BROAD_HALO, broad_part, unit_noise, with_unit_noise

_SHORTEST_RUN, _LONGEST_RUN = 24, 512  # frames
_BLOCK_EDGE, _RUN_VALUES = 160, 2**25  # the smallest block with its halo; what a run may fill of it
_MEAN_DONE, _TILES_DONE = 0.1, 0.8  # shares of the work


@dataclass(frozen=True, eq=False)
class TimeFactor(Correction):
    """The registered frames of each of the `groups` are their mean plus a few components a tile.

    Only that prediction is moved back, so the result lies as the input did. Where the change is not
    of low rank, the frames are denoised alone. Time is this `axis` of (images, *space), and is cut
    into runs of this `length`. A frame has the size `whole`, and its channels are `colour` or
    apart. For the report, `shifts` are each frame's from the first, along these `letters`, and
    `traces`, (rank, frames), are those of the tile in the middle of the movie.
    """

    groups: tuple[Group, ...] = field(repr=False)
    axis: int
    length: int
    whole: tuple[int, ...]
    colour: bool
    shifts: Tensor
    letters: str
    traces: Tensor

    name = "factor along time"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if (movie := Movie.of(series)) is None or not wants_time_factor(request):
            return None
        obstacle, sizes = obstacle_to_factor(request, series), movie.sizes
        small = min(sizes[-2:]) < tracking.LEAST_SIZE
        if request.align is True and (obstacle or small):
            cause = obstacle or f"frames under {tracking.LEAST_SIZE} pixels a side"
            raise ValueError(f"{cause} cannot be aligned; leave out align (--align)")
        if obstacle or not is_noisy(request, series):
            return None
        runs = runs_of(movie.count, series.stored[1], sizes)
        groups = [Group.still(run, len(sizes)) for run in runs]
        shifts = Group.still(range(movie.count), len(sizes)).shifts
        if request.align and not small:
            groups, shifts = tracking.tracked(movie.for_registration(series.noises[0]), runs)
        letters = "".join(series.layout.axes[n] for n in series.layout.space[movie.axis :])
        told = shifts, letters, _traces(movie, groups[len(groups) // 2])
        return cls(tuple(groups), movie.axis, len(runs[0]), sizes, series.is_colour, *told)

    def around(self, piece: Piece, inner: Inner) -> Piece:
        """A group that the block cuts has only frames of the halo in it, which stay as they are."""
        present, channels = piece.region[self.axis], range(len(piece.channels))
        jobs = [
            (group, part)
            for group in self.groups
            if present.start <= group.frames[0] and group.frames[-1] < present.stop
            for part in ([slice(None)] if self.colour else [slice(n, n + 1) for n in channels])
        ]
        # Pages that are not yet written take no memory.
        whole = len({n for group, _ in jobs for n in group.frames}) == present.stop - present.start
        result = torch.empty_like(piece.values) if whole else piece.values.clone()
        for number, (group, part) in enumerate(jobs):
            noise = piece.own_noises()[0].for_channels(channels[part])
            index = _index([frame - present.start for frame in group.frames]), part
            frames = piece.within(number / len(jobs), (number + 1) / len(jobs)).but(
                values=as_frames(piece.values, self.axis)[index],
                valid=None if piece.valid is None else as_frames(piece.valid, self.axis)[index],
                origin=(0, *piece.origin[1 + self.axis :]),
                channels=tuple(range(len(channels[part]))),
                noises=(noise.in_dimensions(len(self.whole)),) * len(group.frames),
            )
            idle = all(law.noiseless for law in noise.laws)
            restored = frames.values if idle else self._restored(frames, group, inner)
            as_frames(result, self.axis)[index] = restored
        return piece.but(values=result)

    def _restored(self, frames: Piece, group: Group, inner: Inner) -> Tensor:
        """A group's frames, which are the images of a piece."""
        noise, origin = frames.noises[0], frames.origin[1:]
        common, unit = Canvas(group, origin, frames.values.shape[2:], self.whole), unit_noise(noise)
        values = Holes().apply(frames).values if group.moves else frames.values
        stack = Stack.of(*common.onto(values, frames.valid), noise)

        broad = broad_part(frames.but(values=stack.mean[None], valid=None))
        sigma = stack.sigma / stack.counts.sqrt()
        detail = with_unit_noise(frames.within(0, _MEAN_DONE), (stack.mean - broad) / sigma, unit)
        mean = inner(detail).values.mul_(sigma).add_(broad)[0]

        def denoised(shapes: Tensor, start: float, stop: float) -> Tensor:
            piece = frames.within(_MEAN_DONE, _TILES_DONE).within(start, stop)
            piece = with_unit_noise(piece.but(origin=(0,) * len(frames.origin)), shapes, unit)
            return inner(piece).values

        grid = TileGrid(origin, mean.shape[1:], common.grown(self.whole))
        result, alone = stack.restored(mean, grid, unit, denoised)
        del stack, values
        result, later = common.back(result), frames.within(_TILES_DONE, 1)
        if group.moves:
            result += (lost := common.lost(result))
            single_frames.add_finest_detail(result, lost, later.within(0, 0.5), inner)
        result = noise.from_expected(result)
        if alone.any():
            shares = common.back(alone.expand(len(result), *alone.shape))
            single_frames.blend_in(result, shares, later.within(0.5, 1), inner)
        return result

    def widened(self, halo: Halo) -> Halo:
        moves = map(max, zip(*map(canvas.halo_of, self.groups), strict=True))
        return halo_for(halo, self.length, list(moves))

    @property
    def local(self) -> bool:
        return any(group.displacements is not None for group in self.groups)

    def words(self) -> str:
        rank = f"{self.name} (rank {len(self.traces)} in the middle tile)"
        if not any(group.moves for group in self.groups):
            return rank
        farthest = float(self.shifts.nan_to_num().norm(dim=1).max())
        return f"alignment (up to {farthest:.1f} pixels{'; locally too' * self.local}), {rank}"

    def facts(self) -> dict[str, Any]:
        rows = self.shifts.round(decimals=3).tolist()
        return {
            "rank": len(self.traces),
            "components": self.traces.double().round(decimals=4).tolist(),
            "run": self.length,
            "axes": self.letters,
            "shifts": [None if math.isnan(row[0]) else row for row in rows],
            "local": self.local,
            "alone": [frame for frame, row in enumerate(rows) if math.isnan(row[0])],
        }


def halo_for(halo: Halo, length: int, moves: Sequence[int]) -> Halo:
    """Around a model's `halo`, for runs of this `length` whose frames move so far.

    The mean and the tiles are denoised side by side, so their halos need not be added.
    """
    dims = len(moves)
    needs = zip(halo[-dims:], TileGrid.halo(dims), (0, BROAD_HALO, BROAD_HALO)[-dims:], strict=True)
    widths = [max(each) + move for each, move in zip(needs, moves, strict=True)]
    return length, *[0] * (len(halo) - 1 - dims), *widths


def runs_of(count: int, channels: int, sizes: Sequence[int]) -> list[range]:
    """Of so many frames. A block holds whole runs, so many bands and volumes get short ones."""
    least_block = channels * math.prod(min(size, _BLOCK_EDGE) for size in sizes)
    most = min(_LONGEST_RUN, max(_SHORTEST_RUN, _RUN_VALUES // least_block))
    return tracking.runs_of(range(count), most)


def _index(numbers: list[int]) -> slice | list[int]:
    """A slice where that serves, since it makes no copy."""
    unbroken = numbers[-1] - numbers[0] + 1 == len(numbers)
    return slice(numbers[0], numbers[-1] + 1) if unbroken else numbers


def _traces(movie: Movie, group: Group) -> Tensor:
    """(rank, frames) in the middle tile of a group's first channel, each with a norm of 1."""
    sizes, first = movie.sizes, group.frames[0]
    edges = TileGrid(sizes, sizes, sizes).edges
    pairs = zip(sizes, edges, canvas.halo_of(group), strict=True)
    cuts = [middle(size, edge + halo) for size, edge, halo in pairs]
    frames = movie.read(range(first, group.frames[-1] + 1), cuts)
    frames = frames[[frame - first for frame in group.frames], :1]
    noise = movie.series.noises[0].for_channels([0]).in_dimensions(len(sizes))
    common = Canvas(group, [cut.start for cut in cuts], frames.shape[2:], sizes)
    stack = Stack.of(*common.onto(frames.nan_to_num(0, 0, 0), frames.isfinite()), noise)
    whitening = Whitening.of(unit_noise(noise), [1, *edges], stack.mean)
    place = tuple(map(middle, stack.mean.shape[1:], edges))
    traces = stack.components([place], whitening, lambda shapes: shapes).traces[0].T.flip(0).cpu()
    traces = traces[traces.any(1)]
    return traces / traces.norm(dim=1, keepdim=True)
