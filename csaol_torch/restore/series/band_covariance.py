"""The covariance between bands at several scales, and the components that stand out in it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core import cosines
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from .unit_noise import broad_part

_BINS = (8, 4, 2, 1)  # pixels a side; a wide, faint source shows only in sums of pixels
_FEWEST_BINS = 4  # along a side
_LEVEL_ERROR = 0.1  # of the noise's variance; a component must stand out by this much, too
_STRONG = 2  # times the edge of the noise; such a component is known best from single pixels
_DARKEST = 0.2  # of the mean variance; darker places do not count for more
_OUTLIER = 5.0  # in σ of a band's regression on the others


class Scale(NamedTuple):
    """The bands' `covariance` in sums of `edge` pixels a side. The noise's part in it is the
    identity, and is as uncertain as for so many `samples`."""

    covariance: Tensor
    edge: int
    samples: float

    @property
    def limit(self) -> float:
        """No eigenvalue of noise reaches this: the Marchenko-Pastur edge, with a margin."""
        return (1 + _LEVEL_ERROR) * (1 + math.sqrt(len(self.covariance) / self.samples)) ** 2


def scales_of(sample: Sequence[Piece], noise: NoiseModel) -> tuple[list[Scale], Tensor]:
    """From the widest to the finest; and each band's usual σ, which is 0 if it has no noise."""
    details: list[Tensor] = []
    variances: list[Tensor] = []
    for piece in sample:
        values = piece.with_nan()
        pair = values - broad_part(piece), noise.level_variance(values) + 0 * values
        for planes, each in zip((details, variances), pair, strict=True):
            planes.append(each.movedim(1, -3).flatten(0, -4))
    sigmas = torch.stack([each.nanmean((0, 2, 3)) for each in variances]).nanmean(0)
    sigmas = sigmas.nan_to_num().sqrt()
    inverse, shortest = reciprocal(sigmas)[:, None], min(min(x.shape[-2:]) for x in details)

    def binned(planes: list[Tensor], edge: int) -> Tensor:
        return torch.cat([F.avg_pool2d(x, edge).transpose(0, 1).flatten(1) for x in planes], 1)

    scales = [
        _scale(
            binned(details, edge) * (edge * inverse),
            binned(variances, edge) * inverse**2,
            edge,
            noise,
        )
        for edge in _BINS
        if edge == 1 or edge * _FEWEST_BINS <= shortest
    ]
    return scales, sigmas.cpu().double()


def _scale(details: Tensor, variances: Tensor, edge: int, noise: NoiseModel) -> Scale:
    """From (bands, places). Each place is weighted to the same noise, or the bright ones would
    drown the rest."""
    weights = (variances.nanmean(0) + _DARKEST).reciprocal_().nan_to_num_()
    passed, plane = cosines.covariances([0], edge)[0], noise.in_dimensions(2).spectrum
    power = 1.0 if plane is None else float(passed @ plane.mean(0) @ passed)
    units = reciprocal((variances.nan_to_num_() @ weights * power).sqrt())
    details = _without_outliers(details.mul_(weights.sqrt()).mul_(units[:, None]).nan_to_num_())
    samples = float(weights.count_nonzero()) / max(1, math.sqrt(power))
    return Scale((details @ details.T).cpu().double(), edge, max(1, samples))


def _without_outliers(details: Tensor) -> Tensor:
    """Where one band strays far from what the others predict, it takes that value. So a rare body
    in one band does not become a component, through which it would leak."""
    covariance = (details @ details.T).cpu().double()
    covariance.diagonal().add_(1e-3 + 1e-6 * covariance.diagonal())
    precision = covariance.inverse()
    to_scores = (precision * (details.shape[1] / precision.diagonal()[:, None]).sqrt()).to(details)
    scores = to_scores @ details
    band = scores.abs().argmax(0, keepdim=True)
    worst = scores.gather(0, band)
    worst *= (worst.abs() - _OUTLIER + 1).clamp(0, 1) / to_scores.diagonal()[band]
    return details.scatter_(0, band, details.gather(0, band) - worst)


def significant(scales: Sequence[Scale]) -> tuple[Tensor, Tensor]:
    """An orthonormal basis (bands, rank) of at least one component, the strongest first; and each
    one's variance over the noise's.

    A component counts if it lies above the noise's limit at any scale.
    """
    finest = scales[-1].covariance
    identity = torch.eye(len(finest), dtype=finest.dtype, device="cpu")
    basis = identity[:, :0]
    for scale, margin in (scales[-1], _STRONG), *((x, 1) for x in scales):
        rest = identity - basis @ basis.T
        energies, vectors = torch.linalg.eigh(rest @ scale.covariance @ rest)
        basis = torch.cat([basis, vectors[:, energies > margin * scale.limit]], 1)
    basis = basis if basis.shape[1] else vectors[:, -1:]
    energies, rotation = torch.linalg.eigh(basis.T @ finest @ basis)
    basis = (basis @ rotation).flip(1)
    signs = basis.take_along_dim(basis.abs().argmax(0)[None], 0).sign()
    return basis * signs, (energies.flip(0) - 1).clamp(min=0)


def risk_ratio(scales: Sequence[Scale]) -> float:
    """The error of ideal Wiener filters, one at each scale, of the principal components over that
    of the bands as they are. It is 1 for unrelated bands."""
    joint = apart = 1e-12
    for scale in scales:
        energies, vectors = torch.linalg.eigh(scale.covariance)
        signals = torch.where(energies > scale.limit, energies - 1, 0)
        risks = [float((x / (1 + x)).sum()) for x in (signals, vectors.square() @ signals)]
        joint, apart = joint + risks[0] / scale.edge**2, apart + risks[1] / scale.edge**2
    return joint / apart


def reciprocal(values: Tensor) -> Tensor:
    """With 0 for 0."""
    return torch.where(values > 0, 1 / values, 0)
