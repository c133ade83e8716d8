"""Rows and columns with offsets of their own: always looked for, and removed on request."""

import math
import statistics
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...noise.stripes import LEAST_SIZE, column_steps, offsets_from, stripe_level
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series, middle
from .base import Correction

_GLANCE, _MOST_CHANNELS = 512, 8  # stripes are sought in a middle this wide
_MOST_LENGTH, _BANDS = 1024, 4  # of longer stripes, this much is read, in bands


@dataclass(frozen=True, eq=False)
class Stripes(Correction):
    """`offsets` are subtracted: a table for "rows", "columns" or both. The σ of stripes that were
    found and are `left` goes into a warning."""

    offsets: dict[str, Tensor]
    left: dict[str, float]

    name = "stripes"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if request.detector.stripes is False or not series.is_real_picture(LEAST_SIZE):
            return None
        found = stripe_levels(series)
        wanted = list(found) if request.detector.stripes == "auto" else [request.detector.stripes]
        offsets = {way: _offsets(series, way) for way in ("rows", "columns") if way in wanted}
        left = {way: level for way, level in found.items() if way not in wanted}
        return cls(offsets, left) if offsets or left else None

    def apply(self, piece: Piece) -> Piece:
        values = piece.values
        for table in self.offsets.values():
            values = values - piece.part_of(table)
        return piece.but(values=values)

    def warnings(self) -> list[str]:
        return [
            f"the {way} have stripes of sigma {level:.2g}, which stay in the result; if they are "
            "the detector's, remove them with stripes='auto' (--stripes auto)"
            for way, level in self.left.items()
        ]

    def _removed(self) -> dict[str, float]:
        return {way: float(table.square().mean().sqrt()) for way, table in self.offsets.items()}

    def words(self) -> str:
        removed = self._removed().items()
        return ", ".join(f"stripes in {way} (sigma {level:.2g})" for way, level in removed)

    def facts(self) -> dict[str, Any]:
        return {"removed": self._removed(), "left": self.left}


def stripe_levels(series: Series) -> dict[str, float]:
    """The σ of the stripes that most of a few pictures show, in the channel that has most."""
    if not series.is_real_picture(LEAST_SIZE):
        return {}
    numbers, pictures = series.informative(), []
    for share in (0.5, 0.2, 0.8):
        piece = series.sample[numbers[int(share * len(numbers))]]
        cuts = [middle(size, _GLANCE) for size in piece.values.shape[-2:]]
        slices = [slice(int(share * n), int(share * n) + 1) for n in piece.values.shape[2:-2]]
        glance = piece.cut((slice(0, 1), *slices, *cuts)).with_nan().numpy(force=True)
        picture = glance.reshape(-1, *glance.shape[-2:])
        pictures.append(picture[:: math.ceil(len(picture) / _MOST_CHANNELS)])
        if len(numbers) == 1 and not slices:
            break
    found = {}
    for way in ("rows", "columns"):
        upright = [each.swapaxes(1, 2) if way == "rows" else each for each in pictures]
        by_channel = zip(*upright, strict=True)
        if level := max(statistics.median(map(stripe_level, each)) for each in by_channel):
            found[way] = level
    return found


def _offsets(series: Series, way: str) -> Tensor:
    """What all pictures share, and what each has beyond that, as a table for the series."""
    count, channels, *depth, rows, columns = series.shape
    length, width = (rows, columns) if way == "columns" else (columns, rows)
    bands = [slice(0, length)]
    if length > _MOST_LENGTH:
        height = _MOST_LENGTH // _BANDS
        starts = np.linspace(0, length - height, _BANDS).astype(int).tolist()
        bands = [slice(start, start + height) for start in starts]
    if way == "columns":
        readers = [series.planes(band, slice(0, width)) for band in bands]
    else:
        readers = [(stack.mT for stack in series.planes(slice(0, width), band)) for band in bands]
    measured = [
        torch.stack(column_steps(picture)).cpu()
        for stacks in zip(*readers, strict=True)
        for picture in torch.cat(stacks, -2)
    ]
    by_channel = torch.stack(measured).permute(2, 1, 0, 3).double().numpy()
    table = torch.from_numpy(np.stack([_both_parts(*each) for each in by_channel], 1))
    pictures = (count, *depth) if len(table) > 1 else (1, *[1] * len(depth))
    table = table.view(*pictures, channels, 1, width).movedim(-3, 1)
    return (table if way == "columns" else table.mT).to(series.like.dtype)


def _both_parts(steps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(pictures, columns) for one channel."""
    shared, error = steps.mean(0, keepdims=True), errors.mean(0, keepdims=True)
    return offsets_from(shared, error) + offsets_from(steps - shared, errors - error)
