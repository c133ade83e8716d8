"""Faint flux is kept, region by region and source by source."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...core.cells import Cells
from ...core.smoothing import blurred
from ...noise import blocks, clipping
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from .base import Correction

_FEW_PHOTONS, _RUN = 5, 16
_EDGES = {1: (512,), 2: (32, 32), 3: (8, 16, 16)}
_GROUND_WIDTH = 25  # pixels
_DARKEST, _DARK = 0.05, 0.5  # photons a pixel of a ground; on twice as many, models keep a source
_CONTRAST = 2  # a source is this many times as bright as its ground,
_LEAST_EXCESS = 0.1  # and more by this many σ of a pixel there
_STEPS = 4
_PRIOR_PHOTONS = 20  # a region with fewer says more of its own noise than of a bias


class Faint(NamedTuple):
    """A channel's value for no flux, and for one more photon."""

    dark: float
    photon: float


@dataclass(frozen=True)
class FaintFlux(Correction):
    """With few photons, any error in the noise level function biases the inverse transform.

    The data's own sums have no bias, so each region's faint flux is scaled to agree with them.
    That takes a measured dark level and photon, since the level function is what errs.
    `channels` has None for one that is bright everywhere.
    """

    channels: tuple[Faint | None, ...]
    dims: int

    name, generic = "faint flux", True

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

    def around(self, piece: Piece, inner: Inner) -> Piece:
        result = inner(piece)
        cells, counted = (
            Cells(_EDGES[self.dims], piece.origin[1:], piece.values.shape[2:]),
            piece.counted(result),
        )
        for index, channel in enumerate(piece.channels):
            if (faint := self.channels[channel]) is None:
                continue
            for image in range(len(piece.values)):
                own = image, index
                known = None if counted is None else counted[own]
                _keep_sources(result.values[own], piece.values[own], known, faint)
                _keep_flux(result.values[own], piece.values[own], known, faint, cells)
        return result

    def widened(self, halo: Halo) -> Halo:
        """The model keeps sums even near a cut, so the two halos need not be added."""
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
    if law.noiseless or law.is_speckle or not law.unbiased or clipping.cuts(law, limit):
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
    # Few photons, or any level function that changes as fast within the spread of its own noise.
    curved = law.sigma_at(level + 2 * sigma) > (1 + 2 / _FEW_PHOTONS**0.5) ** 0.5 * sigma
    if not (empty or curved):
        return None
    dim = rows[(means > dark) & (means <= lit[len(lit) // 3])]
    photon = float(dim.var(1, ddof=1).mean() / (dim.mean() - dark))
    return Faint(dark, photon) if photon > 0 else None


def _keep_flux(
    result: Tensor, noisy: Tensor, known: Tensor | None, faint: Faint, cells: Cells
) -> None:
    """Bright pixels count for little: their noise would drown the faint flux's bias."""
    flux = (result - faint.dark).clamp_(min=0)
    weights = (flux / (2 * _FEW_PHOTONS * faint.photon)).add_(1).pow_(-2)
    missing, flux = (noisy - result).mul_(weights), flux.mul_(weights)
    if known is not None:
        missing, flux = torch.where(known, missing, 0), torch.where(known, flux, 0)
    shares = cells.sums(missing) / (cells.sums(flux) + _PRIOR_PHOTONS * faint.photon)
    result.addcmul_(flux, cells.spread(shares.clamp_(-0.9, 4)))


def _keep_sources(result: Tensor, noisy: Tensor, known: Tensor | None, faint: Faint) -> None:
    """A model spreads a small source of few photons over the dark ground. Where it has found one,
    van Cittert steps fit the result to the smoothed data."""
    dims = min(2, result.ndim)
    photons = blurred((result - faint.dark).clamp_(min=0).div_(faint.photon), 3, dims)
    ground = blurred(photons, _GROUND_WIDTH, dims)
    excess = photons.sub_(ground, alpha=_CONTRAST).div_((ground + _DARKEST).sqrt_())
    support = (excess / _LEAST_EXCESS - 1).clamp_(0, 1).mul_((2 - ground / _DARK).clamp_(0, 1))
    if not support.any():
        return
    support = blurred(support, 3, dims).mul_(3).clamp_(max=1)
    for _ in range(_STEPS):
        residual = noisy - result if known is None else torch.where(known, noisy - result, 0)
        step = blurred(residual, 3, dims).mul_(support)
        result += step.clamp_(min=(faint.dark - result).clamp_(max=0))
