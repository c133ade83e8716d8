"""The frames of a movie help each other, wherever the scene has moved to."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from ..registration import merging, tracking, warping
from ..registration.groups import Group
from ..registration.likeness import ALL
from ..registration.tracking import Window
from .base import Correction
from .variance_stabilisation import VarianceStabilisation

# Windows of pictures overlap, and fade into each other. Those of volumes are short, to fit a block.
_PICTURES, _VOLUMES = (16, 8), (8, 0)
_STRIDE = 4  # frames between the short means that follow slow change
_GAINS = {ALL: 4.0, 4: 2.5, 2: 1.3}  # the usual dB over single frames, by a group's span


@dataclass(frozen=True, eq=False)
class Alignment(Correction):
    """Each frame is predicted from its groups in the `windows`, and only the rest is denoised.

    No frame is resampled, so the result lies as the input did, and a frame in no group is denoised
    alone. Time is this `axis` of (images, *space), and a frame has the size `whole`. `shifts` are
    each frame's from the first, along these `letters`.
    """

    windows: tuple[Window, ...]
    axis: int
    whole: tuple[int, ...]
    stride: int | None
    shifts: Tensor
    letters: str

    name, merges_frames = "alignment", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        axis = series.time_axis
        if axis is None or not request.aligns:
            return None
        if request.align is True and (obstacle := _obstacle(request, series)):
            raise ValueError(f"{obstacle} cannot be aligned; leave out align (--align)")
        if not can_align(request, series):
            return None
        count, _, *sizes = series.shape
        count, sizes = (sizes[0], sizes[1:]) if axis else (count, sizes)
        step, overlap = _PICTURES if axis else _VOLUMES
        # The track needs a frame in common, even where the windows have none.
        parts = tracking.stretches(count, step, max(1, overlap))
        windows = list(tracking.windows_of(surveyed(request, series, axis), parts))
        shifts = tracking.track(windows, count, len(sizes))
        if not overlap:
            windows = [_first(window, step) for window in windows]
        grey = axis == 1 and not series.is_colour
        if request.align == "auto" and grey and _flows_in_place(windows):
            return None
        if request.align == "auto" and series.layout.grainy and not shifts.nan_to_num().any():
            return None  # a long mean would keep that grain whole, even if it is the sensor's
        letters = "".join(series.layout.axes[n] for n in series.layout.space[axis:])
        return cls(tuple(windows), axis, tuple(sizes), _STRIDE if grey else None, shifts, letters)

    def around(self, piece: Piece, inner: Inner) -> Piece:
        frames, present = self._frames(piece.values), piece.region[self.axis]
        known = None if piece.valid is None else self._frames(piece.valid)
        origin = piece.origin[1 + self.axis :]
        guess = torch.zeros_like(piece.values)
        guesses, weights = self._frames(guess), [0.0] * len(frames)
        # A window that the block cuts has only frames of the halo in it.
        within = [
            (window, group)
            for window in self.windows
            if present.start <= window.stretch.start and window.stretch.stop <= present.stop
            for group in window.groups
        ]
        part = (0.5 if self.stride else 0.2) / max(1, len(within))
        for number, (window, group) in enumerate(within):
            own = [frame - present.start for frame in group.frames]
            ahead = piece.but(share=(number * part, (number + 1) * part))
            predictions = merging.predicted(
                [frames[n] for n in own],
                None if known is None else [known[n] for n in own],
                group,
                functools.partial(self._restored, ahead, inner),
                origin=origin,
                whole=self.whole,
                stride=self.stride,
            )
            for n, frame, prediction in zip(own, group.frames, predictions, strict=True):
                weight = min(frame - window.stretch.start + 1, window.stretch.stop - frame)
                weights[n] += weight
                guesses[n].lerp_(prediction, weight / weights[n])
        assert piece.levels is not None
        levels = piece.levels[0].view(-1, *[1] * len(self.whole))
        for frame, own_guess in zip(frames, guesses, strict=True):
            own_guess.copy_(merging.with_own_contrast(own_guess, frame, levels))
        rest = piece.but(values=piece.values - guess, share=(len(within) * part, 1))
        return piece.but(values=guess.add_(inner(rest).values))

    def _frames(self, values: Tensor) -> Tensor:
        """A view as (T, C, *space)."""
        return values[0].transpose(0, 1) if self.axis else values

    def _restored(self, piece: Piece, inner: Inner, means: Tensor, factors: Tensor) -> Tensor:
        """Denoise (images, C, *space), each with its factor of the piece's noise."""
        assert piece.levels is not None
        factors = factors.view(-1, *[1] * (means.ndim - 1))
        scaled = means / factors
        values = scaled.transpose(0, 1)[None] if self.axis else scaled
        levels = piece.levels[:1].expand(len(values), *piece.levels.shape[1:])
        origin = (0,) * (1 + self.axis) + piece.origin[1 + self.axis :]
        noises = piece.noises[:1] * len(values)
        batch = piece.but(values=values, valid=None, origin=origin, levels=levels, noises=noises)
        return self._frames(inner(batch).values) * factors

    @property
    def _groups(self) -> list[Group]:
        return [group for window in self.windows for group in window.groups]

    def widened(self, halo: Halo) -> Halo:
        moves = torch.zeros(len(self.whole), dtype=torch.float64, device="cpu")
        for group in self._groups:
            if margin := merging.margin_of(group):
                apart = group.shifts.amax(0) - group.shifts.amin(0)
                moves = moves.maximum(apart + 2 * (margin + warping.LOBES))
        return halo_for(halo, self.axis, moves.tolist())

    @property
    def alone(self) -> list[int]:
        """The frames that no other helps."""
        helped = {frame for group in self._groups for frame in group.frames}
        return [frame for frame in range(len(self.shifts)) if frame not in helped]

    @property
    def local(self) -> bool:
        return any(group.displacements is not None for group in self._groups)

    def words(self) -> str:
        if not self._groups:
            return f"{self.name} (none holds, so each frame is denoised alone)"
        farthest = float(self.shifts.nan_to_num().norm(dim=1).max())
        parts = [f"up to {farthest:.1f} pixels" if farthest else "no drift"]
        parts += ["locally too"] * self.local
        if alone := len(self.alone):
            parts.append(f"{alone} of {len(self.shifts)} frames alone")
        return f"{self.name} ({'; '.join(parts)})"

    def facts(self) -> dict[str, Any]:
        rows = self.shifts.round(decimals=3).tolist()
        shifts = [None if math.isnan(row[0]) else row for row in rows]
        return {"axes": self.letters, "shifts": shifts, "local": self.local, "alone": self.alone}


def halo_for(halo: Halo, axis: int, moves: Sequence[float]) -> Halo:
    """Around a model's `halo`, if time is this `axis` and a group's frames lie so far apart."""
    time = (0, sum(_PICTURES) - 1) if axis else (_VOLUMES[0],)
    # The model also works on the means, but a cut's traces fade as fast as in a single frame.
    pairs = zip(halo[1 + axis :], moves, strict=True)
    *depth, rows, columns = (math.ceil(width + move) for width, move in pairs)
    return *time, *depth, rows + merging.CONTRAST_HALO, columns + merging.CONTRAST_HALO


def can_align(request: Request, series: Series) -> bool:
    noisy = request.strength > 0 and not all(law.noiseless for law in series.noises[0].laws)
    return noisy and not _obstacle(request, series)


def _obstacle(request: Request, series: Series) -> str | None:
    """The means of frames need one noise for all, and a model that starts from nothing."""
    if len(series.noises) > 1 or series.noises[0].sigma_map is not None:
        return "frames whose sigma differs by frame or by pixel"
    if request.has_init:
        return "frames with an init"
    if not series.is_real_picture(tracking.LEAST_SIZE):
        return f"frames that are complex, or under {tracking.LEAST_SIZE} pixels a side,"
    return None


def surveyed(
    request: Request, series: Series, axis: int, cuts: Sequence[slice] | None = None
) -> tracking.Frames:
    """The frames along this axis, whole or in these rows and columns. Colours become one grey."""
    stabilising, (_, channels, *sizes) = (
        VarianceStabilisation.planned(request, series),
        series.shape,
    )
    whole = [slice(0, size) for size in (1, *sizes)]
    whole[-2:] = cuts or whole[-2:]
    mixtures = torch.eye(channels, dtype=torch.float64, device="cpu")
    if colour := series.is_colour:
        mixtures = mixtures.sum(0, keepdim=True) / math.sqrt(channels)

    def read(start: int, stop: int) -> Tensor:
        piece = series.view((*whole[:axis], slice(start, stop), *whole[axis + 1 :]))
        piece = stabilising.apply(piece.but(noises=series.noises * len(piece.values)))
        assert piece.levels is not None
        even = torch.where(piece.levels > 0, piece.with_nan() / piece.levels, 0)
        even = even.sum(1, keepdim=True) / math.sqrt(channels) if colour else even
        return even[0].transpose(0, 1) if axis else even

    shape = len(mixtures), *(cut.stop - cut.start for cut in whole[axis + 1 :])
    noise = series.noises[0].in_dimensions(len(shape) - 1)
    plain = noise.spectrum is None and noise.mixing is None
    return tracking.Frames(read, shape, None if plain else noise.spectrum_along(mixtures))


def _first(window: Window, count: int) -> Window:
    """Without the frames that follow the first `count`."""
    stretch, groups = window.stretch[:count], []
    for frames, shifts, fields, span in window.groups:
        if (kept := sum(frame in stretch for frame in frames)) > 1:
            groups.append(
                Group(
                    frames[:kept], shifts[:kept], fields if fields is None else fields[:kept], span
                )
            )
    return Window(stretch, tuple(groups), window.temporal_change)


def _flows_in_place(windows: list[Window]) -> bool:
    """Whether the scene changes slowly, in ways that no warp follows.

    The network for volumes then does better, on the frames as they lie.
    """
    aligned = statistics.fmean(
        sum(_GAINS[group.span] * len(group.frames) for group in window.groups) / len(window.stretch)
        for window in windows
    )
    # A fit to that network's gains in dB, on scenes that creep and drift.
    as_they_lie = [2.8 - 5.2 * math.sqrt(max(0, window.temporal_change)) for window in windows]
    return min(as_they_lie) > 0 and statistics.fmean(as_they_lie) > max(aligned, 0.7)
