"""Restore the parts of an array that someone looks at, one request after another."""

import dataclasses
import threading

from torch import Tensor

from ...core.progress import ProgressCallback, silent
from ...core.tensors import as_float
from ..pipeline.arrangement import Region
from ..pipeline.plan import Plan
from ..pipeline.report import Denoised
from .blocks import Blocks, Halos, Read

_EXCERPTS = {1: (4096,), 2: (1024, 1024), 3: (16, 384, 384)}
_PERIOD = 12  # of every mosaic


class Regions:
    """Any region of what `read` reads, as the whole would have it. A series is planned once.

    A region follows the array's own axes, has explicit bounds, and lies within one series.
    """

    def __init__(self, blocks: Blocks, read: Read) -> None:
        self.blocks, self.read = blocks, read
        self.plans: dict[int, Plan] = {}
        self._planning = threading.Lock()

    def plan_at(self, region: Region) -> Plan:
        number = self.blocks.series_at(region)
        with self._planning:
            if number not in self.plans:
                self.plans[number] = self.blocks.plan(number, self.read)
            return self.plans[number]

    def excerpt(self) -> tuple[Tensor, Tensor]:
        """The middle of the first image, as (C, *space) before and after."""
        shape, layout = self.blocks.shape, self.blocks.layout
        cuts = [slice(0, size if axis in layout.channels else 1) for axis, size in enumerate(shape)]
        for axis, edge in zip(layout.space, _EXCERPTS[len(layout.space)], strict=True):
            start = max(0, shape[axis] - edge) // 2 // _PERIOD * _PERIOD
            cuts[axis] = slice(start, min(shape[axis], start + edge))
        before, after = self.read(region := tuple(cuts)), self.restored(region).image
        return layout.batched(as_float(before))[0], layout.batched(as_float(after))[0]

    def halos_at(self, region: Region) -> Halos:
        return self.blocks.halos([self.plan_at(region).halo()])

    def needed_for(self, region: Region) -> Region:
        """The region with its halo, and with the channels that belong together."""
        wide = list(self.blocks.widened(region, self.halos_at(region)))
        for axis in self.blocks.whole_axes():
            wide[axis] = slice(0, self.blocks.shape[axis])
        return tuple(wide)

    def restored(
        self, region: Region, on_progress: ProgressCallback = silent, strength: float | None = None
    ) -> Denoised:
        """`strength` stands in for the request's, if both are above 0, at no new plan."""
        plan, wide = self.plan_at(region), self.needed_for(region)
        plan = plan if strength is None else dataclasses.replace(plan, strength=strength)
        return self.blocks.restored(self.read(wide), wide, region, plan, on_progress)
