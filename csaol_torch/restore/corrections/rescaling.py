"""Values whose squares would overflow or vanish are restored in other units."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from ...models.protocol import traits_of
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction

_SAFE_EXPONENT = 30  # of two; sums of fourth powers then stay within single precision


@dataclass(frozen=True)
class Rescaling(Correction):
    """Each channel is divided by its entry in `units`, a power of two, which is exact."""

    units: tuple[float, ...]

    name = "rescaling"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        exponents = []
        for values in series.glimpse():  # the median passes over hot pixels and stray markers
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            exponents.append(math.frexp(np.sort(sizes)[len(sizes) // 2])[1] if len(sizes) else 0)
        if series.is_colour or (traits_of(request.model).channels or 1) > 1:
            exponents = [max(exponents, key=abs)] * len(exponents)
        units = tuple(2.0 ** (n - 1) if abs(n) > _SAFE_EXPONENT else 1.0 for n in exponents)
        return None if set(units) == {1} else cls(units)

    def _units_of(self, piece: Piece) -> Tensor:
        units = piece.values.real.new_tensor([self.units[channel] for channel in piece.channels])
        return units.view(-1, *[1] * (piece.values.ndim - 2))

    def apply(self, piece: Piece) -> Piece:
        units = self._units_of(piece)
        init = None if piece.init is None else piece.init / units
        return piece.but(values=piece.values / units, init=init, unit=units)

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        return result.mul_(self._units_of(before))

    def noise_after(self, noise: NoiseModel) -> NoiseModel:
        units = self._for(noise)
        return noise.in_units([1 / unit for unit in units], units)

    def noise_before(self, noise: NoiseModel) -> NoiseModel:
        return noise.in_units(units := self._for(noise), [1] * len(units))

    def _for(self, noise: NoiseModel) -> tuple[float, ...]:
        """A mosaic's noise has a channel for each site."""
        return self.units * (noise.channels // len(self.units) or 1)

    def words(self) -> str:
        return ""

    def facts(self) -> dict[str, Any]:
        return {"units": list(self.units)}
