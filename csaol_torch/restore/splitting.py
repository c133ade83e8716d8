"""Plug-and-play splitting: fit the data and denoise in turn, at a falling noise level."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..checkpoint import Model
from ..nn.operator import AnalysisOperator
from ..solvers import Callback, inner, warn_unconverged
from ..tensors import require_positive
from . import models

# (z, ρ) to the minimiser of ‖Ax − y‖² + ρ‖x − z‖², for ‖A‖ = 1. With ρ = 0, the nearest exact fit.
Fit = Callable[[Tensor, Tensor], Tensor]

_LEAST_RHO = 0.03  # below this, an ill-posed fit amplifies the errors of the first iterates
_L1_SHARE = 0.6  # the ℓ1 prior also shrinks edges, so it does best with less weight


class Schedule(NamedTuple):
    """The denoiser's level falls from `first` to `last` times the image's standard deviation.

    It ends no lower than `floor` times σ. `weight` is the prior's against the data, and `memory` is
    the share of the multiplier that is kept: 0 gives half-quadratic splitting, and 1 ADMM.
    """

    steps: int
    first: float
    last: float
    floor: float
    weight: float
    memory: float


@dataclass(frozen=True)
class Options:
    strength: float
    max_iterations: int
    tolerance: float
    callback: Callback | None

    def __post_init__(self) -> None:
        require_positive(
            strength=self.strength, max_iterations=self.max_iterations, tolerance=self.tolerance
        )


def solve(
    fit: Fit, start: Tensor, sigma: Tensor, model: Model, schedule: Schedule, options: Options
) -> Tensor:
    """Restore a batch from `start`. Each image stops on its own, whatever the others do."""
    axes = tuple(range(2, start.ndim))
    variance = (start - start.mean(axes, keepdim=True)).abs().square().mean(axes, keepdim=True)
    if models.channels_of(model) > 1:
        variance = variance.mean(1, keepdim=True)
    spread = torch.maximum(variance.sqrt(), sigma)
    spread = torch.where(spread > 0, spread, 1)
    last = torch.maximum(schedule.last * spread, schedule.floor * sigma) * options.strength
    first = torch.maximum(schedule.first * spread, last)
    weight = schedule.weight * (_L1_SHARE if isinstance(model, AnalysisOperator) else 1)
    steps = min(schedule.steps, options.max_iterations)
    z, multiplier = start, torch.zeros_like(start)
    active = torch.ones_like(inner(spread, spread), dtype=torch.bool)
    for iteration in range(1, options.max_iterations + 1):
        level = first * (last / first) ** min(1, (iteration - 1) / max(1, steps - 1))
        rho = (weight * (options.strength * sigma / level) ** 2).clamp(min=_LEAST_RHO)
        x = fit(z - multiplier, rho) + multiplier
        denoised = models.apply(model, x, level, tolerance=0.1)
        multiplier = schedule.memory * (x - denoised)
        change = (denoised - z) / spread
        z = torch.where(active, denoised, z)
        if iteration >= steps:
            active &= inner(change, change) > options.tolerance**2 * change[0].numel()
        if (options.callback and options.callback(iteration, z) is True) or not active.any():
            break
    else:
        warn_unconverged("the restoration", options.max_iterations)
    return z if sigma.all() else torch.where(sigma == 0, fit(z, torch.zeros_like(sigma)), z)
