"""Faint light is kept, region by region."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...noise import blocks, clipping
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction, Halo
from .cells import Cells

_FEW_PHOTONS, _RUN = 5, 16
_EDGES = {1: (512,), 2: (32, 32), 3: (8, 16, 16)}
_PRIOR_PHOTONS = 20  # a region with fewer says more of its own noise than of a bias


class Faint(NamedTuple):
    """A channel's value for no light, and for one more photon."""

    dark: float
    photon: float


@dataclass(frozen=True)
class FaintFlux(Correction):
    """With few photons, any error in the law biases the way back from the stabilised values.

    The data's own sums have no bias, so each region's faint light is scaled to agree with them.
    `channels` has None for one that is bright everywhere.
    """

    channels: tuple[Faint | None, ...]
    dims: int

    name, generic = "faint light", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        noise = series.noises[0]
        if noise.sigmas or not (request.screens and request.strength) or series.like.is_complex():
            return None
        sample = series.sample[:: len(series.sample) // 8 + 1]
        images = [piece.with_nan()[0] for piece in sample]
        channels = tuple(
            _faint([image[channel] for image in images], noise, channel)
            for channel in range(len(images[0]))
        )
        return cls(channels, images[0].ndim - 1) if any(channels) else None

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        cells = Cells(_EDGES[self.dims], before.origin[1:], result.shape[2:])
        counted = before.valid
        if (hot := before.findings.hot) is not None:
            counted = (
                torch.ones_like(result, dtype=torch.bool)
                if counted is None
                else counted.clone(memory_format=torch.contiguous_format)
            )
            counted.view(-1)[hot] = False
        for index, channel in enumerate(before.channels):
            if (faint := self.channels[channel]) is None:
                continue
            for image in range(len(result)):
                own = image, index
                known = None if counted is None else counted[own]
                _keep_light(result[own], before.values[own], known, faint, cells)
        return result

    def widened(self, halo: Halo) -> Halo:
        """The model keeps sums even near a cut, so the two reaches need not be added."""
        reaches = (0, *Cells.reach(_EDGES[self.dims]))
        return tuple(map(max, halo, reaches))

    def words(self) -> str:
        return ""

    def facts(self) -> dict[str, Any]:
        return {"channels": [faint and faint._asdict() for faint in self.channels]}


def _faint(images: list[Tensor], noise: NoiseModel, channel: int) -> Faint | None:
    """For one channel, from its darkest tenth."""
    law, (limit, _) = (
        noise.laws[channel % len(noise.laws)],
        noise.limits[channel % len(noise.limits)],
    )
    if law.noiseless or not law.unbiased or clipping.cuts(law, limit):
        return None
    rows = np.concatenate([blocks.runs(image, _RUN, 512) for image in images])
    if not len(rows := rows[np.isfinite(rows.sum(1))]):
        return None
    least, means = float(rows.min()), rows.mean(1)
    empty = np.count_nonzero(rows == least) > 0.05 * rows.size
    dark = least if empty else max(law.zero, least)
    if not len(lit := np.sort(means[means > dark])):
        return None
    level = float(lit[len(lit) // 10])
    sigma = law.sigma_at(level)
    # Few photons, or any law that changes as fast within the spread of its own noise.
    bends = law.sigma_at(level + 2 * sigma) > (1 + 2 / _FEW_PHOTONS**0.5) ** 0.5 * sigma
    if not (empty or bends):
        return None
    dim = rows[(means > dark) & (means <= lit[len(lit) // 3])]
    photon = float(dim.var(1, ddof=1).mean() / (dim.mean() - dark))
    return Faint(dark, photon) if photon > 0 else None


def _keep_light(
    result: Tensor, noisy: Tensor, known: Tensor | None, faint: Faint, cells: Cells
) -> None:
    """Bright pixels count for little: their noise would drown the faint light's bias."""
    light = (result - faint.dark).clamp_(min=0)
    weights = (light / (2 * _FEW_PHOTONS * faint.photon)).add_(1).pow_(-2)
    missing, light = (noisy - result).mul_(weights), light.mul_(weights)
    if known is not None:
        missing, light = torch.where(known, missing, 0), torch.where(known, light, 0)
    shares = cells.sums(missing) / (cells.sums(light) + _PRIOR_PHOTONS * faint.photon)
    result.addcmul_(light, cells.spread(shares.clamp_(-0.9, 4)))
