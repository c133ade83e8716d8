"""Inpainting, deblurring and any other linear inverse problem."""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from ..core import filling, padding
from ..core.solvers import Callback, largest_eigenvalue
from ..core.tensors import Array, Level, as_batch, as_float, by_parts, noise_levels
from ..noise import choice
from ..noise.choice import Noise
from ..noise.model import NoiseModel
from ..noise.pixels import mask_for
from ..noise.white import estimate_noise
from ..physics.blur import Blur
from ..physics.linear import Physics
from ..physics.masking import Masking
from ..physics.terms import LeastSquares, Weighting, weighting
from . import models
from .denoising import denoise
from .removal import stable_levels
from .splitting import Options, Schedule, solve

# Chosen on the pictures of Train400 that training holds out, with simulated camera shake.
_INPAINTING = Schedule(steps=25, first=0.5, last=0.06, floor=1.5, weight=0.6, memory=0.8)
_DEBLURRING = Schedule(steps=12, first=0.5, last=0.01, floor=3.0, weight=0.7, memory=1.0)
_GENERAL = Schedule(steps=30, first=0.8, last=0.08, floor=2.0, weight=0.7, memory=0.9)


@torch.no_grad()
def inpaint(
    image: Array,
    known: Array | None = None,
    sigma: Level = 0.0,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    noise: Noise = None,
    strength: float = 1.0,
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
    chosen = models.resolve(model)
    batch = models.batch_for(image, chosen, spatial_dims, finite=False)
    mask = batch.isfinite() if known is None else batch.isfinite() & mask_for(known, image, batch)
    if not mask.flatten(2).any(2).all():
        raise ValueError("the mask has no known pixel")
    if sigma is None and noise is None:
        raise ValueError("for an image with holes, give sigma, or 0, or noise='auto'")
    batch, chosen = torch.where(mask, batch, 0), models.placed(chosen, batch)
    start = None if init is None else models.like_batch(init, image, batch)

    def solved(values: Tensor, start: Tensor | None, level: Level) -> Tensor:
        if start is None:
            start = by_parts(lambda part: filling.filled(part, mask), values)
        term, levels = Masking(mask).data_term(values), noise_levels(level, values)
        return solve(term, torch.where(mask, values, start), levels, chosen, _INPAINTING, options)

    if noise is None:
        return solved(batch, start, sigma).reshape(image.shape).to(image.dtype)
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
    return result.reshape(image.shape).to(image.dtype)


@torch.no_grad()
def deblur(
    image: Array,
    kernel: Array,
    sigma: Level | None = None,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    noise: Noise = None,
    strength: float = 1.0,
    max_iterations: int = 100,
    tolerance: float = 1e-2,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Undo a convolution with `kernel`, whose centre is at size // 2 and whose sum is scaled to 1.

    The scene just outside the frame is estimated too, so nothing is assumed about the borders and
    they do not ring. With neither `sigma` nor `noise`, white noise is estimated; `noise="auto"`
    fits a sensor's. The other arguments are as for `reconstruct`.

    >>> deblur(torch.linspace(0, 1, 50).expand(40, 50), torch.ones(3, 5), sigma=0.01).shape
    torch.Size([40, 50])
    """
    image, options = as_float(image), Options(strength, max_iterations, tolerance, callback)
    batch, chosen = models.prepare(image, model, spatial_dims)
    kernel, axes = as_float(kernel).to(batch.device), tuple(range(2, batch.ndim))
    blur = Blur(kernel if kernel.is_complex() else kernel.to(batch.real), batch.shape[2:])
    if any(k > n for k, n in zip(blur.kernel.shape, batch.shape[2:], strict=True)):
        raise ValueError(
            f"the kernel has shape {tuple(kernel.shape)}, but must be no larger than the image, "
            f"{tuple(batch.shape[2:])}"
        )
    if sigma is None and noise is None:
        sigma = estimate_noise(batch, spatial_dims=len(axes), per_channel=True)
    weigh, levels = _weighting(noise, sigma, batch)
    # Without its mean, the image keeps its precision under a large offset.
    mean = batch.mean(axes, keepdim=True)
    if callback:
        options = dataclasses.replace(
            options, callback=lambda n, z: callback(n, z[blur.frame] + mean)
        )
    start = batch if init is None else models.like_batch(init, image, batch)
    start = padding.pad(start - mean, blur.margins, "replicate")
    result = solve(blur.data_term(batch - mean, weigh), start, levels, chosen, _DEBLURRING, options)
    return (result[blur.frame] + mean).reshape(image.shape).to(image.dtype)


def _weighting(noise: Noise, sigma: Any, y: Tensor) -> Weighting:
    if noise is None:
        return Weighting(lambda residual: residual, noise_levels(sigma, y))
    return weighting(choice.for_each(noise, sigma, y, None), y)


@torch.no_grad()
def reconstruct(
    y: Any,
    physics: Any,
    sigma: Level | None = None,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    noise: Noise = None,
    strength: float = 1.0,
    max_iterations: int = 100,
    tolerance: float = 5e-3,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Recover x from y = `physics.A(x)` + noise of level `sigma`, for a linear A of any scale.

    `physics.A_adjoint` is A's transpose, and the result has the shape that it returns. With
    `sigma=0` the result fits the data exactly. `model` and `spatial_dims` are as for `denoise`, and
    a `strength` above 1 smooths more. In place of `sigma`, `noise` describes y's noise as for
    `denoise`; each measurement and each frequency is then trusted as far as its variance allows.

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
    options = Options(strength, max_iterations, tolerance, callback)
    if missing := [name for name in ("A", "A_adjoint") if not hasattr(physics, name)]:
        raise TypeError(f"physics must have the methods A and A_adjoint, but lacks {missing[0]}")
    if sigma is None and noise is None:
        raise ValueError("the noise of measurements cannot be estimated; give sigma, or 0")
    y = as_float(y) if isinstance(y, Array) else y
    image = as_float(physics.A_adjoint(y))
    batch, chosen = models.prepare(image, model, spatial_dims)
    measured = batch if noise is None else as_batch(y, batch.ndim - 2, "y")
    weigh, levels = _weighting(noise, sigma, measured)
    if levels.shape[:2] != batch.shape[:2]:
        raise ValueError(
            f"with a noise model, y needs the image's channels, but has shape {tuple(y.shape)} "
            f"for {tuple(image.shape)}; give sigma"
        )

    def back(measurements: Any) -> Tensor:
        return physics.A_adjoint(measurements).reshape(batch.shape).to(batch.dtype)

    def forth(x: Tensor) -> Any:
        return physics.A(x.reshape(image.shape).to(image.dtype))

    if not (gain := largest_eigenvalue(lambda x: back(forth(x)), batch, 10)).all():
        raise ValueError("physics.A gives zero for every image")
    right = batch if noise is None else back(weigh(y))
    term = LeastSquares(lambda x: back(weigh(forth(x))) / gain, right / gain)
    if isinstance(physics, Physics):
        term = dataclasses.replace(
            term, preconditioner=lambda rho: physics.preconditioner(rho * gain)
        )
    start = term.smooth_fit() if init is None else models.like_batch(init, image, batch)
    result = solve(term, start, levels / gain.sqrt(), chosen, _GENERAL, options)
    return result.reshape(image.shape).to(image.dtype)
