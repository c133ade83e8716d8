"""Overlapping tiles on a grid that is fixed to the whole canvas, so that a block sees the same."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...models.tiling import BATCH_VALUES, window

Place = tuple[slice, ...]

# By the number of axes. Tiles overlap by half within a plane.
_EDGES, _STRIDES = {2: (24, 24), 3: (8, 16, 16)}, {2: (12, 12), 3: (8, 8, 8)}


@dataclass(frozen=True)
class TileGrid:
    """The tiles that lie wholly in the region of these `sizes` at `origin`, on a canvas of the size
    `whole`. The last along each axis ends with the canvas."""

    origin: Sequence[int]
    sizes: Sequence[int]
    whole: Sequence[int]

    @staticmethod
    def halo(dims: int) -> tuple[int, ...]:
        return _EDGES[dims]

    @property
    def edges(self) -> list[int]:
        return list(map(min, _EDGES[len(self.whole)], self.whole))

    def places(self) -> list[Place]:
        cuts = []
        axes = zip(self.origin, self.sizes, self.whole, self.edges, strict=True)
        for (first, size, whole, edge), stride in zip(axes, _STRIDES[len(self.whole)], strict=True):
            starts = [start - first for start in (*range(0, whole - edge, stride), whole - edge)]
            cuts.append([slice(n, n + edge) for n in starts if 0 <= n <= size - edge])
        return list(itertools.product(*cuts))

    def batches(self, stack: Tensor) -> Iterator[list[Place]]:
        """The places, as many at a time as suit a stack (T, C, *space) and its device."""
        places, most = self.places(), BATCH_VALUES if stack.is_cpu else 16 * BATCH_VALUES
        count = math.ceil(most / math.prod([*stack.shape[:2], *self.edges]))
        return (places[start : start + count] for start in range(0, len(places), count))

    def weights(self, like: Tensor) -> Tensor:
        """A tile's weight at each of its pixels. It fades towards the edges of each plane."""
        rows, columns = (torch.hann_window(n + 2, False).to(like)[1:-1] for n in self.edges[-2:])
        return rows.outer(columns)


def cut(values: Tensor, places: Sequence[Place]) -> Tensor:
    """(tiles, …, *edges)."""
    return torch.stack([values[window(place)] for place in places])


def add(total: Tensor, tiles: Tensor, places: Sequence[Place], weights: Tensor) -> None:
    for tile, place in zip(tiles, places, strict=True):
        total[window(place)].addcmul_(tile, weights)
