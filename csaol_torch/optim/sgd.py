"""Geodesic SGD with the paper's line search (Algorithm 1)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from ..core import oblique
from ..core.tensors import require_non_negative, require_positive, working_dtype
from ..kernels import search

Cost = Callable[[], Tensor | float]


class RiemannianSGD(torch.optim.Optimizer):
    """Riemannian SGD along geodesics, with a backtracking Armijo rule over a sliding window.

    This is Algorithm 1 of Seibert, Wörmann, Gribonval and Kleinsteuber (2016). Each step tries a =
    `lr`, lr·`backtrack`, … until the mean of the last `window` costs falls by at least
    a·`slope`·‖G‖². After `max_trials` failures the parameters stay as they were, and the next step
    starts from lr again. Near a minimum about half of the batches fail whatever the step;
    `skip_hopeless` departs from the paper by rejecting those without trials.

    A group's "manifold" is "oblique" (matrices with unit rows, the default) or "euclidean"; use
    `param_groups` for a whole model. With `process_group`, costs and gradients are averaged over
    the ranks, so that all take the same step.

    >>> weight = torch.nn.Parameter(torch.tensor([[0.6, 0.8]]))
    >>> optimizer = RiemannianSGD([weight], lr=0.5)
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     cost = -weight[0, 0]
    ...     cost.backward()
    ...     return cost
    >>> for _ in range(20):
    ...     cost = optimizer.step(closure)
    >>> round(weight[0, 0].item(), 4)
    1.0
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        *,
        window: int = 2000,
        backtrack: float = 0.9,
        slope: float = 1e-4,
        max_trials: int = 40,
        skip_hopeless: bool = False,
        process_group: Any = None,
    ) -> None:
        require_non_negative(lr=lr)
        require_positive(window=window, max_trials=max_trials)
        if not (0 < backtrack < 1 and 0 < slope < 1):
            raise ValueError(f"backtrack and slope must lie in (0, 1), not {backtrack}, {slope}")
        defaults = {
            "lr": lr,
            "manifold": "oblique",
            "window": window,
            "backtrack": backtrack,
            "slope": slope,
            "max_trials": max_trials,
            "skip_hopeless": skip_hopeless,
        }
        super().__init__(params, defaults)
        self.process_group = process_group

    process_group: Any = None  # a copy or an unpickled optimizer has none

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        manifold = param_group["manifold"]
        shapes = [tuple(p.shape) for p in param_group["params"] if p.ndim != 2]
        if manifold not in ("oblique", "euclidean"):
            self.param_groups.pop()
            raise ValueError(f"manifold must be 'oblique' or 'euclidean', not {manifold!r}")
        if manifold == "oblique" and shapes:
            self.param_groups.pop()
            raise ValueError(
                f"an oblique group holds only matrices, not a parameter of shape {shapes[0]}; "
                "pass csaol_torch.param_groups(model) instead of model.parameters()"
            )

    @property
    def rule(self) -> search.Rule:
        """The line search. Its settings are the first group's."""
        first = self.param_groups[0]
        lr = max(float(group["lr"]) for group in self.param_groups)
        numbers = float(first["backtrack"]), float(first["slope"]), int(first["max_trials"])
        return search.Rule(lr, *numbers, bool(first["skip_hopeless"]))

    @property
    def search_state(self) -> np.ndarray:
        """The window and its counters. They are stored as Python floats, which no load casts."""
        first = self.param_groups[0]
        stored = self.state[first["params"][0]].get("window")
        return search.new_state(first["window"]) if stored is None else np.array(stored)

    @search_state.setter
    def search_state(self, state: np.ndarray) -> None:
        self.state[self.param_groups[0]["params"][0]]["window"] = state.tolist()

    @torch.no_grad()
    def step(self, closure: Cost | None = None, value: Cost | None = None) -> Any:
        """One step; returns the cost before it.

        `closure` clears the gradients, computes the cost, calls `backward` and returns the cost.
        `value` returns only the cost, and makes the trials cheap. With no closure, this is one step
        of size lr along the existing gradients.
        """
        loss = None if closure is None else torch.enable_grad()(closure)()
        moves = [
            _Move(parameter, self._average(parameter.grad), group)
            for group in self.param_groups
            for parameter in group["params"]
            if parameter.grad is not None
        ]
        if closure is None or loss is None or not moves:
            for move in moves:
                move.go(1.0)
            return loss

        rule, state, device = self.rule, self.search_state, moves[0].start.device
        promised = torch.stack([move.promised().to(device) for move in moves]).sum()
        cost = self._average(torch.as_tensor(loss, device=device))
        before, norm = torch.stack([cost.reshape(()).to(promised), promised]).tolist()
        if not math.isfinite(before + norm):
            raise ValueError("the cost or its gradient is NaN or infinite; no step was taken")
        norm = norm / rule.lr if rule.lr else 0.0
        gradients = [move.parameter.grad for move in moves]
        measure = value or torch.enable_grad()(closure)
        step, after, trial = search.first_trial(state, rule, before, norm, 0), before, 0
        try:
            while step > 0:
                for move in moves:
                    move.go(step / rule.lr)
                    move.parameter.grad = None
                new = float(self._average(torch.as_tensor(measure(), device=device)))
                step, trial = search.judge(state, rule, before, norm, step, trial, new), trial + 1
                after = new if step == search.ACCEPT else before
        finally:
            for move, gradient in zip(moves, gradients, strict=True):
                move.parameter.grad = gradient
                if step != search.ACCEPT:
                    move.parameter.copy_(move.original)
        search.record(state, after)
        self.search_state = state
        return loss

    def _average(self, values: Tensor) -> Tensor:
        values = values.detach().to(working_dtype(values.dtype), copy=True)
        if self.process_group is not None:
            distributed.all_reduce(values, group=self.process_group)
            values /= distributed.get_world_size(self.process_group)
        return values


class _Move:
    """One parameter's geodesic."""

    def __init__(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        self.parameter, self.original, self.lr = parameter, parameter.clone(), float(group["lr"])
        self.curved = group["manifold"] == "oblique"
        self.start, self.gradient = self.original.to(gradient), gradient
        if self.curved:
            # Another optimizer may have let the rows grow, which shrinks the gradient.
            lengths = torch.linalg.vector_norm(self.start, dim=1, keepdim=True)
            self.start = self.start / lengths
            self.gradient = oblique.project(self.start, gradient * lengths)

    def promised(self) -> Tensor:
        """The decrease that the gradient promises for a full step."""
        return self.lr * self.gradient.abs().square().sum()

    def go(self, share: float) -> None:
        tangent = -share * self.lr * self.gradient
        moved = oblique.exponential(self.start, tangent) if self.curved else self.start + tangent
        self.parameter.copy_(moved)
