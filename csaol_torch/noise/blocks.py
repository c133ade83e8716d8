"""A bounded sample of images for the fit: tiles, and the DCT energies of blocks in them."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from ..core import cosines
from .clipping import Limits

EDGE = 8  # pixels a side of the blocks that measure the noise's level
WIDE_EDGE = 16  # and of those that resolve its low frequencies
_PLACES_AN_AXIS = {EDGE: 12, WIDE_EDGE: 6}  # in a tile, by the blocks' edge
_UNTHREADED = 2**18  # multiplications, up to which OpenBLAS starts no threads
_TILE_EDGE = 64  # pixels
_MOST_VALUES = 2**19  # pixels of a channel that the fit sees, which bounds its time


def tiles_of(images: Sequence[Tensor], valid: Sequence[Tensor | None]) -> np.ndarray:
    """(C, tiles, h, w) in float64, spread evenly over the last two axes of (C, …, H, W) images.

    A pixel that is not valid is NaN.
    """
    edges = [min(_TILE_EDGE, *(image.shape[axis] for image in images)) for axis in (-2, -1)]
    most = max(1, _MOST_VALUES // math.prod(edges) // len(images))
    found = []
    for image, mask in zip(images, valid, strict=True):
        # NumPy cuts a tile several times as fast.
        values: Any = image.numpy(force=True) if image.is_cpu and image.itemsize > 2 else image
        cuts = (cut for cut in _cuts(image.shape, edges) if mask is None or mask[cut].any())
        for cut in itertools.islice(cuts, most):
            found.append(
                values[cut] if mask is None else torch.where(mask[cut], image[cut], math.nan)
            )
    if not found:
        return np.full((len(images[0]), 1, *edges), math.nan)
    if all(isinstance(tile, np.ndarray) for tile in found):
        return np.stack(found, 1, dtype=np.float64)
    return torch.stack(list(map(torch.as_tensor, found)), 1).cpu().double().numpy()


def tiles_to_fit(images: Sequence[Tensor], valid: Sequence[Tensor | None]) -> np.ndarray:
    """`tiles_of`, in which a channel with no valid pixel is flat, and so has no noise."""
    tiles = tiles_of(images, valid)
    if any(mask is not None for mask in valid):
        tiles[np.isnan(tiles).all((1, 2, 3))] = 0
    return tiles


def _cuts(shape: Sequence[int], edges: Sequence[int]) -> Iterator[tuple[slice | int, ...]]:
    """The indices of tiles that cover an image, in a fixed random order."""
    rows, columns = (
        np.linspace(0, size - edge, math.ceil(size / edge - 0.1)).round().astype(int).tolist()
        for size, edge in zip(shape[-2:], edges, strict=True)
    )
    counts = [*shape[1:-2], len(rows), len(columns)]
    order = np.random.default_rng(0).permutation(math.prod(counts))
    for *planes, y, x in zip(*np.unravel_index(order, counts), strict=True):
        top, left = rows[y], columns[x]
        yield slice(None), *planes, slice(top, top + edges[0]), slice(left, left + edges[1])


class Blocks(NamedTuple):
    """Square blocks without NaN, at the same `places` (tile, row, column) in every channel.

    `pixels` and their DCT `coefficients` are (C, blocks, edge²), less each block's mean and in each
    channel's `units`. `means` and the shares of `clipped` values are (C, blocks).
    """

    places: np.ndarray
    pixels: np.ndarray
    coefficients: np.ndarray
    units: np.ndarray
    means: np.ndarray
    clipped: np.ndarray

    @classmethod
    def at(cls, tiles: np.ndarray, places: np.ndarray, edge: int, limits: Sequence[Limits]) -> Self:
        """From (C, tiles, h, w). A flat block's pixels and coefficients are exactly 0."""
        values = cut_out(tiles, places, edge)
        clipped = np.zeros(values.shape[:2])
        for share, own, (low, high) in zip(clipped, values, limits, strict=True):
            if math.isfinite(low) or math.isfinite(high):
                share[:] = ((own <= low) | (own >= high)).sum(1, np.uint16) / edge**2
        corners = values[..., :1].copy()
        values -= corners
        units = np.abs(values[..., -1]).mean(1) + np.abs(values[..., edge + 2]).mean(1)
        units = np.where(units > 0, units, 1)
        pixels = np.divide(values, units[:, None, None], out=np.empty(values.shape, np.float32))
        offsets = product(pixels, np.full(edge**2, edge**-2, np.float32))
        pixels -= offsets[..., None]
        means = corners[..., 0] + units[:, None] * offsets
        return cls(places, pixels, _transformed(pixels, edge), units, means, clipped)

    def of_channels(self, channels: list[int]) -> Self:
        return type(self)(self.places, *(part[channels] for part in self[1:]))


def cut_out(tiles: np.ndarray, places: np.ndarray, edge: int) -> np.ndarray:
    """(C, blocks, edge²): the values of the blocks at these places."""
    windows = sliding_window_view(tiles, (edge, edge), (2, 3))
    return np.stack([channel[*places] for channel in windows]).reshape(len(tiles), -1, edge**2)


def places_in(tiles: np.ndarray, edge: int, most: int) -> np.ndarray:
    """(3, blocks): the corners of up to `most` blocks without NaN, spread over (C, tiles, h, w).

    Their spacing is uneven, so they do not keep to the grid of a JPEG.
    """
    if min(tiles.shape[2:]) < edge:
        return np.zeros((3, 0), int)
    holes = np.isnan(tiles).any(0) if np.isnan(tiles.sum()) else None
    density = _PLACES_AN_AXIS[edge] * (1 if holes is None else 2)
    rows, columns = (
        np.linspace(0, size - edge, min(density, size - edge + 1)).astype(int)
        for size in tiles.shape[2:]
    )
    shape = tiles.shape[1], len(rows), len(columns)
    if holes is None:
        numbers = _spread(math.prod(shape), most)
    else:
        down = sliding_window_view(holes, edge, 1)[:, rows].any(-1)
        whole = np.flatnonzero(~sliding_window_view(down, edge, 2)[:, :, columns].any(-1))
        numbers = whole[_spread(len(whole), most)]
    tile, row, column = np.unravel_index(numbers, shape)
    return np.stack([tile, rows[row], columns[column]])


@functools.lru_cache(16)
def _spread(count: int, most: int) -> np.ndarray:
    """Up to `most` of the numbers below `count`: one from each of as many equal stretches."""
    if count <= most:
        return np.arange(count)
    starts = np.arange(most + 1) * count // most
    return np.random.default_rng(0).integers(starts[:-1], starts[1:])


def runs(image: Tensor, length: int, most: int) -> np.ndarray:
    """(runs, length): up to `most` runs of neighbouring values, from all over it."""
    values = image.flatten()
    count = len(values) // length
    every = values[: count * length].view(count, length)
    return every[:: count // most * 2 + 1].cpu().double().numpy(force=True)


def apart(tiles: np.ndarray, edge: int) -> np.ndarray:
    """(blocks, edge, edge) from (tiles, h, w), side by side."""
    down, across = (size // edge for size in tiles.shape[1:])
    cut = tiles[:, : down * edge, : across * edge].reshape(len(tiles), down, edge, across, edge)
    return cut.swapaxes(2, 3).reshape(-1, edge, edge)


def squares(tiles: np.ndarray, overlapping: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The sums of squares of four pixels, and the three differences between their halves.

    Those are stacked along a new first axis, with the one between the diagonals first.
    """
    step = 1 if overlapping else 2
    top, bottom = tiles[..., :-1:step, :], tiles[..., 1::step, :]
    a, b, c, d = top[..., :-1:step], top[..., 1::step], bottom[..., :-1:step], bottom[..., 1::step]
    return a + b + c + d, np.stack([a - b - c + d, a + b - c - d, a - b + c - d])


@functools.cache
def _transform(edge: int, axes: int) -> np.ndarray:
    return functools.reduce(torch.kron, [cosines.basis(edge)] * axes).T.float().contiguous().numpy()


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix product. Large ones run on torch's threads; NumPy's would wait for their cores."""
    if left.shape[-2] * math.prod(right.shape[-2:]) <= _UNTHREADED:
        return left @ right
    with torch.autocast("cpu", enabled=False):
        return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


def _transformed(pixels: np.ndarray, edge: int) -> np.ndarray:
    if edge <= EDGE:
        return product(pixels, _transform(edge, 2))
    # For larger blocks, one axis after the other is less work.
    along = _transform(edge, 1)
    rows = product(pixels.reshape(-1, edge), along).reshape(-1, edge, edge)
    return product(along.T.copy(), rows).reshape(pixels.shape)


def some(tiles: np.ndarray, most: int) -> np.ndarray:
    """Evenly from all, since the tiles of several images follow each other."""
    return tiles[np.arange(min(most, len(tiles))) * len(tiles) // min(most, len(tiles))]


def ranks(keys: np.ndarray) -> np.ndarray:
    """The order along the last axis. Rounding must not decide the ties of integer data."""
    count = keys.shape[-1]
    return np.argsort(keys * (1 + np.arange(count) * (2e-3 / max(1, count - 1))))


def step_of(tiles: np.ndarray) -> float:
    """The step of which all differences between the values are multiples, or 0 if there is none."""
    heights = tiles.ravel() - np.nanmin(tiles)
    heights = heights[heights > 0]
    values = np.unique(heights[:: len(heights) // 2**12 + 1])
    if not len(values) or (least := np.diff(values, prepend=0).min()) < values[-1] / 2**17:
        return 0.0
    # The least gap carries the rounding of two values, which the whole range spreads thin.
    step = values[-1] / round(values[-1] / least)
    return float(step) if np.abs(values / step - (values / step).round()).max() < 0.02 else 0.0
