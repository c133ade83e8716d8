"""Any linear inverse problem. A physics may tie all pixels together, so it runs in no blocks."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from ...core.solvers import Callback, largest_eigenvalue
from ...core.tensors import Array, Level, as_batch, as_float, noise_levels, principal_phase
from ...models import model_choice
from ...models.protocol import contrast, traits_of
from ...models.proximal import RidgeDenoiser
from ...models.reconstructor import start_for
from ...noise import choice
from ...noise.choice import Noise
from ...physics.bounded import NonNegative, PoissonGaussian
from ...physics.likelihood import Measurements, photon_parameters, weighting
from ...physics.linear import Physics, stated_sigma
from ...physics.normal import Normal
from ...physics.terms import DataTerm, LeastSquares
from .options import Prior, SolverOptions
from .splitting import GENERAL, is_reconstructor, solve, unrolled

_TOLERANCE = 5e-3  # of the image's standard deviation


def reconstruct(
    y: Any,
    physics: Any,
    sigma: Level | None = None,
    model: model_choice.Choice = None,
    *,
    spatial_dims: int | None = None,
    noise: Noise = None,
    nonnegative: bool | None = None,
    strength: float = 1.0,
    tile: int | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    init: Array | None = None,
    callback: Callback | None = None,
    differentiable: bool = False,
) -> Tensor:
    """Recover x from y = `physics.A(x)` + noise, with `model` as the prior.

    A must be linear, of any scale. `physics.A_adjoint` is its transpose, and the result has the
    shape that it returns. `sigma` is the level of y's white noise, and with 0 the result fits the
    data exactly. In its place, `noise` describes y's noise as for `denoise`; each measurement and
    each frequency is then weighted by its inverse variance. Photon counts get their own likelihood,
    if A has no negative entry. A deepinv physics with a noise model needs neither. `model` and
    `spatial_dims` are as for `denoise`, a `strength` above 1 smooths more, and `nonnegative`
    forbids negative values. `tile` is the edge of the tiles in which a denoiser runs.

    A denoiser runs in plug-and-play ADMM. After a fixed schedule of 30 steps, iterations go on
    until the image changes by less than `tolerance`, by default 0.005, times its standard
    deviation. A `RidgePrior`, as "ridge-v1", has an objective, which FISTA minimises until its
    gradient is `tolerance`, by default 0.001, times the prior's. A `ConvergenceWarning` tells if
    `max_iterations` came first, by default 100 or 3,000. They start from `init`, if given.
    `callback(iteration, batch)` ends them by returning True. `model` may also be an
    `UnrolledReconstructor`, which runs its own few iterations.

    With `differentiable`, the result has gradients in y, the physics, `sigma` and `model`. The
    schedule's steps, or `max_iterations` if fewer, are recorded for autograd. A ridge prior's
    minimiser is differentiated implicitly, unless it is bounded or the data are counts.

    >>> from types import SimpleNamespace
    >>> every_other_row = SimpleNamespace(
    ...     A=lambda x: x[::2], A_adjoint=lambda y: torch.kron(y, torch.tensor([[1.0], [0.0]]))
    ... )
    >>> reconstruct(torch.linspace(0, 1, 32).repeat(16, 1), every_other_row, 0.0).shape
    torch.Size([32, 32])
    """
    chosen = model_choice.resolve(model, with_physics=True)
    fixed = differentiable and not isinstance(chosen, RidgeDenoiser)
    options = SolverOptions(strength, max_iterations, None if fixed else tolerance, callback, tile)
    schedule = GENERAL._replace(tolerance=None if fixed else _TOLERANCE)
    if sigma is None and noise is None:
        sigma, noise = _stated_noise(physics, chosen)
    with torch.set_grad_enabled(differentiable and torch.is_grad_enabled()):
        y = as_float(y) if isinstance(y, Array) else y
        dims = (traits_of(chosen).spatial_dims or 2) if spatial_dims is None else spatial_dims
        normal = Normal(physics, y, dims, power_steps=10, strict=False)
        image, batch = normal.image, normal.right
        model_choice.require_suits(chosen, batch.shape[1], dims)
        chosen = model_choice.placed(chosen, batch)
        if nonnegative and batch.is_complex():
            raise ValueError("a complex image cannot be nonnegative")
        if is_reconstructor(chosen, noise):
            result = unrolled(chosen, y, physics, sigma, dims, options, init)
            return result.clamp(min=0) if nonnegative else result
        # A power of two near the largest value divides exactly, and keeps squares in range.
        unit = 2.0 ** math.frexp(float(batch.detach().abs().max()))[1]
        term, plain, levels = _terms(y, normal, sigma, noise, nonnegative, unit)
        start = plain.smooth_fit() if init is None else start_for(normal, init) / unit
        phase = principal_phase(start) if start.is_complex() else None
        prior = Prior(chosen, contrast(start, chosen), phase=phase)
        result = solve(term, start, levels, prior, schedule, options.showing(lambda z: z * unit))
        result = result * unit
        bounded = nonnegative or (nonnegative is None and isinstance(term, PoissonGaussian))
        return (result.clamp(min=0) if bounded else result).reshape(image.shape).to(image.dtype)


def _stated_noise(physics: Any, model: Any) -> tuple[Any, Noise]:
    """The `sigma` or the `noise` that a deepinv physics states."""
    stated: Any = getattr(physics, "noise_model", None)
    counts = type(stated).__name__ in ("PoissonNoise", "PoissonGaussianNoise")
    if counts and getattr(stated, "normalize", True) and not is_reconstructor(model):
        return None, (float(stated.gain), float(getattr(stated, "sigma", 0)) ** 2)
    return stated_sigma(physics), None


def _terms(
    y: Any, normal: Normal, sigma: Any, noise: Noise, nonnegative: bool | None, unit: float
) -> tuple[DataTerm, LeastSquares, Tensor]:
    """The data term, its least-squares form and the noise's level, for x/`unit` and ‖A‖ = 1."""
    batch, gain, physics = normal.right, normal.gain, normal.physics
    if noise is None:
        plain, levels, photons = (
            LeastSquares(normal, batch / unit),
            noise_levels(sigma, batch),
            None,
        )
    else:
        measured = as_batch(y, batch.ndim - 2, "y")
        if measured.shape[:2] != batch.shape[:2]:
            raise ValueError(
                f"with a noise model, y needs the image's channels, but has shape {tuple(y.shape)} "
                f"for {tuple(normal.image.shape)}; give sigma"
            )
        noises = choice.for_each(noise, sigma, measured.detach())
        (weigh, levels), photons = (
            weighting(noises, measured.detach()),
            photon_parameters(noises, measured),
        )
        plain = LeastSquares(
            lambda x: normal.back(weigh(normal.forth(x))) / gain,
            normal.back(weigh(y)) / unit / gain,
        )
    root = gain.sqrt()
    if isinstance(physics, Physics):
        plain = dataclasses.replace(
            plain, preconditioner=lambda rho: physics.preconditioner(rho * gain)
        )
    if photons and not batch.is_complex() and _keeps_signs(normal):
        counts = PoissonGaussian(
            lambda x: normal.forth(x).reshape(measured.shape) / root,
            lambda r: normal.back(r.reshape(y.shape)) / root,
            Measurements(measured / unit / root),
            (photons[0] / unit).to(root) / root,
            (photons[1] / unit**2).to(root) / gain,
            least=-math.inf if nonnegative is False else 0.0,
        )
        return counts, plain, counts.sigma
    term = (
        NonNegative(plain, 1.1 * largest_eigenvalue(plain.normal, batch, 10))
        if nonnegative
        else plain
    )
    return term, plain, levels / unit / root


def _keeps_signs(normal: Normal) -> bool:
    """Whether scattered bright points give no negative measurement."""
    draws = torch.rand(normal.right.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    seen = normal.forth((draws < 0.01).to(normal.right))
    return bool(seen.min() >= -1e-4 * seen.max())
