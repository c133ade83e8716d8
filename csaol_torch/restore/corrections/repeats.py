"""Channels and slices that only repeat others are denoised once, since their noise repeats too."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...models.protocol import traits_of
from ...noise.copies import Copies
from ...noise.model import NoiseModel
from ..pipeline.arrangement import Region
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo
from .base import Correction

Sources = tuple[int, ...] | None
_CHANNELS = 1  # their axis in a piece


@dataclass(frozen=True)
class Repeats(Correction):
    """For the channels and each axis of space: which distinct slice each position shows.

    An axis without repeats has None. With a `single` image, only space can hold frames.
    """

    channels: Sources
    space: tuple[Sources, ...]
    single: bool = False

    name, generic = "repeats", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        """What repeats in every piece of the sample."""
        mapped = any(noise.sigma_map is not None for noise in series.noises)
        if not request.screens or request.has_init or mapped:
            return None
        any_channels = traits_of(request.model).channels in (None, 1)
        numbers = series.informative()
        found = []
        for number in numbers:
            found.append(_sources(series.sample[number], any_channels))
            if not any(found[-1]):
                return None
        channels, *space = (_common(options) for options in zip(*found, strict=True))
        for axis, size in enumerate(series.shape[2:]):
            if all(each[axis + 1] for each in found) and len(found[0][axis + 1] or ()) < size:
                space[axis] = _along(series, numbers[0], axis)
        return cls(channels, tuple(space), series.shape[0] == 1) if channels or any(space) else None

    def _present(self, piece: Piece) -> dict[int, Sequence[int]]:
        """By the axis of the piece: the distinct slice that each of its positions shows."""
        cuts = zip(self.space, piece.region[1:], strict=True)
        found = {axis: each[cut] for axis, (each, cut) in enumerate(cuts, 2) if each}
        if self.channels:
            found[_CHANNELS] = tuple(self.channels[channel] for channel in piece.channels)
        return dict(found)

    def apply(self, piece: Piece) -> Piece:
        values, valid = piece.values, piece.valid
        origin, channels = list(piece.origin), piece.channels
        for axis, sources in self._present(piece).items():
            distinct, firsts = np.unique(sources, return_index=True)
            index = torch.tensor(firsts, device=values.device)
            values = values.index_select(axis, index)
            valid = None if valid is None else valid.index_select(axis, index)
            if axis == _CHANNELS:
                channels = tuple(distinct.tolist())
            else:
                origin[axis - 1] = sources[0]
        return piece.but(values=values, valid=valid, origin=tuple(origin), channels=channels)

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        """Where a copy differs from its original after all, it comes back as it was."""
        shown = after.values
        for axis, sources in self._present(before).items():
            index = torch.tensor(np.unique(sources, return_inverse=True)[1], device=result.device)
            result, shown = result.index_select(axis, index), shown.index_select(axis, index)
        same = shown == before.values
        if after.valid is not None:
            same &= result.isfinite()
        return torch.where(same, result, before.values, out=result)

    def widened(self, halo: Halo) -> Halo:
        runs = [int(np.bincount(each).max()) if each else 1 for each in self.space]
        if self.single and self.space[0] and halo[0]:
            # Runs of distinct frames start anywhere among the stored ones, so they become a margin.
            halo = 0, halo[0], *halo[2:]
        return halo[0], *(width * run for width, run in zip(halo[1:], runs, strict=True))

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        pairs = zip((self.channels, *self.space), shape[1:], strict=True)
        return shape[0], *(max(each) + 1 if each else size for each, size in pairs)

    def region_before(self, region: Region) -> Region:
        cuts = [
            slice(*np.searchsorted(each, [cut.start, cut.stop]).tolist()) if each else cut
            for each, cut in zip(self.space, region[1:], strict=True)
        ]
        return region[0], *cuts

    def noise_after(self, noise: NoiseModel) -> NoiseModel:
        if not self.channels:
            return noise
        return noise.for_channels(np.unique(self.channels, return_index=True)[1].tolist())

    def noise_before(self, noise: NoiseModel) -> NoiseModel:
        if not self.channels:
            return noise
        if noise.mixing is None:
            identity = torch.eye(max(self.channels) + 1, dtype=torch.float64, device="cpu")
            noise = dataclasses.replace(noise, mixing=identity)
        return noise.for_channels(self.channels)

    def words(self) -> str:
        kinds = {"channels": self.channels, "slices": any(self.space)}
        return f"repeated {' and '.join(kind for kind, found in kinds.items() if found)}"

    def facts(self) -> dict[str, Any]:
        distinct = [each and max(each) + 1 for each in self.space]
        return {"channels": self.channels, "distinct_slices": distinct}


class RepeatedChannels(Repeats):
    """For a task whose physics ties neighbouring pixels, so that no slice may be left out."""

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        found = Repeats.planned(request, series) if series.shape[1] > 1 else None
        return cls(found.channels, (None,) * len(found.space)) if found and found.channels else None


def _sources(piece: Piece, channels: bool) -> list[Sources]:
    """For each axis of (C, *space)."""
    image = piece.values[0]
    found = Copies.of(image, channels).axes
    return [tuple(found[a][1].tolist()) if a in found else None for a in range(image.ndim)]


def _common(options: Sequence[Sources]) -> Sources:
    return options[0] if len(set(options)) == 1 else None


def _along(series: Series, number: int, axis: int) -> Sources:
    """From a piece of the sample that is drawn out to the whole length of this axis of space."""
    region = list(series.sample_regions[number])
    region[axis + 1] = slice(0, series.stored[axis + 2])
    return _sources(series.read(tuple(region)), False)[axis + 1]
