"""Made-up fluorescent specimens, as a microscope with unequal voxels would record them."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree


def _field(shape, width, random):
    """Smooth noise of unit variance."""
    field = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), width)
    return field / field.std()


def _nearest(shape, count, random):
    """On a gently warped grid: the distances to the two nearest centres, and which is first."""
    grid = np.indices(shape) + np.stack([1.5 * _field(shape, 6, random) for _ in shape])
    centres = random.uniform(0, shape, (count, 3))
    distances, names = KDTree(centres).query(np.moveaxis(grid, 0, -1), 2)
    return distances[..., 0], distances[..., 1], names[..., 0]


def nuclei(shape, random):
    count = random.integers(10, 80)
    near, next_nearest, name = _nearest(shape, count, random)
    radii = random.uniform(4, 12) * random.uniform(0.7, 1.3, count)
    inside = (near < radii[name]) & (next_nearest - near > 1.5)
    grain = np.exp(random.uniform(0.1, 0.4) * _field(shape, random.uniform(0.8, 2.5), random))
    return inside * random.uniform(0.3, 1, count)[name] * grain


def membranes(shape, random):
    count = random.integers(10, 120)
    near, next_nearest, name = _nearest(shape, count, random)
    walls = np.exp(-(((next_nearest - near) / random.uniform(1, 2.5)) ** 2))
    return walls * np.exp(0.3 * _field(shape, 4, random)) + random.uniform(0, 0.15, count)[name]


def filaments(shape, random):
    volume = np.zeros(shape, np.float32)
    for _ in range(random.integers(20, 120)):
        turns = random.normal(0, random.uniform(0.02, 0.1), (300, 3))
        headings = random.normal(0, 1, 3) * (0.5, 1, 1) + turns.cumsum(0)
        steps = 0.5 * headings / np.linalg.norm(headings, axis=1, keepdims=True)
        voxels = (random.uniform(0, shape) + steps.cumsum(0)).astype(int) % shape
        np.add.at(volume, tuple(voxels.T), random.uniform(0.3, 1))
    return ndimage.gaussian_filter(volume, random.uniform(0.4, 1))


def beads(shape, random):
    volume, count = np.zeros(shape, np.float32), random.integers(100, 1500)
    volume[tuple(random.integers(0, shape, (count, 3)).T)] = random.lognormal(0, 0.5, count)
    return ndimage.gaussian_filter(volume, random.uniform(0.5, 1.8))


KINDS = nuclei, membranes, filaments, beads


def recorded(kind, shape, random):
    """A specimen under a lens that blurs most in depth, in slices one to three pixels apart.

    It has some haze, and grey levels up to about 255.
    """
    step = random.integers(1, 4)
    specimen = kind((shape[0] * step, *shape[1:]), random).astype(np.float32)
    blur = random.uniform(0.4, 1.4)
    image = ndimage.gaussian_filter(specimen, (blur * random.uniform(1, 3), blur, blur))
    image += random.uniform(0, 0.6) * ndimage.gaussian_filter(specimen, (10, 5, 5))
    return (230 * image[::step] / np.quantile(image, 0.999)).clip(0, 255)
