"""The geometric conjugate gradient of GOAL (Hawe, Kleinsteuber and Diepold, 2013)."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..core import oblique
from ..core.tensors import require_positive

_SLOPE = 1e-2  # Armijo's constant: the share of the promised decrease that a step must give
_FIRST_ANGLE = 0.1  # radians: the length of the first trial step


class RiemannianCG(torch.optim.Optimizer):
    """Riemannian conjugate gradient on the oblique manifold: matrices with unit rows.

    It is a full-batch method, so the closure must not change its data. The direction is −G + β·(the
    last one, transported along its geodesic), with β = max(0, min(Hestenes-Stiefel, Dai-Yuan)), as
    in GOAL (Hawe, Kleinsteuber and Diepold, 2013). The first trial step follows from the last step,
    and shrinks up to `max_trials` times until Armijo's condition holds. `converged` turns True when
    no step lowers the cost, or one moves the filters by less than `tolerance` radians.

    >>> weight = torch.nn.Parameter(torch.tensor([[0.6, 0.8]]))
    >>> optimizer = RiemannianCG([weight])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     cost = -weight[0, 0]
    ...     cost.backward()
    ...     return cost
    >>> while not optimizer.converged:
    ...     cost = optimizer.step(closure)
    >>> round(weight[0, 0].item(), 4)
    1.0
    """

    def __init__(
        self, params: Iterable[Any], *, tolerance: float = 1e-4, max_trials: int = 20
    ) -> None:
        require_positive(tolerance=tolerance, max_trials=max_trials)
        super().__init__(params, {"tolerance": tolerance, "max_trials": max_trials})
        group = self.param_groups[0]
        oblique_only = len(self.param_groups) == 1 and group.get("manifold") != "euclidean"
        if not oblique_only or any(parameter.ndim != 2 for parameter in group["params"]):
            raise ValueError("RiemannianCG takes one group of matrices, such as op.parameters()")

    @property
    def converged(self) -> bool:
        return self.param_groups[0].get("converged", False)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any], value: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """One step; returns the cost before it. The arguments are as for `RiemannianSGD.step`."""
        group = self.param_groups[0]
        weights = [weight for weight in group["params"] if weight.requires_grad]
        points = [weight.copy_(oblique.normalize(weight)).clone() for weight in weights]
        loss = torch.enable_grad()(closure)()
        before = float(loss)
        gradients = [oblique.project(x, w.grad) for x, w in zip(points, weights, strict=True)]
        if not math.isfinite(before + _inner(gradients, gradients)):
            raise ValueError("the cost or its gradient is NaN or infinite; no step was taken")
        memories = [self.state[weight] for weight in weights]
        directions = _directions(gradients, memories)
        rate, length = _inner(gradients, directions), math.sqrt(_inner(directions, directions))
        distance, measure = (
            group.get("distance", _FIRST_ANGLE),
            value or torch.enable_grad()(closure),
        )
        for _ in range(group["max_trials"] if length else 0):
            step = distance / length
            for weight, x, direction in zip(weights, points, directions, strict=True):
                weight.copy_(oblique.exponential(x, step * direction))
            gain = before - float(measure())
            # The minimum of the parabola through the two costs, as a share of this step.
            curvature = -step * rate - gain
            share = (
                -step * rate / (2 * curvature) if curvature > 0 else 2.0 if curvature <= 0 else 0.0
            )
            if gain >= -_SLOPE * step * rate:
                for memory, x, d, g in zip(memories, points, directions, gradients, strict=True):
                    memory["direction"] = oblique.transport(x, step * d, d)
                    memory["gradient"] = oblique.transport(x, step * d, g)
                group.update(
                    distance=distance * min(2, share), converged=distance < group["tolerance"]
                )
                return loss
            distance *= min(max(share, 0.1), 0.5)
        for weight, x in zip(weights, points, strict=True):
            weight.copy_(x)
        group["converged"] = not memories[0]  # else the plain gradient is tried first
        self.state.clear()
        return loss


def _inner(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    return float(sum((a * b).sum() for a, b in zip(first, second, strict=True)))


def _directions(gradients: list[Tensor], memories: list[dict[str, Tensor]]) -> list[Tensor]:
    if memories[0]:
        old = [memory["direction"] for memory in memories]
        changes = [g - memory["gradient"] for g, memory in zip(gradients, memories, strict=True)]
        if (curvature := _inner(old, changes)) > 0:
            beta = max(0, min(_inner(gradients, changes), _inner(gradients, gradients))) / curvature
            directions = [beta * d - g for d, g in zip(old, gradients, strict=True)]
            if _inner(gradients, directions) < 0:
                return directions
    return [-gradient for gradient in gradients]
