"""Process a large image in overlapping tiles."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from .frames import FrameDenoiser
from .protocol import stores_responses, traits_of
from .receptive_field import halo_of

Window = tuple[EllipsisType | slice, ...]

GRID = 8  # blocks start at multiples of this, and so on the grid of the shipped models
BATCH_VALUES = 2**20  # more at once is no faster
_TILE_VALUES, _SHORTEST = 2**24, 16


class Tiles(NamedTuple):
    """How much a model gets at once: `most_pixels`, in tiles that overlap by `halo`.

    A user's edge, `longest`, goes before that. Unless it `cuts`, every picture stays whole.
    """

    most_pixels: int
    halo: int = 0
    longest: int | None = None
    cuts: bool = False

    def edge(self, shape: Sequence[int]) -> int:
        if not self.cuts:
            return max(shape)
        return min(self.longest or tile_edge(shape, self.halo, self.most_pixels), max(shape))

    def together(self, shape: Sequence[int]) -> int:
        """How many pictures of this shape go into one call."""
        return max(1, min(self.most_pixels, BATCH_VALUES) // math.prod(shape))

    def is_whole(self, count: int, shape: Sequence[int]) -> bool:
        """Whether one call takes all these pictures."""
        return self.edge(shape) == max(shape) and self.together(shape) >= count

    def smaller(self, model: Any, count: int, shape: Sequence[int], white: bool) -> Self | None:
        """About half as much at once, or None if there is no less."""
        if (together := min(count, self.together(shape))) > 1:
            return self._replace(most_pixels=together // 2 * math.prod(shape))
        edge = self.edge(shape)
        if traits_of(model).reach is None or edge <= _SHORTEST:
            return None
        halo = self.halo if self.cuts else halo_of(model, white=white)
        return self._replace(halo=halo, longest=max(_SHORTEST, edge * 2 // 3), cuts=True)


def tiles_for(
    model: Any, shape: Sequence[int], like: Tensor, longest: int | None, *, white: bool
) -> Tiles:
    """For a batch (B, C, *spatial) with the device and type of `like`, and `white` noise or not."""
    traits = traits_of(model)
    if longest and traits.reach is None:
        raise ValueError("tiles need the model's receptive field; give it the attribute reach")
    dims = traits.spatial_dims or len(shape) - 2
    cost = (traits.channels or shape[1]) * traits.working_copies
    cost *= traits.stored_responses if stores_responses(model, like) else 1
    # Much of a cube is halo, so a large volume gets tiles of up to a fifth of its own size.
    budget = max(_TILE_VALUES, math.prod(shape) // 5 if dims == 3 else 0)
    most_pixels, seen = budget // cost, shape[-dims:]
    too_large = longest < max(seen) if longest else math.prod(seen) > most_pixels
    if traits.reach is None or not too_large:
        return Tiles(most_pixels)
    return Tiles(most_pixels, halo_of(model, white=white), longest, cuts=True)


def model_halo(model: Any, dims: int, *, white: bool) -> tuple[int, ...]:
    """Along (images, *space), for `dims` axes of space. A model for pictures needs no depth."""
    seen = traits_of(model).spatial_dims or dims
    halo = [0] * (1 + dims - seen) + [halo_of(model, white=white)] * seen
    if isinstance(model, FrameDenoiser):  # only its first part looks at other frames
        halo[1] = halo_of(model.volume, white=white)
    return tuple(halo)


def window(slices: Iterable[slice]) -> Window:
    """An index that cuts the last axes."""
    return (..., *slices)


def repeated_to(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Each value repeated, along the axes on which this shape is a multiple of its own."""
    for axis, (size, wanted) in enumerate(zip(values.shape, shape, strict=True)):
        values = values if size == wanted else values.repeat_interleave(wanted // size, axis)
    return values


def tile_edge(shape: Sequence[int], halo: int, most_pixels: int) -> int:
    """The longest edge whose tiles, halo included, fit `most_pixels`; at least twice the halo."""
    edge = max(shape)
    while (
        edge > 2 * halo + _SHORTEST
        and math.prod(min(n, edge + 2 * halo) for n in shape) > most_pixels
    ):
        edge = edge * 15 // 16
    return edge


def tiles(
    shape: Sequence[int], edge: int, halo: int | Sequence[int], alignment: int = 1
) -> Iterator[tuple[Window, Window, Window]]:
    """For each tile: what to read, which part of its result is right, and where that belongs.

    Each window is an index for a tensor whose last axes have this `shape`. What is read starts at
    a multiple of `alignment`.

    >>> [[part[1] for part in tile] for tile in tiles([10], edge=5, halo=2)][1]
    [slice(3, 10, None), slice(2, 7, None), slice(5, 10, None)]
    """
    cuts = []
    for size, own in zip(shape, np.broadcast_to(halo, len(shape)).tolist(), strict=True):
        count = math.ceil(size / edge)
        bounds = itertools.pairwise(size * index // count for index in range(count + 1))
        cuts.append([_with_halo(start, stop, size, own, alignment) for start, stop in bounds])
    for tile in itertools.product(*cuts):
        read, keep, write = map(window, zip(*tile, strict=True))
        yield read, keep, write


def _with_halo(
    start: int, stop: int, size: int, halo: int, alignment: int
) -> tuple[slice, slice, slice]:
    low = max(0, start - halo) // alignment * alignment
    return slice(low, min(size, stop + halo)), slice(start - low, stop - low), slice(start, stop)
