"""Stacks of far less than a photon a voxel are less noisy than a stabilised σ of 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction
from .binning import photons_of

# Photons a pixel, and the σ of stabilised counts there, with a margin: too low a level costs most.
_LEVELS = (0.003, 0.025, 0.065, 0.2, 0.5, 0.8), (0.25, 0.36, 0.47, 0.68, 0.92, 1)


@dataclass(frozen=True)
class SparseCounts(Correction):
    """The model is told each channel's entry in `levels`. Pictures are binned, which gains more."""

    levels: tuple[float, ...]

    name, generic = "sparse counts", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if not (request.blind and request.screens) or len(series.shape) == 4:
            return None
        levels = tuple(float(np.interp(n, *_LEVELS)) if n else 1.0 for n in photons_of(series))
        return cls(levels) if min(levels) < 1 else None

    def apply(self, piece: Piece) -> Piece:
        assert piece.levels is not None
        factors = piece.levels.new_tensor([self.levels[c] for c in piece.channels])
        return piece.but(levels=piece.levels * factors.view(-1, *[1] * (piece.levels.ndim - 2)))

    def words(self) -> str:
        return ""
