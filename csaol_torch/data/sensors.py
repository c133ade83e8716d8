"""Random imitations of real sensors' noise, which the shipped networks and the fit learn from.

Images are (C, *spatial) arrays from 0 to 1. Nothing here is calibrated to a device: the ranges are
wide, so that a real one falls inside them.
"""

import io
import math

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from ..core import cosines

Random = np.random.Generator
_OPPONENTS = cosines.basis(3).numpy().astype(np.float32)


def log_uniform(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def blurred(image: np.ndarray, width: float) -> np.ndarray:
    """Each channel under a Gaussian."""
    return ndimage.gaussian_filter(image, (0, *[width] * (image.ndim - 1)), truncate=3)


def mixed(matrix: np.ndarray, image: np.ndarray) -> np.ndarray:
    return np.tensordot(matrix, image, 1).astype(np.float32)


def _unit(noise: np.ndarray) -> np.ndarray:
    return noise / np.sqrt(np.mean(np.square(noise)))


def _power(shape: tuple[int, ...], random: Random) -> np.ndarray:
    """A random spectrum on the DCT frequencies: blurred, resampled, sharpened or streaked."""
    axes = np.meshgrid(
        *[np.arange(n, dtype=np.float32) / n for n in shape], indexing="ij", sparse=True
    )
    stretches = np.ones(len(shape))
    if (kind := random.random()) < 0.15:
        stretches[:] = 0
        stretches[random.integers(len(shape))] = 1
    elif kind < 0.3:
        stretches = np.exp(random.normal(0, 0.4, len(shape)))
    elif len(shape) == 3 and kind < 0.75:  # the slices were taken one by one
        stretches[0 if kind < 0.65 else random.integers(3)] = 0
    radius = np.sqrt(sum((float(s) * axis) ** 2 for s, axis in zip(stretches, axes, strict=True)))
    width = log_uniform(random, 0.3, 1.2) if random.random() < 0.85 else random.uniform(0.15, 0.3)
    power = np.exp(-((radius / width) ** random.uniform(1.3, 4)))
    if random.random() < 0.15:
        power = power * (1 + (radius / width * random.uniform(0.5, 3)) ** 2)
    power = power / power.mean() + log_uniform(random, 1e-3, 0.1 if random.random() < 0.7 else 3)
    if random.random() < 0.4:
        wide = np.exp(-radius / log_uniform(random, 0.05, 0.25))
        power = power + wide / wide.mean() * power.mean() * log_uniform(random, 0.02, 0.5)
    if random.random() < 0.08:  # the offsets of rows or columns
        lines = np.broadcast_to(
            np.exp(-axes[-1 - random.integers(min(2, len(shape)))] / 0.02), shape
        )
        power = power + lines / lines.mean() * power.mean() * log_uniform(random, 0.02, 0.5)
    return power


def correlated(shape: tuple[int, ...], random: Random) -> np.ndarray:
    """Gaussian noise of unit variance and a random spectrum. Three channels share part of it."""
    axes, power = tuple(range(1, len(shape))), _power(shape[1:], random)
    if len(shape) == 3 and random.random() < 0.15:
        noise = _demosaicked(shape[1:], random)
        return _unit(noise if shape[0] == 3 else np.repeat(noise.mean(0)[None], shape[0], 0))
    if shape[0] == 3 and random.random() < 0.25:
        power = np.ones_like(power)
    noise = random.standard_normal(shape, np.float32) * np.sqrt(power / power.mean())
    if shape[0] != 3:
        return _unit(fft.idctn(noise, axes=axes, norm="ortho"))
    if random.random() < 0.4:
        power = _power(shape[1:], random)
        noise[1:] = random.standard_normal((2, *shape[1:]), np.float32) * np.sqrt(
            power / power.mean()
        )
    if random.random() < 0.65:
        noise[1:] *= log_uniform(random, 0.05, 2)
    return _unit(mixed(_OPPONENTS.T, fft.idctn(noise, axes=axes, norm="ortho")))


def _demosaicked(shape: tuple[int, ...], random: Random) -> np.ndarray:
    """White noise on a Bayer mosaic, interpolated alone or through the differences from green."""
    rows, columns = (np.indices(shape) + random.integers(2, size=(2, 1, 1))) % 2
    sites = np.stack([rows + columns == 0, rows != columns, rows + columns == 2])
    balance = np.array([random.uniform(1, 1.7), 1, random.uniform(1, 1.7)], np.float32)
    raw = random.standard_normal(shape, np.float32) * (sites * balance[:, None, None]).sum(0)

    def spread(values: np.ndarray, colour: int) -> np.ndarray:
        corner = 0.25 * (colour != 1)
        edge = 0.25 + corner
        kernel = [[corner, edge, corner], [edge, 1, edge], [corner, edge, corner]]
        return ndimage.convolve(values * sites[colour], kernel, mode="mirror")

    green, guidance = spread(raw, 1), float(random.random() < 0.65) * random.uniform(0.5, 1)
    around = sum(np.roll(raw, step, axis) for step in (-2, 2) for axis in (0, 1)) / 4
    green = green + guidance / 2 * (raw - around) * ~sites[1]
    red, blue = (guidance * green + spread(raw - guidance * green, colour) for colour in (0, 2))
    return np.stack([red, green, blue]).astype(np.float32)


def uneven(clean: np.ndarray, random: Random, spread: float) -> np.ndarray:
    """A factor for σ that is a random smooth function of brightness, within about e^±spread."""
    slope, hump = random.normal(0, spread), abs(random.normal(0, spread))
    centred = 2 * np.sqrt(clean.clip(0, 1)) - 1.2
    return _unit(np.exp(slope * centred - 1.5 * hump * centred**2))


def camera(
    clean: np.ndarray, sigma: float, random: Random, spread: float = 0.3
) -> tuple[np.ndarray, np.ndarray]:
    """A picture as a camera saves it, and what the mean of many such pictures would be.

    The noise is demosaicked, smoothed in colour, reduced where the picture is flat, sharpened,
    clipped, and mostly compressed as a JPEG.
    """
    opponents = mixed(_OPPONENTS, np.broadcast_to(clean, (3, *clean.shape[1:])))
    opponents[1:] = blurred(opponents[1:], random.uniform(0.6, 1.5))
    target = mixed(_OPPONENTS.T, opponents).clip(0, 1)

    noise = mixed(_OPPONENTS, _demosaicked(clean.shape[1:], random))
    luma, colour = _unit(noise[:1]), _unit(noise[1:])
    colour = (
        _unit(blurred(colour, random.uniform(0.4, 3.2))) + log_uniform(random, 0.02, 0.5) * colour
    )
    if random.random() < 0.5:
        colour = _unit(colour) + random.uniform(0, 0.8) * _unit(
            blurred(colour, random.uniform(2, 5))
        )
    detail = opponents[:1] - blurred(opponents[:1], 1.5)
    busy = blurred(detail**2, 1.5)
    busy = busy / (busy + (sigma * log_uniform(random, 0.5, 3)) ** 2)
    smooth = blurred(luma, random.uniform(0.6, 1.6))
    fine = luma - smooth
    if random.random() < 0.3:  # a threshold, which leaves specks
        fine = _unit(fine - fine.clip(-(cut := random.uniform(0.2, 1.2)), cut)) * fine.std()
    left = log_uniform(random, 0.15, 1.2)
    luma = smooth + fine * (left + (1.2 - left) * busy * random.random())
    luma = _unit(luma) + random.uniform(0, 0.4) * _unit(blurred(luma, random.uniform(1.5, 4)))
    luma = luma + random.uniform(-0.5, 1.2) * (luma - blurred(luma, random.uniform(0.6, 1.3)))
    colour = (
        _unit(colour) * log_uniform(random, 0.18, 1) * np.exp(random.normal(0, 0.12, (2, 1, 1)))
    )
    noise = mixed(_OPPONENTS.T, np.concatenate([_unit(luma), colour]))
    noise = noise * uneven(target, random, spread) * (1 + random.uniform(0, 1) * busy)
    if random.random() < 0.5:  # the tone curve's toe and shoulder flatten the noise
        toe, shoulder = log_uniform(random, 0.01, 0.15), log_uniform(random, 0.01, 0.3)
        noise = noise * np.sqrt(
            (target + 0.01) / (target + toe) * (1.02 - target) / (1 - target + shoulder)
        )
    if len(clean) == 1:
        target, noise = target[:1], noise.mean(0, keepdims=True)
    return saved(target + sigma * _unit(noise), random, compress=random.random() < 0.75), target


def saved(image: np.ndarray, random: Random, *, compress: bool) -> np.ndarray:
    """Rounded to eight bits, and perhaps through a JPEG of a random quality."""
    pixels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
    if compress:
        file = io.BytesIO()
        picture = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
        fine = random.random() < 0.5
        quality = int(100 - log_uniform(random, 2, 14) if fine else random.uniform(68, 88))
        picture.save(
            file, "JPEG", quality=quality, subsampling=int(random.integers(3)) if fine else 2
        )
        pixels = np.atleast_3d(np.asarray(Image.open(file))).transpose(2, 0, 1)
    return pixels.astype(np.float32) / 255
