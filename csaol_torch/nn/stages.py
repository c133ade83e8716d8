"""A network's stages as the kernels take them, and the one loop that runs them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..kernels import ops, steps
from ..kernels.spec import AnyStage

Spacing = tuple[int, int]
"""A stage's dilation, and how many times smaller the image is that it works on."""


class Run(NamedTuple):
    """Stages that follow each other at one size. `weights` is (stages, items or 1, weights)."""

    weights: Tensor
    dilations: tuple[int, ...]
    pooling: int


class Stages(NamedTuple):
    """x ← x − Ψₜᵀφₜ(Ωₜx) − λₜ(x − y) + βₜ(x − x_previous), for each stage t in turn.

    A pooled stage has neither λ nor β. It moves x and x_previous alike, so it adds no momentum.
    """

    spec: AnyStage
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, spec: AnyStage, weights: Tensor, spacings: Sequence[Spacing]) -> Self:
        """From every stage's weights for `reference.step_forward`."""
        groups: list[list[Spacing]] = []
        for spacing in spacings:
            if groups and spacing[1] == groups[-1][-1][1] == 1:
                groups[-1].append(spacing)
            else:
                groups.append([spacing])
        parts = weights.split([len(group) for group in groups]) if groups[1:] else [weights]
        runs = [
            Run(part, tuple([dilation for dilation, _ in group]), group[0][1])
            for part, group in zip(parts, groups, strict=True)
        ]
        return cls(spec, tuple(runs))

    def removed(
        self,
        y: Tensor,
        advance: Callable[..., tuple[Tensor, Tensor]] = steps.steps,
        pooled: Callable[[Tensor, int], Tensor] = ops.pooled,
    ) -> Tensor:
        """y − x after the last stage, starting from x = y."""
        removed = previous = torch.zeros_like(y)
        smaller: dict[int, Tensor] = {}
        for weights, dilations, pooling in self.runs:
            if pooling == 1:
                removed, previous = advance(y, removed, previous, weights, self.spec, dilations)
                continue
            if pooling not in smaller:
                smaller[pooling] = pooled(y, pooling)
            small = pooled(removed, pooling)
            step, _ = advance(smaller[pooling], small, small, weights, self.spec, dilations)
            removed, previous = ops.with_enlarged(removed, previous, step, pooling)
        return removed
