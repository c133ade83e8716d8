"""Train on clean images under the noise of many kinds of sensor, as the shipped networks were."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.func import functional_call

from ..core import cosines, multilinear
from ..data import scenes, sensors
from ..data.sensors import Random, log_uniform
from ..kernels.constants import constant
from .ahead import Ahead, workers_for
from .crops import Crops, closed, sent
from .supervised import Range, WhiteNoise

_WHITE_EVERY = 4  # steps
_LEAST_CROP = 16  # pixels a side, so that every frequency bin has a DCT coefficient
# Without it, the flattest crops would rule the logarithmic loss.
_LEAST_ERROR = 0.06


class SensorNoise(WhiteNoise):
    """Correlated, uneven, clipped and camera-like noise, and white noise on every fourth step.

    Only white steps train the weights for white noise. The others tell the network their noise's
    spectrum, with errors like those of a blind fit.
    """

    def __init__(self, net: nn.Module, sigma: Range | None) -> None:
        if not hasattr(net, "base"):
            raise ValueError(
                "noise='sensors' needs an AdaptiveDenoiser or a FeatureDenoiser, not "
                f"{type(net).__name__}; see AdaptiveDenoiser.from_white"
            )
        super().__init__(net, sigma)
        self.batches: Ahead[list[Tensor]] | None = None

    def settings(self, crops: Crops) -> dict[str, Any]:
        if crops.edge < _LEAST_CROP or crops.dims == 1:
            raise ValueError("noise='sensors' needs pictures or volumes, and a crop of 16 or more")
        return super().settings(crops) | {"noise": "sensors"}

    def loss(self, crops: Crops, step: int) -> Tensor:
        like = next(self.net.parameters())
        if self.batches is None:
            task_for = functools.partial(_task_for, crops, self.levels(crops))
            self.batches = Ahead(task_for, workers_for(like.device))
        drawn = [sent(part, like) for part in self.batches.take(step)]
        if step % _WHITE_EVERY:
            return 0.2 * (self._coloured_errors(*drawn) + _LEAST_ERROR).log().mean()
        noisy, target, weights = drawn
        return (squared(self.net(noisy, 1.0) - target) * weights).mean()

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        """Both kinds count, or weights that were as good on white noise alone would be kept."""
        white = super().error(crops, image, generator)
        if min(image.shape[2:]) < _LEAST_CROP:
            return white
        seed = int(torch.randint(2**31, (), generator=generator, device="cpu"))
        drawn = _drawn(coloured_example, image.cpu(), crops.limits, self.levels(crops), seed)
        coloured = self._coloured_errors(*(part.to(image) for part in drawn))
        return (white * (coloured + _LEAST_ERROR)).sqrt()

    def _coloured_errors(self, noisy: Tensor, target: Tensor, errors: Tensor) -> Tensor:
        variance, spectrum = told_spectrum(noisy - target, errors)
        fixed = {"base": self.net.get_parameter("base").detach()}
        result = functional_call(self.net, fixed, (noisy, variance.sqrt()[:, None], spectrum))
        return squared(result - target) / variance


def told_spectrum(noise: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    """For a batch of noise, each variance and each spectrum over it, as a network takes them.

    `errors` are the factors by which the spectrum is to be wrong.
    """
    dims, opponents = noise.ndim - 2, constant(cosines.basis, noise.shape[1], like=noise)
    spectrum = _spectrum_of(torch.einsum("kc,bc...->bk...", opponents, noise)) * errors
    powers = (spectrum * constant(cosines.shares, dims, like=noise)).flatten(2).sum(2)
    variance = powers.mean(1) + 1e-12
    return variance, spectrum / variance.view(-1, *[1] * (spectrum.ndim - 1))


def _spectrum_of(noise: Tensor) -> Tensor:
    """`cosines.spectrum_of` for a batch, with the matrices kept on its device."""
    sizes = noise.shape[2:]
    coefficients = multilinear.multiply(
        noise, [constant(cosines.basis, n, like=noise) for n in sizes]
    )
    bins = [constant(cosines.averages, size, like=noise) for size in sizes]
    return multilinear.multiply(coefficients.square(), bins)


def _task_for(crops: Crops, levels: Range, step: int) -> Callable[[], list[Tensor]]:
    """The sensors' noise is NumPy's work, so its crops never leave the host."""
    batch, generator = crops.batch(step, on_host=True)
    draw = coloured_example if step % _WHITE_EVERY else white_example
    return functools.partial(_drawn, draw, batch, crops.limits, levels, generator.initial_seed())


def _drawn(
    draw: Callable[..., Any], batch: Tensor, limits: Range, levels: Range, seed: int
) -> list[Tensor]:
    """Each of the results of `draw`, for every image of a batch."""
    random, (black, white) = np.random.default_rng(seed), limits
    shades = ((closed(batch) - black) / (white - black)).float().numpy()
    images = [scenes.tinted(image, random) if len(image) == 3 else image for image in shades]
    low, high = (level / (white - black) for level in levels)
    drawn = [draw(image, random, low, high) for image in images]
    parts = [torch.tensor(np.stack(part), device="cpu") for part in zip(*drawn, strict=True)]
    return [part.to(batch.dtype) for part in parts]


def squared(errors: Tensor) -> Tensor:
    return errors.square().flatten(1).mean(1)


def white_example(image: np.ndarray, random: Random, low: float, high: float) -> tuple[Any, ...]:
    """A noisy image and its target in units of σ, and its weight in the loss."""
    kind, sigma = random.random(), random.uniform(low, high)
    if kind < 0.12:
        photons = scenes.glowing(image, random) * log_uniform(random, 8, 200)
        noisy = 2 * np.sqrt(random.poisson(photons) + 3 / 8)
        # The mean of the transform, to within 0.02.
        return noisy, 2 * np.sqrt(photons + 1 / 8 + np.exp(-2.2 * photons) / 4), np.float32(1)
    image = (scenes.softened(image, random) if kind < 0.25 else image) / sigma
    weight = np.float32(2 * sigma / (low + high))
    return image + random.standard_normal(image.shape, np.float32), image, weight


def coloured_example(
    image: np.ndarray, random: Random, low: float, high: float
) -> tuple[np.ndarray, ...]:
    """A noisy image, its target, and the factors by which a fit might miss its spectrum."""
    bins = (len(image), *[cosines.CELLS] * (image.ndim - 1))
    if image.ndim == 3 and random.random() < (0.7 if len(image) == 3 else 0.25):
        image = scenes.photographed(image, random)
        noisy, image = sensors.camera(image, log_uniform(random, 2, 14) / 255, random)
        log_error = 0.35
    else:
        image = scenes.softened(image, random) if random.random() < 0.55 else image
        sigma = log_uniform(random, max(low, high / 15), high)
        noise = sigma * sensors.correlated(image.shape, random)
        image = scenes.glowing(image, random) if random.random() < 0.25 else image
        noisy = image + noise * sensors.uneven(image, random, 0.1 * random.random())
        if random.random() < 0.15 and np.mean(noisy < 0) < 0.05:
            noisy = sensors.saved(noisy, random, compress=False)
        log_error = 0.12
    rough = ndimage.gaussian_filter(random.normal(0, 1, bins), (0.5, *[1.2] * (image.ndim - 1)))
    return noisy, image, np.exp(log_error * (random.normal() + 0.7 * rough / rough.std()))
