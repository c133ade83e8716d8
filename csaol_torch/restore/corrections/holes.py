"""The model needs a value at every pixel, so missing ones get a smooth stand-in."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...core import filling
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction


@dataclass(frozen=True)
class Holes(Correction):
    """Closes the holes in the stabilised values. Whichever step marked them puts them back."""

    name, generic = "holes closed", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        whole = series.sample_is_all and all(piece.valid is None for piece in series.sample)
        return None if whole else cls()

    def apply(self, piece: Piece) -> Piece:
        if piece.valid is None:
            return piece
        closed = torch.where(piece.valid, piece.values, 0).contiguous()
        for image, valid in zip(closed.split(1), piece.valid.split(1), strict=True):
            for channel, known in zip(image.split(1, 1), valid.split(1, 1), strict=True):
                channel.copy_(_closed(channel, known))
        return piece.but(values=closed)

    def words(self) -> str:
        return ""


def _closed(values: Tensor, known: Tensor) -> Tensor:
    """From ever coarser means of what is known.

    Unlike `filling.filled`, its grid does not depend on the size, so a block agrees with the whole.
    """
    if known.all() or max(values.shape) == 1:
        return values
    sums, shares = filling.pooled(values * known, 2), filling.pooled(known.to(values), 2)
    coarse = _closed(sums / shares.clamp(min=1e-30), shares > 0)
    return torch.where(known, values, filling.enlarged(coarse, 2, values.shape[2:]))
