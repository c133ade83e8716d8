"""Train on single noisy images, by Stein's unbiased estimate of the error."""

import itertools
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from ..models.protocol import traits_of
from ..noise import choice
from ..noise.fitting import fit_noise
from ..noise.model import NoiseModel, NoiseWarning
from ..noise.recorded import UNLIKE, RecordedNoise
from .crops import Crops, Named, closed, known_mean, normal
from .supervised import Range, at_unit_level, denoised_under

_PROBE, _FITTED_IMAGES = 0.02, 16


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
        self.recorded: RecordedNoise | None = None

    def images(self, images: Named) -> Named:
        """Stabilised. The first ones give the spectrum that all are taken to have."""
        images = iter(images)
        first = list(itertools.islice(images, _FITTED_IMAGES * (self.recorded is None)))
        if first and self.noise not in choice.WHITE_NAMES:
            self._fit([image for _, image in first if image.shape[0] == len(first[0][1])])
        return ((name, self._stable(name, image)) for name, image in itertools.chain(first, images))

    def _fit(self, images: list[Tensor]) -> None:
        channels, dims = traits_of(self.net).channels or 1, images[0].ndim - 1
        given = choice.stated(self.noise, self.sigma, images[0][None])
        if given is None and channels == 1:
            images = [channel for image in images for channel in image.split(1)]
        noise = given[0] if given else fit_noise(images, spatial_dims=dims, family=str(self.noise))
        self.recorded = RecordedNoise.measured(noise, images)
        if given is None and len(images) > 1:
            found = [fit_noise(image, spatial_dims=dims).correlations()[-1] for image in images]
            if max(found) - min(found) > 1.5 * UNLIKE:  # blind fits scatter more
                warnings.warn(
                    f"neighbours' noise correlates by {min(found):.2f} in one image and by "
                    f"{max(found):.2f} in another; train a network for each instrument",
                    NoiseWarning,
                    stacklevel=2,
                )

    def _stable(self, name: str, image: Tensor) -> Tensor:
        if (channels := traits_of(self.net).channels or 1) not in (1, len(image)):
            raise ValueError(f"{name} has {len(image)} channels, but the network has {channels}")
        if given := choice.stated(self.noise, self.sigma, image[None]):
            noise = given[0]
        elif self.recorded:
            noise = self.recorded.for_image(image)
        else:
            noise = choice.white_estimate(image, image.isfinite(), str(self.noise))
        known = image.nan_to_num()
        if not (noise.deviation(known).flatten(1).amax(1) > 1e-6 * known.abs().max()).all():
            raise ValueError(f"{name} shows no noise; give sigma, or train on it as clean")
        return noise.stabilize(image)

    def settings(self, crops: Crops) -> dict[str, Any]:
        said = self.noise if isinstance(self.noise, str) else "given"
        return {
            "sigma": (1.0, 1.0),
            "noisy": said,
            **(self.recorded.to_dict() if self.recorded else {}),
        }

    def loss(self, crops: Crops, step: int) -> Tensor:
        return self.error(crops, *crops.batch(step))

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        noise = self.recorded.noise if self.recorded else None
        if noise and noise.channels > image.shape[1]:
            noise = noise.for_channels([0])
        return unbiased_risk(self.net, image, generator, noise)


def unbiased_risk(
    net: nn.Module, noisy: Tensor, generator: torch.Generator, noise: NoiseModel | None = None
) -> Tensor:
    """Stein's estimate of the mean squared error for stabilised noise: (f − y)² + 2·tr(ΣJ) − 1.

    J is the network's Jacobian and Σ the noise's covariance. One random probe of that covariance
    measures the trace. Flat parts, such as a masked background, have no noise and are not probed.
    """
    y = closed(noisy)
    changes = [y != y.roll(n, axis) for axis in range(2, y.ndim) for n in (-1, 1)]
    plain = noise is None or (noise.spectrum is None and noise.mixing is None)
    probe = (
        normal(y, generator).sign()
        if noise is None or plain
        else noise.unit_noise(y.shape, generator).to(y)
    )
    probe = probe * (torch.stack(changes).any(0) & ~noisy.isnan())
    both = torch.cat([y, y + _PROBE * probe])
    outputs = (
        at_unit_level(net, both)
        if noise is None or plain
        else denoised_under(net, both, [noise] * len(both))
    )
    result, shaken = outputs.chunk(2)
    divergence = probe * (shaken - result) / _PROBE
    return known_mean((result - y).square() + 2 * divergence - probe.square(), noisy)
