"""A series as frames, whether those are pictures in a stack or the images themselves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...noise.model import NoiseModel
from ..corrections.variance_stabilisation import VarianceStabilisation
from ..pipeline.piece import Piece
from ..pipeline.series import Series
from ..registration import tracking


@dataclass(frozen=True)
class Movie:
    """Time is this `axis` of the series' (images, *space)."""

    series: Series
    axis: int

    @classmethod
    def of(cls, series: Series) -> Self | None:
        return None if series.time_axis is None else cls(series, series.time_axis)

    @property
    def count(self) -> int:
        return self.series.shape[2 * self.axis]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of a frame."""
        return self.series.shape[2 + self.axis :]

    def read(self, frames: range, cuts: Sequence[slice] = ()) -> Tensor:
        """(T, C, *space), with NaN for what is missing. The `cuts` are for the last axes."""
        return as_frames(self._piece(frames, cuts).with_nan(), self.axis)

    def for_registration(self, noise: NoiseModel, cuts: Sequence[slice] = ()) -> tracking.Frames:
        """With the noise stabilised. Colours become one grey."""
        series, channels = self.series, self.series.shape[1]
        stabilising = VarianceStabilisation.under([noise])
        noise = noise.in_dimensions(len(series.shape) - 2)
        mixtures = torch.eye(channels, dtype=torch.float64, device="cpu")
        if series.is_colour:
            mixtures = mixtures.sum(0, keepdim=True) / math.sqrt(channels)

        def read(frames: range) -> Tensor:
            piece = self._piece(frames, cuts)
            piece = stabilising.apply(piece.but(noises=(noise,) * len(piece.values)))
            assert piece.levels is not None
            even = torch.where(piece.levels > 0, piece.with_nan() / piece.levels, 0)
            even = even.sum(1, keepdim=True) / math.sqrt(channels) if series.is_colour else even
            return as_frames(even, self.axis).to(series.like.device)

        shape = len(mixtures), *(cut.stop - cut.start for cut in self._space(cuts))
        plain = noise.spectrum is None and noise.mixing is None
        of_frames = noise.in_dimensions(len(self.sizes))
        return tracking.Frames(read, shape, None if plain else of_frames.spectrum_along(mixtures))

    def _space(self, cuts: Sequence[slice]) -> list[slice]:
        return [*(slice(0, size) for size in self.sizes[: len(self.sizes) - len(cuts)]), *cuts]

    def _piece(self, frames: range, cuts: Sequence[slice]) -> Piece:
        times = slice(frames.start, frames.stop)
        return self.series.view((*[slice(0, 1)] * self.axis, times, *self._space(cuts)))


def as_frames(values: Tensor, axis: int) -> Tensor:
    """A view of (images, C, *space) as (T, C, *space), if time is this `axis`, as in `Movie`."""
    return values[0].transpose(0, 1) if axis else values
