"""Train on clean images, by adding noise to them."""

import abc
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.tensors import require_positive
from ..noise.model import NoiseModel
from ..noise.recorded import RecordedNoise
from ..restore.removal import denoise_stable
from .crops import Crops, Named, closed, known_mean, normal, sent, uniform
from .validation import Metric, Score, measured_score

Range = tuple[float, float]
_MANY_PICTURES = 200  # these show enough colours without `_recoloured`


class AddedNoise(abc.ABC):
    """Noise is added to clean images, so the gain is measured exactly."""

    metric: Metric = "gain"

    def images(self, images: Named) -> Named:
        return images

    @abc.abstractmethod
    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        """The mean squared error in σ² on a batch of one held-out image."""

    def score(self, crops: Crops, images: list[Tensor], generator: torch.Generator) -> Score:
        return measured_score([self.error(crops, image, generator) for image in images])


class WhiteNoise(AddedNoise):
    """White Gaussian noise with a σ from a range; by default 0.08 to 0.9 of the images' spread."""

    def __init__(self, net: nn.Module, sigma: Range | None) -> None:
        self.net, self.sigma = net, sigma

    def levels(self, crops: Crops) -> Range:
        return self.sigma or (0.08 * crops.spread, 0.9 * crops.spread)

    def settings(self, crops: Crops) -> dict[str, Any]:
        return {"sigma": self.levels(crops), "noisy": None}

    def loss(self, crops: Crops, step: int) -> Tensor:
        """The squared error of batch number `step`, in units of σ²."""
        clean, generator = crops.batch(step)
        if crops.channels == 3 and len(crops.stream.pool.layout) < _MANY_PICTURES:
            clean = _recoloured(clean, generator)
        return self.white_loss(clean, self.levels(crops), generator, crops.holed)

    def white_loss(
        self, clean: Tensor, levels: Range, generator: torch.Generator, holed: bool
    ) -> Tensor:
        # One σ from each equal part of the range makes the batches alike.
        (low, high), count = levels, len(clean)
        shares = (torch.arange(count, device="cpu") + uniform(generator, count)) / count
        sigma = sent(low + (high - low) * shares, clean).view(-1, *[1] * (clean.ndim - 1))
        # Weak noise leaves a larger share of itself; this weight keeps it from ruling the loss.
        weights = sigma * (2 / (low + high))
        return (_errors(self.net, clean, sigma, generator, holed) * weights).mean()

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        """The error on a held-out image, at the middle of the range of σ."""
        sigma = image.new_full((), sum(self.levels(crops)) / 2)
        return _errors(self.net, image, sigma, generator, holed=True).mean()


class ModelledNoise(AddedNoise):
    """The noise of one `NoiseModel`. The network sees what `denoise` would give it."""

    def __init__(self, net: nn.Module, noise: NoiseModel) -> None:
        self.net, self.noise = net, noise

    def settings(self, crops: Crops) -> dict[str, Any]:
        noise = self.noise.in_dimensions(crops.dims)
        ramp = torch.linspace(*crops.limits, 2 ** (18 // crops.dims), device="cpu")
        ramp = ramp.expand(noise.channels, *[len(ramp)] * crops.dims)
        return RecordedNoise.measured(noise, [noise.sample(ramp)]).to_dict() | {"noisy": None}

    def loss(self, crops: Crops, step: int) -> Tensor:
        return self.error(crops, *crops.batch(step))

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        noise, seed = self.noise.in_dimensions(crops.dims), int(uniform(generator) * 2**24)
        if image.shape[1] == 1:  # a network for single channels gets each one's noise in turn
            noise = noise.for_channels([seed % noise.channels])
        clean = closed(image)
        noisy = noise.stabilize(noise.sample(clean, seed=seed))
        errors = denoised_under(self.net, noisy, [noise] * len(noisy)) - noise.stabilized_mean(
            clean
        )
        return known_mean(errors.square(), image)


def denoised_under(net: nn.Module, stable: Tensor, noises: list[NoiseModel]) -> Tensor:
    levels = stable.new_ones(*stable.shape[:2], *[1] * (stable.ndim - 2))
    return denoise_stable(stable, levels, noises, net)


def at_unit_level(net: nn.Module, noisy: Tensor) -> Tensor:
    return net(noisy, noisy.new_ones(len(noisy), *[1] * (noisy.ndim - 1)))


def as_range(sigma: float | Range | None) -> Range | None:
    if sigma is None:
        return None
    low, high = (sigma, sigma) if isinstance(sigma, int | float) else sigma
    require_positive(sigma=low)
    if not low <= high < math.inf:
        raise ValueError(f"a range of sigma goes from low to high, not {sigma}")
    return float(low), float(high)


def _recoloured(crops: Tensor, generator: torch.Generator) -> Tensor:
    """Vary the saturation and the white balance, so that a few pictures stand for many."""
    ones = [1] * (crops.ndim - 2)
    saturation = sent(0.2 + 0.8 * uniform(generator, len(crops), 1, *ones), crops)
    balance = sent(0.85 + 0.3 * uniform(generator, len(crops), 3, *ones), crops)
    return torch.lerp(crops.mean(1, keepdim=True), crops, saturation) * balance


def _errors(
    net: nn.Module, clean: Tensor, sigma: Tensor, generator: torch.Generator, holed: bool
) -> Tensor:
    """The squared errors over σ², after adding noise and denoising.

    Only if `holed` are missing pixels sought, since that waits for the device. Each image then has
    one error, the mean over its known pixels.
    """
    scaled = (closed(clean) if holed else clean) / sigma
    result = at_unit_level(net, scaled + normal(clean, generator))
    errors = F.mse_loss(result, scaled, reduction="none")
    if not holed:
        return errors
    return torch.stack(list(map(known_mean, errors, clean))).view(-1, *[1] * (clean.ndim - 1))
