"""Hot and cold pixels are hidden from the model, so that they harm nothing around them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction, Halo

_HOT, _ISOLATION = 5.0, 2.5
_STRETCH, _MOST_SUSPECTS = 2**20, 2**16


@dataclass(frozen=True)
class HotPixels(Correction):
    """Such a pixel stands out by 5σ from all but one of its neighbours, and by far more than they
    differ. A star has raised neighbours, so it does not. The median around it takes its place.

    Unless they are `repaired`, the stabilising step puts them back.
    """

    repaired: bool

    name, generic = "hot pixels", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        return cls(request.repair) if request.screens else None

    def apply(self, piece: Piece) -> Piece:
        assert piece.levels is not None
        maps = [1 if n.sigma_map is None else float(n.sigma_map.max()) for n in piece.noises]
        sigmas = np.reshape(piece.levels.tolist(), (len(maps), -1)) * np.c_[maps]
        places, medians = find(piece.values, sigmas.ravel())
        if not len(places):
            return piece
        values = piece.values.clone(memory_format=torch.contiguous_format)
        piece.findings.hot = torch.tensor(places, device=values.device)
        values.view(-1)[piece.findings.hot] = values.new_tensor(medians)
        return piece.but(values=values)

    def widened(self, halo: Halo) -> Halo:
        plane = min(2, len(halo) - 1)
        return (*halo[:-plane], *(reach + 1 for reach in halo[-plane:]))

    def words(self) -> str:
        return "hot pixels repaired" if self.repaired else ""

    def facts(self) -> dict[str, Any]:
        return {"repaired": self.repaired}


def find(batch: Tensor, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of a batch's hot pixels, and the medians around them.

    `sigmas` has the level of each channel of each image. The device only names suspects; the few
    values around those decide on the host.
    """
    plane = batch.shape[2:][-2:]
    places, medians = [np.zeros(0, np.int64)], [np.zeros(0)]
    if min(plane) >= 3:
        batch, size = batch.contiguous(), math.prod(batch.shape[2:])
        suspects = _suspects(batch, sigmas)
        suspects = suspects[sigmas[suspects // size] > 0]
        for start in range(0, len(suspects), _MOST_SUSPECTS):
            some = suspects[start : start + _MOST_SUSPECTS]
            around = torch.as_tensor(_neighbourhoods(some, plane), device=batch.device)
            hot, median = _judged(batch.take(around).numpy(force=True), sigmas[some // size])
            places.append(some[hot])
            medians.append(median[hot])
    return np.concatenate(places), np.concatenate(medians)


def _suspects(batch: Tensor, sigmas: np.ndarray) -> np.ndarray:
    """The pixels that stand out from both neighbours in their row, or in their column."""
    size, total = math.prod(batch.shape[2:]), batch.numel()
    width = batch.shape[-1] if batch.ndim > 3 else 1
    stretch = _STRETCH if batch.is_cpu else 16 * _STRETCH  # a card wants few launches
    # The search leaves out the first value and the last two rows, so they are all suspects.
    found = [np.zeros(1, np.int64), np.arange(total - 2 * width, total)]
    for start in range(0, total - 2 * width, stretch):
        length = min(stretch, total - 2 * width - start)
        met = sigmas[start // size : (start + length + width) // size + 1]
        if not met.any():
            continue
        # Each view has two lines: in the first a step is one value, and in the second one row.
        first = batch.storage_offset() + start
        before, centre, after = (
            batch.as_strided((2, length), (steps * (width - 1), 1), first + steps)
            for steps in range(3)
        )
        rise, least = centre - before, _HOT * met[met > 0].min()
        if 1e-15 < least < 1e15:
            peaks = rise.mul_(centre - after) > least**2
        else:  # the square would leave the range of single precision
            peaks = rise.div_(least).mul_(centre - after) > least
        line, place = peaks.nonzero().numpy(force=True).T
        found.append(start + place + np.where(line, width, 1))
    return np.unique(np.concatenate(found))


def _neighbourhoods(places: np.ndarray, plane: Sequence[int]) -> np.ndarray:
    """The flat indices of 3 × 3 values about each place, or of 3. Borders are mirrored."""
    around, stride = places[:, None], 1
    for size in reversed(plane):
        position = places // stride % size
        back, on = np.where(position == 0, 1, -1), np.where(position == size - 1, -1, 1)
        moves = stride * np.stack([back, 0 * back, on], 1)
        around = (around[:, :, None] + moves[:, None]).reshape(len(places), -1)
        stride *= size
    return around


def _judged(values: np.ndarray, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the middle value of each row is hot, and the median of the others."""
    middle = values.shape[1] // 2
    ring = np.sort(np.delete(values, middle, 1), 1)
    # In a picture one more neighbour may be hot. A line of pixels has two, and so is safe.
    spared = 1 if ring.shape[1] > 2 else 0
    low, high = ring[:, spared], ring[:, -1 - spared]
    excess = np.maximum(values[:, middle] - high, low - values[:, middle])
    hot = (excess > _HOT * sigmas) & (excess > _ISOLATION * (high - low + sigmas))
    return hot, ring[:, middle - 1 : middle + 1].mean(1)
