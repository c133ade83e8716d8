"""The spectrum estimator's features: the DCT energies of an image's blocks, flattest first."""

import functools
from typing import NamedTuple

import numpy as np

from ..core import cosines
from . import bins, blocks

# For each edge of a block, the shares of the blocks between which the energies are averaged.
_GROUPS = {8: (0, 0.03, 0.12, 0.35, 0.65, 0.9), 16: (0, 0.06, 0.25, 0.6)}
FLAT, USUAL = 1, 3  # the groups around the flattest tenth and the median
SHARES = np.diff([*_GROUPS[8][:-1], 1])  # the last group stands for the busiest blocks too
_QUANTILES = np.array([0.01, 0.05, 0.15, 0.35, 0.6, 0.85, 0.97])
FEWEST_BLOCKS = 12
_HIGHEST = 9.0  # a star may be any number of times brighter, and says no more for that


class BlockFeatures(NamedTuple):
    """Log-energies relative to `unit`, for one component of a variance-stabilised image.

    `spectra` is (groups, 7, 7): the mean energy in each frequency bin, for groups of blocks of
    growing texture. Noise is the same in all blocks and texture is not, which `quantiles` shows for
    each ring of frequencies. `others` has the count of blocks, their skewness and kurtosis, and the
    contrast. `small_step` is the lower quartile of the differences between neighbouring pixels.
    """

    unit: float
    spectra: np.ndarray
    quantiles: np.ndarray
    others: np.ndarray
    small_step: float

    @property
    def contrast(self) -> float:
        """The component's variance."""
        return self.unit * float(np.exp(2 * self.others[-1]))

    @property
    def block_count(self) -> float:
        """Of the blocks of 8 pixels, which overlap."""
        return 2000 * float(np.exp(self.others[0]))

    @property
    def kurtosis(self) -> float:
        """Of the steps between the pixels of flat blocks; 3 if they are Gaussian."""
        return 3 * (float(np.exp(self.others[2] / 3)) - 0.1)

    def energies(self, group: int) -> np.ndarray:
        """(7, 7): the mean energy in each frequency bin, for one group of blocks."""
        return self.unit * np.exp(self.spectra[group])


@functools.cache
def _shares() -> np.ndarray:
    return cosines.shares(2).numpy()


def power_of(spectrum: np.ndarray) -> float:
    """The variance of noise with this (7, 7) spectrum."""
    return float((spectrum * _shares()).sum())


@functools.cache
def _averages(edge: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From a block's energies to frequency bins and to rings, and which bins it has."""
    along = cosines.averages(edge).numpy()
    to_bins = np.kron(along, along)
    to_bins[0] = 0  # the block's mean
    present = to_bins.sum(1) > 0
    rings = (cosines.rings(2).numpy() @ to_bins)[1:]
    rings = rings[rings.any(1)]
    rings /= rings.sum(1, keepdims=True)
    return to_bins.T.astype(np.float32), rings.T.astype(np.float32).copy(), present


def gather(tiles: np.ndarray, clipped: np.ndarray | None) -> BlockFeatures | None:
    """From (tiles, h, w) in float32, without blocks that hold a NaN or many `clipped` values."""
    if min(tiles.shape[1:]) < max(_GROUPS):
        return None
    spectra, quantiles, present, others = [], [], [], []
    holed = bool(np.isnan(tiles.sum()))
    clipped = clipped if clipped is not None and clipped.any() else None
    for edge, groups in _GROUPS.items():
        pixels = blocks.windows(tiles, edge)
        usable = blocks.whole(pixels, holed)
        if clipped is not None:
            counts = blocks.windows(clipped, edge).sum(1)
            free = usable & (counts <= edge**2 // 16)
            if free.sum() < max(FEWEST_BLOCKS, usable.sum() / 20) < usable.sum():
                # All are clipped somewhat. Those that are so wholly would pass for noiseless.
                rank = max(FEWEST_BLOCKS, usable.sum() // 4)
                free = usable & (counts <= np.sort(counts[usable])[rank])
            usable = free if free.sum() >= FEWEST_BLOCKS else usable
        if usable.sum() < FEWEST_BLOCKS:
            return None
        pixels = pixels if usable.all() else pixels[usable]
        energies, (to_bins, to_rings, has) = np.square(blocks.transformed(pixels)), _averages(edge)
        rings = blocks.product(energies, to_rings)
        texture = energies[:, bins.LOW].sum(1) if edge == bins.EDGE else rings[:, :4].sum(1)
        order = blocks.ranks(texture)
        ends = np.ceil(np.array(groups) * len(order)).astype(int)
        members = np.zeros((len(ends) - 1, len(order)), np.float32)
        for row, start, stop in zip(
            members, ends, np.maximum(ends[1:], ends[:-1] + 1), strict=False
        ):
            row[order[start:stop]] = 1 / (stop - start)
        spectra.append(blocks.product(blocks.product(members, energies), to_bins))
        present.append(np.broadcast_to(has, spectra[-1].shape))
        quantiles.append(np.sort(rings.T)[:, (_QUANTILES * len(order)).astype(int)].ravel())
        if edge == bins.EDGE:
            others += [np.log(len(order) / 2000), *_shapes(pixels, order)]
            contrast = pixels[:: len(pixels) // 1000 + 1].astype(np.float64).var()
            steps = np.abs(np.diff(pixels[:: len(pixels) // 200 + 1].reshape(-1, edge))).ravel()
            small_step = float(np.partition(steps, len(steps) // 4)[len(steps) // 4])
            flat, usual = (float(energies[order[:end], 1:].mean()) for end in ends[3:5])
            unit = flat + 1e-4 * (usual or float(energies[:, 1:].mean()))
    if not unit > 0:
        return None

    def relative(energy: np.ndarray) -> np.ndarray:
        return np.log(energy / unit + 1e-3).clip(max=_HIGHEST)

    shown = relative(np.concatenate(spectra)) * np.concatenate(present)
    others.append(relative(contrast) / 2)
    return BlockFeatures(
        unit, shown.reshape(-1, cosines.CELLS, cosines.CELLS), relative(np.concatenate(quantiles)),
        np.array(others), small_step,
    )  # fmt: skip


@functools.cache
def _chi_squares() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1000, bins.EDGE**2), np.float32) ** 2


def unevenness(found: BlockFeatures, spectrum: np.ndarray) -> float:
    """How far the flattest third of the blocks differ in energy, over what this noise explains.

    It is about 1 if they hold noise alone, and more if the noise lies on a texture.
    """
    along, shares = cosines.averages(bins.EDGE).numpy(), _shares()
    members = (along > 0) / (along > 0).sum(0)
    energies = _chi_squares() * (members.T @ spectrum @ members).ravel()
    totals = energies[np.argsort(energies[:, bins.LOW].sum(1)), 1:].mean(1)
    flattest, _, third, _ = np.split(totals, [int(1000 * end) for end in _GROUPS[bins.EDGE][1:4]])
    low, _, high = found.unit * (np.exp(found.spectra[:3]) * shares).sum((1, 2))
    return float(min(high, 1.1 * third.mean()) / low * flattest.mean() / third.mean())


def _shapes(pixels: np.ndarray, order: np.ndarray) -> list[float]:
    """In flat blocks and in busier ones: the skewness of the values, and the steps' kurtosis."""
    found = []
    for part in np.split(order[: len(order) * 8 // 10], [len(order) * 3 // 10]):
        chosen = pixels[part[:: len(part) // 400 + 1]].reshape(-1, bins.EDGE, bins.EDGE)
        centred = _standard(chosen - chosen.mean((1, 2), keepdims=True))
        steps = [np.square(_standard(np.diff(chosen, axis=axis))).ravel() for axis in (1, 2)]
        found += [
            3 * abs((centred * centred * centred).mean()),
            3 * np.log(np.square(steps).mean() / 3 + 0.1),
        ]
    return found


def _standard(values: np.ndarray) -> np.ndarray:
    return values / np.sqrt(np.square(values).mean((1, 2), keepdims=True) + 1e-12)
