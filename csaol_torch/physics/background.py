"""A lower bound on a blurred scene: the background on which its bright sources stand.

A blur removes the frequencies that would say whether a bright point has a dark ring around it, so
a deconvolution that is free to draw one does. Astronomers forbid values below the sky. This finds
that bound from the data, locally, and gives way where the data have no such background.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import padding

_CELLS = {1: (8,), 2: (4, 4), 3: (2, 4, 4)}  # their means have little noise, and keep thin lines
_SAMPLES = 3  # cells to each side along an axis, among which the background is sought
_BACKGROUND = 1 / 3  # its quantile; sources may cover the rest of the window
_CHANCE = 2.5  # standard errors, by which noise alone lowers the darkest of a window's cells
# The bound lies this many times the darkest cell's depth below the background, and more as that
# depth or σ nears the brightest cell's height. So in a texture or in noise it never binds.
_DEPTHS, _DEPTHS_AT_EQUAL_HEIGHT = 1.5, 30.0


def lower_bound(values: Tensor, radii: Sequence[int], sigma: Tensor) -> Tensor:
    """For each pixel of a batch, from the window with these `radii` around it, under noise of
    the level `sigma`."""
    edges = [min(pair) for pair in zip(_CELLS[len(radii)], values.shape[2:], strict=True)]
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(radii) - 1]
    darkest = brightest = background = pool(values, edges, ceil_mode=True)
    for axis, (radius, edge) in enumerate(zip(radii, edges, strict=True), 2):
        step = math.ceil(radius / edge / _SAMPLES) or 1
        darkest = _windows(darkest, axis, step * _SAMPLES).amin(-1)
        brightest = _windows(brightest, axis, step * _SAMPLES).amax(-1)
        samples = _windows(background, axis, step * _SAMPLES)[..., ::step]
        background = samples.sort(-1).values[..., round(_BACKGROUND * 2 * _SAMPLES)]
    depth, height = background - darkest, brightest - background
    scatter = depth.maximum(sigma)
    depth = (depth - _CHANCE * sigma / math.prod(edges) ** 0.5).clamp(min=0)
    ratio = (scatter / height).nan_to_num(0, 1).clamp(max=1)
    bound = background - _DEPTHS * depth - _DEPTHS_AT_EQUAL_HEIGHT * ratio * scatter
    for axis, edge in enumerate(edges, 2):
        bound = bound.repeat_interleave(edge, axis).narrow(axis, 0, values.shape[axis])
    return bound


def _windows(cells: Tensor, axis: int, radius: int) -> Tensor:
    """The neighbours along this axis, as a new last one. The borders are mirrored."""
    size = cells.shape[axis]
    places = torch.arange(-radius, size + radius, device=cells.device)
    wide = cells.index_select(axis, padding.sources(places, size, "symmetric"))
    return wide.unfold(axis, 2 * radius + 1, 1)
