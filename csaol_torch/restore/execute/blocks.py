"""An array that is too large for memory, cut into blocks that run their series' plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from ...core.devices import holding
from ...core.progress import ProgressCallback, silent
from ...core.tensors import as_float
from ...kernels.memory import give_back
from ...models.protocol import traits_of
from ...models.tiling import GRID
from ...noise.model import NoiseModel
from ..pipeline.arrangement import Arrangement, Region
from ..pipeline.piece import Piece
from ..pipeline.plan import Plan
from ..pipeline.report import Denoised
from ..pipeline.request import Request
from ..pipeline.series import Series, sample_regions
from ..pipeline.step import Halo

Read = Callable[[Region], np.ndarray]

_MOST_CHANNELS, _STEP = 4, 16
_BLOCK_VALUES = {1: 3 * 2**22, 2: 3 * 2**22, 3: 6e6}  # a volume's stages hold twice the copies
_SOLVER_VALUES = 8e6  # which the solvers take as one tile
_SERIES_VALUES = 2**25  # a block holds whole runs of frames, of which the model gets a few pictures


class Halos(NamedTuple):
    """For each axis: the `widths` that a block needs around it, and the length of the `runs` that
    it reads whole, or 0."""

    widths: list[int]
    runs: list[int]


@dataclass(frozen=True, eq=False)
class Blocks:
    """What all blocks share. Regions and halos here follow the array's own axes.

    `stated` has each series' noises, if the user gave them. Results have the type `dtype`.
    `mask` is False where values are missing, and has the length 1 where it does not change.
    """

    shape: tuple[int, ...]
    request: Request
    stated: list[tuple[NoiseModel, ...]]
    dtype: np.dtype
    device: torch.device | str
    mask: np.ndarray | None

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        dtype: np.dtype,
        request: Request,
        device: torch.device | str = "cpu",
        mask: torch.Tensor | None = None,
    ) -> Self:
        dtype = np.result_type(dtype, np.float32)
        device = holding(_like(dtype, "cpu").dtype, device)
        request = request.fitted_to(shape, _like(dtype, device))
        stated = request.stated_noises(shape)
        if any(noise.sigma_map is not None for noises in stated for noise in noises):
            raise ValueError("in chunks, sigma is one number or one for each channel, and no map")
        if (
            callable(request.model)
            and not request.has_physics
            and traits_of(request.model).reach is None
        ):
            raise ValueError("chunks need the model's receptive field; give it the attribute reach")
        known = (
            None
            if mask is None
            else mask[tuple(slice(None if step else 1) for step in mask.stride())].numpy()
        )
        return cls(tuple(shape), request, stated, dtype, device, known)

    @property
    def layout(self) -> Arrangement:
        return self.request.layout

    def finer(self, region: Region) -> Region:
        """Where a region lies in the result."""
        pairs = zip(region, self.request.factors(), strict=True)
        return tuple(slice(cut.start * n, cut.stop * n) for cut, n in pairs)

    @property
    def series(self) -> range:
        return range(len(self.stated))

    def series_at(self, region: Region) -> int:
        return self.layout.place(self.shape, [cut.start for cut in region])[0]

    def sample(self, number: int) -> list[Region]:
        """The regions that the planning of this series reads first, and as a rule only."""
        regions = sample_regions(self.layout.sizes(self.shape)[1:])
        return [self.layout.stored_region(self.shape, number, region) for region in regions]

    @torch.no_grad()
    def plan(self, number: int, read: Read) -> Plan:
        """The plan of one series, which reads what it needs."""

        def reader(region: Region) -> Piece:
            stored = self.layout.stored_region(self.shape, number, region)
            return self._piece(read(stored), stored, "cpu")

        sizes, like = tuple(self.layout.sizes(self.shape)[1:]), _like(self.dtype, self.device)
        return self.request.plan(Series(reader, sizes, self.layout, like, self.stated[number]))

    def halos(self, needed: Sequence[Halo]) -> Halos:
        """The widest of these, for each of the array's axes."""
        run, *space = (max(widths) for widths in zip(*needed, strict=True))
        layout, axes = self.layout, range(len(self.shape))
        several = [axis for axis in layout.shared if self.shape[axis] > 1]
        time, widths = several or layout.space[:1], dict(zip(layout.space, space, strict=True))
        return Halos([widths.get(a, 0) for a in axes], [run * (a in time) for a in axes])

    def widened(self, region: Region, halos: Halos) -> Region:
        """What is read for a block."""
        wide = []
        for cut, size, halo, run in zip(region, self.shape, *halos, strict=True):
            start, stop, run = max(0, cut.start - halo), cut.stop + halo, run or 1
            start -= start % GRID if halo else 0
            wide.append(slice(start - start % run, min(size, math.ceil(stop / run) * run)))
        return tuple(wide)

    def whole_axes(self) -> tuple[int, ...]:
        """The channels stay together, unless there are many that nothing ties."""
        layout, request = self.layout, self.request
        tied = (
            layout.colour
            or request.may_join(layout.sizes(self.shape)[2])
            or len(layout.channels) > 1
            or traits_of(request.model).channels not in (None, 1)
            or getattr(request.noise, "mixing", None) is not None
        )
        few = layout.sizes(self.shape)[2] <= _MOST_CHANNELS and not request.has_physics
        return layout.channels if tied or few else ()

    def edges(self, needed: Halos) -> list[int]:
        """The largest blocks that fit the memory with their halos."""
        halos, runs = needed
        cuttable = [axis for axis in self.layout.space if not runs[axis]]
        whole = {*cuttable, *self.whole_axes()}
        edges = [
            size if axis in whole else min(size, runs[axis] or 1)
            for axis, size in enumerate(self.shape)
        ]
        most = _SOLVER_VALUES if self.request.has_physics else _BLOCK_VALUES[len(self.layout.space)]
        most = _SERIES_VALUES if any(runs) else most
        most /= math.prod(self.request.factors())

        def values_read() -> int:
            sides = zip(self.shape, edges, halos, strict=True)
            return math.prod(min(size, edge + 2 * halo) for size, edge, halo in sides)

        while values_read() > most:
            axes = [axis for axis in cuttable if edges[axis] > (2 * _STEP if halos[axis] else 1)]
            if not axes:
                break
            # The cut that adds the least halo comes first. An axis without one is cut for free.
            axis = max(axes, key=lambda a: edges[a] / (halos[a] + 1e-6))
            smaller = edges[axis] * 15 // 16
            edges[axis] = smaller // _STEP * _STEP if halos[axis] else smaller
        return edges

    def restored(
        self,
        values: np.ndarray,
        wide: Region,
        region: Region,
        plan: Plan,
        on_progress: ProgressCallback = silent,
    ) -> Denoised:
        """From the `values` of `wide`: the report on the `region` within it, as a NumPy array."""
        piece, inner = self._piece(values, wide, self.device), within(region, wide)
        if (
            plan.task.keeps_blanks
            and _is_blank(piece)
            and all(step.generic for step in plan.corrections)
        ):
            return Denoised.of(values[inner].astype(self.dtype), [plan], [])
        give_back()
        shape = np.multiply(values.shape, self.request.factors()).tolist()
        result = self.layout.restored(plan.run(piece, on_progress), shape)[self.finer(inner)]
        give_back()
        return Denoised.of(result.cpu().numpy(), [plan], [piece.findings])

    def _piece(self, values: np.ndarray, region: Region, device: torch.device | str) -> Piece:
        batch = self.layout.batched(as_float(np.asarray(values, self.dtype)).to(device))
        _, image, channel, *space = self.layout.place(self.shape, [cut.start for cut in region])
        valid = None
        if self.mask is not None:
            known = np.broadcast_to(self.mask, self.shape)[region]
            valid = self.layout.batched(torch.from_numpy(known.copy()).to(device))
        return Piece(batch, (image, *space), tuple(range(channel, channel + batch.shape[1])), valid)


def within(region: Region, wide: Region) -> Region:
    """`region`, counted from the start of `wide`."""
    pairs = zip(region, wide, strict=True)
    return tuple(slice(cut.start - outer.start, cut.stop - outer.start) for cut, outer in pairs)


def _like(dtype: np.dtype, device: torch.device | str) -> torch.Tensor:
    return torch.from_numpy(np.zeros(1, dtype)).to(device)


def _is_blank(piece: Piece) -> bool:
    values = piece.values
    return not values.isfinite().any() or bool((values == values.flatten()[0]).all())
