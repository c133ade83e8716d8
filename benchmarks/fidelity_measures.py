"""The numbers that scientists take from a series."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


def onsets(movie, cells, fired):
    """The summed rise of the cells' traces, from the frame before they fire to that frame."""
    traces = np.tensordot(cells, movie, ((1, 2), (1, 2)))
    return np.diff(traces)[fired[:, 1:]].sum()


def heights(movie, shape):
    """Each frame's amplitude of a known shape, by least squares."""
    return (movie * shape).sum((1, 2)) / (shape**2).sum()


def flux_and_width(picture, spots):
    """Of the spots together, over the truth's: the sum within 4 pixels, and the root of the second
    moment there."""
    distances = ndimage.distance_transform_edt(spots < ndimage.maximum_filter(spots, 9))
    near = distances <= 4
    fluxes = [each[near].sum() for each in (picture, spots)]
    moments = [
        (each * distances**2)[near].sum() / flux
        for each, flux in zip((picture, spots), fluxes, strict=True)
    ]
    return fluxes[0] / fluxes[1], np.sqrt(moments[0] / moments[1])


def kept_and_leaked(excess, bodies):
    """The bodies' mean contrast in their own bands, and its size in the two next to each."""
    kept, leaks = [], []
    for band in np.flatnonzero(bodies.any((1, 2))):
        contrasts = excess[:, bodies[band]].mean(1)
        kept.append(contrasts[band])
        leaks += [contrasts[band - 1], contrasts[band + 1]]
    return np.mean(kept), abs(np.mean(leaks))


def ratio(result, clean, bands=(2, 9), edge=8):
    """The relative error of two bands' ratio in squares of pixels, as a root mean square."""
    shape = len(bands), clean.shape[1] // edge, edge, -1, edge
    found, true = (np.divide(*x[list(bands)].reshape(shape).sum((2, 4))) for x in (result, clean))
    return np.sqrt(np.mean((found / true - 1) ** 2))


def lifetimes(bins, period=12.5):
    """The mean arrival time at each pixel, in ns."""
    times = np.linspace(0, period, len(bins), endpoint=False)
    return np.tensordot(times, bins, 1) / bins.sum(0).clip(1e-6)


def held_out_error(even, odd):
    """Of the even rows' changes in time against the odd rows between them, over the variance of
    the odd rows' differences. Most of it is their own noise."""
    even, odd = even - even.mean(0), odd - odd.mean(0)
    between = (even[:, 1:] + even[:, :-1]) / 2
    return np.mean((between - odd[:, :-1]) ** 2) / (np.diff(odd, axis=0).var(0).mean() / 2)


def _pooled(movie):
    pooled = ndimage.gaussian_filter(movie, (0, 1, 2))
    return pooled - pooled.mean(0)


class Events(NamedTuple):
    """Where a movie of every other row `rises` from one frame to the next, and where it `peaks`."""

    rises: np.ndarray
    peaks: np.ndarray

    @classmethod
    def in_movie(cls, movie):
        pooled = _pooled(movie)
        sigma = np.diff(pooled, axis=0).std(0)
        rises, levels = np.diff(pooled, axis=0) / sigma, pooled / sigma
        return cls(
            (rises == ndimage.maximum_filter(rises, (5, 5, 9))) & (rises > 4.5),
            (levels == ndimage.maximum_filter(levels, (21, 5, 9))) & (levels > 6),
        )

    def heights(self, movie):
        """The sums of the rises and of the peaks, in the other rows."""
        pooled = _pooled(movie)
        return np.array([np.diff(pooled, axis=0)[self.rises].sum(), pooled[self.peaks].sum()])


class Tensors:
    """Diffusion tensors, fitted by dipy to the unweighted volume and every other direction."""

    WHITE_MATTER = 0.3  # the least FA, by the other directions

    def __init__(self, volumes, stem):
        self.values = np.loadtxt(stem.with_suffix(".bval"))
        self.vectors = np.nan_to_num(np.loadtxt(stem.with_suffix(".bvec")))
        self.used, self.held = (np.r_[0, first : len(volumes) : 2] for first in (1, 2))
        self.others = volumes[self.held]
        self.white = self._fit(self.others, self.held).fa > self.WHITE_MATTER

    def _table(self, which):
        from dipy.core.gradients import gradient_table

        return gradient_table(self.values[which], bvecs=self.vectors[which])

    def _fit(self, volumes, which):
        from dipy.reconst.dti import TensorModel

        return TensorModel(self._table(which)).fit(np.moveaxis(volumes, 0, -1))

    def anisotropy(self, volumes):
        return self._fit(volumes, self.used).fa[self.white].mean()

    def error(self, volumes):
        """The root mean square, of the fit's prediction of the other directions."""
        predicted = self._fit(volumes, self.used).predict(self._table(self.held), S0=volumes[0])
        return np.sqrt(np.mean((np.moveaxis(predicted, -1, 0) - self.others)[1:] ** 2))
