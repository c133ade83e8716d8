"""Values that are no measurements affect nothing, and come back as they were."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ....core.tensors import sum_is_finite
from ....noise.pixels import both, without_fill
from ..piece import Piece
from ..request import Request
from ..series import Series
from .base import Correction


@dataclass(frozen=True)
class Missing(Correction):
    """Marks what is NaN, infinite, masked or `nodata`, and with `fill` also flat fill."""

    nodata: float | None
    fill: bool

    name, generic = "missing pixels", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        """Only a series that was seen whole can do without."""
        if not series.sample_is_all:
            return cls(request.nodata, request.screens)
        marked = [cls(request.nodata, False).apply(piece) for piece in series.sample]
        fill = request.screens and any(
            without_fill(piece.values, piece.valid) is not piece.valid for piece in marked
        )
        needed = fill or any(piece.valid is not None for piece in marked)
        return cls(request.nodata, fill) if needed else None

    def apply(self, piece: Piece) -> Piece:
        values, valid = piece.values, piece.valid
        if not sum_is_finite(values):
            valid = both(valid, values.isfinite())
        if self.nodata is not None:
            valid = both(valid, values != self.nodata)
        if self.fill:
            valid = without_fill(values, valid)
        return piece.but(valid=None if valid is None or valid.all() else valid)

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        if after.valid is None:
            return result
        before.findings.ignored += after.valid.numel() - int(after.valid.count_nonzero())
        return torch.where(after.valid, result, before.values, out=result)

    def words(self) -> str:
        return ""  # the line counts them, if there were any

    def facts(self) -> dict[str, Any]:
        return {"nodata": None if self.nodata is None else str(self.nodata), "fill": self.fill}
