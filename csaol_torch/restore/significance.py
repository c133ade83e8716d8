"""The part of a residual that noise cannot explain, in single pixels and at several widths."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..core import cosines, multilinear
from ..core.cells import Cells
from ..core.smoothing import blurred
from ..noise.model import NoiseModel

_LEVELS = 3  # of the pyramid; the first has a width σ of 1.15 pixels, and each next one twice that
REACH = 4 * 2**_LEVELS  # pixels; values farther away do not change what is found
_TAPS = (1 / 9, 2 / 9, 3 / 9, 2 / 9, 1 / 9)  # of `blurred` with a width of 3
_SURE = 4.6  # in σ; noise reaches this in about one place of a hundred thousand
_GROWTH = 10  # the support is where a tenth of the smoothing's weight lies on sure places
_CELL = 8  # pixels a side, over which the residual's energy is summed
# Noise does not reach these: in σ for a pixel, and in σ² for a cell's energy. They are wider for
# correlated noise, whose level a camera varies with the detail.
_MOST_PIXEL, _MOST_ENERGY = {True: 4.5, False: 7.0}, {True: 2.5, False: 6.0}
_TINY = 1e-30


@dataclass(frozen=True)
class Significance:
    """For noise whose variance rises by `photon` for each unit of brightness, on the last `dims`
    axes. `powers` are, for each level, the variance of its smoothed sums over the summed variances.

    Each test finds nothing at its limit and more beyond, so no pixel jumps.
    """

    photon: float
    powers: Sequence[float]
    white: bool
    dims: int

    @classmethod
    def under(cls, noise: NoiseModel, dims: int, photon: float) -> Self:
        """For the mean spectrum of a noise's channels."""
        mean = torch.full(
            (1, noise.channels), noise.channels**-0.5, dtype=torch.float64, device="cpu"
        )
        spectrum = noise.in_dimensions(dims).spectrum_along(mean)[0]
        spectrum = spectrum / (spectrum * cosines.shares(dims)).sum().clamp(min=_TINY)
        powers = [float(multilinear.multiply(spectrum, [each] * dims)) for each in _responses()]
        return cls(photon, powers, noise.white, dims)

    def of_pixels(self, scores: Tensor, origin: Sequence[int]) -> Tensor | None:
        """From squared residuals in σ²: the share of each that is no noise, or None for nothing."""
        cells = Cells((_CELL,) * self.dims, origin, scores.shape[-self.dims :])
        energies = cells.sums(scores) / (_CELL**self.dims * _MOST_ENERGY[self.white])
        most = _MOST_PIXEL[self.white] ** 2
        if max(torch.stack([scores.max() / most, energies.max()]).tolist()) <= 1:
            return None
        shares = scores.div(most / 2).sub_(2).clamp_(0, 1)
        return shares.maximum(cells.spread(1 - energies.clamp_(min=1) ** -2))

    def of_means(
        self, residual: Tensor, variance: Tensor, origin: Sequence[int], level: int = 0
    ) -> Tensor | None:
        """The residual within its multiresolution support (Starck and Murtagh), if it has any.

        What a coarser level finds is shared out as the variance is, and so as the photons are.
        """
        if level == _LEVELS:
            return None
        cells = Cells((2,) * self.dims, origin, residual.shape[-self.dims :])
        total = cells.sums(variance)
        around, power = cells.spread(total).clamp_(min=_TINY), self.powers[level]
        # Counts are skewed. The variance a third of the way to the data gives their deviance.
        smooth, found = blurred(residual, 3, self.dims), None
        local = smooth.clamp(min=0).mul_(self.photon / 3).add_(around, alpha=2**-self.dims)
        scores = smooth.square_().div_(local.add_(power * self.photon**2))
        if scores.max() > power * _SURE**2:
            sure = scores.div_(power).sqrt_().sub_(_SURE).clamp_(0, 1)
            found = blurred(sure, 3, self.dims).mul_(_GROWTH).clamp_(max=1).mul_(residual)
            residual = residual - found
        coarser = self.of_means(cells.sums(residual), total, [n // 2 for n in origin], level + 1)
        if coarser is None:
            return found
        wider = cells.spread(coarser).mul_(variance).div_(around)
        return wider if found is None else wider.add_(found)


@functools.cache
def _responses() -> list[Tensor]:
    """For each level, (1, bins): the power that its sums and smoothing pass along one axis."""
    taps = torch.tensor(_TAPS, dtype=torch.float64, device="cpu")
    lags = [first - second for first in range(len(taps)) for second in range(len(taps))]
    return [
        taps.outer(taps).view(1, -1) @ cosines.covariances([n * edge for n in lags], edge)
        for edge in (2**level for level in range(_LEVELS))
    ]
