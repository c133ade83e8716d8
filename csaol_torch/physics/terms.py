"""How well an image explains the measurements, in the form that splitting needs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..core.solvers import Map, Pace, conjugate_gradient, inner
from ..noise.model import NoiseModel
from .likelihood import Measurements, local_deviations, precisions

_IMPROVEMENT = 0.2  # on the residual of a near guess


class DataTerm(Protocol):
    """A cost D(x) on batches, scaled as ‖Ax − y‖² is for ‖A‖ = 1."""

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        """The minimiser of D(x) + ρ‖x − z‖². With ρ = 0, the exact fit nearest to z.

        An iteration may start from a guess that is `near` it, and then only has to improve on that.
        """


@dataclass(frozen=True)
class LeastSquares:
    """(Ax − y)ᵀW(Ax − y), given by `normal`, which applies AᵀWA, and `right`, which is AᵀWy.

    `preconditioner(rho)` is a cheap map that is close to the inverse of AᵀWA + ρ.
    """

    normal: Map
    right: Tensor
    preconditioner: Callable[[Tensor], Map] = lambda rho: torch.clone
    pace: Pace = field(default_factory=Pace)

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        # Without ρ there are many solutions, and only the plain iteration finds the nearest.
        damped = near is not None or bool(rho.all())
        return conjugate_gradient(
            lambda x: self.normal(x) + rho * x,
            self.right + rho * z,
            z if near is None else near,
            max_iterations=20 if damped else 200,
            tolerance=_IMPROVEMENT if near is not None else 1e-2 if damped else 1e-4,
            preconditioner=self.preconditioner(rho) if damped else torch.clone,
            pace=self.pace,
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


@dataclass
class WeightedLeastSquares:
    """The least-squares term of `measurements`, each weighted by its entry in `precisions` too.

    Clipped values are linearised anew for each proximal step, where the step before it ended.
    """

    A: Map
    A_adjoint: Map
    preconditioner: Callable[[Tensor], Map]
    measurements: Measurements
    precisions: Tensor | None = None
    latest: Tensor | None = None
    plain: LeastSquares | None = None
    pace: Pace = field(default_factory=Pace)

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        if self.plain is None or self.measurements.clipped is not None:
            self.plain = self._linearised()
        self.latest = self.plain.prox(z, rho, near)
        return self.latest

    def _linearised(self) -> LeastSquares:
        data = self.measurements.linearised(None if self.latest is None else self.A(self.latest))
        factors = [each for each in (data.weights, self.precisions) if each is not None]
        weights = functools.reduce(torch.mul, factors) if factors else None

        def back(y: Tensor) -> Tensor:
            return self.A_adjoint(y if weights is None else weights * y)

        right = back(data.values)
        return LeastSquares(lambda x: back(self.A(x)), right, self.preconditioner, self.pace)


def least_squares(
    physics: Any, data: Measurements, noises: Sequence[NoiseModel], mean: Tensor, sigma: Tensor
) -> WeightedLeastSquares:
    """For white noise of the mean level `sigma`, and a physics that keeps constants.

    It is the term of the scene less `mean`, which keeps the precision under a large offset.
    """
    constant = all(noise.is_constant for noise in noises)
    weights = None if constant else precisions(local_deviations(noises, data.values), sigma)
    centred = replace(data, values=data.values - mean)
    return WeightedLeastSquares(
        physics.A, physics.A_adjoint, physics.preconditioner, centred, weights
    )


class Normalised(NamedTuple):
    """A `term` whose A has the squared norm `gain`, as one whose A has the norm 1."""

    term: DataTerm
    gain: float

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        return self.term.prox(z, rho * self.gain, near)
