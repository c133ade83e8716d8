"""The last look at a result, while its noise is even: is what was removed like that noise?"""

import statistics
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from ..piece import Piece
from ..request import Request
from ..residuals import residual_of
from ..series import Series
from .base import Correction


@dataclass(frozen=True)
class Guard(Correction):
    """Measures each image's residual. `blind` says that the noise was fitted, and may be wrong."""

    blind: bool

    name, generic = "guard", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        return cls(request.blind) if request.blind or request.judge else None

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        assert before.levels is not None
        for image, noise in enumerate(before.noises):
            aim = statistics.fmean((*noise.margins, 1)) * before.levels[image]
            valid = None if before.valid is None else before.valid[image]
            residual = residual_of(before.values[image], result[image], aim, noise, valid)
            before.findings.residuals.append(residual)
        return result

    def words(self) -> str:
        return ""

    def facts(self) -> dict[str, Any]:
        return {"blind": self.blind}
