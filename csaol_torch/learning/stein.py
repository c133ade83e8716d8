"""Train on single noisy images, by Stein's unbiased estimate of the error."""

from typing import Any

import torch
from torch import Tensor, nn

from ..models.protocol import traits_of
from ..noise import choice
from ..noise.fitting import fit_noise
from ..noise.model import NoiseModel
from .crops import Crops, normal
from .supervised import Range, at_unit_level

_PROBE, _MOST_CORRELATION = 0.02, 0.1


class UnbiasedRisk:
    """Each image is stabilised under `noise`, or under its own fit of that family."""

    def __init__(self, net: nn.Module, noise: NoiseModel | str, sigma: Range | None) -> None:
        if sigma and noise not in ("gaussian", "rician", "auto"):
            raise ValueError(f"{str(noise).title()} noise has no single sigma; leave it out")
        if sigma and sigma[0] != sigma[1]:
            raise ValueError(
                f"for noisy images sigma is their one noise level, not the range {sigma}"
            )
        self.net, self.noise, self.sigma = net, noise, sigma and sigma[0]

    def prepare(self, name: str, image: Tensor) -> Tensor:
        if (channels := traits_of(self.net).channels or 1) not in (1, len(image)):
            raise ValueError(f"{name} has {len(image)} channels, but the network has {channels}")
        if given := choice.stated(self.noise, self.sigma, image[None]):
            noise = given[0]
        elif self.noise in choice.WHITE_NAMES:
            noise = choice.white_estimate(image, None, str(self.noise))
        else:
            noise = fit_noise(image, spatial_dims=image.ndim - 1, family=str(self.noise))
        if not (noise.deviation(image).flatten(1).amax(1) > 1e-6 * image.abs().max()).all():
            raise ValueError(f"{name} shows no noise; give sigma, or train on it as clean")
        if max(map(abs, noise.correlations())) > _MOST_CORRELATION:
            raise ValueError(
                f"the noise of {name} is correlated ({noise}), and Stein's estimate is for "
                "independent pixels; train on clean images under that noise model"
            )
        return noise.stabilize(image)

    def settings(self, crops: Crops) -> dict[str, Any]:
        noise = self.noise if isinstance(self.noise, str) else self.noise.to_dict()
        return {"sigma": (1.0, 1.0), "noisy": noise}

    def loss(self, crops: Crops, step: int) -> Tensor:
        return unbiased_risk(self.net, *crops.batch(step))

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        return unbiased_risk(self.net, image, generator)


def unbiased_risk(net: nn.Module, noisy: Tensor, generator: torch.Generator) -> Tensor:
    """Stein's estimate of the mean squared error for unit noise: (f − y)² + 2·div f − 1.

    One random probe measures the divergence. Flat parts, such as a masked background, have no
    noise, so they are not probed.
    """
    changes = [noisy != noisy.roll(n, axis) for axis in range(2, noisy.ndim) for n in (-1, 1)]
    probe = normal(noisy, generator).sign() * torch.stack(changes).any(0)
    result, shaken = at_unit_level(net, torch.cat([noisy, noisy + _PROBE * probe])).chunk(2)
    divergence = probe * (shaken - result) / _PROBE
    return ((result - noisy).square() + 2 * divergence - probe.square()).mean()
