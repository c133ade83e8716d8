"""Values that are no measurements affect nothing, and come back as they were."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core.tensors import sum_is_finite
from ...models.tiling import repeated_to
from ...noise.pixels import both, without_fill
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction


@dataclass(frozen=True)
class Missing(Correction):
    """Marks what is NaN, infinite, masked or `nodata`, and with `fill` also flat fill.

    Unless the task fills them, they are `put_back`. See `without_fill` for a `blurred` image.
    """

    nodata: float | None
    fill: bool
    blurred: bool = False
    put_back: bool = True

    name, generic = "missing pixels", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> "Missing | None":
        """A series that is seen whole is marked now. In a larger one, each piece is searched."""
        step = cls(request.nodata, request.screens, request.blurred, not request.fills_holes)
        if not series.sample_is_all:
            return step
        marked = [step.apply(piece) for piece in series.sample]
        if all(piece.valid is None for piece in marked):
            return None
        masks = [
            torch.ones_like(piece.values, dtype=torch.bool) if piece.valid is None else piece.valid
            for piece in marked
        ]
        return Marked(**vars(step), valid=torch.cat(masks))

    def apply(self, piece: Piece) -> Piece:
        values, valid = piece.values, piece.valid
        if not sum_is_finite(values):
            valid = both(valid, values.isfinite())
        if self.nodata is not None:
            valid = both(valid, values != self.nodata)
        if self.fill:
            valid = without_fill(values, valid, self.blurred)
        return piece.but(valid=None if valid is None or valid.all() else valid)

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        if after.valid is None:
            return result
        before.findings.ignored += after.valid.numel() - int(after.valid.count_nonzero())
        if not self.put_back:
            return result
        valid, values = (repeated_to(each, result.shape) for each in (after.valid, before.values))
        return torch.where(valid, result, values, out=result)

    def words(self) -> str:
        return ""  # the line counts them, if there were any

    def facts(self) -> dict[str, Any]:
        return {"nodata": None if self.nodata is None else str(self.nodata), "fill": self.fill}


@dataclass(frozen=True, eq=False, kw_only=True)
class Marked(Missing):
    """Has the whole series' `valid` values, so its blocks cannot disagree on what is fill."""

    valid: Tensor

    generic = False

    def apply(self, piece: Piece) -> Piece:
        images, *space = piece.region
        channels = slice(piece.channels[0], piece.channels[-1] + 1)
        valid = self.valid[(images, channels, *space)].to(piece.values.device)
        return piece.but(valid=valid)
