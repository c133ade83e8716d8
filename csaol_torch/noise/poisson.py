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
    """Simulate Poisson-Gaussian noise: gain·Poisson(image / gain) + N(0, sigma²).

    `image` is the expected signal, and not negative. `gain` is the value of one photon and `sigma`
    the read noise's standard deviation, both in the image's units. A `seed` gives the same noise on
    every device.
    """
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
    """Estimate the Poisson-Gaussian noise level function, variance(x) = gain·x + variance.

    This is `fit_noise` with that family, and with one line for all channels of `noisy`, which is
    real and has `spatial_dims` spatial axes. `gain` is in the image's units and `variance` in their
    square; a black level can make it negative. The image needs flat parts over a range of
    brightness. The model is that of Foi, Trimeche, Katkovnik and Egiazarian (2008).

    >>> ramp = torch.linspace(5, 200, 300).expand(300, 300)
    >>> round(estimate_poisson_gaussian(add_poisson_noise(ramp, 4.0, sigma=2.0)).gain)
    4
    """
    noisy = as_float(noisy)
    if noisy.is_complex():
        raise ValueError("Poisson-Gaussian noise is for real images, not complex ones")
    channels = as_batch(noisy, spatial_dims, finite=False).flatten(0, 1)[:, None]
    (level_function,) = fit_noise(channels, spatial_dims=spatial_dims, family=Photons.name).laws
    if not isinstance(level_function, Photons):
        raise ValueError(TOO_SMALL)
    return PoissonGaussian(level_function.gain, level_function.variance)
