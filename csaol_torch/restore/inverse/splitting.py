"""Plug-and-play ADMM: fit the data and denoise in turn, at a falling noise level."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core import filling
from ...core.solvers import asks_to_stop, inner, warn_unconverged
from ...core.tensors import by_parts
from ...kernels.memory import give_back
from ...models.applying import apply
from ...models.protocol import traits_of
from ...models.proximal import RidgeDenoiser
from ...models.reconstructor import UnrolledReconstructor
from ...physics.terms import DataTerm
from .minimising import minimised
from .options import Prior, SolverOptions

_MOST_ITERATIONS = 100
_CONTINUATION = 0.6  # on the level, where the steps grow
_DITHER_PERIODS = 61, 67, 71
_LARGE = 2**21  # values


class Schedule(NamedTuple):
    """The denoiser's level falls from `first` to `last` times the image's standard deviation.

    It starts no lower than `first_floor` times σ, and ends no lower than `floor` times σ. `weight`
    is the prior's against the data, and `damping` the share of the multiplier that is kept: 0 gives
    half-quadratic splitting, and 1 ADMM. Below `least_rho`, an ill-posed fit would amplify the
    errors of the first iterates. Few steps cannot take back amplified noise, so with the inverse
    SNR the weight grows by `weight_slope`, and the floors fall by `floor_slope`.

    An iterate is far smoother than its level says, and on such input a network for volumes can
    grow stripes out of nothing. It is given white noise of `dither` times its level to remove.
    The first `quick_steps` only prepare the later ones, so a cheaper model may take them.
    With a `tolerance`, the steps go on until they are that small.
    """

    steps: int
    first: float
    last: float
    floor: float
    weight: float
    damping: float
    first_floor: float = 0.0
    least_rho: float = 0.03
    weight_slope: float = 0.0
    floor_slope: float = 0.0
    dither: float = 0.0
    quick_steps: int = 0
    least_weight: float = 0.0  # which falls as the floor does
    tolerance: float | None = None


# For any physics. Chosen on the pictures of Train400 that training holds out.
GENERAL = Schedule(steps=30, first=0.8, last=0.08, floor=2.0, weight=0.7, damping=0.9)


def solve(
    term: DataTerm,
    start: Tensor,
    sigma: Tensor,
    prior: Prior,
    schedule: Schedule,
    options: SolverOptions,
) -> Tensor:
    """Restore a batch from `start`. Each image stops on its own, whatever the others do.

    A ridge prior has an objective to minimise, and so needs no schedule.
    """
    spread = torch.maximum(prior.spread, sigma)
    prior = prior._replace(spread=torch.where(spread > 0, spread, 1))
    if isinstance(prior.model, RidgeDenoiser):
        z = minimised(term, start, sigma, prior, options)
    else:
        z = _plug_and_play(term, start, sigma, prior, schedule, options)
    return z if sigma.all() else torch.where(sigma == 0, term.prox(z, torch.zeros_like(sigma)), z)


def _plug_and_play(
    term: DataTerm,
    start: Tensor,
    sigma: Tensor,
    prior: Prior,
    schedule: Schedule,
    options: SolverOptions,
) -> Tensor:
    traits, within, spread = traits_of(prior.model), prior.within or ..., prior.spread
    most, tolerance = (
        options.max_iterations or _MOST_ITERATIONS,
        options.tolerance or schedule.tolerance,
    )
    inverse_snr = sigma / spread
    unit = sigma / (1 + schedule.floor_slope * inverse_snr)
    last = torch.maximum(schedule.last * spread, schedule.floor * unit) * options.strength
    first = torch.maximum(schedule.first * spread, schedule.first_floor * unit).maximum(last)
    least_weight = schedule.least_weight / (1 + schedule.floor_slope * inverse_snr)
    weight = (schedule.weight * (1 + schedule.weight_slope * inverse_snr)).maximum(least_weight)
    weight = weight * traits.prior_share
    steps = min(schedule.steps, most)
    # Asking whether an image is still active makes the host wait for a GPU.
    held = math.ceil(torch.as_tensor(prior.held).max()) if tolerance is None else 0
    first_test = min(steps + held, most)
    z, multiplier = start, torch.zeros_like(start)
    active = torch.ones_like(inner(spread, spread), dtype=torch.bool)
    continuation = torch.ones_like(active, dtype=spread.dtype)
    before = continuation * math.inf
    dither = schedule.dither * _dither(start[within], prior.origin) if schedule.dither else None
    dither = dither if dither is None or prior.phase is None else dither * prior.phase
    # The fit and the denoiser cannot use each other's freed memory.
    release = give_back if start.numel() > _LARGE else lambda: None
    for iteration in range(1, most + 1):
        level = continuation * first * (last / first) ** min(1, (iteration - 1) / max(1, steps - 1))
        rho = (weight * (options.strength * sigma / level) ** 2).clamp(min=schedule.least_rho)
        release()
        x = term.prox(z - multiplier, rho) + multiplier
        shown = x[within] if dither is None else x[within] + level * dither
        release()
        early = iteration <= min(schedule.quick_steps, steps - 1)
        model = prior.quick if prior.quick is not None and early else prior.model
        shown = shown if prior.phase is None else shown * prior.phase.conj()
        denoised = apply(model, shown, level, tile=options.tile, tolerance=0.1)
        denoised = denoised if prior.phase is None else denoised * prior.phase
        if prior.within:
            inside, denoised = denoised, by_parts(lambda part: filling.averaged(part, 1), x)
            denoised[within] = inside
        denoised = denoised if prior.least is None else denoised.maximum(prior.least)
        multiplier = schedule.damping * (x - denoised)
        change, z = denoised - z, torch.where(active, denoised, z)
        if tolerance is None:
            active = active & (iteration < steps + prior.held) & (iteration < most)
        elif iteration >= steps:
            change = change[within] / spread
            moved = inner(change, change)
            active = active & (moved > tolerance**2 * change[0].numel())
            # A network need not contract. Where the steps grow, ρ rises (Chan et al., 2017).
            factor = torch.where((moved > before) & (not traits.iterative), _CONTINUATION, 1)
            continuation, multiplier, before = continuation * factor, multiplier * factor**2, moved
        if options.on_progress:
            options.on_progress(min(iteration, steps) / (steps + 1))
        if options.callback and asks_to_stop(options.callback(iteration, z)):
            break
        if iteration >= first_test and not active.any():
            break
    else:
        warn_unconverged("the restoration", most)
    return z


@functools.cache
def _dither_pattern() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(_DITHER_PERIODS, generator=generator, dtype=torch.float32, device="cpu")


def _dither(like: Tensor, origin: Sequence[int]) -> Tensor:
    """White noise that is fixed to the whole volume, so that tiles agree."""
    pattern = _dither_pattern().to(like.real)
    for axis, (start, size) in enumerate(zip(origin, like.shape[2:], strict=True)):
        places = torch.arange(start, start + size, device=like.device)
        pattern = pattern.index_select(axis, places % _DITHER_PERIODS[axis])
    return pattern


def is_reconstructor(model: Any, noise: Any = None) -> bool:
    """Whether the model runs its own iterations. Such a one knows white noise only."""
    if isinstance(model, UnrolledReconstructor) and noise is not None:
        raise ValueError("a reconstructor is for white noise, so give sigma in place of noise")
    return isinstance(model, UnrolledReconstructor)


def unrolled(
    net: Any, y: Any, physics: Any, sigma: Any, dims: int, options: SolverOptions, init: Any
) -> Tensor:
    """A reconstructor's number of iterations is fixed, so the options that end them have no say."""
    settings = {"strength": options.strength, "init": init, "callback": options.callback}
    return net(y, physics, sigma, spatial_dims=dims, **settings)
