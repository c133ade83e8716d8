"""Carry out a request on a whole layer, or on the part of it that is in view."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.devices import holding
from ...core.tensors import as_float
from ...restore.execute.blocks import Blocks, Halos
from ...restore.execute.device_choice import fastest_device
from ...restore.execute.memory import restore_in_memory
from ...restore.execute.regions import Regions
from ...restore.pipeline.arrangement import Region
from ...restore.pipeline.plan import Plan
from ...restore.pipeline.request import Request
from .jobs import Job
from .noise_facts import NoiseFacts, facts_of
from .results import Lazy, View, prepare
from .sources import PyramidLevel, Source, middle_of, size_of

_PREVIEW_VALUES, _SHORTEST_PREVIEW = 2**22, 96  # with the halo; without it, along an axis
_BLOCK_EDGE, _BLOCK_DEPTH = 1024, 32


class Order(NamedTuple):
    """`request` makes a panel's request, which may read files. `model_name` is the user's own."""

    source: Source
    request: Callable[[], Request]
    model_name: str | None

    def facts(self, plan: Plan, series: int) -> NoiseFacts:
        return facts_of(plan, self.source, series, self.model_name)

    def regions(self) -> list[Regions]:
        """Each level is restored from its own values, as an overview would else need them all."""
        source, request = self.source, self.request()
        detector = request.detector
        if len(source.levels) > 1 and (
            detector.mosaic or detector.dark is not None or detector.flat is not None
        ):
            raise ValueError(
                "the coarse levels of a multiscale layer fit no mosaic, dark or flat frame"
            )
        return [
            Regions(
                Blocks.of(
                    each.shape,
                    each.array.dtype,
                    source.asked(request, each),
                    fastest_device(),
                    source.known(each),
                ),
                each.read,
            )
            for each in source.levels
        ]


class Outcome(NamedTuple):
    """The `result` and the `residual` have an array for each level."""

    result: list[Any]
    residual: list[Any]
    facts: NoiseFacts


class Glimpse(NamedTuple):
    values: np.ndarray
    region: Region
    facts: NoiseFacts


def restored(order: Order, view: View, job: Job) -> Outcome:
    source, level = order.source, order.source.levels[0]
    if source.lazy:
        return _lazily(order, view, job)
    values, request = as_float(level.read(level.whole)), source.asked(order.request(), level)
    report = restore_in_memory(
        values.to(holding(values.dtype, fastest_device())),
        request,
        mask=source.known(level),
        progress=job.progress,
    )
    report.warn()
    series = report.plans[0].layout.place(source.shape, [cut.start for cut in view.region])[0]
    result = report.image.cpu()
    return Outcome(
        [result.numpy()], [(values - result).numpy()], order.facts(report.plans[series], series)
    )


class Previews:
    """Views of one order at any strength, which share the fit of the noise."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.regions: Regions | None = None
        self.facts: dict[int, NoiseFacts] = {}

    def of(self, view: View, strength: float, job: Job) -> Glimpse:
        """The view at full resolution, or its middle if it is large."""
        if self.regions is None:
            finest = self.order.source.levels[:1]
            self.regions = self.order._replace(
                source=replace(self.order.source, levels=finest)
            ).regions()[0]
        regions = self.regions

        def fits(region: Region) -> bool:
            return size_of(regions.needed_for(region)) <= _PREVIEW_VALUES

        region = middle_of(view.region, view.displayed, fits, _SHORTEST_PREVIEW)
        report = regions.restored(region, job.on_progress, strength)
        report.warn()
        if (series := regions.blocks.series_at(region)) not in self.facts:
            self.facts[series] = self.order.facts(report.plans[0], series)
        return Glimpse(report.image, region, self.facts[series])


def _lazily(order: Order, view: View, job: Job) -> Outcome:
    each = order.regions()
    halos, series = each[0].halos_at(view.region), each[0].blocks.series_at(view.region)
    facts = order.facts(each[0].plan_at(view.region), series)
    levels = [_lazy(*pair, halos) for pair in zip(order.source.levels, each, strict=True)]
    prepare(levels, view, job.on_progress)
    return Outcome([lazy.result() for lazy in levels], [lazy.residual() for lazy in levels], facts)


def _lazy(level: PyramidLevel, regions: Regions, halos: Halos) -> Lazy:
    def compute(region: Region) -> np.ndarray:
        report = regions.restored(region)
        report.warn()
        return report.image

    edges, space = regions.blocks.edges(halos), regions.blocks.layout.space
    for axis in space:  # smaller than the memory allows, so that little more is done than is seen
        most = _BLOCK_EDGE if axis in space[-2:] else _BLOCK_DEPTH
        edges[axis] = min(edges[axis], halos.runs[axis] or most)
    return Lazy(level, edges, compute)
