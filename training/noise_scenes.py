"""Clean pictures from about 0 to 1, for `noise_examples.py`: photographs, specimens, and all that
may pass for noise. None is made from a picture that a benchmark scores."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import specimens
from scipy import ndimage

from csaol_torch.data import scenes
from csaol_torch.data.sensors import blurred, log_uniform, saved

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import harm_pictures as hard

_SIZES = {(24, 100): 0.15, (100, 150): 0.42, (150, 200): 0.25, (250, 270): 0.16, (320, 400): 0.02}
_GRANULAR = 0.08  # of the photographs
_TISSUE = {1: 0.01, 3: 0.1}  # of the plain scenes, by their channels


class Scene(NamedTuple):
    """(C, H, W), and which of the estimator's `CAUSES` it holds."""

    image: np.ndarray
    cause: str


def random_shape(random):
    low, high = list(_SIZES)[random.choice(len(_SIZES), p=list(_SIZES.values()))]
    return tuple(random.integers(low, high, 2).tolist())


def _crop(picture, shape, random):
    """Mirrored where the picture is too small."""
    picture = np.rot90(picture, random.integers(4), (1, 2))
    margins = [(0, max(0, n - size)) for n, size in zip(shape, picture.shape[1:], strict=True)]
    picture = np.pad(picture, [(0, 0), *margins], "symmetric") if np.any(margins) else picture
    top, left = random.integers(np.subtract(picture.shape[1:], shape) + 1)
    return picture[:, top : top + shape[0], left : left + shape[1]]


def _busiest_part(picture, random):
    edge = random.integers(48, 140)
    parts = [_crop(picture, (edge, edge), random) for _ in range(6)]
    return max(parts, key=lambda part: np.quantile(blurred(np.diff(part[:1]) ** 2, 2), 0.05))


def photograph(pictures, channels, shape, soft, random):
    """A part of one of the 8-bit `pictures`, which is magnified with the probability `soft`."""
    picture = pictures[random.integers(len(pictures))]
    if random.random() < 0.25:  # halved, and so sharper
        even = picture[:, : picture.shape[1] // 2 * 2, : picture.shape[2] // 2 * 2]
        picture = sum(even[:, y::2, x::2] / np.float32(4) for y in (0, 1) for x in (0, 1))
    if random.random() < 0.25:
        picture = _busiest_part(picture / np.float32(1), random)
    image = _crop(picture, shape, random) / np.float32(255)
    if channels == 1:
        image = image.mean(0, keepdims=True)
        image = np.rint(255 * image) / 255 if random.random() < 0.5 else image
    elif random.random() < 0.5:
        image = scenes.tinted(image, random)
    if random.random() < soft:
        image = scenes.softened(image, random)
    return scenes.glowing(image, random) if random.random() < 0.2 * soft else image


def _ground(shape, random):
    """A flat field or a ramp."""
    rise = random.uniform(0, 0.4) * (random.random() < 0.5) * np.linspace(0, 1, shape[0])
    return random.uniform(0.05, 0.5) + rise[:, None] + np.zeros(shape)


def ellipses(random, shape):
    """Regions of even density, as in a phantom for tomography."""
    (rows, columns), image = np.indices(shape, sparse=True), _ground(shape, random)
    contrast = log_uniform(random, 0.03, 0.5)
    for _ in range(random.integers(2, 30)):
        (y, x), radius = random.uniform(0, shape), log_uniform(random, 3, 70)
        inside = np.hypot((rows - y) * random.uniform(0.5, 2), columns - x) < radius
        image[inside] = 0.5 + random.uniform(-contrast, contrast)
    return ndimage.gaussian_filter(image, max(0, random.uniform(-0.7, 1.5)))


def particles(random, shape):
    """Blobs of several sizes, from barely visible to five decades above their ground."""
    image, brightest = (
        _ground(shape, random),
        random.uniform(0, 1 if random.random() < 0.6 else 5.5),
    )
    for width in random.uniform(0.7, 2.2), random.uniform(1.5, 5):
        points, count = (
            np.zeros(shape),
            int(image.size * log_uniform(random, 2e-4, 1e-2) / width) + 1,
        )
        points.flat[random.integers(image.size, size=count)] = 10 ** random.uniform(
            -1, brightest, count
        )
        image += width * ndimage.gaussian_filter(points, width)
    return image


def specimen(random, shape):
    kind = specimens.KINDS[random.integers(len(specimens.KINDS))]
    plane = kind((2, 72, 72), random).sum(0).astype(np.float32)[None]
    plane = _crop(ndimage.zoom(plane, (1, *[random.uniform(1, 3)] * 2), order=1), shape, random)
    plane = blurred(plane, random.uniform(0.5, 1.5))[0]
    return plane / (plane.max() + 1e-6) * random.uniform(0.3, 0.9) + log_uniform(random, 1e-3, 0.1)


def dots(random, shape):
    """Points of one height on a dark ground, whose density may draw a picture."""
    density = log_uniform(random, 0.002, 0.15) * np.ones(shape)
    if random.random() < 0.6:
        density *= 2 * (hard.smooth(random, shape) / 255) ** random.uniform(1, 3)
    ground = random.choice([0, random.uniform(0, 0.2)])
    return ground + random.uniform(0.2, 0.8) * (random.random(shape) < density)


def granular(image, random):
    """With fine grains all over it, or over a part, as on a coated or etched surface."""
    shape, width = image.shape[1:], log_uniform(random, 0.8, 2.5)
    seeds = random.random(shape) < log_uniform(random, 0.02, 0.3) / width**2
    grains = blurred((seeds * random.uniform(0.3, 1, shape)).astype(np.float32)[None], width)
    cover = (hard.smooth(random, shape) / 255 * random.uniform(1, 4) - random.uniform(-1, 1)).clip(
        0, 1
    )
    strength = log_uniform(random, 0.01, 0.12) * random.choice([1, -1], p=[0.8, 0.2])
    grains = strength * cover * grains / (grains.std() + 1e-6)
    return (0.25 + random.uniform(0.1, 0.6) * image + grains).clip(0, 1).astype(np.float32)


def _walls(random, shape):
    """Curved lines that enclose cells, from 0 to 255."""
    field = ndimage.gaussian_filter(random.standard_normal(shape), random.uniform(2, 7))
    return 255 * np.exp(-np.abs(field) / field.std() * random.uniform(1, 5))


def tissue(pictures, channels, shape, random):
    """Two stains that absorb light, with structure at every place and scale, through a lens."""
    density = 0
    for _ in range(2):
        if random.random() < 0.4:
            part = _busiest_part(pictures[random.integers(len(pictures))] / np.float32(255), random)
            field = _crop(part.mean(0, keepdims=True), shape, random)[0]
        else:
            field = hard.fractal(random, shape) / 255
        cells = hard.grain(random, shape) if random.random() < 0.3 else _walls(random, shape)
        field = field ** random.uniform(1, 2.5) * (random.uniform(0.1, 1) + cells / 255)
        field = field * np.exp(random.uniform(0, 1.5) * (hard.grain(random, shape) / 255 - 0.5))
        density = density + random.uniform(0.2, 1.5, (channels, 1, 1)) * field
    image = blurred((0.95 * np.exp(-density)).astype(np.float32), random.uniform(0.5, 1.5))
    image = scenes.softened(image, random, 1.7)
    return saved(image, random, compress=True) if random.random() < 0.6 else image


def spots(random, shape):
    """Bright cells on a dim ground."""
    return ndimage.gaussian_filter(hard.blobs(random, shape) / 255, max(0, random.uniform(-1, 1.5)))


def plain(pictures, channels, shape, soft, random):
    """A picture that is hardly like noise, unless it is all texture."""
    if random.random() < _TISSUE[channels]:
        return Scene(tissue(pictures, channels, shape, random), "texture")
    if (kind := random.random()) < 0.72:
        image = photograph(pictures, channels, shape, soft, random)
        return Scene(granular(image, random) if random.random() < _GRANULAR else image, "texture")
    if kind < 0.75:
        flat = np.full((channels, *shape), random.uniform(0.1, 0.8), np.float32)
        return Scene(flat, "grain")
    drawn = random.choice([ellipses, particles, specimen, spots])
    image = drawn(random, shape).astype(np.float32)[None]
    return Scene(_coloured(image, channels, random), "points" if drawn is particles else "texture")


def _coloured(image, channels, random):
    if channels == 3 and random.random() < 0.6 and image.max() <= 1:
        return scenes.tinted(image, random)
    return np.repeat(image, channels, 0)


_PRINTED = (hard.halftone, hard.dithered)
_HARD = {
    "texture": (hard.fractal, hard.fractal, hard.smooth, hard.blobs),
    "pattern": (hard.text, hard.mask, hard.lines, hard.chart, *_PRINTED, *_PRINTED),
    "points": (hard.points, hard.points, hard.stars, hard.stars, dots),
    "grain": (hard.grain,),
}
_HARD_SHARES = 0.2, 0.46, 0.26, 0.08


def deceptive(pictures, channels, shape, random):
    """The kinds of `benchmarks/harm.py`, which may be scanned, faint, or beside a photograph."""
    cause = str(random.choice(list(_HARD), p=_HARD_SHARES))
    kind = random.choice(_HARD[cause])

    def source(random):
        return photograph(pictures, 1, shape, 0.3, random)[0] + 1e-3 * np.eye(*shape)

    image = kind(random, shape, source) if kind in _PRINTED else kind(random, shape)
    image = (image / (1 if kind is dots else 255)).astype(np.float32)[None]
    if (change := random.random()) < 0.08:
        image = blurred(image, random.uniform(0.4, 1))
    elif change < 0.13:
        image = scenes.softened(image.clip(0, 1), random, 2)
    elif change < 0.2 and cause != "grain":
        cut = random.integers(shape[1] // 2)
        image[0, :, :cut] = source(random)[:, :cut]
    if random.random() < 0.15:
        image = image * (contrast := log_uniform(random, 0.2, 1)) + (1 - contrast) * random.random()
    return Scene(_coloured(image, channels, random), cause)
