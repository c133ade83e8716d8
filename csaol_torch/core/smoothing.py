"""A blur that is the same at every pixel, so that the parts of an image agree with the whole."""

import torch
from torch import Tensor


def blurred(values: Tensor, width: int, dims: int) -> Tensor:
    """Two running means of an odd `width`, along each of the last `dims` axes.

    >>> blurred(torch.tensor([0.0, 0, 0, 9, 0, 0, 0]), 3, 1).round().tolist()
    [0.0, 1.0, 2.0, 3.0, 2.0, 1.0, 0.0]
    """
    for axis in range(-dims, 0):
        values = _mirrored(values, axis, width - 1)
        for _ in range(2):
            values = _running_sum(values, axis, width)
    return values.div_(width ** (2 * dims))


def _mirrored(values: Tensor, axis: int, margin: int) -> Tensor:
    size = values.shape[axis]
    if margin <= size:
        before, after = (values.narrow(axis, n, margin).flip(axis) for n in (0, size - margin))
        return torch.cat([before, values, after], axis)
    folded = torch.arange(-margin, size + margin, device=values.device) % (2 * size)
    return values.index_select(axis, torch.minimum(folded, 2 * size - 1 - folded))


def _running_sum(values: Tensor, axis: int, width: int) -> Tensor:
    """Sums of 1, 2, 4, … values are added up as the binary digits of `width` say."""
    size, done = values.shape[axis] - width + 1, 1
    total = values.narrow(axis, 0, size)
    for digit in range(1, width.bit_length()):
        half = 2 ** (digit - 1)
        length = values.shape[axis] - half
        values = values.narrow(axis, 0, length) + values.narrow(axis, half, length)
        if width >> digit & 1:
            total = total + values.narrow(axis, done, size)
            done += 2 * half
    return total
