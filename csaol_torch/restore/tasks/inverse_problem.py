"""What deconvolution, inpainting and upscaling share: their statistics, and their tiles."""

import dataclasses
import itertools
import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ...core import filling
from ...core.progress import ProgressCallback, subinterval
from ...core.tensors import by_parts, principal_phase
from ...models.protocol import Denoiser, traits_of
from ...models.tiling import GRID, Tiles, Window, tiles, window
from ...noise.model import NoiseModel
from ...physics.likelihood import counts_photons
from ..inverse.options import Prior, SolverOptions
from ..inverse.splitting import is_reconstructor
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo, Step
from ..pipeline.task import Task

_TILE_VALUES = 2**22  # for each axis of space


class Statistics(NamedTuple):
    """Of a whole series, so that its tiles agree: (images, C, 1, …), or one row for all images.

    They are the `mean`, the standard deviation `spread`, the noise's mean level `sigma`, the
    `least` and the `most` value, and a complex image's principal `phase`, or else 1.
    """

    mean: Tensor
    spread: Tensor
    sigma: Tensor
    least: Tensor
    most: Tensor
    phase: Tensor

    @classmethod
    def of(cls, sample: Sequence[Piece], noises: Sequence[NoiseModel], model: Denoiser) -> Self:
        rows: list[list[Any]] = []
        for channel in range(len(sample[0].channels)):
            values = torch.cat([piece.with_nan()[:, channel].flatten() for piece in sample])
            values = values[values.isfinite()]
            values = values if len(values) else values.new_zeros(1)
            some = values.real[:: len(values) // 2**14 + 1]
            sigmas = [_mean_level(noise, channel, some) for noise in noises]
            phase = (
                principal_phase(values[None, None])[0, 0, 0]
                if values.is_complex()
                else values.new_ones(())
            )
            rows.append(
                [values.mean(), values.var(correction=0), sigmas, *values.real.aminmax(), phase]
            )
        shape = -1, len(rows), *[1] * (sample[0].values.ndim - 2)
        mean, variance, sigma, *others = zip(*rows, strict=True)
        variances = torch.stack(variance)
        if traits_of(model).channels != 1:
            variances = variances.mean().expand_as(variances)
        found = (
            torch.stack(mean),
            variances.sqrt(),
            variances.new_tensor(sigma).T,
            *map(torch.stack, others),
        )
        return cls(*(each.reshape(shape).cpu() for each in found))


def _mean_level(noise: NoiseModel, channel: int, values: Tensor) -> float:
    own = noise.for_channels([channel])
    factor = 1 if own.sigma_map is None else own.sigma_map.double().square().mean().sqrt()
    return float(own.laws[0].deviation(values.cpu().double()).square().mean().sqrt() * factor)


@dataclass(frozen=True, eq=False)
class InverseProblem(Task):
    """Each image is solved on its own, and so is each channel if the model sees one at a time.

    `margins` are the tiles' overlaps along the axes of space, and `tile` their edge, if given.
    """

    statistics: Statistics = field(repr=False)
    options: SolverOptions = field(repr=False)
    margins: tuple[int, ...]
    tile: int | None
    nonnegative: bool | None

    @abstractmethod
    def solved(self, part: Piece, statistics: Statistics, options: SolverOptions) -> Tensor:
        """For one tile of some images, which share a `kind`."""

    def prior(self, statistics: Statistics) -> Prior:
        phase = statistics.phase if statistics.phase.is_complex() else None
        return Prior(self.model, statistics.spread, phase=phase)

    def kind(self, channel: int) -> Hashable:
        """Channels of one kind may be solved as a batch."""
        return None

    @property
    def factors(self) -> Sequence[int]:
        return [1] * len(self.margins)

    def halo(self) -> Halo:
        return 0, *self.margins

    def joined(self, others: Sequence[Self], images: int) -> Self:
        tables = zip(*(each.statistics for each in (self, *others)), strict=True)
        rows = (torch.cat([t.expand(images, *t.shape[1:]) for t in table]) for table in tables)
        return dataclasses.replace(self, statistics=Statistics(*rows))

    def run(self, piece: Piece, on_progress: ProgressCallback) -> Tensor:
        count, channels, *shape = piece.values.shape
        width = 1 if traits_of(self.model).channels == 1 else channels
        most = _TILE_VALUES * len(shape) // (width * math.prod(self.factors))
        tiling = Tiles(most, max(self.margins), self.tile, cuts=True)
        cuts = list(tiles(shape, tiling.edge(shape), self.margins, GRID))
        sizes = [size * factor for size, factor in zip(shape, self.factors, strict=True)]
        result = piece.values.new_empty(count * channels // width, width, *sizes)
        work = list(itertools.product(self._batches(piece, width, tiling.together(shape)), cuts))
        for number, (items, (read, keep, write)) in enumerate(work):
            progress = subinterval(on_progress, number / len(work), (number + 1) / len(work))
            options = dataclasses.replace(
                self.options, strength=piece.strength, on_progress=progress
            )
            part, statistics, unit = self._part(piece, items, width, read)
            shown = (count, channels) if len(items) == len(result) else (len(items), width)
            options = options.showing(lambda z, u=unit, s=shown: (z * u).reshape(*s, *z.shape[2:]))  # type: ignore[misc]
            found = self.solved(part, statistics, options)[self._finer(keep)]
            for item, values in zip(items, found, strict=True):
                result[item][self._finer(write)] = values
        return result.view(count, channels, *sizes)

    def _batches(self, piece: Piece, width: int, most: int) -> list[list[int]]:
        """An item is `width` channels of one image. Those that share their physics and their
        likelihood are solved together."""
        kinds: dict[Hashable, list[int]] = {}
        items = itertools.product(piece.noises, range(0, len(piece.channels), width))
        for item, (noise, first) in enumerate(items):
            own = piece.channels[first : first + width]
            key = tuple(map(self.kind, own)), counts_photons(noise.for_channels(own))
            kinds.setdefault(key, []).append(item)
        return [each[n : n + most] for each in kinds.values() for n in range(0, len(each), most)]

    def _part(
        self, piece: Piece, items: list[int], width: int, read: Window
    ) -> tuple[Piece, Statistics, Tensor]:
        """These items within this window, their statistics, and their units."""
        count, channels = piece.values.shape[:2]
        places = [divmod(item * width, channels) for item in items]

        def picked(table: Tensor) -> Tensor:
            table = table.expand(count, channels, *table.shape[2:])
            return torch.stack([table[image, first : first + width] for image, first in places])

        noises = []
        for image, first in places:
            noise = piece.noises[image].for_channels(piece.channels[first : first + width])
            cut = None if noise.sigma_map is None else noise.sigma_map[read]
            noises.append(noise if cut is None else dataclasses.replace(noise, sigma_map=cut))
        tile = piece.cut((slice(None), *read[1:]))  # type: ignore[arg-type]
        given = {name: getattr(tile, name) for name in ("values", "valid", "init")}
        part = tile.but(
            channels=piece.channels[places[0][1] :][:width],
            noises=tuple(noises),
            **{name: picked(each) for name, each in given.items() if each is not None},
        )
        tables = (piece.part_of(each) for each in self.statistics)
        unit = piece.values.real.new_ones([1] * piece.values.ndim) * piece.unit
        return part, Statistics(*map(picked, tables)), picked(unit)

    def _finer(self, cuts: Window) -> Window:
        pairs = zip(cuts[1:], self.factors, strict=True)
        return window(slice(cut.start * n, cut.stop * n) for cut, n in pairs)  # type: ignore[union-attr]


def closed(part: Piece) -> Tensor:
    """The values, with smooth stand-ins for those that are missing."""
    if (valid := part.valid) is None:
        return part.values
    return by_parts(lambda values: filling.closed(values, valid), part.values)


@dataclass(frozen=True, eq=False)
class InverseRequest(Request):
    nonnegative: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        is_reconstructor(self.model, self.noise)
        SolverOptions(self.strength, **self.solver)

    @property
    def takes_spectrum(self) -> bool:
        """The likelihood follows the noise, whatever the model; a reconstructor has none."""
        return not is_reconstructor(self.model)

    @property
    def screens(self) -> bool:
        return self.blurred

    def fitted_to(self, shape: Sequence[int], like: Tensor) -> Self:
        if self.nonnegative and like.is_complex():
            raise ValueError("a complex image cannot be nonnegative")
        return super().fitted_to(shape, like)

    def shared_fields(
        self, model: Denoiser, statistics: Statistics, series: Series
    ) -> dict[str, Any]:
        """Of an `InverseProblem`."""
        return {
            "model": model,
            "statistics": statistics,
            "options": SolverOptions(**self.solver),
            "margins": self.likely_halo(series.shape)[1:],
            "tile": self.tile,
            "nonnegative": self.nonnegative,
        }


def sample_after(series: Series, steps: Sequence[Step]) -> list[Piece]:
    """The sample, after steps that need its noise."""
    found = []
    for piece in series.sample:
        piece = piece.but(noises=(series.noises[piece.origin[0] % len(series.noises)],))
        for step in steps:
            piece = step.apply(piece)
        found.append(piece)
    return found
