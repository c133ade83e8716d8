"""Pictures of far less than a photon a pixel are denoised as sums over squares of pixels."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...core.cells import Cells
from ...models.protocol import traits_of
from ...noise import counts
from ..pipeline.piece import Findings, Piece
from ..pipeline.request import Request
from ..pipeline.residuals import Residual
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from .base import Correction

_EDGES = ((0.02, 8), (0.25, 4), (0.7, 2))  # below so many photons a pixel, a square's edge
# The plan did not expect a square with so many photons a pixel, and so many more in all.
_BRIGHT, _CLEAR = 2, 8


@dataclass(frozen=True)
class Binning(Correction):
    """Such counts show no detail finer than a few pixels, and no model has seen that much noise.

    Sums of counts are counts with the same gain. `edges` has each channel's squares, and 1 for one
    that is not binned. A bright square, as of a star that the plan's sample missed, stays as it is.
    """

    edges: tuple[int, ...]

    name, generic = "binning", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        _, channels, *sizes = series.shape
        if not (request.blind and request.takes_spectrum and request.strength) or len(sizes) != 2:
            return None
        edges = [_edge(photons, min(sizes)) for photons in photons_of(series)]
        if series.is_colour or (traits_of(request.model).channels or 1) > 1:
            edges = [min(edges)] * channels
        return cls(tuple(edges)) if max(edges) > 1 else None

    def around(self, piece: Piece, inner: Inner) -> Piece:
        result = torch.empty_like(piece.values)
        residuals: list[Residual] = []
        for edge in sorted({self.edges[channel] for channel in piece.channels}):
            own = [n for n, channel in enumerate(piece.channels) if self.edges[channel] == edge]
            channels = tuple(piece.channels[n] for n in own)
            valid = None if piece.valid is None else piece.valid[:, own]
            part = piece.but(
                values=piece.values[:, own], channels=channels, valid=valid, findings=Findings()
            )
            result[:, own] = inner(part).values if edge == 1 else _binned(part, edge, inner)
            piece.findings.warnings += part.findings.warnings
            residuals = residuals or part.findings.residuals
        piece.findings.residuals += residuals
        return piece.but(values=result)

    def widened(self, halo: Halo) -> Halo:
        images, *space = halo
        return (images, *((reach + 2) * max(self.edges) for reach in space))

    def words(self) -> str:
        return f"faint counts binned by {max(self.edges)}"

    def facts(self) -> dict[str, Any]:
        return {"edges": list(self.edges)}


def photons_of(series: Series) -> list[float | None]:
    """For each channel, `counts.photons_in` its sample."""
    noise, channels = series.noises[0], range(series.shape[1])
    laws = [noise.laws[channel % len(noise.laws)] for channel in channels]
    if not any(law.photon for law in laws):
        return [None] * len(laws)
    images = [piece.with_nan()[0] for piece in series.sample[:: len(series.sample) // 8 + 1]]
    return [counts.photons_in([image[c] for image in images], laws[c]) for c in channels]


def _edge(photons: float | None, size: int) -> int:
    """A small picture keeps at least 16 squares a side."""
    fitting = (edge for most, edge in _EDGES if photons and photons < most and size >= 16 * edge)
    return next(fitting, 1)


def _binned(piece: Piece, edge: int, inner: Inner) -> Tensor:
    values, area = piece.values, edge**2
    laws = [piece.noises[0].for_channels([channel]).laws[0] for channel in piece.channels]
    zero, photon = values.new_tensor([(law.zero, law.photon) for law in laws]).T[..., None, None]
    cells = Cells((edge, edge), piece.origin[1:], values.shape[2:])
    known = torch.ones_like(values, dtype=torch.bool) if piece.valid is None else piece.valid
    pixels = cells.sums(known.to(values))
    sums = cells.sums(torch.where(known, values - zero, 0)) * (area / pixels.clamp(min=1))

    bright = sums > (_BRIGHT * area + _CLEAR) * photon
    valid = (pixels > 0) & ~bright
    origin = piece.origin[0], *(start // edge for start in piece.origin[1:])
    small = piece.but(values=sums + zero, origin=origin, valid=None if valid.all() else valid)
    result = cells.spread((inner(small).values - zero) / area).add_(zero)
    return torch.where(cells.repeated(bright), values, result) if bright.any() else result
