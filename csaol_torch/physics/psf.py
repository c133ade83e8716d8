"""Point spread functions as they are measured."""

import warnings

import torch
from torch import Tensor


def without_offset(kernel: Tensor) -> Tensor:
    """A camera adds a level to a bead's picture, which as part of a blur would be a wide haze.

    It shows as a plateau: the border is as bright as most of the kernel, and the peak far brighter.
    """
    long = [axis for axis, size in enumerate(kernel.shape) if size >= 7]
    if kernel.is_complex() or not long or not kernel.isfinite().all():
        return kernel
    border = torch.cat([kernel.select(axis, end).flatten() for axis in long for end in (0, -1)])
    level = border.median()
    noise = 1.48 * (border - level).abs().median()
    height = kernel.max() - level
    flat = kernel.median() - level <= noise + 0.01 * torch.minimum(level, height) + 2e-3 * height
    heavy = level * kernel.numel() > 0.1 * kernel.sum() > 0
    if not (flat and heavy and level > 2 * noise and height > 10 * noise + 0.1 * level):
        return kernel
    warnings.warn(f"an offset of {level:.4g} was taken off the kernel", stacklevel=3)
    kernel = kernel - level
    return torch.where(kernel > 3 * noise, kernel, 0)
