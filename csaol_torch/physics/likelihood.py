"""Measurements with their noise: which of them count, how much, and which are only bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..core import cosines, filling, padding
from ..core.solvers import Map
from ..core.tensors import as_batch, by_parts
from ..noise import clipping
from ..noise.families.photons import Photons
from ..noise.model import NoiseModel

# No pixel and no frequency is trusted more than if it had this share of the mean variance.
_LEAST_VARIANCE = 0.15
_MARGIN = 8  # pixels of zeros, which keep the whitening filter from wrapping around
_FAR = 4.0  # in σ: a prediction so far from a limit is surely on its side of it


@dataclass(frozen=True)
class Measurements:
    """Finite `values` (B, C, *spatial), each with one of the `weights` from 0 (no data) to 1.

    `clipped` is +1 where a value is only a lower bound, as at saturation, −1 where it is an upper
    bound, and else 0. `deviations` are the noise's σ there.
    """

    values: Tensor
    weights: Tensor | None = None
    clipped: Tensor | None = None
    deviations: Tensor | None = None

    def residual(self, prediction: Tensor) -> Tensor:
        """What the values have beyond a prediction, times their weights."""
        plain = self.linearised(prediction)
        return (plain.values - prediction) * (1 if plain.weights is None else plain.weights)

    def linearised(self, prediction: Tensor | None) -> Self:
        """Plain measurements whose cost is the censored (Tobit) one's Newton model there.

        A bound that the prediction keeps by several σ gets no weight, and one that it breaks counts
        as a value. With no prediction yet, saturated values are left out.
        """
        if self.clipped is None or self.deviations is None:
            return self
        weights = torch.ones_like(self.values) if self.weights is None else self.weights
        if prediction is None:
            return replace(self, weights=weights * (self.clipped <= 0), clipped=None)
        at = self.clipped.nonzero(as_tuple=True)
        limits, steps = self.values[at], self.clipped[at] * self.deviations[at]
        z = ((prediction[at] - limits) / steps).nan_to_num_().clamp_(-_FAR, _FAR)
        mills = math.sqrt(2 / math.pi) * torch.exp(-z.square() / 2) / torch.erfc(-z / math.sqrt(2))
        return type(self)(
            self.values.index_put(at, limits + steps * (z + 1 / (mills + z))),
            weights.index_put(at, weights[at] * mills * (mills + z) * (z < _FAR)),
        )


def measured(y: Tensor, known: Tensor | None, noises: Sequence[NoiseModel]) -> Measurements:
    """A batch whose values at the limits of its `noises` are bounds, and count where `known`."""
    weights, clipped = None if known is None else known.to(y.real), None
    for image, noise in enumerate(noises):
        for channel in range(y.shape[1]):
            law, (low, high) = noise.laws[channel], noise.limits[channel]
            low = low if clipping.cuts(law, low) else -math.inf
            if math.isfinite(low) or math.isfinite(high):
                clipped = torch.zeros_like(y) if clipped is None else clipped
                own = y[image, channel]
                clipped[image, channel] = (own >= high).to(y) - (own <= low).to(y)
    if clipped is None or not clipped.any():
        return Measurements(y, weights)
    deviations = torch.stack([noise.deviation(each) for noise, each in zip(noises, y, strict=True)])
    return Measurements(y, weights, clipped, deviations)


def photon_parameters(noises: Sequence[NoiseModel], y: Tensor) -> tuple[Tensor, Tensor] | None:
    """Each channel's gain and variance as (B, C, 1, …), if all have white photon noise."""
    if y.is_complex() or not all(map(counts_photons, noises)):
        return None
    rows = [
        [(law.gain, law.variance) for law in noise.laws if isinstance(law, Photons)]
        * (y.shape[1] // len(noise.laws))
        for noise in noises
    ]
    pairs = torch.tensor(rows, dtype=torch.float64, device="cpu")
    gain, variance = pairs.view(*y.shape[:2], *[1] * (y.ndim - 2), 2).unbind(-1)
    return gain, variance


def counts_photons(noise: NoiseModel) -> bool:
    """Whether the Poisson-Gaussian likelihood describes this noise."""
    plain = noise.white and noise.sigma_map is None
    return plain and all(isinstance(law, Photons) for law in noise.laws)


def local_deviations(noises: Sequence[NoiseModel], y: Tensor) -> Tensor:
    """The noise's σ at each value of a batch, from the local mean."""
    pairs = zip(noises, filling.averaged(y.real, 2), strict=True)
    return torch.stack([noise.deviation(mean) for noise, mean in pairs])


def precisions(deviations: Tensor, sigma: Tensor) -> Tensor:
    """The weights σ²/variance of weighted least squares."""
    return 1 / (deviations / sigma).nan_to_num_(1, 1).square_().clamp_(min=_LEAST_VARIANCE)


class Weighting(NamedTuple):
    """`weigh` applies W = σ²·covariance⁻¹ to measurements, and `sigma` is (B, C, 1, …)."""

    weigh: Map
    sigma: Tensor


def weighting(noises: list[NoiseModel], y: Tensor) -> Weighting:
    """For a batch of measurements and each one's noise, by pixel and by frequency."""
    dims, axes = y.ndim - 2, tuple(range(2, y.ndim))
    deviations = local_deviations(noises, y)
    largest = deviations.amax(axes, keepdim=True)
    sigma = largest * (deviations / largest).nan_to_num(1).square().mean(axes, keepdim=True).sqrt()
    scales = precisions(deviations, sigma).sqrt()
    if all(noise.white for noise in noises):
        return Weighting(lambda r: (scales.square() * as_batch(r, dims)).reshape(r.shape), sigma)
    identity = torch.eye(y.shape[1], dtype=torch.float64, device="cpu")
    power = torch.stack([noise.spectrum_along(identity) for noise in noises])
    power = power / ((power * cosines.shares(dims)).sum(axes, keepdim=True) + 1e-30)
    power = cosines.on_fourier_grid(power, [n + 2 * _MARGIN for n in y.shape[2:]])
    gains, widths = (
        power.clamp(min=_LEAST_VARIANCE).reciprocal().to(y.real),
        [(_MARGIN,) * 2] * dims,
    )

    def whiten_twice(r: Tensor) -> Tensor:
        spectrum = torch.fft.fftn(padding.pad(r, widths, "zeros"), dim=axes)
        return padding.pad_adjoint(
            torch.fft.ifftn(spectrum * gains, dim=axes).real, widths, "zeros"
        )

    def weigh(r: Tensor) -> Tensor:
        return (scales * by_parts(whiten_twice, scales * as_batch(r, dims))).reshape(r.shape)

    return Weighting(weigh, sigma)
