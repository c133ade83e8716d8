"""A small learned layer that tells the noise's spectrum from the picture's in `Evidence`.

No fixed rule does: correlated noise and fine texture fill the same frequencies. The weights are
learned from simulated noise by `benchmarks/train_noise_reader.py`.
"""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from ..core import cosines
from .evidence import FLAT, USUAL, Evidence, unevenness

WEIGHTS = Path(__file__).with_name("reader.safetensors")
_MOST = 2.5
# Real sensors' noise stays within these bounds, and clean textures mostly do not.
_USUAL_ERROR, _FLAT_SHARE, _LOUD, _EVEN = 0.42, 1.15, 0.2, 0.97
# Factors on the σ of correlated noise, chosen on FMD, PolyU-Canon and held-out training pictures.
# In grey they follow the noise's share of a usual block. In colour they are for brightness and the
# opponents, whose blotches a camera's own smoothing hides.
_GREY_MARGINS, _COLOUR_MARGINS = ((0.7, 1.1), (0.85, 1.1)), (1.08, 1.4, 1.4)


class Reading(NamedTuple):
    """One component's spectrum, and the expected error of its logarithm.

    In doubt, texture is worth more than noise costs: `trust` is the factor that σ was lowered by.
    """

    spectrum: np.ndarray
    white: bool
    error: float
    trust: float
    margin: float


def inputs(found: Sequence[Evidence], colour: bool, steepness: float) -> np.ndarray:
    """A row for each component. In colour, brightness and the opponents see each other's rings.

    `steepness` is the logarithm of the greatest σ over the least: texture has no law, so a steep
    one speaks for noise.
    """
    rows = []
    for index, own in enumerate(found):
        partners = (found[:1] if index else found[1:]) if colour else []
        beside = [np.clip(p.quantiles + np.log(p.unit / own.unit), -9, 12) for p in partners]
        flags = colour, colour and index > 0, min(steepness, 3)
        context = np.mean(beside, 0) if beside else 0 * own.quantiles
        rows.append(np.concatenate([own.cells.ravel(), own.quantiles, context, own.others, flags]))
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


def read(found: Sequence[Evidence], colour: bool, steepness: float) -> list[Reading]:
    outputs = predict(_shipped(), torch.from_numpy(inputs(found, colour, steepness)).double())
    readings: list[Reading] = []
    for own, power, error, level, odds in zip(found, *(o.numpy() for o in outputs), strict=True):
        white = bool(odds[0] > 0)
        power = np.exp(np.full_like(power, level[0]) if white else power) * own.unit
        # Whatever the layer says, the noise is no stronger than all the detail of a usual block.
        shares, usual = cosines.shares(2).numpy(), own.unit * np.exp(own.cells[USUAL])
        power *= min(1, _MOST * (usual * shares).sum() / (power @ shares.ravel()))
        trust = min(1.0, np.exp(2.2 * (_USUAL_ERROR - np.exp(error[0]))))
        if not white:  # its shape can be checked only where it is about all that there is
            flat = own.unit * (np.exp(own.cells[FLAT]) * shares).sum()
            trust *= min(1, power @ shares.ravel() / flat / _FLAT_SHARE)
            if power @ shares.ravel() > _LOUD * own.contrast:  # it may be the picture itself
                uneven = unevenness(own, power.reshape(cosines.CELLS, -1))
                trust *= min(1, _EVEN / uneven) ** 2
        trust = readings[0].trust if colour and readings else max(float(trust), 0.2)
        spectrum = power.reshape(cosines.CELLS, -1) * trust**2
        share = (spectrum * shares).sum() / (usual * shares).sum()
        margin = _COLOUR_MARGINS[len(readings)] if colour else np.interp(share, *_GREY_MARGINS)
        readings.append(Reading(spectrum, white, float(np.exp(error[0])), trust, float(margin)))
    return readings
