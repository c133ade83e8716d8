"""Destriping: find the offsets that whole columns share. For rows, transpose the picture.

A detector's stripes differ from a scene's lines in three ways: nearly every column has one, each
runs the whole length, and no lens has blurred them, so they are as strong at the finest scale.
"""

import math

import numpy as np
import torch
from scipy import fft, linalg, ndimage
from torch import Tensor

from ..core.devices import median_along
from ..core.smoothing import blurred

LEAST_SIZE = 32  # pixels, along the stripes and across them
_MEDIAN_SQUARE, _QUARTILE_SQUARE = 0.455, 0.1015  # of a unit Gaussian
_FAINT = 0.15  # as a share of the noise; fainter stripes are not worth a warning
_SURE = 3.0  # the stripes' variance in a quarter's profile, over what else is in it
_SMOOTH = 8  # columns
_REAL = 3.5  # a step of this many deviations belongs to the scene


def stripe_level(picture: np.ndarray) -> float:
    """The σ of the columns' offsets in (rows, columns), or 0 if they are not significant."""
    length = len(picture) // 4
    quarters = picture[: 4 * length].reshape(4, length, -1)
    profiles = quarters.mean(1).astype(np.float64)
    if not np.isfinite(profiles).all():
        profiles = torch.from_numpy(quarters).nanmean(1).double().numpy()
        profiles = profiles[:, np.isfinite(profiles).all(0)]
    if profiles.shape[1] < LEAST_SIZE:
        return 0.0
    curvatures = np.diff(profiles, 2) / math.sqrt(6)
    shared, own = _shared(curvatures[:2], curvatures[:1:-1])
    chance = max(0.25, math.sqrt(8 / curvatures.shape[1]))
    if shared <= _SURE * chance * own:
        return 0.0
    # The lower quartile asks for stripes in most columns, and the DCT for them at every scale.
    dense = np.quantile(curvatures.mean(0) ** 2, 0.25) / _QUARTILE_SQUARE
    power = fft.dct(profiles.mean(0), norm="ortho") ** 2
    finest = _variance(power[2 * len(power) // 3 :])
    if min(dense, finest) < 0.3 * shared:
        return 0.0
    noise = float(np.nanmean(np.abs(np.diff(quarters, axis=1)))) * math.sqrt(math.pi) / 2
    return math.sqrt(shared) if shared > (_FAINT * noise) ** 2 else 0.0


def _variance(squares: np.ndarray) -> float:
    return float(np.median(squares)) / _MEDIAN_SQUARE


def _shared(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The least variance that two profiles have in common, over the pairs, and the least other."""
    sums, differences = (
        np.median([(first + second) ** 2, (first - second) ** 2], -1) / _MEDIAN_SQUARE
    )
    return float((sums - differences).min()) / 4, float(differences.mean()) / 2


def column_steps(pictures: Tensor) -> tuple[Tensor, Tensor]:
    """From (…, rows, columns): the step from each column to the next, and a sample of its error.

    Flat parts of the scene count most. The error is how the two halves of the rows disagree.
    """
    steps = pictures.diff(dim=-1)
    known = steps.isfinite()
    level = median_along(steps, -2).unsqueeze(-2).nan_to_num_(0, 0, 0)
    steps = torch.where(known, steps, level)
    for _ in range(2):
        squares = (steps - level).square_()
        scatter = blurred(squares, 5, 2).add_(squares, alpha=0.1)
        usual = median_along(scatter.flatten(-2)[..., ::7], -1)[..., None, None]
        least = 0.05 * usual + 1e-4 * scatter.mean((-1, -2), keepdim=True) + 1e-30
        weights = known * least / (scatter + least)
        totals = torch.stack([half.sum(-2) for half in weights.chunk(2, -2)]).clamp_(min=1e-12)
        sums = torch.stack([half.sum(-2) for half in (steps * weights).chunk(2, -2)])
        level = (sums.sum(0) / totals.sum(0))[..., None, :]
    upper, lower = sums / totals
    return level[..., 0, :], (upper - lower) * totals.prod(0).sqrt() / totals.sum(0)


def offsets_from(steps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(pictures, columns): the likeliest offsets, from the `column_steps` of one channel.

    Steps say little of slow changes, which are left to the scene, so a region keeps its flux.
    """
    error = _variance(errors**2)
    variance = (_variance(steps**2) - error) / 2
    if variance <= 0.25 * error:
        return np.zeros((len(steps), steps.shape[1] + 1))
    real = steps**2 > _REAL**2 * (2 * variance + error)
    # Over many columns the stripes' steps cancel, and what is left is the scene's slope.
    slope = ndimage.gaussian_filter1d(ndimage.gaussian_filter1d(steps, _SMOOTH) ** 2, _SMOOTH)
    disagreement = ndimage.gaussian_filter1d(errors**2, 1)
    variances = error + 6 * slope + 3 * disagreement + 100 * real * steps**2
    weights = variance / (variances + 1e-4 * variance)

    # Minimise Σ offsets² + Σ weights · (steps - differences of the offsets)².
    before, after = np.pad(weights, [(0, 0), (1, 0)]), np.pad(weights, [(0, 0), (0, 1)])
    pulls = -np.diff(weights * steps, prepend=0, append=0)
    bands = np.stack([-before.ravel(), 1 + (before + after).ravel()])
    return linalg.solveh_banded(bands, pulls.ravel()).reshape(pulls.shape)
