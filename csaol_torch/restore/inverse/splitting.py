"""Plug-and-play splitting: fit the data and denoise in turn, at a falling noise level."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...core import filling
from ...core.solvers import Callback, Map, asks_to_stop, inner, warn_unconverged
from ...core.tensors import by_parts, require_positive
from ...models.protocol import Denoiser, contrast, traits_of
from ...physics.terms import DataTerm
from ..applying import apply
from ..tiling import Region, tile_edge, tiles

_TILE_VALUES, _CALMING = 2**22, 0.6


class Schedule(NamedTuple):
    """The denoiser's level falls from `first` to `last` times the image's standard deviation.

    It ends no lower than `floor` times σ. `weight` is the prior's against the data, and `memory` is
    the share of the multiplier that is kept: 0 gives half-quadratic splitting, and 1 ADMM. It
    starts no lower than `first_floor` times σ. Below `least_rho`, an ill-posed fit would amplify
    the errors of the first iterates. Few steps cannot take back noise that has been amplified, so
    the weight grows by `caution` times σ over the image's spread, and the floors fall by `relief`
    times it.

    An iterate is far smoother than its level says, and on such input a network for volumes can
    grow stripes out of nothing. It is given white noise of `dither` times its level to remove.
    The first `quick_steps` only prepare the later ones, so a cheaper model may take them.
    """

    steps: int
    first: float
    last: float
    floor: float
    weight: float
    memory: float
    first_floor: float = 0.0
    least_rho: float = 0.03
    caution: float = 0.0
    relief: float = 0.0
    dither: float = 0.0
    quick_steps: int = 0


@dataclass(frozen=True)
class Options:
    strength: float
    max_iterations: int
    tolerance: float
    callback: Callback | None
    tile: int | None = None
    unrolled: bool = False

    def in_units(self, unit: float, shown: Map = lambda z: z) -> "Options":
        """For a solver that works on x/unit, whose callback sees `shown` of it in x's own units."""
        if (callback := self.callback) is None:
            return self
        return replace(self, callback=lambda n, z: callback(n, shown(z) * unit))

    def __post_init__(self) -> None:
        require_positive(
            strength=self.strength, max_iterations=self.max_iterations, tolerance=self.tolerance
        )


def unit_of(batch: Tensor) -> float:
    """A power of two near the largest value. It divides exactly, and keeps squares in range."""
    return 2.0 ** math.frexp(float(batch.detach().abs().max()))[1]


def in_tiles(
    solved: Callable[[Region], Tensor], batch: Tensor, edge: int | None, halo: int
) -> Tensor:
    """Join the solutions of overlapping regions."""
    require_positive(tile=1 if edge is None else edge)
    shape, most = batch.shape[2:], _TILE_VALUES * (batch.ndim - 2) // math.prod(batch.shape[:2])
    result = torch.empty_like(batch)
    for read, keep, write in tiles(shape, edge or tile_edge(shape, halo, most), halo, 4):
        result[write] = solved(read)[keep]
    return result


def _white_noise(like: Tensor) -> Tensor:
    """The same for each image of a batch, for each call and on each device."""
    generator = torch.Generator().manual_seed(0)
    shape = 1, *like.shape[1:]
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(like)


def solve(
    term: DataTerm,
    start: Tensor,
    sigma: Tensor,
    model: Denoiser,
    schedule: Schedule,
    options: Options,
    spread: Tensor | None = None,
    within: Region | None = None,
    quick: Denoiser | None = None,
) -> Tensor:
    """Restore a batch from `start`. Each image stops on its own, whatever the others do.

    With `within`, only that region is denoised and watched, and the rest is merely smoothed.
    `quick` is the model for the schedule's quick steps, which never include the last.
    """
    spread = torch.maximum(contrast(start, model) if spread is None else spread, sigma)
    spread = torch.where(spread > 0, spread, 1)
    dimness = sigma / spread
    caution, unit = 1 + schedule.caution * dimness, sigma / (1 + schedule.relief * dimness)
    last = torch.maximum(schedule.last * spread, schedule.floor * unit) * options.strength
    first = torch.maximum(schedule.first * spread, schedule.first_floor * unit).maximum(last)
    weight = schedule.weight * traits_of(model).prior_share * caution
    steps = min(schedule.steps, options.max_iterations)
    z, multiplier = start, torch.zeros_like(start)
    active = torch.ones_like(inner(spread, spread), dtype=torch.bool)
    calm = torch.ones_like(active, dtype=spread.dtype)
    before = calm * math.inf
    dither = schedule.dither * _white_noise(start[within or ...]) if schedule.dither else None
    for iteration in range(1, options.max_iterations + 1):
        level = calm * first * (last / first) ** min(1, (iteration - 1) / max(1, steps - 1))
        rho = (weight * (options.strength * sigma / level) ** 2).clamp(min=schedule.least_rho)
        x = term.prox(z - multiplier, rho) + multiplier
        shown = x[within or ...] if dither is None else x[within or ...] + level * dither
        early = iteration <= min(schedule.quick_steps, steps - 1)
        denoiser = quick if quick is not None and early else model
        denoised = apply(denoiser, shown, level, tile=options.tile, tolerance=0.1)
        if within:
            inside, denoised = denoised, by_parts(lambda part: filling.averaged(part, 1), x)
            denoised[within] = inside
        multiplier = schedule.memory * (x - denoised)
        change = (denoised - z)[within or ...] / spread
        z = torch.where(active, denoised, z)
        if iteration >= steps:
            moved = inner(change, change).detach()
            active = (
                active & (moved > options.tolerance**2 * change[0].numel()) & (not options.unrolled)
            )
            # A network need not contract. Where the steps grow, ρ rises (Chan et al., 2017).
            factor = torch.where((moved > before) & (not traits_of(model).iterative), _CALMING, 1)
            calm, multiplier, before = calm * factor, multiplier * factor**2, moved
        if (options.callback and asks_to_stop(options.callback(iteration, z))) or not active.any():
            break
    else:
        warn_unconverged("the restoration", options.max_iterations)
    return z if sigma.all() else torch.where(sigma == 0, term.prox(z, torch.zeros_like(sigma)), z)
