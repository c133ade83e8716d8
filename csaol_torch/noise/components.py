"""Apply the variance-stabilising transform to tiles, and decorrelate their channels."""

from typing import NamedTuple

import numpy as np
import torch

from ..core import cosines
from . import features
from .clipping import UNCLIPPED
from .features import BlockFeatures
from .level_functions import LevelFunctions

_CORRELATED = 0.35  # channels whose noise correlates more are rotated to its principal axes


class Components(NamedTuple):
    """The rows of `basis` take the variance-stabilised channels to decorrelated components.

    `found` has each component's features. `steepness` is the logarithm of the greatest σ over the
    least, along the noise level function.
    """

    basis: np.ndarray
    found: list[BlockFeatures]
    colour: bool
    steepness: float


def components_of(tiles: np.ndarray, fitted: LevelFunctions) -> Components | None:
    """None if the tiles have too few whole blocks to show a spectrum."""
    count = len(tiles)
    if count == 3:
        basis = cosines.basis(3).numpy()
    elif np.abs(fitted.correlation - np.eye(count)).max() > _CORRELATED:
        basis = np.linalg.eigh(fitted.correlation)[1].T[::-1].copy()
    else:
        basis = np.eye(count)
    stable = np.empty(tiles.shape, np.float32)
    for target, channel, level_function in zip(stable, tiles, fitted.families, strict=True):
        values = level_function.stabilize(torch.from_numpy(channel)).numpy()
        np.subtract(
            values,
            np.nanmean(values.ravel()[:: values.size // 999 * 2 + 1]),
            out=target,
            casting="same_kind",
        )
    clipped = [
        None if bounds == UNCLIPPED else (channel <= bounds[0]) | (channel >= bounds[1])
        for channel, bounds in zip(tiles, fitted.limits, strict=True)
    ]
    if not np.array_equal(basis, np.eye(count)):
        stable = np.einsum("kc,c...->k...", basis.astype(np.float32), stable)
        marked = [mask for mask in clipped if mask is not None]
        clipped = [np.logical_or.reduce(marked) if marked else None] * count
    found = [features.gather(*pair) for pair in zip(stable, clipped, strict=True)]
    if any(item is None for item in found):
        return None
    spreads = [
        level_function.deviation(torch.from_numpy(bins.means)).numpy()
        for level_function, bins in zip(fitted.families, fitted.bins, strict=True)
        if bins is not None
    ]
    steepness = np.mean([np.log(s.max() / max(s.min(), 1e-3 * s.max())) for s in spreads] or 0)
    return Components(basis, [item for item in found if item], count == 3, float(steepness))
