"""A complex image is denoised as two real ones with the same noise."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from ...core.tensors import principal_phase
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction


@dataclass(frozen=True, eq=False)
class ComplexParts(Correction):
    """The parts across each channel's principal `phase` follow those along it in the batch."""

    phase: Tensor = field(repr=False)

    name, generic = "real and imaginary parts", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if not series.like.is_complex():
            return None
        values = torch.cat([p.with_nan().transpose(0, 1).flatten(1) for p in series.sample], 1)
        known = (row[row.isfinite()] for row in values)
        phases = [principal_phase(torch.cat([r, r.new_zeros(1)])[None, None]) for r in known]
        return cls(torch.cat(phases).flatten().cpu())

    def _phase(self, piece: Piece) -> Tensor:
        own = self.phase[list(piece.channels)].to(piece.values)
        return own.view(-1, *[1] * (piece.values.ndim - 2))

    def apply(self, piece: Piece) -> Piece:
        turn = self._phase(piece).conj()
        return piece.but(
            values=_parts(piece.values * turn),
            valid=None if piece.valid is None else torch.cat([piece.valid, piece.valid]),
            init=None if piece.init is None else _parts(piece.init * turn),
            noises=2 * piece.noises,
        )

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        del before.findings.residuals[len(before.values) :]  # the report has one for each image
        # As a change, so that what was left alone comes back exactly.
        change = torch.complex(*(result - after.values).chunk(2))
        return before.values + change * self._phase(before)


def _parts(values: Tensor) -> Tensor:
    return torch.cat([values.real, values.imag])
