"""Each frame of a movie keeps its own flux, however much it has borrowed from the others."""

import math
from dataclasses import dataclass
from typing import Self

import torch

from ...core.smoothing import blurred
from ...noise.clipping import Limits
from ...noise.family import Family
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from .alignment import can_align
from .base import Correction

_WIDTH = 49  # pixels; a sum over so many adds next to no noise
_STEADY = 1.15  # the brightest frame over the dimmest


@dataclass(frozen=True)
class FrameFlux(Correction):
    """Under photon noise, a frame that is given a little of the others' contrast gets brighter.

    So its flux above each channel's `zeros` is scaled to the data's own broad sums. A channel
    whose flux is steady, or whose sums are biased, has None.
    """

    zeros: tuple[float | None, ...]

    name, generic = "flux of each frame", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if series.time_axis is None or not (request.aligns and can_align(request, series)):
            return None
        laws, limits = series.noises[0].laws, series.noises[0].limits
        channels = range(series.shape[1])
        zeros = tuple(_zero(laws[c % len(laws)], limits[c % len(limits)]) for c in channels)
        zeros = tuple(zero if _changes(series, c, zero) else None for c, zero in enumerate(zeros))
        return cls(zeros) if any(zero is not None for zero in zeros) else None

    def around(self, piece: Piece, inner: Inner) -> Piece:
        result = inner(piece)
        counted = piece.counted(result)
        counted = torch.ones_like(piece.values, dtype=torch.bool) if counted is None else counted
        for index, channel in enumerate(piece.channels):
            if (zero := self.zeros[channel]) is None:
                continue
            for image in zip(
                *(x[:, index] for x in (result.values, piece.values, counted)), strict=True
            ):
                for clean, noisy, known in zip(*image, strict=True):
                    flux = torch.where(known, clean - zero, 0).clamp_(min=0)
                    missing = blurred(torch.where(known, noisy - clean, 0), _WIDTH, 2)
                    shares = missing.div_(blurred(flux, _WIDTH, 2).clamp_(min=1e-30))
                    clean.addcmul_(flux, shares.clamp_(-0.5, 0.5))
        return result

    def widened(self, halo: Halo) -> Halo:
        """The model keeps sums even near a cut, so the two halos need not be added."""
        return *halo[:-2], *(max(width, _WIDTH) for width in halo[-2:])

    def words(self) -> str:
        return ""


def _changes(series: Series, channel: int, zero: float | None) -> bool:
    """Whether the frames of the sample differ in their flux."""
    if zero is None:
        return False
    parts = [piece.with_nan()[0, channel] for piece in series.sample]
    frames = [part.flatten(1) if series.layout.frames else part.reshape(1, -1) for part in parts]
    flux = torch.cat([each.nanmean(1) for each in frames]) - zero
    flux = flux[flux.isfinite()]
    return bool(len(flux) and flux.max() > _STEADY * flux.min())


def _zero(law: Family, limits: Limits) -> float | None:
    low, high = limits
    clipped = math.isfinite(high) or low > law.zero + 0.5 * law.photon
    return law.zero if law.photon and not clipped else None
