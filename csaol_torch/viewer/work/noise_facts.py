"""The fitted noise, as sentences and as curves."""

import math
from typing import NamedTuple

import numpy as np
import torch

from ...core.tensors import as_float
from ...noise.family import Family
from ...noise.fitting import measured_levels
from ...noise.model import NoiseModel
from ...restore.pipeline.arrangement import Arrangement, Region
from ...restore.pipeline.plan import Plan
from ...restore.pipeline.series import sample_regions
from .sources import Source

_MOST_CHANNELS, _MOST_VALUES, _POINTS, _AVERAGED = 4, 2**18, 100, 16
_WORTH_A_WORD = 0.1  # of a correlation


class Curve(NamedTuple):
    """A channel's σ against its brightness: the `fitted` line and the `measured` points."""

    name: str
    fitted: tuple[np.ndarray, np.ndarray]
    measured: tuple[np.ndarray, np.ndarray]


class NoiseFacts(NamedTuple):
    text: str
    curves: list[Curve]


def facts_of(plan: Plan, source: Source, series: int, model_name: str | None) -> NoiseFacts:
    """`model_name` is the user's own, for a model that was not picked by its speed."""
    sample, names = plan.by_fitted_channel(_sample(source, plan.layout, series))
    noise, names = plan.noise, names or [f"channel {number + 1}" for number in range(len(sample))]
    if source.size("S") == len(sample) == 3:
        names = ["red", "green", "blue"]
    curves, lines = [], []
    for number, measured in enumerate(measured_levels(noise, sample)[:_MOST_CHANNELS]):
        law, values = noise.laws[number % len(noise.laws)], _brightnesses(sample[number])
        sigmas = law.deviation(values).numpy()
        curves.append(Curve(names[number], (values.numpy(), sigmas), measured))
        start = f"Noise in {names[number]}" if len(sample) > 1 else "Noise"
        lines.append(f"{start}: {_strength(law, sigmas)}.")
    lines += _remarks(noise)
    if steps := [words for step in plan.corrections if (words := step.words())]:
        lines.append(f"Steps: {', '.join(steps)}.")
    lines.append(f"Model: {model_name or plan.name}.")
    return NoiseFacts("\n".join(lines), curves)


def _sample(source: Source, layout: Arrangement, series: int) -> torch.Tensor:
    """(C, *space) from the middle of the parts that the noise was fitted on."""
    level = source.levels[0]
    parts = sample_regions(layout.sizes(level.shape)[1:])
    region: Region = layout.stored_region(level.shape, series, parts[len(parts) // 2])
    return layout.batched(as_float(level.read(region)))[0].real


def _brightnesses(channel: torch.Tensor) -> torch.Tensor:
    """Even steps from the dark to the bright parts. Single pixels are darker than any part."""
    values = channel.flatten().double()
    runs = values[: len(values) // _AVERAGED * _AVERAGED].view(-1, _AVERAGED).mean(1)
    dark, bright = _quantile(runs, 0.02), _quantile(values, 0.999)
    return torch.linspace(dark, bright, _POINTS, dtype=torch.float64, device="cpu")


def _quantile(values: torch.Tensor, share: float) -> float:
    values = values[:: len(values) // _MOST_VALUES + 1]
    values = values[values.isfinite()]
    return float(values.quantile(share)) if len(values) else 0.0


def _strength(law: Family, sigmas: np.ndarray) -> str:
    if law.noiseless:
        return "none was found"
    dark, bright = _rounded(sigmas[0]), _rounded(sigmas[-1])
    if dark == bright:
        return f"±{dark} at every brightness"
    text = f"from ±{dark} in the dark parts to ±{bright} in the bright ones"
    if law.photon:
        text += f", as if each photon added {_rounded(law.photon)} to a pixel"
    return text


def _remarks(noise: NoiseModel) -> list[str]:
    remarks = []
    if not noise.white and (shared := max(noise.correlations())) > _WORTH_A_WORD:
        remarks.append(f"Neighbouring pixels share part of it (correlation {shared:.2f}).")
    if bounds := sorted({end for pair in noise.limits for end in pair if math.isfinite(end)}):
        remarks.append(f"The values are cut off at {' and '.join(f'{end:g}' for end in bounds)}.")
    return remarks


def _rounded(value: float) -> str:
    """Two digits, without an exponent for ordinary counts."""
    return f"{float(f'{value:.2g}'):g}"
