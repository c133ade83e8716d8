"""Poisson-Gaussian noise: simulate it, and estimate its parameters.

A pixel with the true value x has the variance gain·x + variance. For a camera, `gain` is the value
of one photon, and `variance` is the read noise's less gain times the black level, so it can be
negative.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.tensors import Array, as_batch, as_float, require_non_negative, require_positive
from .families.photons import TOO_SMALL, Photons
from .fitting import fit_noise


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
    """The line from brightness to noise variance that `fit_noise` finds, over all channels.

    >>> ramp = torch.linspace(5, 200, 300).expand(300, 300)
    >>> round(estimate_poisson_gaussian(add_poisson_noise(ramp, 4.0, sigma=2.0)).gain)
    4
    """
    noisy = as_float(noisy)
    if noisy.is_complex():
        raise ValueError("Poisson-Gaussian noise is for real images, not complex ones")
    channels = as_batch(noisy, spatial_dims, finite=False).flatten(0, 1)[:, None]
    (law,) = fit_noise(channels, spatial_dims=spatial_dims, family=Photons.name).laws
    if not isinstance(law, Photons):
        raise ValueError(TOO_SMALL)
    return PoissonGaussian(law.gain, law.variance)
