"""Minimise a data term plus a ridge prior, by accelerated proximal gradients."""

import math

import torch
from torch import Tensor

from ...core.solvers import (
    asks_to_stop,
    conjugate_gradient,
    implicit,
    inner,
    restarted_descent,
    warn_unconverged,
)
from ...models.proximal import RidgeDenoiser
from ...nn.proximal import Smooth, is_stationary
from ...physics.terms import DataTerm, LeastSquares
from .options import Prior, SolverOptions

_TOLERANCE = 1e-3  # of the objective's gradient, beside the prior's
_MOST_ITERATIONS = 3000
_USUAL_ITERATIONS = 100  # at which a progress bar shows two thirds


def minimised(
    term: DataTerm, start: Tensor, sigma: Tensor, prior: Prior, options: SolverOptions
) -> Tensor:
    """A stationary point of D(x)/2 + weight·R(x, level), as `RidgePrior.regularisation` sets them.

    R is the smooth part, and D is taken by its proximal map, so the steps are as long for an
    ill-conditioned physics as for denoising. A lower bound on x is a stiff penalty within R.
    """
    assert isinstance(prior.model, RidgeDenoiser)
    noise = options.strength * sigma
    weight, level, concavity = prior.model.prior.regularisation(noise, prior.spread)
    smooth = prior.model.smooth(start, level, concavity)
    tolerance, most = options.tolerance or _TOLERANCE, options.max_iterations or _MOST_ITERATIONS
    rho, size = weight * smooth.lipschitz, smooth.lipschitz**2 * inner(start, start).detach()

    def step(z: Tensor) -> tuple[Tensor, Tensor]:
        force = smooth.gradient(z)
        descended = z - force / smooth.lipschitz
        if prior.least is not None:
            descended = descended + (prior.least - descended).clamp(min=0)
        x = term.prox(descended, rho, z)
        return x, is_stationary(smooth.lipschitz * (z - x), force, tolerance, size)

    def watch(iteration: int, x: Tensor) -> bool:
        if options.on_progress:
            options.on_progress(1 - math.exp(-iteration / _USUAL_ITERATIONS))
        return options.callback is not None and asks_to_stop(options.callback(iteration, x))

    # Only least squares have a Hessian at hand. The other terms' iterations are recorded.
    quadratic = isinstance(term, LeastSquares) and prior.least is None
    with torch.set_grad_enabled(torch.is_grad_enabled() and not quadratic):
        x, iterations, converged = restarted_descent(
            step, start, max_iterations=most, callback=watch
        )
    if not converged:
        warn_unconverged("the restoration", iterations)
    if torch.is_grad_enabled() and isinstance(term, LeastSquares) and quadratic:
        return _with_derivative(x, term, smooth, weight, tolerance, most)
    return x


def _with_derivative(
    x: Tensor, term: LeastSquares, smooth: Smooth, weight: Tensor, tolerance: float, most: int
) -> Tensor:
    def inverse(right: Tensor) -> Tensor:
        return conjugate_gradient(
            lambda v: term.normal(v) + weight * smooth.hessian_product(x, v),
            right,
            max_iterations=most,
            tolerance=tolerance,
            preconditioner=term.preconditioner(weight),
        ).value

    return implicit(x, term.normal(x) - term.right + weight * smooth.gradient(x), inverse)
