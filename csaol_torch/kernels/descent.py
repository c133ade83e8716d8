"""Steps of geodesic SGD in plain torch, for any cost: the reference of the fused training step."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core import cost, multilinear, oblique
from . import search
from .spec import Objective

# (point, batch, whether a gradient is wanted) to the cost, followed by its gradient if wanted.
Evaluate = Callable[[Tensor, Tensor, bool], Tensor]


def evaluate(objective: Objective, point: Tensor, batch: Tensor, gradient: bool) -> Tensor:
    """Equation (18) on a batch of flattened patches, as an `Evaluate`."""
    with torch.set_grad_enabled(gradient):
        point = point.detach().requires_grad_(gradient)
        factors = objective.unpack(point)
        patches = batch.to(point).reshape(-1, *(taps for _, taps in objective.shapes))
        total = cost.sparsity(multilinear.multiply(patches, factors), objective.nu) / len(batch)
        total = total + cost.penalties(factors, objective.kappa, objective.mu)
        parts = torch.autograd.grad(total, point) if gradient else ()
    return torch.cat([total.detach()[None], *parts])


def descend_on(
    function: Evaluate,
    unpack: Callable[[Tensor], Sequence[Tensor]],
    rule: search.Rule,
    point: Tensor,
    state: Tensor,
    batches: Tensor,
) -> Tensor:
    """One step for each batch, updating `point` and `state` in place. Returns the costs before."""
    memory, costs = state.numpy(), []
    for batch in batches:
        result, factors = function(point, batch, True), unpack(point)
        tangents = [
            oblique.project(*pair) for pair in zip(factors, unpack(result[1:]), strict=True)
        ]
        squares = torch.cat([tangent.flatten() for tangent in tangents]).square().sum()
        before, norm = torch.stack([result[0], squares]).tolist()
        costs.append(before if math.isfinite(norm) else math.nan)
        step = search.first_trial(memory, rule, before, norm, sum(map(len, factors)))
        after, trial = before, 0
        while step > 0:
            moved = [
                oblique.exponential(f, -step * t) for f, t in zip(factors, tangents, strict=True)
            ]
            candidate = torch.cat([oblique.normalize(factor).flatten() for factor in moved])
            new = function(candidate, batch, False).item()
            verdict = search.judge(memory, rule, before, norm, step, trial, new)
            if verdict == search.ACCEPT:
                point.copy_(candidate)
                after = new
            step, trial = verdict, trial + 1
        search.record(memory, after)
    return torch.tensor(costs, dtype=torch.float64, device="cpu")


def descend(
    objective: Objective, rule: search.Rule, point: Tensor, state: Tensor, batches: Tensor
) -> Tensor:
    """`descend_on` equation (18), for `batches` of shape (steps, batch size, taps)."""
    return descend_on(
        lambda *arguments: evaluate(objective, *arguments),
        objective.unpack,
        rule,
        point,
        state,
        batches,
    )
