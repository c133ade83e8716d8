"""Compare registered frames: how long their detail lasts, and which of them are outliers."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...core import filling
from ...core.smoothing import blurred
from .details import Details

ALL = 0  # as a span: the detail lasts through the whole group
# A span, the lag in frames that tests whether it is too long, and by what share such frames
# may differ more than neighbours do. Beyond that a shorter span gave more.
_SPANS = (ALL, 8, 0.25), (4, 4, 0.35), (2, 2, 0.6)
_LEVEL_ERROR = 0.1  # the relative error that the noise's variance may have
_IN_COMMON = 0.7  # of a frame's detail; with little over half, the mean did harm
_PATCH = 8  # pixels whose brightness may change together


class Aligned(NamedTuple):
    """`frames` (T, C, *space) lie on each other. `inside` (T, 1, *space) is 0 past one's edge."""

    frames: Tensor
    inside: Tensor

    def mean(self) -> Tensor:
        return (self.frames * self.inside).sum(0) / self.inside.sum(0).clamp(min=1e-6)


def span_of(aligned: Aligned) -> int:
    """Over how many frames a mean is worth taking. 1 is none."""
    mean = aligned.mean()[None]
    # Detail that only brightens or fades is still the mean's.
    shared = filling.pooled(aligned.frames * aligned.inside * mean, _PATCH)
    gains = shared / filling.pooled(aligned.inside * mean.square(), _PATCH).clamp(min=1e-30)
    changes = aligned.frames - filling.enlarged(gains.clamp(0, 4), _PATCH, mean.shape[2:]) * mean
    # A broad change costs a frame little, so it is the fine detail that has to last.
    changes -= blurred(changes, 3, mean.ndim - 2)

    def difference(lag: int) -> float:
        both = aligned.inside[lag:] * aligned.inside[:-lag]
        squares = (changes[lag:] - changes[:-lag]).square_().mul_(both).sum()
        return float(squares / both.sum().clamp(min=1)) / 2

    least = difference(1)
    for span, lag, most in _SPANS:
        if difference(min(lag, len(changes) - 1)) - least <= most * least:
            return span
    return 1


def have_in_common(aligned: Aligned, details: Details) -> bool:
    """Whether neighbouring frames share their detail. All together show it where one is too faint.

    Without any detail there is nothing to gain from them.
    """
    frames, inside = aligned
    both = inside[1:] * inside[:-1]
    pixels = float(both.sum().clamp(min=1))
    shared = float((frames[1:] * frames[:-1] * both).sum()) / pixels
    own = float((frames[1:].square() * both).sum()) / pixels - details.noise
    chance = details.noise * math.sqrt(details.grain / frames.shape[1] / pixels)
    return shared > 2 * chance and shared > _IN_COMMON * (own - 2 * _LEVEL_ERROR * details.noise)


def misfits(aligned: Aligned, details: Details, span: int) -> Tensor:
    """The share of each frame's detail that the other frames of a span surely do not explain."""
    frames, inside = aligned
    distances = torch.arange(len(frames), device=frames.device)
    distances = (distances[:, None] - distances).abs()
    partners = ((distances > 0) & (distances <= (span // 2 or len(frames)))).to(frames)
    counts = torch.tensordot(partners, inside, 1)
    others = torch.tensordot(partners, frames * inside, 1) / counts.clamp(min=1)
    shared = inside * (counts >= 1)

    def total(values: Tensor) -> Tensor:
        return (values * shared).flatten(1).sum(1).double().cpu()

    pixels = total(torch.ones_like(shared)).clamp(min=1)
    own = total(frames.square()) - details.noise * pixels
    noise = details.noise * total(1 + 1 / counts.clamp(min=1))
    # What chance, and an error in the noise's level, could add to the differences.
    allowance = 3 * (2 * details.grain / frames.shape[1] / pixels).sqrt() + _LEVEL_ERROR
    unexplained = total((frames - others).square()) - noise * (1 + allowance)
    return unexplained.clamp(min=0) / own.clamp(min=_LEVEL_ERROR * noise + 1e-30)


def temporal_change(details: Details) -> float:
    """The share of the detail that changes from one frame to the next, as the frames lie."""
    channels = details.frames.shape[1]
    change = channels * details.frames.diff(dim=0).square_().flatten(1).mean(1).median() / 2
    energy = channels * details.frames.square().mean()
    if energy <= 1.5 * details.noise:  # too faint to tell
        return 1.0
    return float((change - details.noise) / (energy - details.noise))
