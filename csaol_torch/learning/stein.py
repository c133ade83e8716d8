"""Train on single noisy images, by Stein's unbiased risk estimate (SURE)."""

import itertools
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from ..models.protocol import traits_of
from ..noise import choice
from ..noise.families.photons import stabilize
from ..noise.model import NoiseModel, NoiseWarning
from ..noise.recorded import UNLIKE, RecordedNoise
from .crops import Crops, Named, closed, known_mean, normal
from .supervised import Range, at_unit_level, denoised_under
from .validation import Metric, Score, estimated_score

_PROBE = 0.02  # in σ: the finite difference that measures the divergence
_FITTED_IMAGES = 16  # the first ones, which the noise is fitted to
_FEW_PHOTONS = 2.5  # a pixel with fewer is far from Gaussian, even after the transform
_DIM_SHARE = 0.1  # an image with a larger share of such pixels takes `split_risk`


class UnbiasedRisk:
    """SURE, after the variance-stabilising transform of `noise` or of each image's own fit."""

    metric: Metric = "sure"

    def __init__(self, net: nn.Module, noise: NoiseModel | str, sigma: Range | None) -> None:
        if sigma and noise not in ("gaussian", "rician", "auto"):
            raise ValueError(f"{str(noise).title()} noise has no single sigma; leave it out")
        if sigma and sigma[0] != sigma[1]:
            raise ValueError(
                f"for noisy images sigma is their one noise level, not the range {sigma}"
            )
        self.net, self.noise, self.sigma = net, noise, sigma and sigma[0]
        self.blind = not sigma and isinstance(noise, str)
        self.recorded: RecordedNoise | None = None

    def images(self, images: Named) -> Named:
        """Variance-stabilised. The first ones give the spectrum that all are taken to have."""
        images = iter(images)
        first = list(itertools.islice(images, _FITTED_IMAGES * (self.recorded is None)))
        if first and self.noise not in choice.WHITE_NAMES:
            self._fit([image for _, image in first if image.shape[0] == len(first[0][1])])
        return ((name, self._stable(name, image)) for name, image in itertools.chain(first, images))

    def _fit(self, images: list[Tensor]) -> None:
        """A network for one channel records the noise of the channel whose spectrum is typical."""
        together = (traits_of(self.net).channels or 1) > 1
        noise = choice.choose_noise(images, self.noise, self.sigma, colour=together)
        if self.blind and not together and noise.channels > 1:
            fits = [noise.for_channels([channel]) for channel in range(noise.channels)]
            noisy = [channel for channel, fit in enumerate(fits) if not fit.laws[0].noiseless]
            noisy.sort(key=lambda channel: fits[channel].correlations()[-1])
            typical = noisy[len(noisy) // 2] if noisy else 0
            noise, images = fits[typical], [image[typical, None] for image in images]
        self.recorded = RecordedNoise.measured(noise, images)
        if self.blind and len(images) > 1:
            found = [choice.choose_noise([image]).correlations()[-1] for image in images]
            if max(found) - min(found) > 1.5 * UNLIKE:  # blind fits scatter more
                warnings.warn(
                    f"neighbours' noise correlates by {min(found):.2f} in one image and by "
                    f"{max(found):.2f} in another; train a network for each instrument",
                    NoiseWarning,
                    stacklevel=2,
                )

    def _stable(self, name: str, image: Tensor) -> Tensor:
        """Without the channels that have no noise, if the network takes them one by one."""
        if (channels := traits_of(self.net).channels or 1) not in (1, len(image)):
            raise ValueError(f"{name} has {len(image)} channels, but the network has {channels}")
        # The recorded noise is of the family that was named, and takes its place.
        said = None if self.recorded and self.blind else self.noise
        noise = choice.choose_noise(
            [image], said, self.sigma, recorded=self.recorded, takes_spectrum=False
        )
        known = image.nan_to_num()
        noisy = noise.deviation(known).flatten(1).amax(1) > 1e-6 * known.flatten(1).abs().amax(1)
        if not noisy.any():
            raise ValueError(f"{name} shows no noise; give sigma, or train on it as clean")
        stable = noise.stabilize(image)
        return stable[noisy] if channels == 1 else stable

    def settings(self, crops: Crops) -> dict[str, Any]:
        said = self.noise if isinstance(self.noise, str) else "given"
        return {
            "sigma": (1.0, 1.0),
            "noisy": said,
            **(self.recorded.to_dict() if self.recorded else {}),
        }

    def loss(self, crops: Crops, step: int) -> Tensor:
        return self.error(crops, *crops.batch(step))

    def score(self, crops: Crops, images: list[Tensor], generator: torch.Generator) -> Score:
        risks = [self.error(crops, image, generator) for image in images]
        return estimated_score(risks, [int(image.isfinite().sum()) for image in images])

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        noise = self.recorded.noise if self.recorded else None
        if noise and noise.channels > image.shape[1]:
            noise = noise.for_channels([0])
        if crops.channels == 1:
            image = image.flatten(0, 1)[:, None]
        few = _has_few_photons(image)
        risks = [] if few.all() else [unbiased_risk(self.net, image[~few], generator, noise)]
        if not few.any():
            return risks[0]
        share = float(few.float().mean())
        return share * split_risk(self.net, image[few], generator) + (1 - share) * sum(risks)


def _photons(stable: Tensor) -> Tensor:
    return (stable / 2).square() - 3 / 8


def _has_few_photons(stable: Tensor) -> Tensor:
    """For each image of a batch, whether it is Anscombe-transformed counts, many of them small."""
    photons = _photons(stable).flatten(1)
    fractions = (photons - photons.round()).abs() > 1e-3 * (1 + photons)
    return ~fractions.any(1) & ((photons < _FEW_PHOTONS).float().mean(1) > _DIM_SHARE)


def split_risk(net: nn.Module, noisy: Tensor, generator: torch.Generator) -> Tensor:
    """The error on transformed counts that are too far from Gaussian for Stein's estimate.

    A coin for each photon splits them into two independent exposures, and one is the other's
    target. The target's own noise, which is half their difference's, is taken off.
    """
    photons = _photons(noisy).round().nan_to_num().cpu()
    heads = torch.binomial(photons, torch.full_like(photons, 0.5), generator)
    first, second = (stabilize(part, 1, 0).to(noisy) for part in (heads, photons - heads))
    result = at_unit_level(net, closed(torch.where(noisy.isnan(), torch.nan, first)))
    own = (first - second).square() / 2
    return known_mean((result - second).square() - own, noisy) / known_mean(own, noisy).clamp(
        min=0.1
    )


def unbiased_risk(
    net: nn.Module, noisy: Tensor, generator: torch.Generator, noise: NoiseModel | None = None
) -> Tensor:
    """Stein's estimate of the mean squared error for unit variance: (f − y)² + 2·tr(ΣJ) − 1.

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
