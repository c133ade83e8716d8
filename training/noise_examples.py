"""Pictures from 0 to 1 under known noise of every kind, for `train_spectrum_estimator.py`."""

import numpy as np
from scipy import ndimage

from csaol_torch.data import scenes
from csaol_torch.noise import sensors
from csaol_torch.noise.sensors import blurred, log_uniform


def _crop(picture, shape, random):
    """Mirrored where the picture is too small."""
    picture = np.rot90(picture, random.integers(4), (1, 2))
    margins = [(0, max(0, n - size)) for n, size in zip(shape, picture.shape[1:], strict=True)]
    picture = np.pad(picture, [(0, 0), *margins], "symmetric")
    top, left = (
        random.integers(size - n + 1) for n, size in zip(shape, picture.shape[1:], strict=True)
    )
    return picture[:, top : top + shape[0], left : left + shape[1]]


def _busiest_part(picture, random):
    edge = random.integers(48, 110)
    parts = [_crop(picture, (edge, edge), random) for _ in range(6)]
    return max(parts, key=lambda part: np.quantile(blurred(np.diff(part) ** 2, 2), 0.05))


def _drawn(shape, random):
    """A flat field, a ramp, stars or overlapping discs."""
    rows, columns = np.indices(shape, np.float32)
    image = (
        random.uniform(0.05, 0.6)
        + random.uniform(0, 0.4) * (random.random() < 0.6) * rows / shape[0]
    )
    if (kind := random.random()) < 0.45:
        stars, count = (
            np.zeros(shape, np.float32),
            int(rows.size * log_uniform(random, 2e-4, 6e-3)) + 1,
        )
        stars.flat[random.integers(rows.size, size=count)] = 10 ** random.uniform(
            -1, random.uniform(0, 5.5), count
        )
        image = image / 2 + ndimage.gaussian_filter(stars, random.uniform(0.7, 2.2))
    elif kind < 0.75:
        for _ in range(random.integers(2, 40)):
            y, x = random.uniform(0, shape)
            image[np.hypot(rows - y, columns - x) < log_uniform(random, 3, 70)] = random.uniform(
                0.05, 0.95
            )
    return image[None].astype(np.float32)


def scene(pictures, channels, soft, random):
    """A clean image: a photograph, a patchwork of several, a texture, or a drawing."""
    size = (
        random.integers(32, 100)
        if random.random() < 0.12
        else random.choice([128, 180, 256, 320], p=[0.2, 0.45, 0.27, 0.08])
    )
    kind, picture = random.random(), pictures[random.integers(len(pictures))]
    if kind < 0.1:
        image = _drawn((size, size), random)
        return np.repeat(image, channels, 0)
    if kind < 0.3:
        image = _crop(_busiest_part(picture, random), (size, size), random)
    elif size > picture.shape[1] and kind < 0.8:
        pick = [pictures[n] for n in random.integers(len(pictures), size=4)]
        quarters = [_crop(p[:1], (size // 2,) * 2, random) for p in pick]
        image = np.block([quarters[:2], quarters[2:]])
    else:
        image = _crop(picture, (size, size), random)
    image = scenes.tinted(image, random) if channels == 3 else image.mean(0, keepdims=True)
    if random.random() < soft:
        image = scenes.softened(image, random)
    return scenes.glowing(image, random) if random.random() < 0.2 * soft else image


def _photons(clean, random):
    """Counts, through a multiplier's uneven pulses or not, with read noise."""
    gain = (
        1
        / log_uniform(random, 1.5, 1000)
        * np.exp(random.normal(0, 0.3 * (random.random() < 0.3), (len(clean), 1, 1)))
    )
    counts = random.poisson(clean / gain).astype(np.float32)
    if random.random() < 0.4:
        order = random.uniform(1.5, 10)
        counts = random.gamma(counts * order, 1 / order)
    read = (random.random() < 0.75) * log_uniform(random, 0.05, 3)
    return gain * (counts + read * random.standard_normal(clean.shape)) - clean


def example(pictures, channels, random):
    """The noisy image, the clean one, the noise before any clipping, and whether it is white."""
    kind, white = random.random(), True
    if kind < (0.45 if channels == 3 else 0.12):
        clean = scenes.photographed(scene(pictures, channels, 0, random), random)
        noisy, clean = sensors.camera(clean, log_uniform(random, 2, 15) / 255, random, 0.5)
        return noisy, clean, noisy - clean, False
    kind, sigma = random.random(), log_uniform(random, 2.5, 70) / 255
    if kind < 0.17:  # a clean picture, whose only noise is that of saving it
        clean = scene(pictures, channels, 0.1, random).clip(0, 1)
        noisy = clean + log_uniform(random, 0.2, 1.5) / 255 * random.standard_normal(clean.shape)
        noisy = sensors.saved(noisy, random, compress=False)
        return noisy, clean, noisy - clean, True
    if kind < 0.52:
        clean = scene(pictures, channels, 0.2, random)
        levels = np.exp(random.normal(0, 0.4 * (random.random() < 0.1), (channels, 1, 1)))
        noise = sigma * levels * random.standard_normal(clean.shape, np.float32)
    elif kind < 0.68:
        clean = scene(pictures, channels, 0.5, random)
        clean = scenes.glowing(clean, random) if random.random() < 0.45 else clean
        noise = _photons(clean.clip(min=0), random)
    else:
        clean, white = scene(pictures, channels, 0.6, random), False
        noise = max(sigma * 0.7, 2.5 / 255) * sensors.correlated(clean.shape, random)
        if random.random() < 0.5:
            variance = clean.clip(0, 1) + log_uniform(random, 0.01, 1)
            noise = noise * np.sqrt(variance / variance.mean())
    noisy = clean + noise
    if random.random() < 0.35 and clean.max() <= 1:
        noisy = sensors.saved(noisy, random, compress=False)
    if random.random() < 0.08:
        noisy.flat[random.integers(noisy.size, size=random.integers(1, 12))] += log_uniform(
            random, 0.5, 200
        )
    return noisy, clean, noise, white
