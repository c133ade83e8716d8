"""Simulate white Gaussian noise, and estimate its level from a noisy image."""

import math

import torch
from torch import Tensor

from ..core.tensors import Array, as_batch, as_float, require_non_negative, working_dtype
from .pixels import valid_pixels, without_fill

_PATCH_EDGE = {1: 32, 2: 7, 3: 4}
_MOST_PATCHES = 40_000
_EXTREME = 60  # times the typical patch's variance


def add_noise(image: Array, sigma: float, *, seed: int = 0) -> Tensor:
    """Simulate additive white Gaussian noise (AWGN), without clipping.

    `sigma` is its standard deviation in the units of `image`; a complex image gets that much in its
    real and in its imaginary part. A `seed` gives the same noise on every device.
    """
    require_non_negative(sigma=sigma)
    image = as_float(image)
    shape = (*image.shape, 2) if image.is_complex() else image.shape
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    noise = torch.view_as_complex(noise) if image.is_complex() else noise
    return image + sigma * noise.to(image)


@torch.no_grad()
def estimate_noise(
    noisy: Array, *, spatial_dims: int | None = None, per_channel: bool = False
) -> Tensor:
    """Estimate the standard deviation of white noise by PCA of the image's patches.

    `noisy` is (*spatial), (C, *spatial) or (B, C, *spatial), with `spatial_dims` spatial axes: 2 by
    default. The result is in its units, with the shape () for one image and (B,) for a batch;
    `per_channel` keeps the channel axis.

    The noise must be white, with one variance at every brightness; for any other, see `fit_noise`.
    Clean patches lie near a subspace, so the smallest eigenvalues of the patches' covariance are
    the noise's. They are the largest set of small eigenvalues whose mean does not exceed its median
    (Chen, Zhu and Heng, 2015). NaN, flat fill and extreme pixels are left out.

    >>> round(float(estimate_noise(add_noise(torch.zeros(200, 200), 20.0))))
    20
    """
    noisy, dims = as_float(noisy), 2 if spatial_dims is None else spatial_dims
    batch = as_batch(noisy, dims, finite=False)
    valid = without_fill(batch, valid_pixels(noisy, None, batch))
    batch = batch if valid is None else torch.where(valid, batch, torch.nan)
    variances = torch.stack([_variance(channel) for image in batch for channel in image])
    variances = variances.reshape(noisy.shape[:-dims])
    if not per_channel and variances.ndim:
        variances = variances.mean(-1)
    return variances.sqrt().to(noisy.device, working_dtype(noisy.real.dtype))


def _variance(channel: Tensor) -> Tensor:
    edge = _PATCH_EDGE[channel.ndim]
    # A covariance needs many more patches than taps, so a small image gets small patches.
    while edge > 2 and channel.numel() < 30 * edge**channel.ndim:
        edge -= 1
    stride = math.ceil((channel.numel() / _MOST_PATCHES) ** (1 / channel.ndim))
    patches = channel
    for axis, size in enumerate(channel.shape):
        patches = patches.unfold(axis, min(edge, (size + 1) // 2), stride)
    patches = patches.flatten(channel.ndim).flatten(0, -2).cpu()
    patches = torch.cat([patches.real, patches.imag]) if patches.is_complex() else patches
    if min(patches.shape) < 2:
        raise ValueError(
            f"an image of shape {tuple(channel.shape)} is too small to estimate its noise; "
            "give sigma"
        )
    if patches.isnan().any() and patches.isfinite().all(1).sum() < 10 * patches.shape[1]:
        return _variance_between_holes(channel)
    patches = patches[patches.amax(1) > patches.amin(1)].double()  # NaN fails this too
    if len(patches) < 2:
        return patches.new_zeros(())
    # Hot pixels and stars are white too. Mere edges change nothing, and stay in.
    spreads, everywhere = patches.var(1), _noise_variance(patches)
    ordinary = spreads < _EXTREME * spreads.median()
    if 2 <= ordinary.sum() < len(patches):
        without = _noise_variance(patches[ordinary])
        return without if everywhere > 1.1 * without else everywhere
    return everywhere


def _noise_variance(patches: Tensor) -> Tensor:
    values = torch.linalg.eigvalsh(torch.cov(patches.T)).clamp(min=0)
    while len(values) > 2 and values.mean() > values.quantile(0.5):
        values = values[:-1]
    return values.mean()


def _variance_between_holes(channel: Tensor) -> Tensor:
    """From the median size of the second differences that touch no NaN."""
    channel = torch.view_as_real(channel).movedim(-1, 0) if channel.is_complex() else channel[None]
    steps = torch.cat([channel.diff(2, axis).flatten() for axis in range(1, channel.ndim)])
    return (steps.cpu().double().abs().nanmedian() / 0.6745).square().nan_to_num() / 6
