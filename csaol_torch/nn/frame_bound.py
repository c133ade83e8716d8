"""An upper bound on the norm of a weighted bank of filters and their mirror images."""

import math

import torch
from torch import Tensor

from ..kernels.constants import constant

_OVERSAMPLING = 16  # frequencies from 0 to π, for each degree of a power spectrum
_SHARPNESS = 500  # the p of the norm that stands for the maximum


def frame_bounds(filters: Tensor, weights: Tensor) -> Tensor:
    """For each row w of `weights`, a B with Σₖ wₖ(‖hₖ ⋆ x‖² + ‖h̃ₖ ⋆ x‖²) ≤ B‖x‖².

    h̃ is the mirror image of h, a filter of (filters, rows, columns). Such a bank treats an image's
    reflections alike, so the bound holds at every size with "symmetric" borders. It is the peak of
    the summed power spectra, raised by about 2%: a p-norm keeps it smooth in the weights, and the
    peak may lie between the sampled frequencies.
    """
    count, down, across = filters.shape
    waves = [constant(_waves, taps, like=filters) for taps in (down, across)]
    parts = (waves[0] @ filters @ waves[1].T).square().view(count, 2, down, 2, across)
    coarse = (weights @ parts.sum((1, 3)).flatten(1)).unflatten(1, (down, across))
    rows, columns = (constant(_interpolation, taps, like=filters) for taps in (down, across))
    power = (2 * rows @ coarse @ columns.T).flatten(1)
    # Values far below the peak add nothing, and their powers would be denormal and slow.
    relative = power / (peak := power.detach().amax(1, keepdim=True))
    norm = relative.clamp(min=0.9).log().mul(_SHARPNESS).logsumexp(1).div(_SHARPNESS).exp()
    return norm * peak[:, 0] / math.cos(math.pi / (2 * _OVERSAMPLING)) ** 2


def _nodes(taps: int) -> Tensor:
    """The frequencies that determine a power spectrum, which is a sum of `taps` cosines."""
    return (torch.arange(taps, dtype=torch.float64, device="cpu") + 0.5) * math.pi / taps


def _waves(taps: int) -> Tensor:
    phases = torch.outer(_nodes(taps), torch.arange(taps, device="cpu") - taps // 2)
    return torch.cat([phases.cos(), phases.sin()])


def _interpolation(taps: int) -> Tensor:
    count, degrees = _OVERSAMPLING * (taps - 1) + 1, torch.arange(taps, device="cpu")
    fine = torch.linspace(0, math.pi, count, dtype=torch.float64, device="cpu")
    return torch.outer(fine, degrees).cos() @ torch.outer(_nodes(taps), degrees).cos().inverse()
