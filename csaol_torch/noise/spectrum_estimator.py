"""A small neural network that estimates the noise power spectrum from `BlockFeatures`.

No fixed rule separates the two well: correlated noise and fine texture fill the same frequencies.
The weights are learned from simulated noise by `training/train_spectrum_estimator.py`.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from ..core import cosines
from .features import BlockFeatures

WEIGHTS = Path(__file__).with_name("spectrum_estimator.safetensors")


class Estimate(NamedTuple):
    """One component's spectrum, and the expected error of its logarithm."""

    spectrum: np.ndarray
    white: bool
    error: float


def inputs(found: Sequence[BlockFeatures], colour: bool, steepness: float) -> np.ndarray:
    """A row for each component. In colour, brightness and the opponents see each other's rings.

    `steepness` is the logarithm of the greatest σ over the least. Texture does not follow the
    brightness, so a steep noise level function speaks for noise.
    """
    rows = []
    for index, own in enumerate(found):
        partners = (found[:1] if index else found[1:]) if colour else []
        beside = [np.clip(p.quantiles + np.log(p.unit / own.unit), -9, 12) for p in partners]
        flags = colour, colour and index > 0, min(steepness, 3)
        context = np.mean(beside, 0) if beside else 0 * own.quantiles
        rows.append(
            np.concatenate([own.spectra.ravel(), own.quantiles, context, own.others, flags])
        )
    return np.stack(rows).astype(np.float32)


def predict(weights: Mapping[str, Tensor], rows: Tensor, dropout: float = 0.0) -> list[Tensor]:
    """The log-spectrum over the unit, its log-error, and white noise's log-level and odds."""
    hidden = F.linear(rows, weights["first"], weights["first_bias"])
    for name in ("second", "third"):
        active = F.dropout(F.gelu(hidden), dropout)
        hidden = hidden + F.linear(active, weights[name], weights[f"{name}_bias"])
    outputs = F.linear(F.gelu(hidden), weights["last"], weights["last_bias"])
    return list(outputs.split([cosines.CELLS**2, 1, 1, 1], 1))


@functools.cache
def _shipped() -> dict[str, Tensor]:
    return {name: tensor.double() for name, tensor in load_file(WEIGHTS).items()}


def read(found: Sequence[BlockFeatures], colour: bool, steepness: float) -> list[Estimate]:
    """Each component's noise power spectrum, as the shipped weights estimate it."""
    outputs = predict(_shipped(), torch.from_numpy(inputs(found, colour, steepness)).double())
    estimates = []
    for own, power, error, level, odds in zip(found, *(o.numpy() for o in outputs), strict=True):
        white = bool(odds[0] > 0)
        spectrum = own.unit * np.exp(np.full_like(power, level[0]) if white else power)
        estimates.append(Estimate(spectrum.reshape(cosines.CELLS, -1), white, math.exp(error[0])))
    return estimates
