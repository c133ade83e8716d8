"""A complex image is denoised as two real ones with the same noise."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction


@dataclass(frozen=True)
class ComplexParts(Correction):
    """The imaginary parts follow the real ones in the batch."""

    name, generic = "real and imaginary parts", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        return cls() if series.like.is_complex() else None

    def apply(self, piece: Piece) -> Piece:
        return piece.but(
            values=_parts(piece.values),
            valid=None if piece.valid is None else torch.cat([piece.valid, piece.valid]),
            init=None if piece.init is None else _parts(piece.init),
            noises=2 * piece.noises,
        )

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        del before.findings.residuals[len(before.values) :]  # the report has one for each image
        return torch.complex(*result.chunk(2))


def _parts(values: Tensor) -> Tensor:
    return torch.cat([values.real, values.imag])
