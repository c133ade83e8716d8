"""Process a large image in overlapping tiles."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from types import EllipsisType

Region = tuple[EllipsisType | slice, ...]


def region(slices: Iterable[slice]) -> Region:
    """An index that cuts the last axes."""
    return (..., *slices)


def tile_edge(shape: Sequence[int], halo: int, most_pixels: int) -> int:
    """The longest edge whose tiles, halo included, fit `most_pixels`; at least twice the halo."""
    edge = max(shape)
    while edge > 2 * halo + 16 and math.prod(min(n, edge + 2 * halo) for n in shape) > most_pixels:
        edge = edge * 15 // 16
    return edge


def tiles(
    shape: Sequence[int], edge: int, halo: int, alignment: int = 1
) -> Iterator[tuple[Region, Region, Region]]:
    """For each tile: what to read, which part of its result is right, and where that belongs.

    Each region is an index for a tensor whose last axes have this `shape`. What is read starts at
    a multiple of `alignment`.

    >>> [[part[1] for part in tile] for tile in tiles([10], edge=5, halo=2)][1]
    [slice(3, 10, None), slice(2, 7, None), slice(5, 10, None)]
    """
    cuts = []
    for size in shape:
        count = math.ceil(size / edge)
        bounds = itertools.pairwise(size * index // count for index in range(count + 1))
        cuts.append([_with_halo(start, stop, size, halo, alignment) for start, stop in bounds])
    for tile in itertools.product(*cuts):
        read, keep, write = map(region, zip(*tile, strict=True))
        yield read, keep, write


def _with_halo(
    start: int, stop: int, size: int, halo: int, alignment: int
) -> tuple[slice, slice, slice]:
    low = max(0, start - halo) // alignment * alignment
    return slice(low, min(size, stop + halo)), slice(start - low, stop - low), slice(start, stop)
