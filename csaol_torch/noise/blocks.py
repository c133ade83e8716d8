"""A bounded sample of images for the fit: tiles, and the cosine energies of blocks in them."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from ..core import cosines

_TILE_EDGE, _MOST_VALUES = 64, 2**19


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


@functools.cache
def _transform(edge: int) -> Tensor:
    return torch.kron(cosines.basis(edge), cosines.basis(edge)).T.float().contiguous()


def product(left: np.ndarray, right: np.ndarray | Tensor) -> np.ndarray:
    """A matrix product on torch's threads; NumPy's would wait for their cores."""
    with torch.autocast("cpu", enabled=False):
        return (torch.from_numpy(left) @ torch.as_tensor(right, device="cpu")).numpy()


def transformed(pixels: np.ndarray) -> np.ndarray:
    """The cosine coefficients of flattened float32 blocks. A flat block's are exactly 0."""
    return product(pixels - pixels[:, :1], _transform(math.isqrt(pixels.shape[1])))


def ranks(keys: np.ndarray) -> np.ndarray:
    """The order of `keys`. Ties are common in integer data, and rounding must not decide them."""
    return np.argsort(keys * (1 + np.linspace(0, 2e-3, len(keys))))
