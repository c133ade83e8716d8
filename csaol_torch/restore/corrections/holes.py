"""The model needs a value at every pixel, so missing ones get a smooth stand-in."""

import functools
from dataclasses import dataclass
from typing import Self

from ...core import filling
from ...core.tensors import by_parts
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
        return piece.but(
            values=by_parts(functools.partial(filling.closed, known=piece.valid), piece.values)
        )

    def words(self) -> str:
        return ""
