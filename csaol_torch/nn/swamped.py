"""Images that their noise swamps, as in a diffusion sampler's first steps.

All that is left to find is then wider than a network's reach, so a Wiener filter takes over. That
filter sees the whole image, and shrinks a faint region's flux. So only a user's own call gets it.
"""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar

import torch
from torch import Tensor

from ..core import cosines
from ..kernels import ops
from .reuse import may_read

_SWAMPED, _CLEAR = 0.5, 0.8  # the span of a network's result, in σ; between them, the two blend
_POOLING = 4  # pixels a side; a network leaves a few spikes in pure noise
_DEVIATIONS = 3  # standard deviations of a result that its span has at least
_SCORING_STEPS = 8
_DOUBT = 0.5  # standard errors that are taken off the height, lest noise pass for a signal
_TINY = 1e-30
_local = ContextVar("local", default=False)


def locally() -> contextlib.AbstractContextManager[None]:
    """Within this block, a network's result depends only on the pixels within its reach."""
    return contextlib.nullcontext() if torch.compiler.is_compiling() else _marked()


@contextlib.contextmanager
def _marked() -> Iterator[None]:
    token = _local.set(True)
    try:
        yield
    finally:
        _local.reset(token)


def removed_if_swamped(y: Tensor, removed: Tensor) -> Tensor:
    """What to remove from pictures or volumes y, which are in σ, given a network's answer."""
    if not may_read(y, removed) or _local.get() or not y.numel():
        return removed
    coarse = ops.pooled(found := y - removed, _POOLING).flatten(2)
    deviation = torch.linalg.vector_norm(found.flatten(2), dim=2) / math.sqrt(y[0, 0].numel())
    span = torch.maximum(coarse.amax(2) - coarse.amin(2), _DEVIATIONS * deviation)
    span = span.amax(1).view(-1, *[1] * (y.ndim - 1))
    share = ((_CLEAR - span) / (_CLEAR - _SWAMPED)).clamp(0, 1)
    if not (share > 0).any():
        return removed
    colours = cosines.basis(y.shape[1]).to(y)
    filtered = _wiener(torch.einsum("kc,bc...->bk...", colours, y))
    return removed.lerp(y - torch.einsum("kc,bk...->bc...", colours, filtered), share)


def _wiener(y: Tensor) -> Tensor:
    """For white noise of level 1, and a power that falls as 1/f² from a height that fits y."""
    sizes, axes = y.shape[2:], tuple(range(2, y.ndim))
    squared_frequency, noise = y.new_zeros(()), y.new_ones(())
    for axis, size in enumerate(sizes, 2):
        y = torch.cat([y, y.flip(axis)], axis)
        along = torch.fft.fftfreq(2 * size, 1 / (2 * max(sizes)), dtype=y.dtype, device=y.device)
        squared_frequency = squared_frequency[..., None] + along.square()
        noise = noise[..., None] * (1 + (along == 0))  # the mirror image doubles what is constant
    shape = torch.where(squared_frequency > 0, squared_frequency.reciprocal(), 0)
    spectrum = torch.fft.fftn(y, dim=axes, norm="ortho")
    excess = spectrum.real.square() + spectrum.imag.square() - noise
    height = y.new_ones([1] * y.ndim)
    for _ in range(_SCORING_STEPS):  # Fisher's scoring
        weights = shape / (height * shape + 1).square()
        information = (weights * shape * noise).sum(axes, keepdim=True).clamp(min=_TINY)
        height = ((weights * excess).sum(axes, keepdim=True) / information).clamp(min=0)
    standard_error = (2 ** (len(sizes) + 1) / information).sqrt()
    height = (height - _DOUBT * standard_error).clamp(min=0)
    gains = torch.where(squared_frequency > 0, 1 - 1 / (height * shape + 1), 1)
    filtered = torch.fft.ifftn(spectrum * gains, dim=axes, norm="ortho")
    return filtered.real[(..., *map(slice, sizes))]
