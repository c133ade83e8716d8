"""Spatially correlated noise is removed before an inverse problem is solved."""

import dataclasses
import functools
import math
from dataclasses import dataclass, field
from typing import Self

import torch

from ...core.tensors import by_parts
from ...models.protocol import Denoiser
from ...models.tiling import model_halo
from ...noise.model import NoiseModel
from ..pipeline import planning
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Halo
from ..removal import denoised, is_white
from .base import Correction
from .holes import Holes

_LEFT = 0.25  # of the variance: what the solver allows for. Chosen on FMD and Train400.


@dataclass(frozen=True, eq=False)
class Prefilter(Correction):
    """The solvers' denoiser is told of white noise, and would keep correlated noise as detail.

    So the `model` first denoises the image under the noise's power spectrum, and its error counts
    as white noise with the share `left` of the variance. Saturated values stay, as bounds.
    """

    model: Denoiser = field(repr=False)
    dims: int
    left: float

    name = "correlated noise removed first"

    @classmethod
    def planned(cls, request: Request, series: Series, left: float = _LEFT) -> Self | None:
        if is_white(series.noises) and (left or all(n.sigma_map is None for n in series.noises)):
            return None
        return cls(planning.chosen_model(request, series)[0], len(series.shape) - 2, left)

    def apply(self, piece: Piece) -> Piece:
        noises = piece.own_noises()
        closed = Holes().apply(piece).values
        values = by_parts(functools.partial(denoised, noises=noises, model=self.model), closed)
        if not values.is_complex():
            tops = values.new_tensor(
                [
                    [n.limits[c % len(n.limits)][1] for c in range(len(piece.channels))]
                    for n in noises
                ]
            )
            saturated = piece.values >= tops.view(*tops.shape, *[1] * self.dims)
            values = torch.where(saturated, piece.values, values)
        return piece.but(values=values, noises=tuple(map(self.noise_after, piece.noises)))

    def noise_after(self, noise: NoiseModel) -> NoiseModel:
        limits = tuple((-math.inf, high) for _, high in noise.limits)
        return dataclasses.replace(noise, limits=limits).as_white(self.left)

    def widened(self, halo: Halo) -> Halo:
        """Both fade with the distance, so they need not be added."""
        return tuple(map(max, halo, model_halo(self.model, self.dims, white=False)))
