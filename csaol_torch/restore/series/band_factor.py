"""Bands that share their structure are denoised as the few components that stand out of the noise.

The bands may be wavelengths, lifetime bins, echoes, diffusion directions or many stains. The values
stay linear across them, since a variance-stabilising transform would raise the rank. See Zhuang and
Bioucas-Dias (2018), "Fast hyperspectral image denoising and inpainting".
"""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from ...core import filling
from ...core.smoothing import blurred
from ...models.protocol import traits_of
from ...noise.model import NoiseModel
from ..corrections.base import Correction
from ..pipeline.arrangement import Arrangement
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo, Inner
from ..significance import REACH, Significance
from . import band_covariance
from .band_covariance import reciprocal
from .conditions import is_noisy, obstacle_to_factor, wants_band_factor
from .unit_noise import BROAD_HALO, broad_part, photon_values, unit_noise, with_unit_noise

_MOST_RISK = 0.65  # of the error of the bands apart, for the factor to be worth it
_SAMPLE_VALUES = 2**23
_IMPUTATIONS = 8  # rounds in which the bands that a pixel lacks follow from the others
_MAP_PHOTONS = 50  # that a map of σ averages over
_MAP_WIDTHS = 3, 9  # pixels; the least and the most for that
_LEAST_OUTSIDE = 0.2  # of a band, that counts as lying outside the components


@dataclass(frozen=True, eq=False)
class BandFactor(Correction):
    """The bands' detail is projected on the orthonormal columns of `basis`, (bands, rank).

    Each band first is divided by its entry in `sigmas`, its usual σ under this `noise`, or 0 if it
    has none. A component gets its own map of σ, which is smoothed over this `width`. `energies` are
    the components' variances over the noise's. Each band's broad part passes as it is.
    """

    basis: Tensor
    energies: Tensor
    sigmas: Tensor
    noise: NoiseModel = field(repr=False)
    width: int

    name = "factor across channels"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if not (may_join(request, series) and is_noisy(request, series)):
            return None
        noise, sample = series.noises[0], [series.sample[n] for n in series.informative()]
        sample = sample[:: sum(piece.values.numel() for piece in sample) // _SAMPLE_VALUES + 1]
        scales, sigmas = band_covariance.scales_of(sample, noise)
        if request.joint == "auto" and band_covariance.risk_ratio(scales) > _MOST_RISK:
            return None
        photons = float((sigmas / photon_values(noise, len(sigmas))).square().nansum())
        width = 2 * math.ceil(math.sqrt(_MAP_PHOTONS / (photons + 1e-9)) / 3) + 1
        width = min(max(width, _MAP_WIDTHS[0]), _MAP_WIDTHS[1])
        return cls(*band_covariance.significant(scales), sigmas, noise, width)

    @property
    def analysis(self) -> Tensor:
        return self.basis.T * reciprocal(self.sigmas)

    @property
    def synthesis(self) -> Tensor:
        return self.basis * self.sigmas[:, None]

    def apply(self, piece: Piece) -> Piece:
        return self._components(piece)[0]

    def around(self, piece: Piece, inner: Inner) -> Piece:
        components, sigma, passed = self._components(piece)
        result = _mixed(self.synthesis, inner(components).values.mul_(sigma)).add_(passed)
        for band in (self.sigmas == 0).nonzero()[:, 0].tolist():
            result[:, band] = piece.values[:, band]
        return piece.but(values=self.noise.from_expected(result))

    def _components(self, piece: Piece) -> tuple[Piece, Tensor, Tensor]:
        """Under unit noise; then the σ that they were divided by, and what passes as it is."""
        passed, values, known = broad_part(piece), piece.values, piece.valid
        values = values if known is None else torch.where(known, values, passed)
        detail, variances = values - passed, self.noise.level_variance(values)
        parts = _mixed(self.analysis, detail)
        if known is not None:
            for _ in range(_IMPUTATIONS):
                detail = torch.where(known, detail, _mixed(self.synthesis, parts))
                parts = _mixed(self.analysis, detail)
        rest = detail.sub_(_mixed(self.synthesis, parts))
        if (own := self._of_one_band(rest, variances, piece)) is not None:
            parts -= _mixed(self.analysis, own)
            passed = own.add_(passed)
        sigma = self._map_of_sigma(variances)
        components = with_unit_noise(piece, parts.div_(sigma), self.noise_after(self.noise))
        if known is not None:
            known = known.any(1, keepdim=True).expand_as(parts)
            components = components.but(values=filling.closed(parts, known), valid=known)
        return components, sigma, passed

    def _map_of_sigma(self, variances: Tensor) -> Tensor:
        if self.noise.is_constant:
            return variances.new_ones(())
        of_one = (self.analysis * photon_values(self.noise, len(self.sigmas))).square().amax(1)
        least = _by_channel(of_one / (2 * self.width) ** 2 + 1e-4, variances)
        return blurred(_mixed(self.analysis.square(), variances), self.width, 2).add_(least).sqrt_()

    def _of_one_band(self, rest: Tensor, variances: Tensor, piece: Piece) -> Tensor | None:
        """What lies in a single band, from the `rest` that the components leave.

        The projection would leak it into the other bands. So there the rest shows it too, negative
        and weaker, and only the band in which it is most significant keeps it.
        """
        inverse, projection = reciprocal(self.sigmas), -self.basis @ self.basis.T
        projection.diagonal().add_(1)
        photon = float((photon_values(self.noise, len(inverse)) * inverse).median())
        found = Significance.under(self.noise, 2, photon).of_means(
            rest.mul_(_by_channel(inverse, rest)),
            _mixed((projection * inverse).square(), variances),
            piece.origin[-2:],
        )
        if found is None:
            return None
        outside = projection.diagonal().clamp(min=_LEAST_OUTSIDE)
        energies = blurred(found, 3, 2).square_().div_(_by_channel(outside, rest))
        wins = energies.div_(energies.amax(1, keepdim=True).clamp_(min=1e-30)).pow_(4)
        return found.mul_(wins).mul_(_by_channel(self.sigmas / outside, rest))

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], self.basis.shape[1], *shape[2:]

    def layout_after(self, layout: Arrangement) -> Arrangement:
        return dataclasses.replace(layout, colour=False)

    def noise_after(self, noise: NoiseModel) -> NoiseModel:
        """The components share the bands' mean spectrum."""
        spectrum = None if noise.spectrum is None else noise.spectrum.mean(0, keepdim=True)
        return unit_noise(dataclasses.replace(noise, spectrum=spectrum, mixing=None, margins=()))

    def widened(self, halo: Halo) -> Halo:
        """Errors near a cut are faint and smooth. They pass a model as they are, but could change
        the rank of a factor along time, which has runs of frames."""
        own = max(BROAD_HALO, REACH)
        widths = (own + width if halo[0] else max(own, width + self.width) for width in halo[-2:])
        return *halo[:-2], *widths

    def words(self) -> str:
        bands, rank = self.basis.shape
        return f"{self.name} (rank {rank} of {bands})"

    def facts(self) -> dict[str, Any]:
        spectra = torch.nn.functional.normalize(self.synthesis.T, eps=1e-300)
        return {
            "rank": len(spectra),
            "components": spectra.round(decimals=4).tolist(),
            "signal_to_noise": self.energies.sqrt().round(decimals=2).tolist(),
        }


def may_join(request: Request, series: Series) -> bool:
    """Whether the channels are to be tried together. Raises if they must be, and cannot."""
    if not wants_band_factor(request, series.shape[1]):
        return False
    obstacle = obstacle_to_factor(request, series)
    if (traits_of(request.model).channels or 1) > 1:
        obstacle = f"the colours that {request.name} takes"
    if any(noise.mixing is not None for noise in series.noises):
        obstacle = "channels that share their noise"
    if obstacle and request.joint is True:
        raise ValueError(f"{obstacle} cannot be denoised jointly; leave out joint (--joint)")
    return not obstacle


def _mixed(matrix: Tensor, values: Tensor) -> Tensor:
    """Along the channels of (images, C, *space)."""
    return (matrix.to(values) @ values.flatten(2)).unflatten(2, values.shape[2:])


def _by_channel(numbers: Tensor, like: Tensor) -> Tensor:
    return numbers.to(like).view(-1, *[1] * (like.ndim - 2))
