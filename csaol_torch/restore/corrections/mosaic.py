"""A raw colour mosaic is denoised as a picture for each site of its repeating square."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ...noise.model import NoiseModel
from ..pipeline.arrangement import Arrangement, Region
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo
from .base import Correction


@dataclass(frozen=True)
class Mosaic(Correction):
    """The sites of the square with these `letters` become channels, and go back to their places."""

    letters: str

    name = "colour mosaic"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        return cls(request.detector.mosaic) if request.detector.mosaic else None

    @property
    def edge(self) -> int:
        return math.isqrt(len(self.letters))

    def apply(self, piece: Piece) -> Piece:
        values, valid, init = (
            None if each is None else self._sites(self._completed(each, piece))
            for each in (piece.values, piece.valid, piece.init)
        )
        origin = (*piece.origin[:-2], *(start // self.edge for start in piece.origin[-2:]))
        channels = tuple(range(len(self.letters)))
        return piece.but(values=values, valid=valid, init=init, origin=origin, channels=channels)

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        top, left = (start % self.edge for start in before.origin[-2:])
        rows, columns = before.values.shape[-2:]
        whole = F.pixel_shuffle(result.movedim(1, -3), self.edge).movedim(-3, 1)
        return whole[..., top : top + rows, left : left + columns]

    def _completed(self, values: Tensor, piece: Piece) -> Tensor:
        """Squares that the piece's edges cut get their missing sites from the next square in."""
        for axis, cut in zip((-2, -1), piece.region[-2:], strict=True):
            size, before, after = values.shape[axis], cut.start % self.edge, -cut.stop % self.edge
            if before or after:
                index = torch.arange(-before, size + after, device=values.device)
                index = index + self.edge * (index < 0) - self.edge * (index >= size)
                values = values.index_select(axis, index.clamp(0, size - 1))
        return values

    def _sites(self, values: Tensor) -> Tensor:
        return F.pixel_unshuffle(values.movedim(1, -3), self.edge).movedim(-3, 1)

    def widened(self, halo: Halo) -> Halo:
        return *halo[:-2], *((width + 1) * self.edge for width in halo[-2:])

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        squares = (math.ceil(size / self.edge) for size in shape[-2:])
        return shape[0], len(self.letters), *shape[2:-2], *squares

    def region_before(self, region: Region) -> Region:
        wide = (slice(cut.start * self.edge, cut.stop * self.edge) for cut in region[-2:])
        return *region[:-2], *wide

    def layout_after(self, layout: Arrangement) -> Arrangement:
        return dataclasses.replace(layout, colour=False)

    def noise_after(self, noise: NoiseModel) -> NoiseModel:
        if noise.sigma_map is None:
            return noise
        sigmas = noise.sigma_map.reshape(1, 1, *noise.sigma_map.shape[-noise.spatial_dims :])
        return dataclasses.replace(noise, sigma_map=self.apply(Piece.whole(sigmas)).values[0])

    def channel_names(self) -> list[str]:
        return [f"site {number} ({letter})" for number, letter in enumerate(self.letters, 1)]

    def words(self) -> str:
        size = f"{self.edge}x{self.edge}"
        return f"{self.letters if self.edge == 2 else size} mosaic"

    def facts(self) -> dict[str, Any]:
        return {"pattern": self.letters}
