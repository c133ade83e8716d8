"""Find the few levels of a dithered or printed picture under its noise, in the histogram.

Gaussian noise blurs the histogram of any picture: at the frequency ω, the histogram's Fourier
transform is at most exp(−σ²ω²/2). Evenly spaced levels make a peak there, whose height so bounds σ.
"""

import numpy as np
from scipy import fft

from . import blocks

_BINS_IN_SIGMA = 8  # the histogram's resolution
_BINS = 1024
_HIGHEST = 5.0  # over σ: levels that lie closer than 1.25 σ hardly add to the noise
_MOST_CLIPPED = 0.15  # a level that is cut in half looks narrower than its noise
_LOWEST_PEAK = 0.06  # of the transform, which is 1 at the frequency 0
_REBOUND = 2.5  # a peak is this many times the lowest value before it
_OVERSTATED = 0.85  # a bound below this share of the fitted σ overturns it


def sigma_between_levels(tiles: np.ndarray, sigma: float) -> float | None:
    """The most noise that one channel's values allow, if that is well below the fitted `sigma`."""
    known = tiles[~np.isnan(tiles)]
    values = known[(known > known.min(initial=np.inf)) & (known < known.max(initial=-np.inf))]
    if len(values) <= (1 - _MOST_CLIPPED) * len(known):
        return None
    # The histogram wraps around, which changes nothing at the frequencies of its transform.
    bins = ((values - values.min()) * (_BINS_IN_SIGMA / sigma) % _BINS).astype(int)
    heights = np.abs(fft.rfft(np.bincount(bins, minlength=_BINS))) / len(values)
    frequencies = 2 * np.pi * fft.rfftfreq(_BINS, 1 / _BINS_IN_SIGMA)

    # Chance and the cut at a limit raise peaks too. Long tails raise none: they only slow the fall.
    least = _LOWEST_PEAK + 3 / len(values) ** 0.5 + (1 - len(values) / len(known))
    peaks = (heights > least) & (heights > _REBOUND * np.minimum.accumulate(heights))
    peaks &= heights > np.exp(-np.square(_OVERSTATED * frequencies) / 2)
    peaks &= frequencies < _HIGHEST
    if peaks.any() and (step := blocks.step_of(values)):  # the levels that rounding made
        peaks &= frequencies < np.pi * sigma / step
    if not peaks.any():
        return None
    bounds = np.sqrt(-2 * np.log(heights[peaks].clip(max=1))) / frequencies[peaks]
    return sigma * float(bounds.min())
