"""Restore a picture on a finer grid than its sensor's."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...io.info import ImageInfo
from ...io.layouts import enlarged
from ...io.named import Image
from ...models.protocol import traits_of
from ...physics.downsampling import Downsampling
from ...physics.likelihood import counts_photons, measured
from ...physics.terms import LeastSquares, Normalised, least_squares
from ..corrections.missing import Missing
from ..corrections.prefilter import Prefilter
from ..corrections.rescaling import Rescaling
from ..corrections.stains import Stains
from ..inverse.options import SolverOptions
from ..inverse.splitting import GENERAL, is_reconstructor, solve, unrolled
from ..pipeline import planning
from ..pipeline.arrangement import Arrangement
from ..pipeline.piece import Piece
from ..pipeline.plan import Plan
from ..pipeline.series import Series
from ..pipeline.step import Halo
from .inverse_problem import InverseProblem, InverseRequest, Statistics, closed

# All noise passes a mean, so the level ends lower than under a blur. Chosen on Train400.
_SCHEDULE = GENERAL._replace(floor=1.2)
_HALO, _LARGEST_FACTOR = 16, 8
# Of the variance of a doubtful fit. If that is texture after all, the loss falls with the square of
# this share, and if it is noise, the gain falls only with the share itself.
_IN_DOUBT = 0.1


@dataclass(frozen=True, eq=False)
class Upscaling(InverseProblem):
    """Each pixel is the mean of so many finer `steps` along each axis of space."""

    steps: tuple[int, ...]

    keeps_blanks = False

    @property
    def factors(self) -> Sequence[int]:
        return self.steps

    def solved(self, part: Piece, statistics: Statistics, options: SolverOptions) -> Tensor:
        y, physics, area = closed(part), Downsampling(self.steps), math.prod(self.steps)
        if is_reconstructor(self.model):
            result = unrolled(self.model, y, physics, statistics.sigma, y.ndim - 2, options, None)
            return result.clamp(min=0) if self.nonnegative else result
        data, mean, sigma = measured(y, part.valid, part.noises), statistics.mean, statistics.sigma
        term = Normalised(least_squares(physics, data, part.noises, mean, sigma), 1 / area)
        start = LeastSquares(
            lambda x: area * physics.A_adjoint(physics.A(x)), area * physics.A_adjoint(y - mean)
        )
        counts = all(map(counts_photons, part.noises))
        bounded = counts if self.nonnegative is None else self.nonnegative
        prior = self.prior(statistics)._replace(least=-mean if bounded else None)
        result = mean + solve(
            term, start.smooth_fit(), sigma * area**0.5, prior, _SCHEDULE, options
        )
        return result.clamp(min=0) if bounded else result

    def predicted(self, result: Piece) -> Tensor:
        return Downsampling(self.steps).A(result.values)

    def words(self) -> list[str]:
        return [f"factor: {max(self.steps)}"]

    def facts(self) -> dict[str, Any]:
        return {"factors": list(self.steps)}


@dataclass(frozen=True, eq=False)
class UpscalingRequest(InverseRequest):
    """`factor` is for Y and X, or has an entry for each spatial axis in the image's order."""

    factor: int | Sequence[int] = 2

    def usual_dims(self) -> int:
        return len(self.factor) if isinstance(self.factor, Sequence) else super().usual_dims()

    def arranged(self, shape: Sequence[int]) -> Arrangement:
        layout = super().arranged(shape)
        apart = layout.frames and isinstance(self.factor, int)
        return layout.by_planes() if apart and traits_of(self.model).spatial_dims != 3 else layout

    def factors(self) -> list[int]:
        layout, space = self.layout, sorted(self.layout.space)
        plane = [axis for axis in space if layout.axes[axis] in "YX"] if layout.axes else space[-2:]
        given = self.factor if isinstance(self.factor, Sequence) else [self.factor] * len(plane)
        if len(given) not in (len(plane), len(space)):
            raise ValueError(
                f"factor has {len(given)} entries, but the image {len(space)} spatial axes"
            )
        if not all(isinstance(n, int) and 1 <= n <= _LARGEST_FACTOR for n in given):
            raise ValueError(
                f"factor must be a whole number from 1 to {_LARGEST_FACTOR}, not {self.factor}"
            )
        by_axis = dict(zip(plane if len(given) == len(plane) else space, given, strict=True))
        return [by_axis.get(axis, 1) for axis in range(layout.rank)]

    def result_header(self, image: Image) -> ImageInfo:
        factors = self.but(layout=self.arranged(image.shape)).factors()
        return enlarged(image.info, dict(zip(image.axes, factors, strict=True)))

    def plan(self, stored: Series) -> Plan:
        series = planning.corrected(self, stored, (Missing, Rescaling, Stains))
        series = planning.with_noise(self, series)
        if self.blind and series.noises[0].doubts:
            series = dataclasses.replace(series, noises=(series.noises[0].as_white(_IN_DOUBT),))
        model, name = planning.chosen_model(self, series, deep=True)
        prefilter = Prefilter.planned(self, series)
        noises = [prefilter.noise_after(noise) if prefilter else noise for noise in series.noises]
        statistics = Statistics.of(series.sample, noises, model)
        factors = self.factors()
        fields = self.shared_fields(model, statistics, series)
        task = Upscaling(**fields, steps=tuple(factors[axis] for axis in self.layout.space))
        return planning.assembled(self, stored, series, [prefilter], task, name)

    def likely_halo(self, shape: Sequence[int]) -> Halo:
        return 0, *[_HALO] * len(self.layout.space)
