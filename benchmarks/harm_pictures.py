"""Clean pictures of many kinds, for `harm.py`. Each is (H, W) or (3, H, W), from about 0 to 255."""

import functools
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

from csaol_torch.data.sensors import log_uniform

SHAPE = (128, 128)
_GREY = ("camera", "coins", "moon", "clock", "cell")
_COLOUR = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "hubble_deep_field")


@functools.cache
def _picture(name):
    picture = getattr(data, name)().astype(float)
    return picture if picture.ndim == 2 else picture.transpose(2, 0, 1)


def _crop(names, random):
    """A part of one of scikit-image's pictures, which is first halved in size half the time."""
    picture = _picture(random.choice(names))
    height, width = (size // 2 * 2 for size in picture.shape[-2:])
    if random.random() < 0.5 and min(height, width) >= 2 * max(SHAPE):
        picture = sum(picture[..., y:height:2, x:width:2] for y in (0, 1) for x in (0, 1)) / 4
    top, left = random.integers(np.subtract(picture.shape[-2:], SHAPE) + 1)
    return picture[..., top : top + SHAPE[0], left : left + SHAPE[1]]


def _stretched(values):
    return 255 * (values - values.min()) / np.ptp(values)


def _field(random, width, shape):
    return _stretched(ndimage.gaussian_filter(random.standard_normal(shape), width))


def _inked(coverage, random):
    """Black on white, white on black, or grey ink on grey paper."""
    paper, ink = random.choice([(255, 0), (0, 255), (230, 30), (200, 90)])
    return paper + (ink - paper) * coverage


def _background(random, shape):
    """Flat or gently uneven."""
    return random.uniform(10, 100) + random.choice([0, 0.15]) * _field(random, 20, shape)


def photograph(random):
    picture = _crop(_GREY + _COLOUR, random)
    return picture if picture.ndim == 2 else picture.mean(0)


def colour(random):
    return _crop(_COLOUR, random)


def texture(random):
    return _crop(("grass", "gravel", "brick"), random)


def fractal(random, shape=SHAPE):
    """Terrain or clouds: detail at every scale."""
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")) + 1 / max(shape)
    waves = np.fft.fft2(random.standard_normal(shape)) / frequency ** random.uniform(1.2, 2)
    return _stretched(np.fft.ifft2(waves).real)


def grain(random, shape=SHAPE):
    """A random field with one scale, as of a rough surface."""
    return _field(random, log_uniform(random, 0.7, 3), shape)


def text(random, shape=SHAPE):
    size, page = int(random.integers(9, 22)), Image.new("L", shape[::-1])
    pen, letters = ImageDraw.Draw(page), list(string.ascii_letters + 8 * " ")
    pen.fontmode = random.choice(["L", "1"], p=[0.7, 0.3])
    for top in range(0, shape[0], size + int(random.integers(0, 5))):
        pen.text((1, top), "".join(random.choice(letters, 40)), 255, ImageFont.load_default(size))
    return _inked(np.asarray(page) / 255, random)


def halftone(random, shape=SHAPE, source=photograph):
    """A photograph as a printer's dots, sharp or as a scanner sees them."""
    angle, period = random.uniform(0, np.pi), random.uniform(3, 8)
    rows, columns = np.indices(shape) * 2 * np.pi / period
    along = rows * np.cos(angle) + columns * np.sin(angle)
    across = rows * np.sin(angle) - columns * np.cos(angle)
    dots = _stretched(source(random)) < _stretched(np.cos(along) + np.cos(across))
    return _inked(ndimage.gaussian_filter(dots.astype(float), random.choice([0, 0.6])), random)


def dithered(random, shape=SHAPE, source=photograph):
    """A photograph in a few levels, by error diffusion or by an ordered matrix."""
    picture, levels = _stretched(source(random)), int(random.choice([2, 2, 4, 8]))
    step = 255 / (levels - 1)
    if random.random() < 0.6:
        palette = Image.new("P", (1, 1))
        palette.putpalette(np.repeat(np.arange(levels) * step, 3).astype(np.uint8).tobytes())
        source = Image.fromarray(picture.astype(np.uint8)).convert("RGB")
        return np.asarray(source.quantize(palette=palette).convert("L")).astype(float)
    matrix = np.zeros((1, 1))
    while len(matrix) < max(shape):
        finer = np.block([[4 * matrix, 4 * matrix + 2], [4 * matrix + 3, 4 * matrix + 1]])
        matrix = finer if len(matrix) < 8 else np.tile(matrix, (2, 2))
    return step * np.floor(picture / step + (matrix[: shape[0], : shape[1]] + 0.5) / 64)


def mask(random, shape=SHAPE):
    """A segmentation, with two labels or with many."""
    inside = (field := _field(random, log_uniform(random, 1, 8), shape)) > np.median(field)
    if random.random() < 0.5:
        return 255.0 * inside
    labels, count = ndimage.label(inside)
    return np.append(0, random.integers(30, 256, count))[labels].astype(float)


def lines(random, shape=SHAPE):
    page = Image.new("L", shape[::-1])
    for _ in range(int(log_uniform(random, 5, 80))):
        ends = random.integers(-20, max(shape) + 20, 4).tolist()
        ImageDraw.Draw(page).line(ends, 255, int(random.integers(1, 3)))
    return _inked(np.asarray(page) / 255, random)


def chart(random, shape=SHAPE):
    """A zone plate, a grating, a bar code or a matrix code."""
    rows, columns = np.indices(shape)
    cell, bits = random.integers(2, 5), random.integers(2, size=shape)
    patterns = [
        0.5 + 0.5 * np.cos((rows**2 + columns**2) / random.uniform(90, 200)),
        0.5 + 0.5 * np.cos(rows * random.uniform(0, 2.5) + columns * random.uniform(0.5, 2.5)),
        bits[0, columns // (cell - 1)],
        bits[rows // cell, columns // cell],
    ]
    return _inked(patterns[random.integers(len(patterns))].astype(float), random)


def points(random, shape=SHAPE):
    """Sources of one pixel each."""
    lit = random.random(shape) < log_uniform(random, 0.001, 0.06)
    return _background(random, shape) + lit * random.uniform(20, 200, shape)


def stars(random, shape=SHAPE):
    lit = random.random(shape) < log_uniform(random, 0.001, 0.04)
    fluxes = lit * 60 * (1 + random.pareto(1.2, shape)).clip(max=100)
    return _background(random, shape) + ndimage.gaussian_filter(fluxes, random.uniform(0.5, 1.8))


def smooth(random, shape=SHAPE):
    picture = _field(random, log_uniform(random, 4, 30), shape)
    return picture.round() if random.random() < 0.5 else picture


def blobs(random, shape=SHAPE):
    """Bright cells or spots on a background that is 5 to 30 times dimmer."""
    field = _field(random, log_uniform(random, 1, 6), shape)
    inside = field > np.quantile(field, random.uniform(0.7, 0.98))
    return np.where(inside, 255, 255 / random.uniform(5, 30))
