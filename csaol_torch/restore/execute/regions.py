"""Denoise the parts of an array that someone looks at, one request after another."""

import dataclasses
import threading

from ..corrections.guard import Guard
from ..pipeline.arrangement import Region
from ..pipeline.plan import Plan
from ..pipeline.report import Denoised
from ..progress import ProgressCallback, silent
from .blocks import Blocks, Read


class Regions:
    """Any region of what `read` reads, as the whole would have it. A series is planned once.

    A region follows the array's own axes, has explicit bounds, and lies within one series.
    """

    def __init__(self, blocks: Blocks, read: Read) -> None:
        self.blocks, self.read = blocks, read
        self._plans: dict[int, Plan] = {}
        self._planning = threading.Lock()

    def plan_at(self, region: Region) -> Plan:
        number = self.blocks.series_at(region)
        with self._planning:
            if number not in self._plans:
                self._plans[number] = self.blocks.plan(number, self.read)
            return self._plans[number]

    def halos_at(self, region: Region) -> list[int]:
        return self.blocks.halos([self.plan_at(region).halo()])

    def needed_for(self, region: Region) -> Region:
        """The region with its halo, and with the channels that belong together."""
        wide = list(self.blocks.widened(region, self.halos_at(region)))
        for axis in self.blocks.whole_axes():
            wide[axis] = slice(0, self.blocks.shape[axis])
        return tuple(wide)

    def denoised(
        self, region: Region, on_progress: ProgressCallback = silent, strength: float | None = None
    ) -> Denoised:
        """`strength` stands in for the request's, if both are above 0, at no new plan."""
        plan, wide = self.plan_at(region), self.needed_for(region)
        if strength is not None:
            plan = _with_strength(plan, strength)
        return self.blocks.denoised(self.read(wide), wide, region, plan, on_progress)


def _with_strength(plan: Plan, strength: float) -> Plan:
    """Of the corrections, only the guard depends on it: it allows for a strength above 1."""
    corrections = tuple(
        dataclasses.replace(step, strength=max(1.0, strength)) if isinstance(step, Guard) else step
        for step in plan.corrections
    )
    return dataclasses.replace(plan, strength=strength, corrections=corrections)
