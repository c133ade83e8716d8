"""Inpainting, deblurring and any other linear inverse problem."""

from typing import Any

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from .. import padding
from ..noise import estimate_noise
from ..solvers import Callback, Map, conjugate_gradient, inner, largest_eigenvalue
from ..tensors import Array, Level, as_float, by_parts, noise_levels, require_finite
from . import models
from .splitting import Fit, Options, Schedule, solve
from .tiling import region

# Chosen on the pictures of Train400 that training holds out, with simulated camera shake.
_INPAINTING = Schedule(steps=25, first=0.5, last=0.06, floor=1.5, weight=0.6, memory=0.8)
_DEBLURRING = Schedule(steps=12, first=0.5, last=0.01, floor=3.0, weight=0.7, memory=1.0)
_GENERAL = Schedule(steps=30, first=0.8, last=0.08, floor=2.0, weight=0.7, memory=0.9)


@torch.no_grad()
def inpaint(
    image: Array,
    known: Array,
    sigma: Level = 0.0,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    strength: float = 1.0,
    max_iterations: int = 100,
    tolerance: float = 5e-3,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Fill in the pixels where `known` is False; what the image holds there does not matter.

    `known` has the image's spatial shape, and may differ between channels and images. With
    `sigma=0` the known pixels are kept exactly; above that they are denoised too. The other
    arguments are as for `reconstruct`.

    >>> ramp = torch.linspace(0, 1, 32).expand(32, 32)
    >>> known = torch.rand(32, 32, generator=torch.Generator().manual_seed(0)) < 0.5
    >>> bool((inpaint(ramp * known, known) - ramp).abs().mean() < 0.01)
    True
    """
    image, options = as_float(image), Options(strength, max_iterations, tolerance, callback)
    mask = as_float(known).to(image.device)
    mismatch = ValueError(
        f"the mask has shape {tuple(mask.shape)}, but the image {tuple(image.shape)}"
    )
    sizes = zip(reversed(mask.shape), reversed(image.shape), strict=False)
    if mask.ndim > image.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise mismatch
    require_finite(mask, "the mask")
    if ((mask != 0) & (mask != mask.max())).any():
        raise ValueError("the mask has more than two values; give True where a pixel is known")
    batch, chosen = models.prepare(torch.where(mask != 0, image, 0), model, spatial_dims)
    if mask.shape[2 - batch.ndim :] != batch.shape[2:]:
        raise mismatch
    mask = (mask != 0).expand(image.shape).reshape(batch.shape)
    if not mask.flatten(2).any(2).all():
        raise ValueError("the mask has no known pixel")
    if sigma is None:
        raise ValueError("the noise of an image with holes cannot be estimated; give sigma, or 0")

    def fit(z: Tensor, rho: Tensor) -> Tensor:
        return torch.where(mask, batch + rho / (1 + rho) * (z - batch), z)

    if init is None:
        start = by_parts(lambda part: _filled(part, mask.to(part.dtype)), batch)
    else:
        start = torch.where(mask, batch, models.like_batch(init, image, batch))
    result = solve(fit, start, noise_levels(sigma, batch), chosen, _INPAINTING, options)
    return result.reshape(image.shape).to(image.dtype)


def _filled(values: Tensor, weights: Tensor) -> Tensor:
    """Close holes of any size smoothly, from ever coarser averages of the known pixels."""
    dims, sizes = values.ndim - 2, values.shape[2:]
    if weights.all():
        return values
    pool: Any = (F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d)[dims - 1]
    sums, shares = (pool(t, [(n + 1) // 2 for n in sizes]) for t in (values * weights, weights))
    coarse = _filled(sums / shares.clamp(min=1e-30), (shares > 0).to(shares))
    mode = ("linear", "bilinear", "trilinear")[dims - 1]
    return torch.where(weights > 0, values, F.interpolate(coarse, sizes, mode=mode))


@torch.no_grad()
def deblur(
    image: Array,
    kernel: Array,
    sigma: Level | None = None,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    strength: float = 1.0,
    max_iterations: int = 100,
    tolerance: float = 1e-2,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Undo a convolution with `kernel`, whose centre is at size // 2 and whose sum is scaled to 1.

    The scene just outside the frame is estimated too, so nothing is assumed about the borders and
    they do not ring. `sigma=None` estimates the noise. The other arguments are as for
    `reconstruct`.

    >>> deblur(torch.linspace(0, 1, 50).expand(40, 50), torch.ones(3, 5), sigma=0.01).shape
    torch.Size([40, 50])
    """
    image, options = as_float(image), Options(strength, max_iterations, tolerance, callback)
    batch, chosen = models.prepare(image, model, spatial_dims)
    kernel, axes = _unit_kernel(as_float(kernel), batch), tuple(range(2, batch.ndim))
    if sigma is None:
        sigma = estimate_noise(batch, spatial_dims=len(axes), per_channel=True)
    widths = [(n - 1 - n // 2, n // 2) for n in kernel.shape]
    sizes = [(n, n + k - 1) for n, k in zip(batch.shape[2:], kernel.shape, strict=True)]
    lengths = [next_fast_len(whole, real=True) for _, whole in sizes]
    spectrum, scene = torch.fft.rfftn(kernel, lengths), region(slice(whole) for _, whole in sizes)
    seen = region(slice(whole - n, whole) for n, whole in sizes)
    frame = region(slice(w[0], w[0] + n) for w, (n, _) in zip(widths, sizes, strict=True))

    def filtered(x: Tensor, gains: Tensor) -> Tensor:
        return by_parts(lambda v: torch.fft.irfftn(torch.fft.rfftn(v, lengths) * gains, lengths), x)

    def adjoint(y: Tensor) -> Tensor:
        shifted = padding.pad(y, [(whole - n, 0) for n, whole in sizes], "zeros")
        return filtered(shifted, spectrum.conj())[scene]

    # Without its mean, the image keeps its precision under a large offset.
    mean = batch.mean(axes, keepdim=True)
    right, power = adjoint(batch - mean), spectrum.abs().square()

    def fit(z: Tensor, rho: Tensor) -> Tensor:
        eased = 1 / (power + rho + 1e-3)
        normal = _fit_by_normal_equations(
            lambda x: adjoint(filtered(x, spectrum)[seen]),
            right,
            lambda r: filtered(r, eased)[scene],
        )
        return normal(z, rho)

    if callback:
        options = Options(
            strength, max_iterations, tolerance, lambda n, z: callback(n, z[frame] + mean)
        )
    start = batch if init is None else models.like_batch(init, image, batch)
    start = padding.pad(start - mean, widths, "replicate")
    result = solve(fit, start, noise_levels(sigma, batch), chosen, _DEBLURRING, options)
    return (result[frame] + mean).reshape(image.shape).to(image.dtype)


def _unit_kernel(kernel: Tensor, batch: Tensor) -> Tensor:
    given, sizes = tuple(kernel.shape), tuple(batch.shape[2:])
    while kernel.ndim > len(sizes) and len(kernel) == 1:
        kernel = kernel[0]
    fits = kernel.ndim == len(sizes) and all(
        0 < k <= n for k, n in zip(kernel.shape, sizes, strict=True)
    )
    if not fits or kernel.is_complex():
        raise ValueError(
            f"the kernel has shape {given}, but must be real, have {len(sizes)} axes and be no "
            f"larger than the image, {sizes}"
        )
    require_finite(kernel, "the kernel")
    kernel = kernel.to(batch.real)
    if kernel.sum().abs() <= 1e-5 * kernel.abs().sum():
        raise ValueError("the kernel sums to zero, so it is no blur")
    return kernel / kernel.sum()


@torch.no_grad()
def reconstruct(
    y: Any,
    physics: Any,
    sigma: Level,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    strength: float = 1.0,
    max_iterations: int = 100,
    tolerance: float = 5e-3,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Recover x from y = `physics.A(x)` + noise of level `sigma`, for a linear A of any scale.

    `physics.A_adjoint` is A's transpose, and the result has the shape that it returns. With
    `sigma=0` the result fits the data exactly. `model` and `spatial_dims` are as for `denoise`, and
    a `strength` above 1 smooths more.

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
    if sigma is None:
        raise ValueError("the noise of measurements cannot be estimated; give sigma, or 0")
    image = as_float(physics.A_adjoint(as_float(y) if isinstance(y, Array) else y))
    batch, chosen = models.prepare(image, model, spatial_dims)

    def normal(x: Tensor) -> Tensor:
        measured = physics.A(x.reshape(image.shape).to(image.dtype))
        return physics.A_adjoint(measured).reshape(batch.shape).to(batch.dtype)

    if not (gain := largest_eigenvalue(normal, batch, 10)).all():
        raise ValueError("physics.A gives zero for every image")
    system = (lambda x: normal(x) / gain), batch / gain
    fit = _fit_by_normal_equations(*system)
    start = _smooth_fit(*system) if init is None else models.like_batch(init, image, batch)
    result = solve(fit, start, noise_levels(sigma, batch) / gain.sqrt(), chosen, _GENERAL, options)
    return result.reshape(image.shape).to(image.dtype)


def _smooth_fit(normal: Map, right: Tensor) -> Tensor:
    """A fit with small gradients. Gaps left flat would make a pattern that the denoiser keeps."""

    def penalised(x: Tensor) -> Tensor:
        curvature = sum(
            x.diff(2, axis, x.narrow(axis, 0, 1), x.narrow(axis, -1, 1))
            for axis in range(2, x.ndim)
        )
        return normal(x) - 1e-2 * curvature

    ones = torch.ones_like(right)
    level = inner(right, ones) / (inner(normal(ones), ones) + 1e-6 * ones[0].numel())
    return conjugate_gradient(
        penalised, right, level * ones, max_iterations=50, tolerance=1e-3
    ).value


def _fit_by_normal_equations(normal: Map, right: Tensor, preconditioner: Map = torch.clone) -> Fit:
    def fit(z: Tensor, rho: Tensor) -> Tensor:
        # Without ρ there are many solutions, and only the plain iteration finds the nearest.
        most, tolerance, eased = (
            (20, 1e-2, preconditioner) if rho.all() else (200, 1e-4, torch.clone)
        )
        return conjugate_gradient(
            lambda x: normal(x) + rho * x,
            right + rho * z,
            z,
            max_iterations=most,
            tolerance=tolerance,
            preconditioner=eased,
        ).value

    return fit
