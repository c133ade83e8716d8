"""What the noise estimator should answer for an example, and what a wrong answer would cost."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from csaol_torch.core import cosines
from csaol_torch.noise import blocks
from csaol_torch.noise.blocks import EDGE, WIDE_EDGE, Blocks
from csaol_torch.noise.clipping import UNCLIPPED
from csaol_torch.noise.copies import Copies
from csaol_torch.noise.estimator import CAUSES
from csaol_torch.noise.features import rotated, survey
from csaol_torch.noise.level_functions import fit_pilot
from csaol_torch.noise.pixels import without_fill

FLOOR = 4e-3  # of the noise's power; what lies below it changes no picture
RESOLVED = np.array([0, 2, 3, 4, 5, 6])  # the frequency bins along an axis that a small block has
DETAIL_GROUPS = np.array([0, 0.15, 0.35, 0.55, 0.72, 0.85, 0.94, 0.985, 1])  # shares of the blocks
_BLOCK_MEAN = np.full(EDGE**2, EDGE**-2, "f4")


class Labels(NamedTuple):
    """For each component. Energies are logarithms, over the pilot fit's variance and the unit.

    `spectrum`, `white` and `curve` are the true `Estimate`. `detail` is (6 × 6, groups): the clean
    picture's energy in each frequency bin, sorted over the blocks. An error below `rounding`, that
    of 256 levels, does not count. `spread` is the factor by which σ varies over the frame.
    """

    spectrum: np.ndarray
    white: np.ndarray
    curve: np.ndarray
    detail: np.ndarray
    rounding: np.ndarray
    spread: np.ndarray
    cause: np.ndarray


def labelled(example):
    """The features, as the fit would see them, and the labels; None if it would not get so far."""
    images = torch.from_numpy(np.concatenate([example.noisy, example.clean, example.noise]))
    count = len(example.noisy)
    images = Copies.of(images[:count], channels=False).reduced(images)
    noisy = images[:count]
    valid = without_fill(noisy[None], noisy.isfinite()[None])[0]
    tiles = blocks.tiles_of([images], [None if valid.all() else valid.repeat(3, 1, 1)])
    tiles, clean, noise = np.split(tiles, 3)
    if (
        not (pilot := fit_pilot(tiles))
        or None in pilot.binned
        or not (seen := survey(tiles, pilot))
    ):
        return None
    rounding = (min(np.ptp(example.clean), 1) / 255) ** 2 / 12
    if not (rounding := rounding + 1e-4 * example.noise.var()):
        return None

    members = np.stack([each.members for each in pilot.binned])
    small = sliding_window_view(noise.astype("f4"), (EDGE, EDGE), (2, 3))[:, *pilot.sample.places]
    small = small.reshape(count, -1, EDGE**2)
    variances = np.einsum("cbn,cbn->cb", small, small) / EDGE**2 - (small @ _BLOCK_MEAN) ** 2
    variances = (variances.clip(min=0) + rounding / 10) / pilot.variances(pilot.sample.means)
    curve, weights = (
        np.log(members @ variances[..., None])[..., 0],
        [b.bins.counts for b in pilot.binned],
    )
    curve -= np.average(curve, 1, weights, keepdims=True)
    centres = (members @ pilot.sample.means[..., None])[..., 0]

    def scales(means):
        corrections = np.stack(list(map(np.interp, means, centres, curve)))
        return (pilot.variances(means) * np.exp(corrections)) ** -0.5

    def energies(values, like, edge, most):
        chosen = blocks.some(np.arange(like.means.shape[1]), most)
        own = Blocks.at(values, like.places[:, chosen], edge, [UNCLIPPED] * count)
        own.coefficients[..., 0] = edge * own.means / own.units[:, None]
        factors = own.units[:, None] * scales(like.means[:, chosen])
        squares = np.square(rotated(own.coefficients, factors, seen.basis, np.arange(len(chosen))))
        return blocks.product(squares, _to_bins(edge))

    rounding = rounding * np.exp(2 * np.log(scales(pilot.sample.means)).mean())
    spectrum = energies(noise, seen.wide, WIDE_EDGE, 160).mean(1)
    power = spectrum @ cosines.shares(2).numpy().reshape(-1, 1)
    spectrum = 0 * spectrum + power if example.white else spectrum + FLOOR * power.mean()
    detail = _detail(energies(clean - np.nanmean(clean), pilot.sample, EDGE, 300))
    units, each = seen.features.log_units[:, None], np.ones((count, 1))
    labels = Labels(
        np.log(spectrum + rounding / 10) - units,
        each * example.white,
        curve,
        np.log(detail + rounding / 1000) - units[..., None],
        np.log(rounding) - units,
        each * example.spread,
        each * CAUSES.index(example.cause),
    )
    return (seen.features, labels) if all(np.isfinite(part).all() for part in labels) else None


@functools.cache
def _to_bins(edge):
    return np.kron(*[cosines.averages(edge).numpy()] * 2).T.astype("f4")


def _detail(energies):
    """From (components, blocks, 7 × 7). The blocks' means stand for a picture's coarsest detail."""
    energies = energies.swapaxes(1, 2)[:, np.add.outer(7 * RESOLVED, RESOLVED).ravel()]
    energies[:, 0] = 10 * (energies[:, 1] + energies[:, len(RESOLVED)])
    energies.sort()
    starts = (DETAIL_GROUPS * energies.shape[2]).astype(int)
    return np.add.reduceat(energies, starts[:-1], 2) / np.diff(starts).clip(min=1)


_TO_RESOLVED = torch.eye(7)[[0, 0, 1, 2, 3, 4, 5]][:, :6] * cosines.shares(1).float()[:, None]
_BIN_SHARES = torch.kron(*[_TO_RESOLVED.sum(0)] * 2)
_TO_RESOLVED = torch.kron(*[_TO_RESOLVED / _TO_RESOLVED.sum(0)] * 2)
_WEIGHTS = _BIN_SHARES[:, None] * torch.from_numpy(np.diff(DETAIL_GROUPS)).float()


def squared_errors(removed: Tensor, labels: Labels) -> tuple[Tensor, Tensor]:
    """Of each component, before and after a denoiser is told the log-spectrum `removed`.

    The denoiser is modelled as power subtraction with an oracle for the local energy. Its error is
    least if it is told the true noise.
    """
    noise, told = ((each.exp() @ _TO_RESOLVED)[..., None] for each in (labels.spectrum, removed))
    detail, rounding = labels.detail.exp(), labels.rounding.exp()[..., 0]
    lost = (told / (detail + noise)).clamp(max=1)
    after = lost.square() * detail + (1 - lost).square() * noise
    return noise[..., 0] @ _BIN_SHARES + rounding, (after * _WEIGHTS).sum((-2, -1)) + rounding
