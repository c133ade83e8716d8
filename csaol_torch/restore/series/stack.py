"""Denoise a stack of registered frames as their mean, and a low-rank change in each tile."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...core import filling
from ...core.smoothing import blurred
from ...noise.model import NoiseModel
from . import tiles
from .low_rank import Components, Whitening, components_of
from .tiles import Place, TileGrid
from .unit_noise import photon_values

_ENOUGH_PHOTONS = 10  # in a pixel over all frames, for its own mean to give its variance
_LEAST_VARIANCE = 0.1  # of a tile's mean variance, in any one frame
_JUDGED = 4  # frames of a tile that tell how well it would be denoised alone
_FLOOR = 0.006  # of the noise's variance: what a network leaves of it on a flat picture
_MANY_FRAMES = 100  # with so many, an error as small as that floor is not worth their time
# The factor's estimated error over that of single frames, at which these begin to count, and take
# over. A blend of two estimates beats both, so it begins early.
_HANDOVER = 0.3, 0.9


@dataclass(frozen=True)
class Stack:
    """`frames` (T, C, *space) under this `noise`, with their `mean` and each pixel's usual `sigma`.

    `counts` are how many frames show a pixel. The others have its mean there.
    """

    frames: Tensor
    noise: NoiseModel
    mean: Tensor
    sigma: Tensor
    counts: Tensor

    @classmethod
    def of(cls, frames: Tensor, known: Tensor | None, noise: NoiseModel) -> Self:
        if known is None:
            mean, counts = frames.mean(0), torch.full_like(frames[0], len(frames))
        else:
            frames, counts = torch.where(known, frames, 0), known.sum(0).to(frames)
            mean = filling.closed((frames.sum(0) / counts.clamp(min=1))[None], counts[None] > 0)[0]
            frames, counts = torch.where(known, frames, mean, out=frames), counts.clamp_(min=1)
        own = noise.level_variance(mean)
        photon = photon_values(noise, len(own)).to(own).view(-1, *[1] * (own.ndim - 1))
        of_one, tiny = photon.square() / counts, torch.finfo(own.dtype).tiny
        weights = own / (own + _ENOUGH_PHOTONS * of_one).clamp_(min=tiny)
        variance = blurred(own, 3, 2).lerp_(own, weights).add_(of_one / 2)
        return cls(frames, noise, mean, torch.where(variance > 0, variance.sqrt(), 1), counts)

    def components(
        self, places: list[Place], whitening: Whitening, denoise: Callable[[Tensor], Tensor]
    ) -> Components:
        """Of the frames less their mean, over `sigma`.

        A frame that is brighter than the rest is noisier, so it is scaled to them meanwhile.
        """
        mean, sigma = (tiles.cut(each, places)[:, None] for each in (self.mean, self.sigma))
        frames = tiles.cut(self.frames, places)
        if self.noise.is_constant:
            return components_of(frames.sub_(mean).div_(sigma), whitening, denoise)
        laws = self.noise.for_channels(range(frames.shape[2])).laws
        ratios = [
            law.deviation(frames[:, :, n]).div_(sigma[:, :, n]).square_().flatten(2).mean(2)
            for n, law in enumerate(laws)
        ]
        scales = torch.stack(ratios).mean(0).clamp_(min=_LEAST_VARIANCE).sqrt_()[..., None]
        frames.sub_(mean).div_(sigma).flatten(2).div_(scales)
        found = components_of(frames, whitening, denoise)
        return found._replace(traces=found.traces * scales)

    def restored(
        self, mean: Tensor, grid: TileGrid, unit: NoiseModel, denoise: Callable[..., Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The frames around their denoised `mean`, and (C, *space): the share that frames which are
        denoised alone should have.

        `denoise` takes shapes under the `unit` noise, and the `start` and `stop` of their share of
        the work.
        """
        whitening = Whitening.of(unit, [len(mean), *grid.edges], mean)
        result, window = torch.zeros_like(self.frames), grid.weights(mean)
        weights, alone = mean.new_zeros(2, *mean.shape)
        batches = list(grid.batches(self.frames))
        for number, places in enumerate(batches):
            ends = {"start": number / len(batches), "stop": (number + 1) / len(batches)}
            found = self.components(places, whitening, functools.partial(denoise, **ends))
            shares = self._alone(found, mean, places).view(-1, *[1] * mean.ndim)
            tiles.add(result, found.frames(), places, window)
            tiles.add(alone, shares, places, window)
            tiles.add(weights, torch.ones_like(shares), places, window)
        weights.clamp_(min=1e-12)
        return result.mul_(self.sigma / weights).add_(mean), alone.div_(weights)

    def _alone(self, found: Components, mean: Tensor, places: list[Place]) -> Tensor:
        """For each tile, from 0 to 1. Particles that each go their own way are of high rank, while
        every single frame of them is simple."""
        count, pixels = len(self.frames), math.prod(found.shapes.shape[2:])
        still = tiles.cut(mean, places)[:, None]
        still = (still - still.mean((-2, -1), keepdim=True)) / tiles.cut(self.sigma, places)[
            :, None
        ]
        some = found.frames(slice(None, None, math.ceil(count / _JUDGED))) + still
        single = _ideal_risk(some).mean(1) + _FLOOR * pixels
        heights = found.traces.norm(dim=1).view(*found.shapes.shape[:2], *[1] * mean.ndim)
        pictures = torch.cat([found.shapes * heights, still * math.sqrt(count)], 1)
        errors = found.errors + _ideal_risk(pictures).sum(1) / count
        ratios = (errors - _FLOOR * pixels * min(1, count / _MANY_FRAMES)) / single
        low, high = _HANDOVER
        return ((ratios - low) / (high - low)).clamp_(0, 1)


def _ideal_risk(pictures: Tensor) -> Tensor:
    """(tiles, pictures): the squared error, under unit noise, of the ideal Wiener filter of Haar
    wavelet coefficients. That of a good denoiser is close to it."""
    risk = pictures.new_zeros(pictures.shape[:2])
    while min(pictures.shape[-2:]) > 1:
        rows, columns = (size // 2 * 2 for size in pictures.shape[-2:])
        upper, lower = pictures[..., 0:rows:2, :columns], pictures[..., 1:rows:2, :columns]
        halves = upper + lower, upper - lower
        pictures, *details = (
            (half[..., ::2] + sign * half[..., 1::2]) / 2 for half in halves for sign in (1, -1)
        )
        energies = torch.stack(details, 2).square_().flatten(2)
        risk += (energies / (1 + energies)).sum(2)
    return risk
