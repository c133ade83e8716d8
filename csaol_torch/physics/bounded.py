"""Data terms for light: the likelihood of photon counts, and results that are never negative.

Each proximal step runs a few accelerated iterations of a bound that separates the pixels, and so
takes a lower limit exactly. It starts where the step before it ended.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.solvers import Map
from .terms import LeastSquares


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
    """A least-squares term on images of at least `least`; `curvature` bounds its `normal`."""

    term: LeastSquares
    least: Tensor | float = 0.0
    curvature: Tensor | float = 1.0
    iterations: int = 20
    latest: Tensor | None = None

    def prox(self, z: Tensor, rho: Tensor) -> Tensor:
        def step(x: Tensor) -> Tensor:
            pulled = self.curvature * x + self.term.right - self.term.normal(x) + rho * z
            return (pulled / (self.curvature + rho)).clamp(min=self.least)

        start = z if self.latest is None else self.latest
        self.latest = _accelerated(step, start, lambda _, ahead: ahead, self.iterations)
        return self.latest


class PoissonGaussian:
    """Measurements y with the variance `gain`·A(x) + `variance`, for A without negative entries.

    With c = variance/gain, (y + c)/gain is taken to be a Poisson count. The cost is 2σ² times its
    negative log-likelihood, where `sigma`² is the mean variance, and so scales as least squares do.
    The bound is that of Richardson and Lucy, which keeps the light. The first proximal step, which
    starts far from its goal, takes `more_at_first` further iterations.
    """

    def __init__(
        self,
        A: Map,
        A_adjoint: Map,
        y: Tensor,
        gain: Tensor | float,
        variance: Tensor | float = 0.0,
        *,
        nonnegative: bool = True,
        iterations: int = 8,
        more_at_first: int = 0,
    ) -> None:
        self.A, self.A_adjoint, self.iterations = A, A_adjoint, iterations
        self.more_at_first = more_at_first
        self.seen = A_adjoint(torch.ones_like(y)).clamp(min=0)
        through = A(torch.ones_like(self.seen)).amax().clamp(min=1e-30)
        offset = torch.as_tensor(variance / gain).to(y)
        # The iterates are x + shift, whose measurements are the counts' means.
        self.shift = offset / through
        self.rest = offset - A(self.shift * torch.ones_like(self.seen))
        self.counts = (y + offset).clamp(min=0)
        self.weight = self.counts.mean(tuple(range(2, y.ndim)), keepdim=True).clamp(min=1e-30)
        self.sigma = (self.weight * gain).sqrt()
        self.floor = 1e-6 * self.weight / through
        self.least = torch.maximum(self.shift * nonnegative, self.floor)
        self.latest: Tensor | None = None

    def prox(self, z: Tensor, rho: Tensor) -> Tensor:
        z = z + self.shift
        linear = self.weight * self.seen - rho * z
        # What the steps share is computed once, since each pass over a volume counts.
        half, rising, per_rho = linear.abs() / 2, linear > 0, 1 / (rho + 1e-30)
        square, least_mean = half.square() + 1e-30, 1e-6 * self.weight
        weighted = self.weight * self.counts

        def step(x: Tensor) -> Tensor:
            ratio = weighted / (self.A(x) + self.rest).clamp(min=least_mean)
            light = x * self.A_adjoint(ratio).clamp(min=0)
            # The positive root of ρu² + linear·u = light, in the form that does not cancel.
            both = torch.addcmul(square, rho, light).sqrt() + half
            return torch.where(rising, light / both, both * per_rho).clamp(min=self.least)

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

    def light(self, u: Tensor) -> Tensor:
        return u.clamp(min=0).square() / (4 * self.scale) - self.base

    def prox(self, z: Tensor, rho: Tensor) -> Tensor:
        x = self.light(z)
        slope = self.scale / (x.clamp(min=0) + self.base)
        return self.of(self.term.prox(x, rho * slope))
