"""Differences between the frames or bands of a series, which hold its noise and little else.

Each picture is regressed on all the others. That cancels what they share: a still scene, flicker,
slow change, a few spectra. The coefficients are learned on one half of the tiles and used on the
other, so they know nothing of the noise that they leave, however it is correlated in space.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..core import filling
from ..core.smoothing import blurred
from .family import Family

_TILES, _BLOCK = (32, 16, 8), 8  # pixels a side: for the spectrum, and for the level function
_VALUES = 2**19  # that the sample aims at, which bounds the time
_PIXELS, _FEWEST_PIXELS = 64, 4  # for each picture: what the regression aims at, and needs
_MEDIAN_SQUARE = 0.455  # of a standard normal value
_RAY = 3  # times the change that one value in a thousand has
TINY = 1e-300


class Blocks(NamedTuple):
    """For each picture and block: the `means`, and the `energies` of what is left at the finest
    scale. `textures` are each block's at coarser scales, whose noise is another."""

    means: Tensor
    energies: Tensor
    textures: Tensor


@dataclass(frozen=True)
class Differences:
    """The `tiles` of K pictures, (K, tiles, h, w), and what the regression has `left` of each.

    The variance of `left[k]` is the sum of the pictures' variances, weighted by `mixing[k]`.
    """

    tiles: Tensor
    left: Tensor
    mixing: Tensor

    @classmethod
    def of(cls, tiles: Tensor, *, one_scene: bool) -> Self:
        """Pictures of `one_scene` get coefficients that sum to zero, which cancel all of it."""
        tiles = _without_rays(tiles) if one_scene else tiles
        left, mixing = torch.empty_like(tiles), tiles.new_zeros(len(tiles), len(tiles))
        details = tiles - tiles.mean((2, 3), keepdim=True)
        for half in (0, 1):
            other = details[:, 1 - half :: 2].flatten(1)
            covariance = other @ other.T
            energies = covariance.diagonal()
            energies += 1e-9 * energies + (1e-12 * float(energies.max()) or 1)
            precision = covariance.inverse()
            if one_scene:
                sums = precision.sum(1)
                precision -= sums.outer(sums) / sums.sum()
            weights = precision / precision.diagonal()[:, None]
            left[:, half::2] = torch.tensordot(weights, details[:, half::2], 1)
            mixing += weights.square() / 2
        return cls(tiles, left, mixing)

    @functools.cached_property
    def blocks(self) -> Blocks:
        smooth = blurred(self.left.float(), 3, 2).square_()
        smooth /= smooth.mean((1, 2, 3), keepdim=True).clamp(min=1e-30)
        finest = filling.pooled(self.left.diff(dim=2).diff(dim=3).square_(), _BLOCK) / 4
        textures = block_means(smooth.mean(0, keepdim=True))[0]
        return Blocks(block_means(self.tiles), finest.flatten(1), textures)

    def bulk(self, law: Family) -> float:
        """The variance of `left` by its median over that by its mean, once it is smoothed. That is
        1 for noise, and less if things move or flash here and there."""
        variances = blurred(law.deviation(self.tiles.mean(0)).square(), 3, 2)
        left = self.left / self.mixing.sum(1).sqrt().view(-1, 1, 1, 1)
        scores = blurred(left, 3, 2).square_() / (variances + variances.mean() / 10 + TINY)
        return float(scores.median() / _MEDIAN_SQUARE / (scores.mean() + TINY))

    def repeated(self) -> float:
        """The share of the values, but for the lowest, that the next picture repeats exactly."""
        lit = self.tiles[:-1] > self.tiles.min()
        return float((lit & (self.tiles.diff(dim=0) == 0)).sum() / lit.sum().clamp(min=1))

    def scene(self) -> float:
        """The energy of the detail that all pictures share, over that in which they differ."""
        pair = self.tiles.mean(0), self.left[:: len(self.left) // 8 + 1]
        still, left = ((blurred(x, 3, 2) - blurred(x, 9, 2)).square().mean() for x in pair)
        return float(still * self.mixing.sum(1).mean() / (left + TINY))


def _without_rays(frames: Tensor) -> Tensor:
    """A cosmic ray would reach every frame through the regression."""
    usual = frames.median(0).values
    changes = frames - usual
    limit = _RAY * float(np.quantile(changes.abs().numpy(), 0.999))
    return changes.clamp_(-limit, limit).add_(usual) if limit else frames


def block_means(tiles: Tensor) -> Tensor:
    """(K, blocks), with the weights that the pixels have in `Blocks.energies`."""
    rows = tiles[:, :, 1:] + tiles[:, :, :-1]
    return filling.pooled(rows[..., 1:] + rows[..., :-1], _BLOCK).flatten(1) / 4


def tiles_of(stacks: Sequence[Tensor]) -> Tensor | None:
    """(K, tiles, h, w) in float64 from stacks (K, …, Y, X), or None if too few are without NaN.

    They are as large as the pictures and their holes allow.
    """
    found = (_tiles(stacks, edge) for edge in _TILES)
    return next((tiles for tiles in found if tiles is not None), None)


def _tiles(stacks: Sequence[Tensor], edge: int) -> Tensor | None:
    count = len(stacks[0])
    rows, columns = (min(edge, *(stack.shape[axis] for stack in stacks)) for axis in (-2, -1))
    if min(rows, columns) < 2:
        return None
    most = math.ceil(max(_VALUES / count, _PIXELS * count) / (rows * columns) / len(stacks))
    found: list[Tensor] = []
    for stack in stacks:
        planes = stack.reshape(count, -1, *stack.shape[-2:])
        starts = [
            np.linspace(0, size - n, round(size / n)).round().astype(int)
            for size, n in zip(planes.shape[1:], (1, rows, columns), strict=True)
        ]
        places = np.random.default_rng(0).permutation(list(itertools.product(*starts)))
        tiles = (planes[:, z, y : y + rows, x : x + columns] for z, y, x in places[: 8 * most])
        found += itertools.islice((tile for tile in tiles if tile.sum().isfinite()), most)
    if len(found) < 2 or len(found) * rows * columns < _FEWEST_PIXELS * count:
        return None
    return torch.stack(found, 1).cpu().double()
