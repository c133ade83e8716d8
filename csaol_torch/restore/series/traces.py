"""Damp the noise in the components' traces, but only between events."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.smoothing import blurred

_FAST_NOISE, _SLOW_NOISE = 46 / 81, 19 / 81  # of unit noise, on either side of the smoothing
_STEP = 4  # frames on either side of a step that show it
_EVENT = 2.5  # in σ; what stands out by one more stays wholly as it is
_LEAST_GAIN = 0.6  # of the fast part, so that events too weak to be seen keep most of their height


def denoised_traces(traces: Tensor) -> tuple[Tensor, Tensor]:
    """For (tiles, rank, T) under unit noise. Also the share of each trace's noise that is left.

    Smoothing in time costs onsets. So it spares the frames around a spike or a step, in one trace
    or in all together, and any trace whose signal is fast between those too.
    """
    if traces.shape[2] <= 2 * _STEP:
        return traces, torch.ones_like(traces[..., 0])
    fast = traces - blurred(traces, 3, 1)
    means = F.avg_pool1d(F.pad(traces, (_STEP, _STEP - 1), "reflect"), _STEP, 1)
    spikes = fast.square() / _FAST_NOISE
    steps = (means[..., _STEP:] - means[..., :-_STEP]).square_() * (_STEP / 2)
    rank = traces.any(2).sum(1).clamp(min=1).view(-1, 1, 1)
    scores = spikes.maximum(steps).sqrt_()
    for squares in spikes, steps:
        usual = squares.mean(2, keepdim=True).clamp_(min=1)
        scores = scores.maximum(_normal_score((squares / usual).sum(1, keepdim=True), rank))
    events = F.max_pool1d(scores.sub_(_EVENT).clamp_(0, 1), 5, 1, 2)
    quiet = (1 - events) / (1 - events).sum(2, keepdim=True).clamp(min=1e-6)
    of_fast, of_all = ((x * quiet).sum(2, keepdim=True) - 1 for x in (spikes, traces.square()))
    gains = events.maximum((of_fast / of_all.clamp(1e-6, 1)).clamp_(_LEAST_GAIN, 1))
    left = _SLOW_NOISE + gains * (1 - _SLOW_NOISE - _FAST_NOISE) + gains.square() * _FAST_NOISE
    return traces.addcmul(fast, gains - 1), left.mean(2)


def _normal_score(squares: Tensor, count: Tensor) -> Tensor:
    """Of a sum of so many squares of unit noise, after Wilson and Hilferty."""
    variance = 2 / (9 * count)
    return ((squares / count).pow(1 / 3) - 1 + variance) / variance.sqrt()
