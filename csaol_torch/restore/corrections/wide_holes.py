"""A first guess for holes that are wider than a block's halo."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from ...core import filling
from ...core.cells import Cells
from ...core.tensors import by_parts
from ...models.tiling import GRID
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction

_SLAB_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class WideHoles(Correction):
    """`means` are those of the whole series' cells, closed smoothly where a cell is `empty`."""

    means: Tensor = field(repr=False)
    empty: Tensor = field(repr=False)

    name = "wide holes"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        """It reads the whole series, a slab at a time."""
        count, channels, first, *others = series.shape
        height = GRID * math.ceil(_SLAB_VALUES / (GRID * channels * math.prod(others)))
        sums, counts = [], []
        for image in range(count):
            for start in range(0, first, height):
                cuts = slice(start, start + height), *(slice(0, size) for size in others)
                piece = series.view((slice(image, image + 1), *cuts))
                values, cells = piece.with_nan(), _cells(piece)
                sums.append(cells.sums(values.nan_to_num(0, 0, 0)).cpu())
                counts.append(cells.sums(values.isfinite().float()).cpu())
        total, known = (
            torch.cat(each, 2)[0].unflatten(1, (count, -1)).movedim(1, 0) for each in (sums, counts)
        )
        if not known.flatten(2).any(2).all():
            raise ValueError("the mask has no known pixel")
        if request.has_init or known.all():
            return None
        means = by_parts(lambda part: filling.filled(part, known > 0), total / known.clamp(min=1))
        return cls(means, known == 0)

    def apply(self, piece: Piece) -> Piece:
        if piece.valid is None:
            return piece
        images, *space = piece.region
        cuts = (slice(cut.start // GRID, math.ceil(cut.stop / GRID)) for cut in space)
        own: Any = images, list(piece.channels), *cuts
        cells = _cells(piece)
        empty, means = cells.repeated(self.empty[own].to(piece.valid)), self.means[own]
        guess = torch.where(empty, by_parts(cells.spread, means.to(piece.values)), piece.values)
        known = empty | piece.valid
        return piece.but(init=by_parts(lambda part: filling.closed(part, known), guess))

    def words(self) -> str:
        return ""


def _cells(piece: Piece) -> Cells:
    return Cells([GRID] * (piece.values.ndim - 2), piece.origin[1:], piece.values.shape[2:])
