"""Hot and cold pixels are hidden from the model, so that they harm nothing around them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from ...noise import hot_pixels
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from .base import Correction
from .holes import Holes
from .variance_stabilisation import VarianceStabilisation


@dataclass(frozen=True)
class HotPixels(Correction):
    """Such a pixel stands out by 5σ from all but one of its neighbours, and by far more than they
    differ. A star has raised neighbours, so it does not. The median around it takes its place.

    Unless they are `repaired`, the stabilising step puts them back.
    """

    repaired: bool

    name, generic = "hot pixels", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        return cls(request.repair) if request.screens else None

    def around(self, piece: Piece, inner: Inner) -> Piece:
        places, medians = hot_pixels.find(piece.values, sigmas_of(piece))
        if not len(places):
            return inner(piece)
        values = piece.values.clone(memory_format=torch.contiguous_format)
        hot = torch.tensor(places, device=values.device)
        values.view(-1)[hot] = values.new_tensor(medians)
        piece.findings.hot_pixels += len(places)
        return inner(piece.but(values=values)).but(hot=hot)

    def widened(self, halo: Halo) -> Halo:
        plane = min(2, len(halo) - 1)
        return (*halo[:-plane], *(reach + 1 for reach in halo[-plane:]))

    def words(self) -> str:
        return "hot pixels repaired" if self.repaired else ""

    def facts(self) -> dict[str, Any]:
        return {"repaired": self.repaired}


class MarkedHotPixels(HotPixels):
    """For steps that take linear values with holes: hot pixels are holes to them."""

    def around(self, piece: Piece, inner: Inner) -> Piece:
        stable = stabilised(piece)
        places, _ = hot_pixels.find(stable.values, sigmas_of(stable))
        del stable
        if not len(places):
            return inner(piece)
        hot = torch.tensor(places, device=piece.values.device)
        piece.findings.hot_pixels += len(places)
        result = inner(piece.but(valid=piece.counted(piece.but(hot=hot)))).values.contiguous()
        if not self.repaired:
            result.view(-1)[hot] = piece.values.flatten()[hot]
        return piece.but(values=result)


def stabilised(piece: Piece) -> Piece:
    """With its holes closed."""
    return VarianceStabilisation.under(piece.noises).apply(Holes().apply(piece))


def sigmas_of(piece: Piece) -> np.ndarray:
    """The largest level in each channel of each image of a stabilised piece."""
    assert piece.levels is not None
    maps = [1 if n.sigma_map is None else float(n.sigma_map.max()) for n in piece.noises]
    return (np.reshape(piece.levels.tolist(), (len(maps), -1)) * np.c_[maps]).ravel()
