"""Pictures under known noise of every kind, for `train_noise_estimator.py`."""

from typing import NamedTuple

import noise_scenes
import numpy as np
from scipy import fft, ndimage

from csaol_torch.data import scenes, sensors
from csaol_torch.data.sensors import blurred, log_uniform

LEVEL = 1 / 255  # of an 8-bit picture
_CAPTION = (0.05, 0.2), (0.3, 2)  # the ranges of its height and width, over the picture's


class Example(NamedTuple):
    """`noise` is as it was before any clipping, and before its σ changed over the frame by the
    factor `spread`. `cause` is the scene's."""

    noisy: np.ndarray
    clean: np.ndarray
    noise: np.ndarray
    white: bool
    cause: str
    spread: float = 1.0


def _gaussian(shape, random):
    return random.standard_normal(shape, np.float32)


def _unit(noise):
    return noise / noise.std()


def _mottle(shape, random):
    """Wide blotches, which the channels share in part."""
    fields = _gaussian(shape, random) + random.uniform(0, 2) * _gaussian(shape[1:], random)
    return _unit(blurred(fields, log_uniform(random, 1.5, 6)))


def _resampled(shape, random):
    """White noise after a zoom or a rotation, or under a wide blur."""
    if random.random() < 0.3:
        return _unit(blurred(_gaussian(shape, random), random.uniform(0.5, 2.2)))
    angle = random.uniform(0, np.pi) * (random.random() < 0.4)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    steps, order = turn / log_uniform(random, 1, 3), random.choice([1, 3])
    planes = [
        ndimage.affine_transform(plane, steps, 0.4, order=order, mode="grid-wrap")
        for plane in _gaussian(shape, random)
    ]
    return _unit(np.stack(planes))


def _streaks(shape, random):
    """As after filtered back projection: a ramp of power, most of it along the densest rays."""
    down, across = np.meshgrid(fft.fftfreq(shape[1]), fft.rfftfreq(shape[2]), indexing="ij")
    radius, angle = 2 * np.hypot(down, across), np.arctan2(down, across)
    ramp = radius * np.exp(-((radius / log_uniform(random, 0.3, 1.5)) ** random.uniform(2, 4)))
    fields, sharpness = [], log_uniform(random, 0.2, 6)
    for direction in random.normal(random.uniform(0, np.pi), 0.4, 2):
        power = (ramp + 1e-4) * np.exp(sharpness * np.cos(2 * (angle - direction)))
        fields.append(
            _unit(fft.irfft2(fft.rfft2(_gaussian(shape, random)) * power**0.5, shape[1:]))
        )
    blend = np.linspace(0, np.pi / 2, shape[2])
    return np.cos(blend) * fields[0] + np.sin(blend) * fields[1]


def _smeared(noise, random):
    """By a slow amplifier along the rows, or by an intensifier's spot."""
    width = random.uniform(0.35, 0.9)
    return ndimage.gaussian_filter(noise, (0, width * (random.random() < 0.5), width))


def _photons(clean, random):
    """Counts, through a multiplier's uneven pulses or not, with read noise and an offset."""
    spread = 0.3 * (random.random() < 0.3)
    photons = log_uniform(random, 1.5, 1000) * np.exp(random.normal(0, spread, (len(clean), 1, 1)))
    counts = random.poisson(clean.clip(min=0) * photons).astype(np.float32)
    if random.random() < 0.55:
        order = log_uniform(random, 1, 10)
        counts = random.gamma(counts * order, 1 / order)
    read = (random.random() < 0.65) * log_uniform(random, 0.03, 3)
    noise = (counts + read * _gaussian(clean.shape, random)) / photons - clean.clip(min=0)
    white = random.random() < 0.8
    return noise if white else _smeared(noise, random), white


def _speckle(clean, random):
    """Of radar or ultrasound, as intensity or as amplitude; or the Rician noise of MRI."""
    if (kind := random.random()) < 0.25:
        sigma, parts = log_uniform(random, 0.01, 0.15), _gaussian((2, *clean.shape), random)
        magnitude = np.hypot(clean + sigma * parts[0], sigma * parts[1])
        mean = np.sqrt(clean**2 + sigma**2 * (1 + 0.57 * np.exp(-((clean / sigma) ** 2) / 3)))
        return mean, magnitude - mean, True
    if white := kind < 0.75:
        factors = random.gamma(random.choice([1, log_uniform(random, 1, 60)]), size=clean.shape)
    else:
        waves = _gaussian((2 * random.integers(1, 4), *clean.shape), random)
        factors = np.square(
            ndimage.gaussian_filter(waves, (0, 0, *random.uniform(0.4, 1.5, 2)))
        ).sum(0)
    factors = factors ** random.choice([1, 0.5])
    clean = (clean.clip(min=0) + 0.02) ** random.uniform(1, 2)
    return clean, clean * (factors / factors.mean() - 1), white


def _with_noise(pictures, channels, shape, random):
    """A scene, its noise, and whether that is white."""
    kind, sigma = random.random(), log_uniform(random, 2, 70) * LEVEL

    def scene(soft, deceptive):
        if random.random() < deceptive:
            return noise_scenes.deceptive(pictures, channels, shape, random)
        return noise_scenes.plain(pictures, channels, shape, soft, random)

    if kind < 0.56:
        clean, cause = scene(0.2, 0.62 if channels == 1 else 0.4)
        if kind < 0.17:  # none, or about that of rounding
            sigma = log_uniform(random, 0.3, 2) * LEVEL * (kind > 0.06)
        levels = np.exp(random.normal(0, 0.4 * (random.random() < 0.1), (channels, 1, 1)))
        return clean, cause, sigma * levels * _gaussian(clean.shape, random), True
    if kind < 0.72:
        clean, cause = scene(0.5, 0.22)
        clean = scenes.glowing(clean, random) if random.random() < 0.45 else clean
        if random.random() < 0.3:  # the ground is black
            clean = (clean - random.uniform(0.9, 1) * np.quantile(clean, 0.2)).clip(min=0)
        return clean, cause, *_photons(clean, random)
    clean, cause = scene(0.6, 0.02)
    if kind < 0.77:
        clean, *rest = _speckle(clean, random)
        return clean, cause, *rest
    source = sensors.correlated if kind < 0.92 else _resampled if kind < 0.965 else _streaks
    noise = source(clean.shape, random)
    if random.random() < 0.35:
        noise = noise + log_uniform(random, 0.15, 0.6) * _mottle(clean.shape, random)
    noise = max(0.7 * sigma, 2 * LEVEL) * noise
    if random.random() < 0.5:
        variance = clean.clip(0, 1) - clean.min().clip(0, 1) * random.random()
        variance += log_uniform(random, 0.01, 1)
        noise = noise * np.sqrt(variance / variance.mean())
    return clean, cause, noise, False


def _level_map(shape, random):
    """A ramp or a bump, whose geometric mean is 1."""
    rows, columns = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")
    if random.random() < 0.5:
        angle = (
            random.uniform(0, 2) * np.pi
            if random.random() < 0.5
            else random.integers(4) * np.pi / 2
        )
        place = np.cos(angle) * rows + np.sin(angle) * columns
    else:
        place = (
            random.choice([1, -1])
            * np.hypot(rows - random.random(), columns - random.random()) ** 1.5
        )
    place, ratio = (place - place.min()) / np.ptp(place), log_uniform(random, 1.3, 30)
    factors = 1 + (ratio - 1) * place if random.random() < 0.6 else ratio**place
    return factors / np.exp(np.log(factors).mean())


def _photographed(pictures, channels, shape, random):
    """By a camera. Noise that is too faint to matter counts as the picture's own grain."""
    clean, cause = noise_scenes.plain(pictures, channels, shape, 0, random)
    clean, faint = clean.clip(0, 1), random.random() < (0.3 if channels == 1 else 0.1)
    sharp = random.random() < 0.3
    clean = scenes.softened(clean, random, 2) if sharp else scenes.photographed(clean, random)
    sigma = log_uniform(random, *((0.4, 1.3) if faint else (1.6, 15))) * LEVEL
    noisy, clean = sensors.camera(clean, sigma, random, 0.5)
    if not faint:
        if random.random() < 0.5:  # mottled, and saved a second time
            noisy = noisy + sigma * log_uniform(random, 0.1, 0.5) * _mottle(clean.shape, random)
            noisy = sensors.saved(noisy, random, compress=random.random() < 0.7)
        return Example(noisy, clean, noisy - clean, False, cause)
    noise = (
        log_uniform(random, 0.5, 10)
        * LEVEL
        * (random.random() < 0.5)
        * _gaussian(clean.shape, random)
    )
    return Example(noisy + noise, noisy, noise, True, "texture")


def _recorded(pictures, channels, shape, random):
    """The noise may vary over the frame, and the values be rounded, clipped or compressed."""
    clean, cause, noise, white = _with_noise(pictures, channels, shape, random)
    factors, sigma = np.ones(shape), float(noise.std())
    if sigma > LEVEL and random.random() < 0.07:
        factors = _level_map(shape, random)
    noisy, saving = clean + noise * factors, random.random()
    if saving < 0.04 and sigma > 2 * LEVEL and clean.max() <= 1:
        noisy = sensors.saved(noisy, random, compress=True)
        noise, white = (noisy - clean) / factors, False
    elif saving < 0.45 and sigma:
        # A quiet camera's step is about as large as its noise.
        step = sigma * random.uniform(0.4, 2) if saving < 0.1 else LEVEL
        noisy = np.rint(noisy / step) * step
        if random.random() < 0.1:  # the integers were stretched, and rounded again
            noisy = np.rint(noisy / (fine := step / random.uniform(1.2, 12))) * fine
        noise = (noisy - clean) / factors
        noisy = noisy.clip(0, 1 if clean.max() <= 1 else None) if saving > 0.07 else noisy
    low, high = np.quantile(factors[::4, ::4], [0.05, 0.95])
    return Example(noisy, clean, noise, white, cause, high / low)


def _annotate(image, random):
    """Burns in a caption, as of a microscope's settings: on a banner, or over the picture."""
    height, width = (
        int(size * random.uniform(*_CAPTION[n])) for n, size in enumerate(image.shape[1:])
    )
    caption = noise_scenes.hard.text(random, (height, min(width, image.shape[2]))) / 255
    caption[:, np.sin(np.arange(caption.shape[1]) / random.uniform(5, 30)) > random.random()] = (
        caption[0, 0]
    )
    low, high = min(0, image.min()), max(image.max(), random.random() < 0.7)
    covered = image[:, -height:, : caption.shape[1]]
    shown = (caption != caption[0, 0]) | (random.random() < 0.7)
    covered[:, shown] = low + (high - low) * caption[shown]


def example(pictures, channels, random):
    """Some have hot pixels or a caption, and some have holes or a mask of NaN."""
    shape = noise_scenes.random_shape(random)
    by_camera = random.random() < (0.62 if channels == 3 else 0.09)
    found = (_photographed if by_camera else _recorded)(pictures, channels, shape, random)
    noisy = found.noisy.astype(np.float32)
    if random.random() < 0.06:
        places = random.integers(noisy.size, size=random.integers(1, 12))
        noisy.flat[places] += log_uniform(random, 0.5, 200)
    if random.random() < 0.06 and min(shape) > 80 and found.noise.any():
        _annotate(noisy, random)
    if (kind := random.random()) < 0.04:
        field = ndimage.gaussian_filter(_gaussian(shape, random), log_uniform(random, 5, 25))
        noisy[:, field < np.quantile(field, random.uniform(0.1, 0.7))] = np.nan
    elif kind < 0.05:
        noisy[:, random.random(shape) < log_uniform(random, 1e-4, 1e-2)] = np.nan
    return found._replace(
        noisy=noisy, clean=found.clean.astype(np.float32), noise=found.noise.astype(np.float32)
    )
