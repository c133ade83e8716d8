"""Three channels without a name are a colour picture only if they vary together as one does."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...models.defaults import is_speed
from ..pipeline.arrangement import Arrangement
from ..pipeline.request import Request
from ..pipeline.series import Series, middle
from .base import Correction

_GLANCE, _MOST_PIECES, _MOST_DIFFERENCES = 512, 4, 4096
_LAGS = (2, 4, 8)  # pixels
_LEAST_CORRELATION = 0.25  # among stains one pair has about 0; McMaster's vivid pictures have more
_SIGNIFICANT = 5.0  # standard errors


@dataclass(frozen=True)
class Stains(Correction):
    """Keeps the channels apart, since a network for colour would leak one into another."""

    name, generic = "separate channels", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        open_to_choice = series.layout.guessed and is_speed(request.model)
        if not (open_to_choice and series.is_colour and series.is_real_picture(2 * _LAGS[0])):
            return None
        planes = []
        for piece in series.sample[:: len(series.sample) // _MOST_PIECES + 1]:
            *depth, rows, columns = piece.values.shape[2:]
            cuts = *(middle(n, 1) for n in depth), middle(rows, _GLANCE), middle(columns, _GLANCE)
            values = piece.cut((slice(0, 1), *cuts)).with_nan().numpy(force=True)
            planes.append(values.reshape(3, *values.shape[-2:]))
        return None if _vary_together(np.stack(planes, 1)) else cls()

    def layout_after(self, layout: Arrangement) -> Arrangement:
        return dataclasses.replace(layout, colour=False)


def _vary_together(planes: np.ndarray) -> bool:
    """Whether the channels of (3, pictures, Y, X) share their detail, or their noise as those of a
    colour camera do, or show no detail at all.

    Differences are compared with those in the next row or column, whose noise is another.
    """
    differences = []
    for lines in (planes, planes.swapaxes(2, 3)):
        pairs = lines[:, :, : lines.shape[2] // 2 * 2].reshape(3, -1, 2, lines.shape[3])
        pairs = pairs[:, :: len(pairs[0]) // 64 + 1].transpose(2, 0, 1, 3)
        step = pairs[0, 0].size // _MOST_DIFFERENCES + 1
        for lag in _LAGS:
            differences.append((pairs[..., lag::step] - pairs[..., :-lag:step]).reshape(2, 3, -1))
    first, second = np.nan_to_num(np.concatenate(differences, 2, dtype=float))
    products, noise = first * second, first - second
    shows = products.sum() > _SIGNIFICANT * np.linalg.norm(products.sum(0))
    return not shows or _correlated(first, second) or _correlated(noise, noise)


def _correlated(first: np.ndarray, second: np.ndarray) -> bool:
    """In every pair of channels. A power counts as no less than would be significant."""
    covariance, errors = np.einsum("in,jn", first, second), np.linalg.norm(first * second, axis=1)
    powers = np.maximum(covariance.diagonal(), _SIGNIFICANT * errors)
    least = _LEAST_CORRELATION * np.sqrt(np.outer(powers, powers))
    return bool(((covariance + covariance.T) / 2 > least)[np.triu_indices(3, 1)].all())
