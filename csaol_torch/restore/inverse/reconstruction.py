"""Inpainting, and any other linear inverse problem."""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from ...core import filling
from ...core.solvers import Callback, largest_eigenvalue
from ...core.tensors import Array, Level, as_batch, as_float, by_parts, noise_levels
from ...models.protocol import contrast
from ...noise import choice
from ...noise.choice import Noise
from ...noise.model import NoiseModel
from ...noise.pixels import mask_for
from ...physics.bounded import NonNegative, PoissonGaussian
from ...physics.linear import Physics
from ...physics.masking import Masking
from ...physics.normal import back_projected, check_adjoint
from ...physics.terms import DataTerm, LeastSquares, photon_laws, weighting
from .. import model_choice
from ..api import denoise
from ..removal import stable_levels
from ..tiling import Region
from .splitting import Options, Schedule, in_tiles, solve, unit_of
from .trained import is_trained, reconstructed

# Chosen on the pictures of Train400 that training holds out.
_INPAINTING = Schedule(steps=25, first=0.5, last=0.06, floor=1.5, weight=0.6, memory=0.8)
_GENERAL = Schedule(steps=30, first=0.8, last=0.08, floor=2.0, weight=0.7, memory=0.9)


@torch.no_grad()
def inpaint(
    image: Array,
    known: Array | None = None,
    sigma: Level = 0.0,
    model: model_choice.Choice = None,
    *,
    spatial_dims: int | None = None,
    noise: Noise = None,
    nonnegative: bool | None = None,
    strength: float = 1.0,
    tile: int | None = None,
    max_iterations: int = 100,
    tolerance: float = 5e-3,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Fill in the pixels that are NaN or False in `known`, whatever the image holds there.

    `known` has the image's spatial shape, and may differ between channels and images. With
    `sigma=0` the known pixels are kept exactly; above that, or with a `noise` as for `denoise`,
    they are denoised too. The other arguments are as for `reconstruct`.

    >>> ramp = torch.linspace(0, 1, 32).expand(32, 32)
    >>> known = torch.rand(32, 32, generator=torch.Generator().manual_seed(0)) < 0.5
    >>> bool((inpaint(ramp * known, known) - ramp).abs().mean() < 0.01)
    True
    """
    image, options = as_float(image), Options(strength, max_iterations, tolerance, callback)
    chosen = model_choice.resolve(model, with_physics=True)
    trained = is_trained(chosen, noise)
    batch = model_choice.batch_for(image, chosen, spatial_dims, finite=False)
    mask = batch.isfinite() if known is None else batch.isfinite() & mask_for(known, image, batch)
    if not mask.flatten(2).any(2).all():
        raise ValueError("the mask has no known pixel")
    if sigma is None and noise is None:
        raise ValueError("for an image with holes, give sigma, or 0, or noise='auto'")
    batch, chosen = torch.where(mask, batch, 0), model_choice.placed(chosen, batch)
    start = None if init is None else model_choice.like_batch(init, image, batch)

    def solved(values: Tensor, start: Tensor | None, level: Level) -> Tensor:
        if start is None:
            start = by_parts(lambda part: filling.filled(part, mask), values)
        unit = unit_of(values)
        levels, start = noise_levels(level, values) / unit, torch.where(mask, values, start) / unit
        spread, own = contrast(start, chosen), options.in_units(unit)

        def piece(cut: Region) -> Tensor:
            physics, y = Masking(mask[cut]), values[cut] / unit
            if not trained:
                term = physics.data_term(y)
                return solve(term, start[cut], levels, chosen, _INPAINTING, own, spread)
            if not mask[cut].flatten(1).any(1).all():  # a tile within a wide hole
                return start[cut]
            found = reconstructed(chosen, y, physics, levels, y.ndim - 2, own, start[cut])
            return torch.where(mask[cut] & (levels == 0), y, found)

        return in_tiles(piece, values, tile, 48 if values.ndim < 5 else 16) * unit

    def finished(result: Tensor) -> Tensor:
        result = result.clamp(min=0) if nonnegative else result
        return result.reshape(image.shape).to(image.dtype)

    if noise is None:
        return finished(solved(batch, start, sigma))
    noises = choice.for_each(
        noise, sigma if sigma is not None and as_float(sigma).any() else None, batch, mask
    )

    def each(method: Any, values: Tensor) -> Tensor:
        pairs = zip(noises, values, strict=True)
        return torch.stack([by_parts(functools.partial(method, n), y) for n, y in pairs])

    if all(n.white and n.mixing is None and n.sigma_map is None for n in noises):
        stable = each(NoiseModel.stabilize, batch)
        start = None if start is None else each(NoiseModel.stabilize, start)
        result = each(NoiseModel.invert, solved(stable, start, stable_levels(batch, noises)))
    else:  # the splitting's denoiser is for white noise, so this noise goes first
        settings: dict[str, Any] = {
            "model": chosen,
            "spatial_dims": batch.ndim - 2,
            "strength": strength,
        }
        parts = zip(batch, noises, mask, strict=True)
        result = torch.stack([denoise(y, noise=n, mask=m, **settings) for y, n, m in parts])
        result = solved(result, start, 0.0)
    return finished(result)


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
    max_iterations: int = 100,
    tolerance: float = 5e-3,
    init: Array | None = None,
    callback: Callback | None = None,
    differentiable: bool = False,
) -> Tensor:
    """Recover x from y = `physics.A(x)` + noise of level `sigma`, for a linear A of any scale.

    `physics.A_adjoint` is A's transpose, and the result has the shape that it returns. With
    `sigma=0` the result fits the data exactly. `model` and `spatial_dims` are as for `denoise`, and
    a `strength` above 1 smooths more. In place of `sigma`, `noise` describes y's noise as for
    `denoise`; each measurement and each frequency is then trusted as far as its variance allows.
    Photon counts get their own likelihood, if A has no negative entry. `nonnegative` forbids
    negative values. `tile` is the edge of the tiles in which the denoiser runs; `inpaint` and
    `deblur` run in tiles as a whole. With `differentiable`, the 30 steps of the schedule, or
    `max_iterations` if fewer, are recorded for autograd, so that `model` can be trained through the
    physics. `model` may also be an `UnrolledReconstructor`, which runs its own few iterations.

    After a fixed schedule, iterations go on until the image changes by less than `tolerance` times
    its standard deviation; a `ConvergenceWarning` tells if `max_iterations` came first. They start
    from `init`, if given. `callback(iteration, batch)` ends them by returning True.

    >>> from types import SimpleNamespace
    >>> every_other_row = SimpleNamespace(
    ...     A=lambda x: x[::2], A_adjoint=lambda y: torch.kron(y, torch.tensor([[1.0], [0.0]]))
    ... )
    >>> reconstruct(torch.linspace(0, 1, 32).repeat(16, 1), every_other_row, 0.0).shape
    torch.Size([32, 32])
    """
    options = Options(strength, max_iterations, tolerance, callback, tile, differentiable)
    chosen = model_choice.resolve(model, with_physics=True)
    if sigma is None and noise is None:
        raise ValueError("the noise of measurements cannot be estimated; give sigma, or 0")
    with torch.set_grad_enabled(differentiable and torch.is_grad_enabled()):
        y = as_float(y) if isinstance(y, Array) else y
        image = back_projected(physics, y)
        batch = model_choice.batch_for(image, chosen, spatial_dims)
        chosen, dims = model_choice.placed(chosen, batch), batch.ndim - 2
        if nonnegative and batch.is_complex():
            raise ValueError("a complex image cannot be nonnegative")
        if is_trained(chosen, noise):
            result = reconstructed(chosen, y, physics, sigma, dims, options, init)
            return result.clamp(min=0) if nonnegative else result
        unit = unit_of(batch)
        term, plain, levels = _terms(y, physics, image, batch, sigma, noise, nonnegative, unit)
        start = (
            plain.smooth_fit()
            if init is None
            else model_choice.like_batch(init, image, batch) / unit
        )
        result = solve(term, start, levels, chosen, _GENERAL, options.in_units(unit)) * unit
        bounded = nonnegative or (nonnegative is None and isinstance(term, PoissonGaussian))
        return (result.clamp(min=0) if bounded else result).reshape(image.shape).to(image.dtype)


def _terms(
    y: Any,
    physics: Any,
    image: Tensor,
    batch: Tensor,
    sigma: Any,
    noise: Noise,
    nonnegative: bool | None,
    unit: float,
) -> tuple[DataTerm, LeastSquares, Tensor]:
    """The data term, its least-squares form and the noise's level, for x/`unit` and ‖A‖ = 1."""

    def back(measurements: Any) -> Tensor:
        return physics.A_adjoint(measurements).reshape(batch.shape).to(batch.dtype)

    def forth(x: Tensor) -> Any:
        return physics.A(x.reshape(image.shape).to(image.dtype))

    with torch.no_grad():
        if not (gain := largest_eigenvalue(lambda x: back(forth(x)), batch, 10)).all():
            raise ValueError("physics.A gives zero for every image")
        check_adjoint(forth, back, batch, strict=False)
    if noise is None:
        plain = LeastSquares(lambda x: back(forth(x)) / gain, batch / unit / gain)
        levels, laws = noise_levels(sigma, batch), None
    else:
        measured = as_batch(y, batch.ndim - 2, "y")
        if measured.shape[:2] != batch.shape[:2]:
            raise ValueError(
                f"with a noise model, y needs the image's channels, but has shape {tuple(y.shape)} "
                f"for {tuple(image.shape)}; give sigma"
            )
        noises = choice.for_each(noise, sigma, measured.detach(), None)
        (weigh, levels), laws = weighting(noises, measured.detach()), photon_laws(noises, measured)
        plain = LeastSquares(lambda x: back(weigh(forth(x))) / gain, back(weigh(y)) / unit / gain)
    levels = levels / unit / gain.sqrt()
    if isinstance(physics, Physics):
        plain = dataclasses.replace(
            plain, preconditioner=lambda rho: physics.preconditioner(rho * gain)
        )
    if laws and not batch.is_complex() and _keeps_signs(forth, batch):
        root = gain.sqrt()
        each, offset = (laws[0] / unit).to(root) / root, (laws[1] / unit**2).to(root) / gain
        counts = PoissonGaussian(
            lambda x: forth(x).reshape(measured.shape) / root,
            lambda r: back(r.reshape(y.shape)) / root,
            measured / unit / root,
            each,
            offset,
            nonnegative=nonnegative is not False,
        )
        return counts, plain, counts.sigma
    if nonnegative:
        return (
            NonNegative(plain, 0.0, 1.1 * largest_eigenvalue(plain.normal, batch, 10)),
            plain,
            levels,
        )
    return plain, plain, levels


def _keeps_signs(forth: Any, like: Tensor) -> bool:
    """Whether scattered points of light give no negative measurement."""
    draws = torch.rand(like.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    seen = forth((draws < 0.01).to(like))
    return bool(seen.min() >= -1e-4 * seen.max())
