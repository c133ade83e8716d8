"""Poisson-Gaussian noise: its parameters, a transform that makes it uniform, and the way back.

A pixel with the true value x has the variance gain·x + variance. For a camera, `gain` is the value
of one photon, and `variance` is the read noise's less gain times the black level, so it can be
negative.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.tensors import (
    Array,
    as_batch,
    as_float,
    require_non_negative,
    require_positive,
    working_dtype,
)

_BLOCK_EDGE = {1: 64, 2: 8, 3: 4}
_MOST_BLOCKS, _FEWEST_BLOCKS = 100_000, 32


class PoissonGaussian(NamedTuple):
    """The noise variance at the true value x is `gain * x + variance`."""

    gain: float
    variance: float


def add_poisson_noise(image: Array, gain: float, *, sigma: float = 0.0, seed: int = 0) -> Tensor:
    """gain·Poisson(image / gain) plus Gaussian read noise of level `sigma`, seeded."""
    require_positive(gain=gain)
    require_non_negative(sigma=sigma)
    image = as_float(image)
    if image.min() < 0:
        raise ValueError("the image has negative values, which no photon count has")
    generator, mean = torch.Generator().manual_seed(seed), image.detach().cpu().double()
    counts = torch.poisson(mean / gain, generator)
    return torch.normal(gain * counts, sigma, generator=generator).to(image)


@torch.no_grad()
def estimate_poisson_gaussian(noisy: Array, *, spatial_dims: int = 2) -> PoissonGaussian:
    """Fit the line from a block's mean to its noise variance, over all images and channels.

    The variance is the energy of a block's highest cosine frequencies. Blocks are chosen by their
    middle frequencies, whose noise is independent of that, so the choice leaves out texture without
    favouring weak noise.

    >>> ramp = torch.linspace(5, 200, 300).expand(300, 300)
    >>> round(estimate_poisson_gaussian(add_poisson_noise(ramp, 4.0, sigma=2.0)).gain)
    4
    """
    noisy = as_float(noisy)
    if noisy.is_complex():
        raise ValueError("Poisson-Gaussian noise is for real images, not complex ones")
    means, middle, high = _block_statistics(
        as_batch(noisy, spatial_dims, finite=False), spatial_dims
    )
    if len(means) < _FEWEST_BLOCKS:
        raise ValueError(
            f"an image of shape {tuple(noisy.shape)} is too small or too flat to estimate "
            "Poisson-Gaussian noise; give its gain and variance"
        )
    centre, spread, typical = means.mean(), means.std(), high.median()
    design = torch.stack([(means - centre) / spread.clamp(min=1e-30), torch.ones_like(means)], 1)
    expected, line = torch.full_like(high, float(typical)), torch.stack([0 * typical, typical])
    for turn in range(12):
        ratio = middle / expected
        # The first rounds take a share from every level, since the line is not yet known.
        plain = (
            _lower_halves(ratio, means) if turn < 2 else ratio <= ratio.quantile(0.1).clamp(min=1.1)
        )
        weights = (plain & (high < 4 * expected) | plain & (turn < 2)) / expected.square()
        normal = design.T @ (weights[:, None] * design)
        line = torch.linalg.pinv(normal) @ (design.T @ (weights * high))
        expected = (design @ line).clamp(min=0.02 * typical)
    gain = float(line[0] / spread.clamp(min=1e-30))
    # Where brightness tells nothing, the line is all but level, and the noise is Gaussian.
    gain = max(gain, 1e-3 * float(typical / (spread + typical.sqrt())))
    return PoissonGaussian(gain, float(line[1] - gain * centre))


def _lower_halves(values: Tensor, levels: Tensor) -> Tensor:
    chosen = torch.zeros_like(values, dtype=torch.bool)
    for group in levels.argsort().chunk(8):
        chosen[group] = values[group] <= values[group].median()
    return chosen


def _block_statistics(batch: Tensor, dims: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each usable block's mean, and the mean energy of its middle and its high frequencies."""
    edge, blocks = _BLOCK_EDGE[dims], batch.flatten(0, 1)
    stride = max(edge // 2, math.ceil((batch.numel() / _MOST_BLOCKS) ** (1 / dims)))
    for axis, size in enumerate(batch.shape[2:], 1):
        blocks = blocks.unfold(axis, min(edge, size), stride)
    shape = blocks.shape[-dims:]
    blocks = blocks.reshape(-1, math.prod(shape)).cpu().double()
    # A block that is flat, or has several saturated values, has lost some of its noise.
    saturated = (blocks == blocks.nan_to_num(-math.inf).max()).sum(1) > 1
    blocks = blocks[(blocks.amax(1) > blocks.amin(1)) & ~saturated]
    steps = [torch.arange(size, dtype=torch.float64, device="cpu") for size in shape]
    cosines = [torch.cos(math.pi * k[:, None] * (k + 0.5) / len(k)) for k in steps]
    basis = torch.nn.functional.normalize(functools.reduce(torch.kron, cosines))
    frequency = functools.reduce(
        lambda a, b: (a[:, None] + b).flatten(), [k / len(k) for k in steps]
    )
    _, middle, high = (
        (blocks @ basis[frequency.argsort()].T)
        .square()
        .tensor_split([len(basis) // 16 + 1, len(basis) // 2], 1)
    )
    return blocks.mean(1), middle.mean(1), high.mean(1)


def stabilize(noisy: Tensor, gain: float, variance: float) -> Tensor:
    """The generalised Anscombe transform 2·√(photons + 3/8), after which the noise has σ ≈ 1."""
    require_positive(gain=gain)
    photons = noisy.to(working_dtype(noisy.dtype)) / gain
    return photons.add_(variance / gain**2 + 3 / 8).clamp_(min=0).sqrt_().mul_(2)


def unstabilize(denoised: Tensor, gain: float, variance: float) -> Tensor:
    """The true value whose transform has the mean `denoised`.

    The algebraic inverse is too dark by a quarter of a photon or so, because the mean of a root is
    not the root of the mean. This is Mäkitalo and Foi's closed form of the exact unbiased inverse.
    """
    root, floor = math.sqrt(1.5), 2 * math.sqrt(3 / 8)
    mean = denoised.clamp(min=floor)
    inverse = mean.reciprocal()
    photons = (inverse * (5 / 8 * root)).sub_(11 / 8).mul_(inverse).add_(root / 4).mul_(inverse)
    photons.addcmul_(mean, mean, value=1 / 4).sub_(1 / 8 + variance / gain**2)
    return photons.mul_(gain)
