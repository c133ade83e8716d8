"""An ensemble of small neural networks that estimates the noise from an image's `Features`.

No fixed rule tells noise from texture, print or points well, since they fill the same frequencies.
The networks are trained on simulated noise by `training/train_noise_estimator.py`: their estimates
to the true noise, and their shrinkage to the error of the denoised picture.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from ..core import cosines
from .features import Features

WEIGHTS = Path(__file__).with_name("estimator.safetensors")
CAUSES = ("texture", "pattern", "points", "grain")  # what in a picture may pass for noise
CANDIDATES = 4  # level functions among the statistics of a bin of brightness


class Estimate(NamedTuple):
    """Each is (…, components, n). Levels are log-variances over the pilot fit's; odds are logits.

    The noise has this (7 × 7) `spectrum`, or with the odds `white` this `level`. The picture's
    expected error is least if one of them is removed after adding its `shrinkage`, the level's
    first; `choice` are the odds that this is the level. `harm` are the odds that the picture then
    gets worse, `causes` those of each of `CAUSES`, and `varies` those that σ changes over the
    frame. `curve` corrects the level in each channel's bins of brightness, with these `errors`.
    """

    spectrum: Tensor
    level: Tensor
    white: Tensor
    shrinkage: Tensor
    choice: Tensor
    harm: Tensor
    varies: Tensor
    causes: Tensor
    curve: Tensor
    errors: Tensor

    def mean(self) -> Self:
        """Over the networks of an ensemble."""
        return type(self)(*(part.mean(0) for part in self))


def inputs(features: Features, shares: Tensor) -> Tensor:
    """A row for each component, which has these (…, components, channels) `shares` of the channels.

    In colour, the brightness and the opponents see each other's quantiles.
    """
    spectra, quantiles, steps, floors, shapes, log_units, bins = map(torch.as_tensor, features)
    own, flags = torch.cat([quantiles, floors], -1), spectra.new_zeros(*log_units.shape, 2)
    beside = torch.zeros_like(own)
    if log_units.shape[-1] == 3:
        partners = own.new_tensor([[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]])
        beside = (partners @ (own + log_units[..., None]) - log_units[..., None]).clamp(-9, 12)
        flags += own.new_tensor([[1, 0], [1, 1], [1, 1]])
    parts = spectra.flatten(-3), own, steps.flatten(-2), shapes, shares @ bins.flatten(-2)
    rows = torch.cat([*parts, beside, flags, log_units[..., None].clamp(-6, 6)], -1)
    return (3 * rows).asinh()  # what tells noise lies near 0, and a star is far from it


def predict(
    weights: Mapping[str, Tensor], rows: Tensor, features: Features, shares: Tensor
) -> Estimate:
    """Each estimate is a weighted mean of the features that could be it, plus a correction.

    The weights are one network's, or those of an ensemble along a first axis.
    """

    def layer(name: str, values: Tensor) -> Tensor:
        return values @ weights[name] + weights[f"{name}_bias"]

    spectra, quantiles, steps, floors, _, _, bins = map(torch.as_tensor, features)
    hidden = layer("first", rows)
    for name in ("second", "third"):
        hidden = hidden + layer(f"{name}_out", F.silu(layer(name, F.silu(hidden))))
    hidden = F.silu(hidden)
    groups = layer("groups", hidden).unflatten(-1, (-1, cosines.CELLS)).softmax(-2)
    in_ring = _in_ring()
    spectrum = (groups @ in_ring * spectra.flatten(-2)).sum(-2) + layer("spectrum", hidden)
    levels = torch.cat([quantiles, steps.flatten(-2), floors], -1)
    level = (layer("floors", hidden).softmax(-1) * levels).sum(-1, keepdim=True)
    offset, white, shrinkage, choice, harm, varies, causes = layer("last", hidden).split(
        [1, 1, 2, 1, 1, 1, len(CAUSES)], -1
    )

    of_channels, layout = shares.mT @ hidden, bins.shape[-3:-1]
    local = layer("bin", bins.flatten(-3, -2)).unflatten(-2, layout)
    local = F.silu(local + layer("context", of_channels).unsqueeze(-2)).flatten(-3, -2)
    local = layer("bin_last", F.silu(layer("bin_second", local)))
    curve, errors = local.unflatten(-2, layout).unbind(-1)
    gates = layer("curves", of_channels).softmax(-1)[..., None, :CANDIDATES]
    curve = curve + (gates * bins[..., :CANDIDATES]).sum(-1)
    counts = bins[..., -1].softmax(-1)
    curve = curve - (counts * curve).sum(-1, keepdim=True)
    level, errors = level + offset, errors.clamp(-5, 3).exp()
    return Estimate(spectrum, level, white, shrinkage, choice, harm, varies, causes, curve, errors)


@functools.cache
def _in_ring() -> Tensor:
    return (cosines.rings(2) > 0).float()


@functools.cache
def shipped() -> dict[str, Tensor]:
    return {name: tensor.float() for name, tensor in load_file(WEIGHTS).items()}


def estimate(features: Features, basis: np.ndarray) -> Estimate:
    """By each of the shipped networks, for the components that the rows of `basis` make."""
    shares = torch.from_numpy(basis**2).float()
    with torch.autocast("cpu", enabled=False):
        return predict(shipped(), inputs(features, shares), features, shares)
