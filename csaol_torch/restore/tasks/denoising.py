"""Remove noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor

from ...core.progress import ProgressCallback
from ...models import model_choice
from ...models.defaults import default_model, is_speed
from ...models.protocol import traits_of
from ...models.tiling import Tiles, model_halo, tiles_for, window
from ...noise.model import NoiseModel
from ..corrections.binning import Binning
from ..corrections.calibration import Calibration
from ..corrections.complex_parts import ComplexParts
from ..corrections.faint_flux import FaintFlux
from ..corrections.fixed_pattern import FixedPattern
from ..corrections.holes import Holes
from ..corrections.hot_pixels import HotPixels, MarkedHotPixels
from ..corrections.missing import Missing
from ..corrections.mosaic import Mosaic
from ..corrections.phase import Phase
from ..corrections.repeats import Repeats
from ..corrections.rescaling import Rescaling
from ..corrections.residual_test import ResidualTest
from ..corrections.sparse_counts import SparseCounts
from ..corrections.stains import Stains
from ..corrections.stripes import Stripes
from ..corrections.variance_stabilisation import VarianceStabilisation
from ..pipeline import planning
from ..pipeline.piece import Piece
from ..pipeline.plan import Plan
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo, Step
from ..pipeline.task import Task
from ..removal import MAP_GRID, denoise_stable, is_white
from ..series import noise, time_factor
from ..series.conditions import wants_band_factor, wants_time_factor
from ..series.pages import Pages
from ..series.time_factor import TimeFactor

# From the outermost to the innermost. The noise and the model are chosen for what these leave.
BEFORE_THE_FIT = (
    Missing,
    Rescaling,
    Mosaic,
    Calibration,
    Stains,
    Phase,
    Repeats,
    Stripes,
    Pages,
    FixedPattern,
)
# These are planned once the noise is known, all on the series that the fit saw. With a factor along
# time or across the channels, the values stay linear, and only the second list serves.
AFTER_THE_FIT = (
    ComplexParts, ResidualTest, FaintFlux, Binning, VarianceStabilisation, Holes, HotPixels,
    SparseCounts,
)  # fmt: skip
_LIKELY_MOVE = 24  # pixels, within a run of frames


@dataclass(frozen=True, eq=False)
class Denoising(Task):
    """The model gets stabilised values in `tiles`. `solver` goes to one that is iterative."""

    tiles: Tiles
    space: tuple[int, ...]
    white: bool
    mapped: bool
    solver: dict[str, Any] = field(repr=False)

    def run(self, piece: Piece, on_progress: ProgressCallback) -> Tensor:
        """A block that starts off the model's grid is extended back to it."""
        assert piece.levels is not None
        traits, values = traits_of(self.model), piece.values
        if not len(values):  # tiles in which nothing changes
            on_progress(1)
            return values
        seen = piece.origin[1:][-(traits.spatial_dims or values.ndim - 2) :]
        grid, noises = math.lcm(traits.alignment, MAP_GRID if self.mapped else 1), piece.noises
        added = [0] * (values.ndim - 2 - len(seen)) + [start % grid for start in seen]
        if any(added):
            widths = [n for a in reversed(added) for n in (a, 0)]
            values = F.pad(values, widths, "replicate")
            noises = tuple(_extended(noise, widths) for noise in noises)
        levels = piece.levels if piece.strength == 1 else piece.strength * piece.levels
        running = {"tile": self.tiles, "on_progress": on_progress, "init": piece.init}
        result = denoise_stable(values, levels, noises, self.model, **running, **self.solver)
        return result[window(slice(a, None) for a in added)] if any(added) else result

    def halo(self) -> Halo:
        first, *space = model_halo(self.model, len(self.space), white=self.white)
        return first, *(width + 2 * MAP_GRID * self.mapped for width in space)

    def _tile_edge(self) -> int | None:
        seen = self.space[-(traits_of(self.model).spatial_dims or len(self.space)) :]
        return edge if (edge := self.tiles.edge(seen)) < max(seen) else None

    def words(self) -> list[str]:
        edge = self._tile_edge()
        return [f"tiles: up to {edge} pixels, with a halo of {self.tiles.halo}"] if edge else []

    def facts(self) -> dict[str, Any]:
        edge = self._tile_edge()
        return {"tiles": edge and {"edge": edge, "halo": self.tiles.halo}}


def _extended(noise: NoiseModel, widths: list[int]) -> NoiseModel:
    if (levels := noise.sigma_map) is None:
        return noise
    padded = F.pad(levels.reshape(-1, *levels.shape[-noise.spatial_dims :]), widths, "replicate")
    return replace(noise, sigma_map=padded if levels.ndim > noise.spatial_dims else padded[0])


class DenoisingRequest(Request):
    has_physics = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_init and self.noise not in (None, "gaussian"):
            raise ValueError("only white Gaussian noise takes an init; leave out one or the other")
        for name, value in ("align", self.align), ("joint", self.joint):
            if value not in ("auto", True, False):
                raise ValueError(f"{name} must be 'auto', True or False, not {value!r}")

    def may_join(self, channels: int) -> bool:
        return wants_band_factor(self, len(self.detector.mosaic or "") or channels)

    def fitted_to(self, shape: Sequence[int], like: Tensor) -> Self:
        fitted = super().fitted_to(shape, like)
        if self.align != "auto" and self.align:
            if "T" not in fitted.layout.axes:
                raise ValueError(
                    f"align is for movies, but {tuple(shape)} has no axis T; name its axes"
                )
            if fitted.layout.frames and traits_of(self.model).spatial_dims == 3:
                raise ValueError(
                    f"aligned frames need a model for pictures, which {self.name} is not"
                )
        return fitted

    def plan(self, stored: Series) -> Plan:
        series, bands = noise.with_noise(self, planning.corrected(self, stored, BEFORE_THE_FIT))
        seen = series.after(bands, lazily=True) if bands else series
        frames = TimeFactor.planned(self, seen)
        inner: list[Step | None]
        if bands or frames:
            test = ResidualTest.of_factors(
                self, series, flux=bool(frames) or not series.noises[0].is_constant
            )
            inner = [MarkedHotPixels.planned(self, series), test, bands, frames]
        else:
            inner = [kind.planned(self, series) for kind in AFTER_THE_FIT]
        # Frames have helped each other before the model sees them.
        deep = False if frames and series.layout.frames else None
        model, name = planning.chosen_model(self, seen, deep)
        white = is_white(seen.noises)
        tiles = tiles_for(model, seen.shape, seen.like, self.tile, white=white)
        mapped = any(each.sigma_map is not None for each in seen.noises)
        task = Denoising(model, tiles, seen.shape[2:], white, mapped, self.solver)
        return planning.assembled(self, stored, series, inner, task, name)

    def likely_halo(self, shape: Sequence[int]) -> Halo:
        """The widest of the models that a plan could choose."""
        layout, models, dims = self.layout, [self.model], len(self.layout.space)
        _, images, channels, *sizes = layout.sizes(shape)
        factor = wants_time_factor(self) and layout.is_movie(shape)
        if is_speed(self.model):
            colour = layout.colour and channels == 3
            depths = {False} if dims < 3 or (factor and layout.frames) else {True, layout.solid}
            names = (
                default_model(self.model, colour=colour, deep=d, frames=layout.frames)
                for d in depths
            )
            models = list(map(model_choice.shipped, names))
        halos = [model_halo(model, dims, white=self.sigma is not None) for model in models]
        halo = tuple(map(max, zip(*halos, strict=True)))
        if not factor:
            return halo
        count, *sizes = sizes if layout.frames else (images, *sizes)
        length = len(time_factor.runs_of(count, channels, sizes)[0])
        return time_factor.halo_for(halo, length, [_LIKELY_MOVE * bool(self.align)] * len(sizes))
