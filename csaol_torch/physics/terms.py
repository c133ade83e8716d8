"""How well an image explains the measurements, in the form that splitting needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..core import cosines, filling, padding
from ..core.solvers import Map, conjugate_gradient, inner
from ..core.tensors import as_batch, by_parts
from ..noise.families.photons import Photons
from ..noise.model import NoiseModel

# No pixel and no frequency is trusted more than if it had this share of the mean variance.
_LEAST_VARIANCE, _MARGIN = 0.15, 8


class DataTerm(Protocol):
    """A cost D(x) on batches, scaled as ‖Ax − y‖² is for ‖A‖ = 1."""

    def prox(self, z: Tensor, rho: Tensor) -> Tensor:
        """The minimiser of D(x) + ρ‖x − z‖². With ρ = 0, the exact fit nearest to z."""


@dataclass(frozen=True)
class LeastSquares:
    """(Ax − y)ᵀW(Ax − y), given by `normal`, which applies AᵀWA, and `right`, which is AᵀWy.

    `preconditioner(rho)` is a cheap map that is close to the inverse of AᵀWA + ρ.
    """

    normal: Map
    right: Tensor
    preconditioner: Callable[[Tensor], Map] = lambda rho: torch.clone

    def prox(self, z: Tensor, rho: Tensor) -> Tensor:
        # Without ρ there are many solutions, and only the plain iteration finds the nearest.
        damped = bool(rho.all())
        return conjugate_gradient(
            lambda x: self.normal(x) + rho * x,
            self.right + rho * z,
            z,
            max_iterations=20 if damped else 200,
            tolerance=1e-2 if damped else 1e-4,
            preconditioner=self.preconditioner(rho) if damped else torch.clone,
        ).value

    def smooth_fit(self, steps: int = 50) -> Tensor:
        """A fit with small gradients. Gaps left flat would make a pattern that a denoiser keeps."""

        def penalised(x: Tensor) -> Tensor:
            curvature = sum(
                x.diff(2, axis, x.narrow(axis, 0, 1), x.narrow(axis, -1, 1))
                for axis in range(2, x.ndim)
            )
            return self.normal(x) - 1e-2 * curvature

        ones = torch.ones_like(self.right)
        level = inner(self.right, ones) / (inner(self.normal(ones), ones) + 1e-6 * ones[0].numel())
        start = level * ones
        return conjugate_gradient(
            penalised, self.right, start, max_iterations=steps, tolerance=1e-3
        ).value


def photon_laws(noises: list[NoiseModel] | None, y: Tensor) -> tuple[Tensor, Tensor] | None:
    """Each channel's gain and variance as (B, C, 1, …), if all have white photon noise."""
    rows = []
    for noise in noises or ():
        laws = [law for law in noise.laws if isinstance(law, Photons)]
        if len(laws) < len(noise.laws) or not noise.white or noise.sigma_map is not None:
            return None
        rows.append([(law.gain, law.variance) for law in laws] * (y.shape[1] // len(laws)))
    if not rows or y.is_complex():
        return None
    pairs = torch.tensor(rows, dtype=torch.float64, device="cpu")
    gain, variance = pairs.view(*y.shape[:2], *[1] * (y.ndim - 2), 2).unbind(-1)
    return gain, variance


class Weighting(NamedTuple):
    """`weigh` applies W = σ²·covariance⁻¹ to measurements, and `sigma` is (B, C, 1, …)."""

    weigh: Map
    sigma: Tensor


def weighting(noises: list[NoiseModel], y: Tensor) -> Weighting:
    """For a batch of measurements and each one's noise, whose law is read at the local mean."""
    dims, axes = y.ndim - 2, tuple(range(2, y.ndim))
    pairs = zip(noises, filling.averaged(y.real, 2), strict=True)
    deviations = torch.stack([noise.deviation(mean) for noise, mean in pairs])
    largest = deviations.amax(axes, keepdim=True)
    variances = (deviations / largest).nan_to_num(1).square()
    typical = variances.mean(axes, keepdim=True)
    scales = (variances / typical).clamp(min=_LEAST_VARIANCE).rsqrt()
    sigma = largest * typical.sqrt()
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
