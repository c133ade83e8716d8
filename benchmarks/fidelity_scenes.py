"""Series with known events in them. Each gives the truth, and what a measurement of it needs."""

import numpy as np
from scipy import ndimage
from skimage import data


def blobs(places, size, width):
    """(places, size, size): Gaussians with a peak of 1."""
    rows, columns = np.indices((size, size))
    squares = [(rows - row) ** 2 + (columns - column) ** 2 for row, column in places]
    return np.exp(-np.array(squares) / (2 * width**2))


def tissue(size):
    """A smooth background of 10 to 60 photons."""
    picture = data.camera()[100 : 100 + size, 200 : 200 + size].astype(float)
    return ndimage.gaussian_filter(picture, 1) / 5 + 10


def cells(random, count=24, size=96):
    """Round bodies with soft edges, which may overlap."""
    return np.minimum(1, 1.6 * blobs(random.uniform(6, size - 6, (count, 2)), size, 3))


def calcium(random, frames=300, decay=8.0, rise=0.6, jitter=0.0):
    """Cells that fire at random. Returns the movie, the cells, and their firing as (cells, T)."""
    bodies = cells(random)
    fired = random.random((len(bodies), frames)) < 0.015
    fired[:, :2] = False
    traces = [np.convolve(each, np.exp(-np.arange(60) / decay))[:frames] for each in fired]
    movie = tissue(96) / 3 + np.tensordot(10 * (1 + rise * np.array(traces).T), bodies, 1)
    if jitter:
        shifts = random.normal(0, jitter, (frames, 2))
        pairs = zip(movie, shifts, strict=True)
        movie = np.stack([ndimage.shift(frame, by, mode="mirror") for frame, by in pairs])
    return movie, bodies, fired


def spots(height):
    """The background, and 16 diffraction-limited spots whose peaks are `height` σ."""
    places = np.stack(np.meshgrid(*[np.arange(16, 88, 20)] * 2), -1).reshape(-1, 2)
    return tissue(96), height * np.sqrt(tissue(96)) * blobs(places, 96, 1.3).sum(0)


def particles(random, step, frames=48, count=40):
    """Beads in Brownian motion, `step` pixels a frame along each axis."""
    paths = random.uniform(0, 96, (count, 2)) + random.normal(0, step, (frames, count, 2)).cumsum(0)
    return np.stack([10 + 30 * blobs(places % 96, 96, 1.5).sum(0) for places in paths])


def spectra(bands=12, size=128):
    """Three dyes with overlapping emission."""
    pictures = [data.camera()[100:, 200:], data.cell()[300:, 350:], data.coins()[100:, 200:]]
    amounts = np.stack([each[:size, :size] / 255 for each in pictures])
    peaks = np.array([0.2, 0.5, 0.8])[:, None]
    emission = np.exp(-((np.linspace(0, 1, bands) - peaks) ** 2) / (2 * 0.2**2))
    return 5 + 40 * np.tensordot(emission.T, amounts, 1)


def bodies(bands, size=128):
    """(bands, size, size): a disc of 21 pixels in each of nine bands, at places of their own."""
    places = np.stack(np.meshgrid(*[np.arange(1, 4) * size // 4] * 2), -1).reshape(-1, 2)
    found = np.zeros((bands, size, size), bool)
    found[1:10] = blobs(places, size, 2.5) >= np.exp(-0.5)
    return found


def stains(random, size=128):
    """Four channels with cells of their own."""
    return np.stack([3 + 20 * cells(random, 20, size).max(0) for _ in range(4)])


def decays(size=128, bins=32):
    """Photons in the bins of a period of 12.5 ns, with lifetimes of 1 to 3 ns."""
    lifetimes = 1 + 2 * ndimage.gaussian_filter(data.coins()[:size, :size] / 255, 1.5)
    shares = np.exp(-np.linspace(0, 12.5, bins, endpoint=False)[:, None, None] / lifetimes)
    return 2 * tissue(size) * shares / shares.sum(0)


def discs(height=1.0, background=0.1, radius=4):
    rows, columns = np.indices((256, 256))
    inside = np.hypot(rows % 64 - 32, columns % 64 - 32) < radius
    return background + height * inside, inside
