"""Fill in missing pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...core import filling
from ...core.tensors import by_parts
from ...physics.masking import Masking
from ..corrections.missing import Missing
from ..corrections.mosaic import Mosaic
from ..corrections.prefilter import Prefilter
from ..corrections.rescaling import Rescaling
from ..corrections.stains import Stains
from ..corrections.variance_stabilisation import VarianceStabilisation
from ..corrections.wide_holes import WideHoles
from ..inverse.options import SolverOptions
from ..inverse.splitting import Schedule, is_reconstructor, solve, unrolled
from ..pipeline import planning
from ..pipeline.piece import Piece
from ..pipeline.plan import Plan
from ..pipeline.series import Series
from ..pipeline.step import Halo, Step
from .inverse_problem import InverseProblem, InverseRequest, Statistics, sample_after

# Chosen on the pictures of Train400 that training holds out.
_SCHEDULE = Schedule(
    steps=25, first=0.5, last=0.06, floor=1.5, weight=0.6, damping=0.8, tolerance=5e-3
)


@dataclass(frozen=True, eq=False)
class Inpainting(InverseProblem):
    """Where the noise's level is 0, the known pixels are kept exactly."""

    keeps_blanks = False

    def solved(self, part: Piece, statistics: Statistics, options: SolverOptions) -> Tensor:
        start, sigma = _first_guess(part).values, statistics.sigma
        known = torch.ones_like(start, dtype=torch.bool) if part.valid is None else part.valid
        physics, y = Masking(known), torch.where(known, start, 0)
        if not is_reconstructor(self.model):
            prior = self.prior(statistics)
            result = solve(physics.data_term(y), start, sigma, prior, _SCHEDULE, options)
        elif known.flatten(1).any(1).all():
            result = unrolled(self.model, y, physics, sigma, y.ndim - 2, options, start)
            result = torch.where(known & (sigma == 0), y, result)
        else:  # a tile within a wide hole
            result = start
        return result.clamp(min=0) if self.nonnegative else result


def _first_guess(piece: Piece) -> Piece:
    if (known := piece.valid) is None:
        return piece
    values, guess = torch.where(known, piece.values, 0), piece.init
    if guess is None:
        guess = by_parts(lambda part: filling.filled(part, known), values)
    return piece.but(values=torch.where(known, values, guess), valid=None)


class InpaintingRequest(InverseRequest):
    fills_holes = True

    def plan(self, stored: Series) -> Plan:
        kinds = Missing, Rescaling, Mosaic, Stains, WideHoles
        series = planning.with_noise(self, planning.corrected(self, stored, kinds))
        model, name = planning.chosen_model(self, series, deep=True)
        sample, noises = series.sample, series.noises
        inner: list[Step] = []
        if prefilter := Prefilter.planned(self, series, 0.0):
            inner, noises = [prefilter], tuple(map(prefilter.noise_after, noises))
        elif any(noise.sigmas is None for noise in noises):
            inner = [VarianceStabilisation(transforms=True)]
            sample, noises = sample_after(series, inner), tuple(map(inner[0].noise_after, noises))
        statistics = Statistics.of(list(map(_first_guess, sample)), noises, model)
        task = Inpainting(**self.shared_fields(model, statistics, series))
        return planning.assembled(self, stored, series, inner, task, name)

    def likely_halo(self, shape: Sequence[int]) -> Halo:
        dims = len(self.layout.space)
        return 0, *[48 if dims < 3 else 16] * dims
