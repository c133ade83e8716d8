"""Subtract the detector's dark frame, and divide by its flat."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...core import filling
from ...core.tensors import sum_is_finite
from ...noise.pixels import both
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction

_BROAD = 16  # pixels; what varies more slowly is the shading


@dataclass(frozen=True, eq=False)
class Calibration(Correction):
    """The result is (image - dark) / flat, with each channel's flat scaled to a mean of 1.

    Only what differs from pixel to pixel goes before the denoiser: the `dark` and the `gains`. The
    dark's mean `level` and the flat's broad `shading` go after it, so that the noise still follows
    the detector's level function, and a noise model of the stored image holds. All are
    (1, C, *space), with axes of 1, and NaN where a pixel cannot be calibrated.
    """

    dark: Tensor | None
    level: Tensor | None
    gains: Tensor | None
    shading: Tensor | None

    name = "calibration"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if request.detector.dark is None and request.detector.flat is None:
            return None
        dark = level = gains = shading = None
        if request.detector.dark is not None:
            dark = _as_seen(request.detector.dark, series)
            level = _channel_means(dark)
        if request.detector.flat is not None:
            flat = _as_seen(request.detector.flat, series)
            flat = flat / _channel_means(flat)
            planes = flat.flatten(1, -3)
            closed = filling.filled(planes.nan_to_num(), planes.isfinite())
            shading = filling.averaged(closed, _BROAD).view_as(flat)
            gains = flat / shading
        return cls(dark, level, gains, shading)

    def apply(self, piece: Piece) -> Piece:
        values = piece.values
        if self.dark is not None:
            values = values - piece.part_of(self.dark)
        if self.gains is not None:
            values = values / piece.part_of(self.gains)
        if self.level is not None:
            values += piece.part_of(self.level)
        valid = piece.valid if sum_is_finite(values) else both(piece.valid, values.isfinite())
        return piece.but(values=values, valid=valid)

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        """A pixel that cannot be calibrated comes back as it was."""
        if self.level is not None:
            result -= before.part_of(self.level)
        if self.shading is not None:
            result /= before.part_of(self.shading)
        if after.valid is None:
            return result
        dead = ~after.valid if before.valid is None else before.valid & ~after.valid
        before.findings.ignored += int(dead.sum())
        return torch.where(after.valid, result, before.values, out=result)

    def words(self) -> str:
        given = {"dark": self.dark, "flat": self.gains}
        return " and ".join(name for name, frame in given.items() if frame is not None) + " frame"

    def facts(self) -> dict[str, Any]:
        level = None if self.level is None else self.level.flatten().tolist()
        return {"dark_level": level, "flat": self.gains is not None}


def _as_seen(frame: Tensor, series: Series) -> Tensor:
    """(C, Y, X) as (1, C, *space), after the earlier corrections, which split a mosaic."""
    piece = Piece.whole(frame[None, :, None] if len(series.stored) == 5 else frame[None])
    for correction in series.corrections:
        if not correction.generic:
            piece = correction.apply(piece)
    return piece.with_nan()


def _channel_means(table: Tensor) -> Tensor:
    return table.nanmean(list(range(2, table.ndim)), keepdim=True).nan_to_num()
