"""A bounded sample of images for the fit: tiles, and the DCT energies of blocks in them."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from ..core import cosines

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
        starts = [
            np.linspace(0, size - edge, math.ceil(size / edge - 0.1)).round().astype(int)
            for size, edge in zip(image.shape[-2:], edges, strict=True)
        ]
        counts = [*image.shape[1:-2], *map(len, starts)]
        order = np.random.default_rng(0).permutation(math.prod(counts))
        cuts = (
            (
                slice(None),
                *planes,
                *(slice(s[n], s[n] + e) for s, n, e in zip(starts, (y, x), edges, strict=True)),
            )
            for *planes, y, x in zip(*np.unravel_index(order, counts), strict=True)
        )
        for cut in itertools.islice((c for c in cuts if mask is None or mask[c].any()), most):
            found.append(
                image[cut] if mask is None else torch.where(mask[cut], image[cut], math.nan)
            )
    if not found:
        return np.full((len(images[0]), 1, *edges), math.nan)
    return torch.stack(found, 1).cpu().double().numpy()


def windows(tiles: np.ndarray, edge: int) -> np.ndarray:
    """(blocks, edge²) from (tiles, h, w). The strides are odd, to miss the grid of a JPEG."""
    stride = edge // 4 + 1 if tiles.size < 70_000 else edge // 2 + 3
    return sliding_window_view(tiles, (edge, edge), (1, 2))[:, ::stride, ::stride].reshape(
        -1, edge**2
    )


def runs(image: Tensor, length: int, most: int) -> np.ndarray:
    """(runs, length): up to `most` runs of neighbouring values, from all over it."""
    values = image.flatten()
    count = len(values) // length
    every = values[: count * length].view(count, length)
    return every[:: count // most * 2 + 1].double().numpy(force=True)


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
def _transform(edge: int, axes: int) -> Tensor:
    return functools.reduce(torch.kron, [cosines.basis(edge)] * axes).T.float().contiguous()


def product(left: np.ndarray, right: np.ndarray | Tensor) -> np.ndarray:
    """A matrix product on torch's threads; NumPy's would wait for their cores."""
    first, second = torch.from_numpy(left), torch.as_tensor(right, device="cpu")
    if not torch.is_autocast_enabled("cpu"):
        return (first @ second).numpy()
    with torch.autocast("cpu", enabled=False):
        return (first @ second).numpy()


def transformed(pixels: np.ndarray) -> np.ndarray:
    """The DCT coefficients of flattened float32 blocks. A flat block's are exactly 0."""
    edge, centred = math.isqrt(pixels.shape[1]), pixels - pixels[:, :1]
    if edge <= 8:
        return product(centred, _transform(edge, 2))
    # For larger blocks, one axis after the other is less work.
    rows = product(centred.reshape(-1, edge), _transform(edge, 1)).reshape(-1, edge, edge)
    return product(_transform(edge, 1).numpy().T, rows).reshape(pixels.shape)


def whole(pixels: np.ndarray, holed: bool) -> np.ndarray:
    """Which of these flattened blocks hold no NaN; all do unless their tiles are `holed`."""
    return ~np.isnan(pixels.sum(1)) if holed else np.ones(len(pixels), bool)


def some(tiles: np.ndarray, most: int) -> np.ndarray:
    """Evenly from all, since the tiles of several images follow each other."""
    return tiles[np.arange(min(most, len(tiles))) * len(tiles) // min(most, len(tiles))]


def ranks(keys: np.ndarray) -> np.ndarray:
    """The order of `keys`. Ties are common in integer data, and rounding must not decide them."""
    return np.argsort(keys * (1 + np.arange(len(keys)) * (2e-3 / max(1, len(keys) - 1))))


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
