"""Denoise a whole layer, or the part of it that is in view."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from ...core.tensors import as_float
from ...noise.model import NoiseWarning
from ...restore.api import denoise_with_report
from ...restore.execute.blocks import Blocks
from ...restore.execute.regions import Regions
from ...restore.pipeline.arrangement import Region
from ...restore.pipeline.detector import Detector, Stripes
from ...restore.pipeline.report import Denoised
from ...restore.pipeline.request import Align, Request
from .jobs import Job, device
from .noise_facts import NoiseFacts, facts_of
from .results import Lazy, View, prepare
from .sources import Level, Source, middle_of, size_of

_PREVIEW_VALUES, _SHORTEST_PREVIEW = 2**22, 96  # with the halo; without it, along an axis
_BLOCK_EDGE, _BLOCK_DEPTH = 1024, 32
_OF_THE_DETECTOR = "stripes", "dark", "flat", "mosaic"


class Camera(NamedTuple):
    """Options of `denoise`, with the calibration frames still unread."""

    repair: bool
    align: Align
    nodata: float | None
    stripes: Stripes
    mosaic: str | None
    dark: Level | None = None
    flat: Level | None = None

    def keywords(self) -> dict[str, Any]:
        return {
            name: value.read(value.whole) if isinstance(value, Level) else value
            for name, value in self._asdict().items()
        }


class Options(NamedTuple):
    """All but the strength, which a preview changes without a new fit."""

    model: Any
    model_name: str | None
    camera: Camera


class Outcome(NamedTuple):
    """The `result` and the `residual` have an array for each level."""

    result: list[Any]
    residual: list[Any]
    facts: NoiseFacts


class Glimpse(NamedTuple):
    values: np.ndarray
    region: Region
    facts: NoiseFacts


def denoised(source: Source, options: Options, strength: float, view: View, job: Job) -> Outcome:
    if source.lazy:
        return _lazily(source, options, strength, view, job)
    values = as_float(source.levels[0].read(source.levels[0].whole))
    report = denoise_with_report(
        values.to(device()), model=options.model, axes=source.axes,
        spacing=source.spacing or None, strength=strength, progress=job.progress,
        **options.camera.keywords(),
    )  # fmt: skip
    _warn_of(report)
    starts = [cut.start for cut in view.region]
    series = source.layout(source.levels[0]).place(source.shape, starts)[0]
    facts = facts_of(report.plans[series], source, series, options.model_name)
    result = report.image.cpu()
    return Outcome([result.numpy()], [(values - result).numpy()], facts)


class Previews:
    """Views of one source under one set of options, which share the fit of the noise."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options = source, options
        self.regions: Regions | None = None
        self.facts: dict[int, NoiseFacts] = {}

    def of(self, view: View, strength: float, job: Job) -> Glimpse:
        """The view at full resolution, or its middle if it is large."""
        source = self.source
        self.regions = self.regions or _regions(source, source.levels[0], self.options, 1.0)
        regions = self.regions

        def fits(region: Region) -> bool:
            return size_of(regions.needed_for(region)) <= _PREVIEW_VALUES

        region = middle_of(view.region, view.displayed, fits, _SHORTEST_PREVIEW)
        report = regions.denoised(region, job.on_progress, strength)
        _warn_of(report)
        if (series := regions.blocks.series_at(region)) not in self.facts:
            plan, name = report.plans[0], self.options.model_name
            self.facts[series] = facts_of(plan, source, series, name)
        return Glimpse(report.image, region, self.facts[series])


def _regions(source: Source, level: Level, options: Options, strength: float) -> Regions:
    keywords = options.camera.keywords()
    detector = Detector(**{name: keywords.pop(name) for name in _OF_THE_DETECTOR})
    request = Request.of(
        None, options.model, None, strength=strength, detector=detector, **keywords
    )
    blocks = Blocks.of(level.shape, level.array.dtype, source.layout(level), request, device())
    return Regions(blocks, level.read)


def _lazily(source: Source, options: Options, strength: float, view: View, job: Job) -> Outcome:
    """Each level is denoised from its own values, since an overview would else need every pixel."""
    camera = options.camera
    if len(source.levels) > 1 and (camera.dark or camera.flat or camera.mosaic):
        raise ValueError(
            "the coarse levels of a multiscale layer fit no mosaic, dark or flat frame"
        )
    each = [_regions(source, level, options, strength) for level in source.levels]
    finest = each[0]
    series, halos = finest.blocks.series_at(view.region), finest.halos_at(view.region)
    facts = facts_of(finest.plan_at(view.region), source, series, options.model_name)
    levels = [_lazy(*pair, halos) for pair in zip(source.levels, each, strict=True)]
    prepare(levels, view, job.on_progress)
    return Outcome([lazy.result() for lazy in levels], [lazy.residual() for lazy in levels], facts)


def _lazy(level: Level, regions: Regions, halos: list[int]) -> Lazy:
    def compute(region: Region) -> np.ndarray:
        report = regions.denoised(region)
        _warn_of(report)
        return report.image

    edges, space = regions.blocks.edges(halos), regions.blocks.layout.space
    for axis in space:  # smaller than the memory allows, so that little more is done than is seen
        edges[axis] = min(edges[axis], _BLOCK_EDGE if axis in space[-2:] else _BLOCK_DEPTH)
    return Lazy(level, edges, compute)


def _warn_of(report: Denoised) -> None:
    for message in report.warnings:
        warnings.warn(message, NoiseWarning, stacklevel=1)
