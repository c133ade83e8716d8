"""The proximal map of a smooth regulariser, and its derivative."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.solvers import (
    Callback,
    Map,
    conjugate_gradient,
    implicit,
    inner,
    restarted_descent,
    warn_unconverged,
)


class Smooth(NamedTuple):
    """A regulariser R whose weights are ready: ∇R(x), ∇²R(x)·v, and a bound on that Hessian."""

    gradient: Map
    hessian_product: Callable[[Tensor, Tensor], Tensor]
    lipschitz: float


def is_stationary(residual: Tensor, force: Tensor, tolerance: float, size: Tensor) -> Tensor:
    """Whether the objective's gradient, the `residual`, is small beside the regulariser's part of
    it, the `force`. It also passes within the rounding of terms of this `size`."""
    rounding = (2 * torch.finfo(residual.dtype).eps) ** 2 * size
    return inner(residual, residual) <= tolerance**2 * inner(force, force) + rounding


def smooth_prox(
    smooth: Smooth,
    x: Tensor,
    gamma: Tensor,
    weight: Tensor,
    start: Tensor,
    tolerance: float,
    max_iterations: int,
    callback: Callback | None,
) -> Tensor:
    """The u with gamma·∇R(u) + weight·(u − x) = 0. Both factors may differ by pixel."""
    # A pixel that neither term holds stays where it starts.
    curvature = (gamma * smooth.lipschitz + weight).detach()
    inverse_curvature = torch.where(curvature > 0, curvature.reciprocal(), 0)
    size = inner(curvature * x.detach(), curvature * x.detach())

    def step(u: Tensor) -> tuple[Tensor, Tensor]:
        force = gamma * smooth.gradient(u)
        residual = torch.addcmul(force, weight, u - x)
        return u - inverse_curvature * residual, is_stationary(residual, force, tolerance, size)

    with torch.no_grad():
        u, iterations, converged = restarted_descent(
            step, start, max_iterations=max_iterations, callback=callback
        )
    if not converged:
        warn_unconverged("the proximal map", iterations)
    if not torch.is_grad_enabled():
        return u

    def inverse(right: Tensor) -> Tensor:
        """The v with ∇²R·(gamma·v) + weight·v = right. It is symmetric in √gamma·v."""
        root = gamma.sqrt()
        scaled = conjugate_gradient(
            lambda t: root * smooth.hessian_product(u, root * t) + weight * t,
            root * right,
            max_iterations=max_iterations,
            tolerance=tolerance,
            preconditioner=inverse_curvature.mul,
        ).value
        if gamma.all():
            return scaled / root
        pinned = (right - smooth.hessian_product(u, root * scaled)) * inverse_curvature
        return torch.where(gamma > 0, scaled / root, pinned)

    return implicit(u, torch.addcmul(gamma * smooth.gradient(u), weight, u - x), inverse)
