"""The last look at a result, while it is stabilised: is what was removed like that noise?"""

import math
import statistics
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...core.cells import Cells
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.residuals import residual_of
from ..pipeline.series import Series
from ..pipeline.step import Halo
from .base import Correction
from .binning import photons_of

_EDGE, _SLAB = 8, 2**22
# Noise does not reach these: in σ for a pixel and for a cell's mean, in σ² for a cell's energy.
# They are wider for correlated noise, whose level a camera varies with the detail.
_MOST_PIXEL, _MOST_ENERGY, _MOST_MEAN = {True: 4.5, False: 7.0}, {True: 2.5, False: 6.0}, 5.0
# Photons a pixel, and the σ of stabilised counts there, with a margin: too low a level costs most.
_LEVELS = (0.003, 0.025, 0.065, 0.2, 0.5, 0.8), (0.25, 0.36, 0.47, 0.68, 0.92, 1)
_NOTICEABLE = 0.05  # of the removed energy
_STEPPED_BACK = (
    "in places the model removed more than the noise allows, which is fine detail or points; "
    "that was put back, but fainter ones may be lost"
)


@dataclass(frozen=True)
class Guard(Correction):
    """Measures each image's residual. If the noise was fitted `blind`, and so may be wrong, it also
    puts back what is too large to be that noise: in a pixel, in a cell, or in a cell's mean.

    A strength above 1 allows that much more. `counted` has an entry for each channel: None,
    or if it holds whole photons the σ that the model is told, which is below 1 for very few.
    """

    blind: bool
    counted: tuple[float | None, ...] = ()

    name, generic = "guard", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if not (request.blind and request.screens):
            return cls(False) if request.blind or request.judge else None
        return cls(True, _counted(series))

    def apply(self, piece: Piece) -> Piece:
        if piece.levels is None or min((level or 1 for level in self.counted), default=1) == 1:
            return piece
        factors = piece.levels.new_tensor([self.counted[c] or 1 for c in piece.channels])
        return piece.but(levels=piece.levels * factors.view(-1, *[1] * (piece.levels.ndim - 2)))

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        assert before.levels is not None
        for image, noise in enumerate(before.noises):
            aim = statistics.fmean((*noise.margins, 1)) * before.levels[image]
            valid = None if before.valid is None else before.valid[image]
            residual = residual_of(before.values[image], result[image], aim, noise, valid)
            before.findings.residuals.append(residual)
            if self.blind and self._step_back(result[image], before, image, aim) > _NOTICEABLE:
                before.findings.warnings.append(_STEPPED_BACK)
        return result

    def _step_back(self, result: Tensor, piece: Piece, image: int, aim: Tensor) -> float:
        """Mend one image's `result`. Returns the energy put back, over all of the noise's."""
        noise, axes = piece.noises[image], min(2, result.ndim - 1)
        cells = Cells((_EDGE,) * axes, piece.origin[-axes:], result.shape[-axes:])
        planes = max(1, _SLAB // math.prod(cells.sizes))
        returned, low_power = 0.0, _low_power(noise)
        for channel, level in enumerate(aim.flatten().tolist()):
            pair = result[channel], piece.values[image, channel]
            slabs = zip(*(x.split(planes) if x.ndim > 2 else [x] for x in pair), strict=True)
            for clean, noisy in slabs if level else ():
                removed = (noisy - clean).div_(sigma := max(1.0, piece.strength) * level)
                mean = clean if self.counted[piece.channels[channel]] else None
                if (excess := _excess(removed, mean, cells, low_power)) is not None:
                    clean.add_(excess, alpha=sigma)
                    returned += float(excess.square_().sum())
        return returned / result.numel()

    def widened(self, halo: Halo) -> Halo:
        """A cell is judged as a whole, and faint errors near a cut do not change the verdict."""
        reach = Cells.reach([_EDGE] * min(2, len(halo) - 1)) if self.blind else ()
        return tuple(map(max, halo, (0,) * (len(halo) - len(reach)) + reach))

    def words(self) -> str:
        return ""

    def facts(self) -> dict[str, Any]:
        return {"blind": self.blind}


def _counted(series: Series) -> tuple[float | None, ...]:
    """Faint pictures are binned instead, which gains more."""
    found = photons_of(series)
    if len(series.shape) == 4:
        return tuple(photons and 1.0 for photons in found)
    return tuple(photons and float(np.interp(photons, *_LEVELS)) for photons in found)


def _low_power(noise: NoiseModel) -> float:
    """How many times as much a cell's mean varies as under white noise."""
    if noise.spectrum is None or noise.white:
        return 1.0
    spectrum = noise.spectrum_along(torch.eye(noise.channels, dtype=torch.float64, device="cpu"))
    return max(1.01, float(spectrum.max()))


def _excess(removed: Tensor, mean: Tensor | None, cells: Cells, low_power: float) -> Tensor | None:
    """The part of `removed`, in σ, that is too large for noise; None if there is none.

    `mean` is the stabilised result, if the values are whole photons. Each test gives back nothing
    at its limit and more beyond, so no pixel jumps.
    """
    white, area = low_power == 1, math.prod(cells.edges)
    sizes = removed.square()
    energies = cells.sums(sizes) / (area * _MOST_ENERGY[white])
    sums = cells.sums(removed)
    means = sums.square() / (area * low_power * _MOST_MEAN**2)
    if mean is not None:
        # Under a few photons the stabilised noise is weaker than 1, and by half at none.
        sizes /= (1 - 0.75 / mean.square().clamp_(min=1.5)).square_()
    most = _MOST_PIXEL[white] ** 2
    worst = torch.stack([sizes.max() / most, energies.max(), means.max()]).tolist()
    if max(worst) <= 1:
        return None
    shares = sizes.div_(most / 2).sub_(2).clamp_(0, 1)
    if worst[1] > 1:
        torch.maximum(shares, cells.spread(1 - energies.clamp(min=1) ** -2), out=shares)
    excess = shares.mul_(removed)
    if worst[2] > 1:
        excess += cells.spread((sums - cells.sums(excess)) / area * (means - 1).clamp(0, 1))
    return excess
