"""Data terms for intensities: the likelihood of photon counts, and results that are never negative.

Each proximal step runs a few accelerated iterations of a bound that separates the pixels, and so
takes a lower limit exactly. It starts where the step before it ended.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.solvers import Map
from .likelihood import Measurements
from .terms import LeastSquares

_FAINTEST = 1e-4  # photons a pixel; the cost's scale must not vanish with the mean


def _accelerated(
    step: Map, start: Tensor, lift: Callable[[Tensor, Tensor], Tensor], count: int
) -> Tensor:
    x = ahead = start
    for index in range(count):
        x, previous = step(ahead), x
        ahead = lift(x, torch.lerp(previous, x, 1 + (index + 1) / (index + 4)))
    return x


@dataclass
class NonNegative:
    """A least-squares term on images that are not negative; `curvature` bounds its `normal`."""

    term: LeastSquares
    curvature: Tensor | float = 1.0
    iterations: int = 20
    latest: Tensor | None = None

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        def step(x: Tensor) -> Tensor:
            pulled = self.curvature * x + self.term.right - self.term.normal(x) + rho * z
            return (pulled / (self.curvature + rho)).clamp(min=0)

        start = z if self.latest is None else self.latest
        self.latest = _accelerated(step, start, lambda _, ahead: ahead, self.iterations)
        return self.latest


class PoissonGaussian:
    """Measurements y with the variance `gain`·A(x) + `variance`, for A without negative entries.

    With c = variance/gain, (y + c)/gain is taken to be a Poisson count. The cost is 2σ² times its
    negative log-likelihood, where `sigma`² is the variance at the value `mean`, by default y's own,
    and so scales as least squares do. The bound is that of Richardson and Lucy, which keeps the
    flux. No x is below `least`, or below −c. The first proximal step, which starts far from its
    goal, takes `more_at_first` further iterations.
    """

    def __init__(
        self,
        A: Map,
        A_adjoint: Map,
        measurements: Measurements,
        gain: Tensor,
        variance: Tensor,
        *,
        mean: Tensor | None = None,
        least: Tensor | float = 0.0,
        iterations: int = 8,
        more_at_first: int = 0,
    ) -> None:
        self.A, self.A_adjoint, self.measurements = A, A_adjoint, measurements
        self.iterations, self.more_at_first = iterations, more_at_first
        y = measurements.values
        self.offset = (variance / gain).to(y)
        self._observe(None)
        through = A(torch.ones_like(self.sensitivity)).amax().clamp(min=1e-30)
        # The iterates are x + shift, whose measurements are the counts' means.
        self.shift = self.offset / through
        self.rest = self.offset - A(self.shift * torch.ones_like(self.sensitivity))
        mean = y.mean(tuple(range(2, y.ndim)), keepdim=True) if mean is None else mean
        self.weight = (mean + self.offset).maximum(_FAINTEST * gain.to(y))
        self.sigma = (self.weight * gain.to(y)).sqrt()
        self.floor = 1e-6 * self.weight / through
        self.least = torch.maximum(self.shift + least, self.floor)
        self.latest: Tensor | None = None

    def _observe(self, prediction: Tensor | None) -> None:
        data = self.measurements.linearised(prediction)
        weights = torch.ones_like(data.values) if data.weights is None else data.weights
        self.sensitivity = self.A_adjoint(weights).clamp(min=0)
        self.counts = (data.values + self.offset).clamp(min=0) * weights

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        if self.latest is not None and self.measurements.clipped is not None:
            self._observe(self.A(self.latest - self.shift))
        z = z + self.shift
        linear = self.weight * self.sensitivity - rho * z
        # What the steps share is computed once, since each pass over a volume counts.
        half, rising, per_rho = linear.abs() / 2, linear > 0, 1 / (rho + 1e-30)
        square, least_mean = half.square() + 1e-30, 1e-6 * self.weight
        weighted = self.weight * self.counts

        def step(x: Tensor) -> Tensor:
            ratio = weighted / (self.A(x) + self.rest).clamp(min=least_mean)
            flux = x * self.A_adjoint(ratio).clamp(min=0)
            # The positive root of ρu² + linear·u = flux, in the form that does not cancel.
            both = torch.addcmul(square, rho, flux).sqrt() + half
            return torch.where(rising, flux / both, both * per_rho).clamp(min=self.least)

        start, count = self.latest, self.iterations
        if start is None:
            start, count = z.clamp(min=self.least + 1e3 * self.floor), count + self.more_at_first
        self.latest = _accelerated(step, start, lambda x, ahead: ahead.clamp(min=x / 4), count)
        return self.latest - self.shift


class InRoots:
    """A `PoissonGaussian` term for u ≈ √x, in which the counts' noise is about even.

    A prior then smooths bright and dark parts each as much as it should, and a bead, whose counts
    say little about any one photon, converges as fast as the rest. The slope is 1 at the mean.
    `base` times the mean is added under the root, so that the dark is not smoothed too little.
    """

    def __init__(self, term: PoissonGaussian, base: float = 2.0) -> None:
        self.term, self.base = term, term.shift + base * term.weight
        self.scale = (1 + base) * term.weight

    def of(self, x: Tensor) -> Tensor:
        return 2 * (self.scale * (x + self.base).clamp(min=0)).sqrt()

    def intensity(self, u: Tensor) -> Tensor:
        return u.clamp(min=0).square() / (4 * self.scale) - self.base

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        x = self.intensity(z)
        slope = self.scale / (x.clamp(min=0) + self.base)
        return self.of(self.term.prox(x, rho * slope))
