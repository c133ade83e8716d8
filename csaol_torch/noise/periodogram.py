"""The windowed periodogram of a few tiles, which bounds the noise power at every frequency.

Blocks of 8 or 16 pixels leak a grating's peak, or a smooth picture's slope, into all frequencies. A
whole tile under a Hann window does not, and a median passes over the peaks.
"""

import functools
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import fft

from ..core import cosines

SMALLEST_EDGE = 32
_RINGS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)  # where each begins, in Nyquist frequencies
_SCATTER = 2.2  # of a median under the window, times the root of its count
_FALL = 0.3  # of a picture's power, at the least, from the last ring but two to the corners


class Periodogram(NamedTuple):
    """The median power, `binned` as in `core.cosines`, and in `rings` of frequencies.

    `errors` are the standard errors of the rings' logarithms.
    """

    binned: np.ndarray
    rings: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, tiles: np.ndarray) -> Self | None:
        """From (tiles, h, w); None if they are too small, or all have holes."""
        tiles = tiles[~np.isnan(tiles.sum((1, 2)))]
        if not len(tiles) or min(tiles.shape[1:]) < SMALLEST_EDGE:
            return None
        window, bins, rings = _layout(*tiles.shape[1:])
        centred = tiles - (tiles * window).sum((1, 2), keepdims=True) / window.sum()
        power = np.square(np.abs(fft.rfft2(centred * window))).ravel()
        order = np.argsort(power)
        by_bin, by_ring = (
            _medians(power[order], groups[order % len(groups)]) for groups in (bins, rings)
        )
        errors = _SCATTER / np.sqrt(len(tiles) * np.bincount(rings)[1:])
        return cls(by_bin.reshape(cosines.CELLS, -1), by_ring[1:], errors)

    @property
    def ceilings(self) -> np.ndarray:
        """Upper confidence bounds of the rings, at two standard errors."""
        return self.rings * np.exp(2 * self.errors)

    @property
    def most_white(self) -> float:
        """The variance that white noise cannot exceed."""
        return float(min(self.ceilings.min(), self.rings[-1], 1.3 * self.binned[2:, 2:].min()))

    @property
    def least_white(self) -> float:
        """The variance of the white noise that is there, if the picture's power falls as usual."""
        level = (self.rings[-1] - _FALL * self.rings[-3]) / (1 - _FALL)
        return float(np.clip(level, 0, self.most_white))

    @property
    def shoulder(self) -> float:
        """By how much the power's exponent steepens towards the high frequencies.

        Correlated noise is level up to some frequency and falls beyond. A landscape's power falls
        at one rate throughout, and white noise on it only slows that.
        """
        middles = np.sqrt(np.multiply(_RINGS, [*_RINGS[1:], 1.25]))
        exponents = -np.diff(np.log(self.rings + 1e-300)) / np.diff(np.log(middles))
        return float((exponents - np.minimum.accumulate(exponents))[:-1].max())


def _medians(rising: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's median of sorted powers, as the mean that Gaussian noise of that median has."""
    counts = np.bincount(groups)
    middles = np.cumsum(counts) - counts + counts // 2
    return rising[np.argsort(groups, kind="stable")[middles]] / np.log(2)


@functools.lru_cache(8)
def _layout(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A window of unit energy, and each frequency's bin and ring. Ring 0 lies within the first."""
    window = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    down, across = 2 * np.abs(fft.fftfreq(height)), 2 * fft.rfftfreq(width)
    row, column = (cosines.bin_of(torch.from_numpy(axis)).numpy() for axis in (down, across))
    bins = np.add.outer(cosines.CELLS * row, column)
    ring = np.digitize(np.hypot(down[:, None], across), _RINGS)
    return window / np.linalg.norm(window), bins.astype("u1").ravel(), ring.astype("u1").ravel()
