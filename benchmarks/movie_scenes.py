"""Movies with a known truth, as (frames, size, size), cut from the middle of a clean picture."""

import numpy as np
from scipy import ndimage


def filmed(picture, size, paths):
    """A frame for each (2,) shift or (2, size, size) field in `paths`."""
    spline = ndimage.spline_filter(picture, 3, mode="mirror")
    grid = np.indices((size, size)) + ((np.array(picture.shape) - size) // 2)[:, None, None]
    places = [grid + (path if np.ndim(path) == 3 else path[:, None, None]) for path in paths]
    frames = [ndimage.map_coordinates(spline, at, mode="mirror", prefilter=False) for at in places]
    return np.stack(frames).clip(0).astype(np.float32)


def drift(count, random, speed=1.5):
    """A wandering path of about `speed` pixels a frame."""
    angles = random.uniform(0, 2 * np.pi) + random.normal(0, 0.3, count).cumsum()
    path = speed * np.stack([np.sin(angles), np.cos(angles)], 1).cumsum(0)
    return path - path.mean(0)


def smooth_noise(shape, widths, random):
    field = ndimage.gaussian_filter(random.normal(size=shape), widths, mode="wrap")
    return field / field.std()


def still(picture, other, count, size, random):
    return filmed(picture, size, np.zeros((count, 2)))


def drifting(picture, other, count, size, random):
    return filmed(picture, size, drift(count, random))


def stepping(picture, other, count, size, random):
    """Drift by whole pixels."""
    return filmed(picture, size, drift(count, random).round())


def shaking(picture, other, count, size, random):
    return filmed(picture, size, random.normal(0, 4, (count, 2)))


def deforming(picture, other, count, size, random, amount=1.5, width=20):
    fields = amount * smooth_noise((count, 2, size, size), (1.5, 0, width, width), random)
    return filmed(picture, size, fields + drift(count, random, 0.5)[:, :, None, None])


def churning(picture, other, count, size, random):
    """Too much movement, on too fine a scale, to be followed."""
    fields = 4 * smooth_noise((count, 2, size, size), (0, 0, 8, 8), random)
    return filmed(picture, size, fields)


def creeping(picture, other, count, size, random):
    """Each small part goes its own way, slowly."""
    speeds = 0.3 * smooth_noise((2, size, size), (0, 4, 4), random)
    return filmed(picture, size, [speeds * (frame - count / 2) for frame in range(count)])


def cut(picture, other, count, size, random):
    first, second = (drifting(each, None, count, size, random) for each in (picture, other))
    return np.concatenate([first[: count // 2], second[count // 2 :]])


def flashing(picture, other, count, size, random):
    """Drift, with one frame at twice the flux, and a small spot in each of the others."""
    movie = drifting(picture, other, count, size, random)
    sparks = np.zeros_like(movie)
    rows, columns = random.integers(8, size - 8, (2, count))
    sparks[np.arange(count), rows, columns] = 25 * movie.max()
    movie[count // 3] *= 2
    return movie + ndimage.gaussian_filter(sparks, (0, 2, 2))


def active(picture, other, count, size, random):
    """Drift, with a flux that bleaches and that rises and falls from place to place."""
    flux = 0.3 * smooth_noise((count, size, size), (1.5, 6, 6), random)
    flux -= np.arange(count)[:, None, None] / (2 * count)
    return drifting(picture, other, count, size, random) * np.exp(flux).astype(np.float32)


KINDS = still, drifting, stepping, shaking, deforming, creeping, churning, cut, flashing, active


def photons(clean, random, gain=4.0, read=3.0):
    counted = gain * random.poisson(clean / gain)
    return (counted + random.normal(0, read, clean.shape)).astype(np.float32)
