"""Scores on held-out images: a merit to choose weights by, and a figure in dB if there is one."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Metric = Literal["gain", "sure", "targets", "noisy targets"]

_SIGNIFICANT = 2.0  # standard errors; a smaller estimate may as well be zero, or infinitely many dB


class Score(NamedTuple):
    """A higher `merit` is better. `decibels` is None where the data support no figure."""

    merit: float
    decibels: float | None


def measured_score(ratios: Sequence[Tensor]) -> Score:
    """The mean in dB of each image's squared error after denoising over that before."""
    if not ratios:
        return Score(0.0, None)
    decibels = -10 * float(torch.stack(list(ratios)).cpu().double().log10().mean())
    return Score(decibels, decibels if math.isfinite(decibels) else None)


def estimated_score(risks: Sequence[Tensor], pixels: Sequence[int]) -> Score:
    """From unbiased estimates of each image's squared error in σ², which may be negative.

    They rank weights at any sign, but have a logarithm only where they stand clear of zero. Each
    takes off the noise's expected power, from which the mean over n pixels strays by √(2 / n).
    """
    risk = sum(float(each) * count for each, count in zip(risks, pixels, strict=True)) / sum(pixels)
    clear = risk > _SIGNIFICANT * math.sqrt(2 / sum(pixels))
    return Score(-risk, -10 * math.log10(risk) if clear else None)


def described(metric: Metric, decibels: float | None) -> str:
    """What a validation found, as a clause for the user."""
    if decibels is None:
        return (
            "the gain cannot be measured, since the error on held-out data is lost in its "
            "uncertainty (too few pixels, or an overstated noise level)"
        )
    return {
        "gain": f"{decibels:.2f} dB gained on held-out data",
        "sure": f"{decibels:.2f} dB gained on held-out data, by Stein's estimate",
        "targets": f"{decibels:.2f} dB gained on held-out data, against the targets",
        "noisy targets": f"{decibels:.2f} dB closer to the noisy held-out targets (the limit "
        "is 3 dB for equal noise); the gain itself cannot be measured without clean ones",
    }[metric]
