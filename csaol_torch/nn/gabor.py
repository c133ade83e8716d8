"""The filters that a `RidgePrior` starts from."""

import math

import torch
from torch import Tensor

from .operator import AnalysisOperator

_TAPS = 11
# For each ring of the spectrum: its frequency in radians a pixel, its orientations within a
# quadrant, and the standard deviation of the window along the crests, in pixels. The short ones
# are little more than differences of neighbours.
_RINGS = (0.5, 2, 2.4), (1.0, 5, 2.4), (1.7, 9, 2.4), (2.7, 13, 2.4), (1.7, 3, 0.7)
_WIDEST = 2.6  # pixels: the window across the crests
_RADIANS = 2.3  # of the wave within that window's standard deviation


def gabor_operator() -> AnalysisOperator:
    """32 dense Gabor filters, whose even and odd parts are in quadrature."""
    with torch.device("cpu"):
        filters = torch.cat([_ring(*ring) for ring in _RINGS]).flatten(1)
    op = AnalysisOperator.from_factors(
        [filters / filters.norm(dim=1, keepdim=True)], patch_shape=(_TAPS, _TAPS)
    )
    return op.to(torch.get_default_device())


def _ring(frequency: float, count: int, length: float) -> Tensor:
    angle = ((torch.arange(count) + 0.5) * math.pi / (2 * count)).view(-1, 1, 1)
    offsets = torch.arange(_TAPS) - _TAPS // 2
    across = offsets[:, None] * angle.cos() + offsets * angle.sin()
    along = offsets * angle.cos() - offsets[:, None] * angle.sin()
    # The outer rings bulge into the corners of the spectrum.
    bulge = torch.maximum(angle.cos(), angle.sin()) ** -((frequency / math.pi) ** 2)
    width = (_RADIANS / (frequency * bulge)).clamp(max=min(_WIDEST, length))
    window = (-(across / width).square() / 2 - (along / length).square() / 2).exp()
    wave = (frequency * bulge * across - math.pi / 4).cos()
    return window * (
        wave - (window * wave).sum((1, 2), keepdim=True) / window.sum((1, 2), keepdim=True)
    )
