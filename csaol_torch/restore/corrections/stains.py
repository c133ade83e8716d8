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

_GLANCE, _MOST_PIECES = 512, 4
_LAGS = (2, 4, 8)  # pixels
_LEAST_GREY_SHARE = 0.72  # of the detail; unrelated stains have 1/3, and two equal ones 2/3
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
    """Whether most of the detail of (3, pictures, Y, X) is a change of brightness, or none shows.

    Differences are multiplied with those in the next row or column, whose noise is another.
    """
    total, excess = [], []
    for lines in (planes, planes.swapaxes(2, 3)):
        pairs = lines[:, :, : lines.shape[2] // 2 * 2].reshape(3, -1, 2, lines.shape[3])
        pairs = pairs[:, :: len(pairs[0]) // 64 + 1]
        for lag in _LAGS:
            first, second = np.moveaxis(pairs[..., lag:] - pairs[..., :-lag], 2, 0)
            total.append((first * second).sum(0).ravel())
            grey = (first.sum(0) * second.sum(0)).ravel() / 3
            excess.append(grey - _LEAST_GREY_SHARE * total[-1])
    detail, surplus = (each[np.isfinite(each)] for each in map(np.concatenate, (total, excess)))
    shows = detail.sum() > _SIGNIFICANT * np.linalg.norm(detail)
    return not shows or surplus.sum() > 0
