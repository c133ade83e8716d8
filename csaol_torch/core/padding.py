"""Padding as an index map, which gives every mode an exact adjoint at any image size."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")


def margins(taps: int, dilation: int = 1) -> tuple[int, int]:
    """The samples added before and after an axis to keep its size; an odd one goes last."""
    overhang = (taps - 1) * dilation
    return overhang // 2, overhang - overhang // 2


def sources(positions: Tensor, size: int, mode: str) -> Tensor:
    """The sample of an axis of `size` that stands at each position, or −1 for a zero.

    >>> sources(torch.arange(-2, 5), 3, "reflect").tolist()
    [2, 1, 0, 1, 2, 1, 0]
    """
    if mode == "zeros":
        return torch.where((positions >= 0) & (positions < size), positions, -1)
    if mode == "replicate" or size == 1:
        return positions.clamp(0, size - 1)
    if mode == "circular":
        return positions % size
    repeated = int(mode == "symmetric")
    period = 2 * (size - 1 + repeated)
    wrapped = positions % period
    return torch.minimum(wrapped, period - repeated - wrapped)


def pad(images: Tensor, widths: Sequence[tuple[int, int]], mode: str) -> Tensor:
    """Extend the last `len(widths)` axes by (before, after) samples each."""
    flat = [width for pair in reversed(widths) for width in pair]
    if mode == "zeros":
        return F.pad(images, flat)
    if mode == "reflect" and _torch_reflects(images, len(widths), flat):
        return F.pad(images, flat, mode)
    for axis, (before, after) in enumerate(widths, images.ndim - len(widths)):
        if not before + after:
            continue
        index = _border(images.shape[axis], before, after, mode, images.device)
        border = images.index_select(axis, index)
        first, last = border.split([before, after], axis)
        images = torch.cat([first, images, last], axis)
    return images


def _torch_reflects(images: Tensor, axes: int, widths: list[int]) -> bool:
    """Whether torch's own padding serves; on a small image, the index map costs as much as Ω."""
    eager = images.is_cpu and not torch.compiler.is_compiling()
    return (
        eager
        and images.ndim == axes + 1
        and len(images) > 0
        and max(widths) < min(images.shape[1:])
    )


def pad_adjoint(padded: Tensor, widths: Sequence[tuple[int, int]], mode: str) -> Tensor:
    """The transpose of `pad`: add every margin back onto the samples it was copied from."""
    for axis, (before, after) in enumerate(widths, padded.ndim - len(widths)):
        size = padded.shape[axis] - before - after
        first, padded, last = padded.split([before, size, after], axis)
        if mode != "zeros" and before + after:
            index = _border(size, before, after, mode, padded.device)
            padded = padded.index_add(axis, index, torch.cat([first, last], axis))
    return padded


def _border(size: int, before: int, after: int, mode: str, device: torch.device) -> Tensor:
    count = torch.arange(before + after, device=device)
    return sources(torch.where(count < before, count - before, count - before + size), size, mode)
