"""The last look at a result: what noise cannot explain of the residual is returned."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...core.cells import Cells
from ...noise import clipping
from ...noise.clipping import UNCLIPPED
from ...noise.doubts import in_channels
from ...noise.family import Family
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.residuals import residual_of
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from ..significance import REACH, Significance
from .base import Correction
from .variance_stabilisation import bounds_of, is_bounded

_SLAB = 2**18  # values at a time, which stay in the cache
_EMPTY = 1e-3  # photons a pixel that a dark result counts as, so that flux can return to it
_REGION = (32, 32)  # pixels whose flux is kept; so large a sum adds next to no noise
_TINY = 1e-30
_NOTICEABLE = 0.05  # of the removed energy
_STEPPED_BACK = (
    "in places the model removed more than the noise allows; that detail was put back, but fainter "
    "detail may be lost; lower the strength or give the noise"
)


@dataclass(frozen=True)
class ResidualTest(Correction):
    """Measures each image's residual. If it `returns`, what is too large to be the noise goes back
    into the result: in a pixel, in a cell's energy, or in a mean at any of several widths.

    With `flux`, each region's mean goes back in any case, so that every frame and band keeps its
    flux. A strength above 1 allows that much more. The result stays `bounded` as the data are. Much
    returned energy gets a warning, if the noise was fitted `blind`; it names which of the
    `channels` had it. A factor has `truncated` the rank whatever the strength, so under one below 1
    a share of the whole residual goes back.
    """

    returns: bool
    flux: bool
    bounded: bool
    blind: bool
    channels: int
    truncated: bool = False

    name, generic = "residual test", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        """For pictures. Under a σ that the user gave, the result is the model's own."""
        told = not request.blind and all(noise.sigmas for noise in series.noises)
        returns = request.screens and request.strength > 0 and not told
        if not (returns or request.blind or request.judge):
            return None
        flux = returns and any(law.is_speckle for noise in series.noises for law in noise.laws)
        return cls(returns, flux, is_bounded(request), request.blind, series.shape[1])

    @classmethod
    def of_factors(cls, request: Request, series: Series, *, flux: bool) -> Self:
        return cls(True, flux, is_bounded(request), request.blind, series.shape[1], truncated=True)

    def around(self, piece: Piece, inner: Inner) -> Piece:
        outcome = inner(piece)
        counted, returned = piece.counted(outcome), np.zeros(len(piece.channels))
        for image, noise in enumerate(piece.own_noises()):
            noisy, clean = piece.values[image], outcome.values[image]
            known = None if counted is None else counted[image]
            piece.findings.residuals.append(residual_of(noisy, clean, noise, known))
            for channel in range(len(clean)) if self.returns else ():
                own = noise.for_channels([channel])
                if not own.laws[0].noiseless:
                    valid = None if known is None else known[channel]
                    energy = self._mend(clean[channel], noisy[channel], valid, own, piece)
                    returned[channel] += energy
        much = np.flatnonzero(returned > _NOTICEABLE * piece.values[:, 0].numel())
        if self.blind and len(much):
            numbers = [piece.channels[index] for index in much]
            piece.findings.warnings.append(in_channels(_STEPPED_BACK, numbers, self.channels))
        return outcome

    def _mend(
        self, clean: Tensor, noisy: Tensor, known: Tensor | None, noise: NoiseModel, piece: Piece
    ) -> float:
        """One channel's result, plane by plane. Returns the energy that went back, in σ²."""
        dims, (law,), (limits,) = min(2, clean.ndim), noise.laws, noise.limits
        factor = float(noise.covariance()) * (max(1, piece.strength) * noise.aim) ** 2
        test, origin = Significance.under(noise, dims, law.photon * factor), piece.origin[-dims:]
        low, high = bounds_of(noisy, known, limits) if self.bounded else UNCLIPPED
        planes = math.ceil(_SLAB / clean[0].numel()) if clean.ndim > dims else len(clean)
        returned = 0.0
        for first in range(0, len(clean), planes):
            slab = slice(first, first + planes)
            result = clean[slab].clamp(low, high)
            expected = clipping.expected(result, law, limits)
            residual = noisy[slab] - expected
            if known is not None:
                residual, expected = (
                    torch.where(known[slab], residual, 0),
                    expected.nan_to_num(0, 0, 0),
                )
            variance = _variance(expected, law, factor, _EMPTY)
            # As after the Anscombe transform, a pixel's variance is that midway to its value.
            midway = _variance(expected.add(residual, alpha=0.5), law, factor, 3 / 8)
            if noise.sigma_map is not None:
                squares = noise.sigma_map.reshape(clean.shape)[slab].to(clean).square().add_(_TINY)
                variance, midway = variance.mul_(squares), midway.mul_(squares)
            scores = residual.square().div_(midway)
            if (shares := test.of_pixels(scores, origin)) is not None:
                returned += float(scores.mul_(shares.square()).sum())
                _return(shares.mul_(residual), result, residual)
            _return(test.of_means(residual, variance, origin), result, residual)
            if self.truncated and piece.strength < 1:
                _return(residual * (1 - piece.strength) ** 2, result, residual)
            if self.flux:
                if test.photon:  # they are scaled, so that no value falls below its bound
                    above = (result - low).add_(_EMPTY * test.photon).mul_(test.photon)
                    variance = variance.minimum(above.clamp_(min=_TINY))
                elif law.is_speckle:  # its bias is a factor
                    variance = variance.sqrt_()
                variance = variance if known is None else torch.where(known[slab], variance, 0)
                result += _regional(residual, variance, origin)
            result.clamp_(low, high)
            clean[slab] = result if known is None else torch.where(known[slab], result, clean[slab])
        return returned

    def widened(self, halo: Halo) -> Halo:
        """Faint errors near a cut do not change a verdict, so the two halos need not be added."""
        plane = min(2, len(halo) - 1)
        reach = max(REACH * self.returns, max(Cells.reach(_REGION)) * self.flux)
        return *halo[:-plane], *(max(width, reach) for width in halo[-plane:])

    def words(self) -> str:
        return ""

    def facts(self) -> dict[str, Any]:
        return {"returns": self.returns}


def _variance(values: Tensor, law: Family, factor: float, photons: float) -> Tensor:
    """`factor` times the law's, as if there were so many more `photons`."""
    least = photons * (law.photon * factor) ** 2 + _TINY
    return law.deviation(values).square_().mul_(factor).add_(least)


def _return(found: Tensor | None, result: Tensor, residual: Tensor) -> None:
    if found is not None:
        result += found
        residual -= found


def _regional(residual: Tensor, variance: Tensor, origin: tuple[int, ...]) -> Tensor:
    """The residual's sum in each region, shared out as the variance is, and so as the photons are.

    A sum is gathered with the weights that spread it again, so none of it is lost.
    """
    cells = Cells(_REGION, origin, residual.shape[-2:])
    rates = cells.gathered(residual) / cells.gathered(variance).add_(_TINY)
    return cells.spread(rates).mul_(variance)
