"""The last look at a result: what noise cannot explain of the residual is returned."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor

from ...core.cells import Cells
from ...noise import clipping
from ...noise.clipping import UNCLIPPED
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.residuals import residual_of
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from ..significance import REACH, Significance
from .base import Correction
from .faint_sources import FaintSources
from .variance_stabilisation import bounds_of, is_bounded

_SLAB = 2**18  # values at a time, which stay in the cache
_EMPTY = 1e-3  # photons a pixel that a dark result counts as, so that flux can return to it
_REGION = {1: (512,), 2: (32, 32)}  # whose flux is kept; so large a sum adds next to no noise
_FAINT, _BRIGHTEST = 10, 100  # photons, up to which pixels count alike; times that, again alike
_TINY = 1e-30
_NOTICEABLE = 0.05  # of the removed energy
_STEPPED_BACK = (
    "in places the model removed more than the noise allows, which is fine detail or points; "
    "that was put back, but fainter ones may be lost"
)


@dataclass(frozen=True)
class ResidualTest(Correction):
    """Measures each image's residual. If it `returns`, what is too large to be the noise goes back
    into the result: in a pixel, in a cell's energy, or in a mean at any of several widths.

    With `flux`, each region's mean goes back in any case, so that every frame and band keeps its
    flux. A strength above 1 allows that much more. The result stays `bounded` as the data are. Much
    returned energy gets a warning, if the noise was fitted `blind`.
    """

    returns: bool
    flux: Literal["all", "faint"] | None
    bounded: bool
    blind: bool

    name, generic = "residual test", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        """For pictures. Networks keep sums by themselves, unless a few photons were stabilised."""
        plain = not request.blind and all(
            n.is_constant or n.sigma_map is not None for n in series.noises
        )
        returns = request.screens and request.strength > 0 and not plain
        if not (returns or request.blind or request.judge):
            return None
        faint = returns and FaintSources.planned(request, series) is not None
        return cls(returns, "faint" if faint else None, is_bounded(request), request.blind)

    @classmethod
    def for_factors(cls, request: Request, flux: bool) -> Self:
        return cls(True, "all" if flux else None, is_bounded(request), request.blind)

    def around(self, piece: Piece, inner: Inner) -> Piece:
        outcome = inner(piece)
        counted, returned = piece.counted(outcome), 0.0
        for image, noise in enumerate(piece.own_noises()):
            noisy, clean = piece.values[image], outcome.values[image]
            known = None if counted is None else counted[image]
            piece.findings.residuals.append(residual_of(noisy, clean, noise, known))
            for channel in range(len(clean)) if self.returns else ():
                own = noise.for_channels([channel])
                if not own.laws[0].noiseless:
                    valid = None if known is None else known[channel]
                    returned += self._mend(clean[channel], noisy[channel], valid, own, piece)
        if self.blind and returned > _NOTICEABLE * piece.values.numel():
            piece.findings.warnings.append(_STEPPED_BACK)
        return outcome

    def _mend(
        self, clean: Tensor, noisy: Tensor, known: Tensor | None, noise: NoiseModel, piece: Piece
    ) -> float:
        """One channel's result, plane by plane. Returns the energy that went back, in σ²."""
        dims, law, returned = min(2, clean.ndim), noise.laws[0], 0.0
        factor = float(noise.covariance()) * (max(1, piece.strength) * noise.aim) ** 2
        test, origin = Significance.under(noise, dims, law.photon * factor), piece.origin[-dims:]
        regions = Cells(_REGION[dims], origin, clean.shape[-dims:])
        low, high = bounds_of(noisy, known, noise.limits[0]) if self.bounded else UNCLIPPED
        planes = math.ceil(_SLAB / math.prod(regions.sizes)) if clean.ndim > dims else len(clean)
        for first in range(0, len(clean), planes):
            slab = slice(first, first + planes)
            result = clean[slab].clamp(low, high)
            expected = clipping.expected(result, law, noise.limits[0])
            residual = noisy[slab] - expected
            # As after a variance-stabilising transform, a pixel's variance is that midway to it.
            variance, midway = (
                law.deviation(each).square_().mul_(factor).add_(least * test.photon**2 + _TINY)
                for each, least in ((expected, _EMPTY), (expected.add(residual, alpha=0.5), 3 / 8))
            )
            scores = residual.square().div_(midway)
            if known is not None:
                for each in residual, variance, scores:
                    each.masked_fill_(~known[slab], 0)
            if (shares := test.of_pixels(scores, origin)) is not None:
                returned += float(scores.mul_(shares.square()).sum())
                result += (found := shares.mul_(residual))
                residual -= found
            if (wider := test.of_means(residual, variance, origin)) is not None:
                result += wider
                residual -= wider
            if self.flux:
                # Photons are scaled, so that no value falls below its bound.
                above = (result - low).mul_(test.photon).add_(_EMPTY * test.photon**2)
                shares = variance.minimum(above) if test.photon else variance
                result += _flux(residual, shares, test.photon * (self.flux == "faint"), regions)
            result.clamp_(low, high)
            clean[slab] = result if known is None else torch.where(known[slab], result, clean[slab])
        return returned

    def widened(self, halo: Halo) -> Halo:
        """Faint errors near a cut do not change a verdict, so the two halos need not be added."""
        plane = min(2, len(halo) - 1)
        reach = max(REACH, *Cells.reach(_REGION[plane])) * self.returns
        return *halo[:-plane], *(max(width, reach) for width in halo[-plane:])

    def words(self) -> str:
        return ""

    def facts(self) -> dict[str, Any]:
        return {"returns": self.returns}


def _flux(residual: Tensor, variance: Tensor, photon: float, cells: Cells) -> Tensor:
    """The residual's mean in each region, shared out as the photons are.

    With a `photon`, bright pixels count for little beside faint ones, whose bias their noise would drown.
    """
    if photon:
        weights = (variance / (_FAINT * photon**2)).add_(1).clamp_(max=_BRIGHTEST).pow_(-2)
        residual, variance = residual * weights, variance * weights
    counted = variance * weights if photon else variance
    # Each cell's sum is gathered with the weights that spread it again, so none is lost.
    return cells.spread(cells.gathered(residual) / cells.gathered(counted).add_(_TINY)).mul_(
        variance
    )
