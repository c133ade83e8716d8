"""Functions of one value that are applied to whole images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_PIECE = 2**18


def interpolate(values: Tensor, knots: np.ndarray, heights: np.ndarray) -> Tensor:
    """The broken line through rising `knots` and their `heights`, continued beyond its ends.

    >>> interpolate(torch.tensor([-1.0, 0.5, 3.0]), np.array([0, 1, 2.0]), np.array([0, 2, 3.0]))
    tensor([-2.,  1.,  4.])
    """
    starts, levels, slopes = (
        torch.tensor(part).to(values)
        for part in (knots, heights, np.diff(heights) / np.diff(knots))
    )
    flat = values.reshape(-1)
    index = torch.bucketize(flat.contiguous(), starts[1:-1], out_int32=True)
    start, level, slope = (part.index_select(0, index) for part in (starts, levels, slopes))
    return level.addcmul_(flat - start, slope).reshape(values.shape)


def in_pieces(function: Callable[[Tensor], Tensor], values: Tensor, out: Tensor) -> None:
    """Write a pointwise function into contiguous `out`, with temporaries that stay in cache."""
    for piece, target in zip(
        values.reshape(-1).split(_PIECE), out.view(-1).split(_PIECE), strict=True
    ):
        target.copy_(function(piece))
