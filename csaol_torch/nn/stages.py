"""A network's stages as the kernels take them, and the one loop that runs them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..core.tensors import require_positive
from ..kernels import lattice, ops, steps
from ..kernels.spec import AnyStage, Stage

# Each pair of these is offset along every axis, and any four in a row cover a picture's pixels.
_PHASES = (0b000, 0b111, 0b101, 0b010, 0b100, 0b011, 0b001, 0b110)


class Spacing(NamedTuple):
    """Where a stage looks. It works on an image `pooling` times smaller, with taps `dilation`
    apart. With a `stride`, its `phase` holds the offsets, as for `kernels.lattice.lattices`."""

    dilation: int
    pooling: int = 1
    stride: int = 1
    phase: int = 0

    @property
    def period(self) -> int:
        """A shift of the image by a multiple of this shifts the stage's result alike."""
        return self.pooling * self.stride * lattice.run_of(self.stride, self.dilation)


def spacings_of(
    stages: int, dilations: Sequence[int], pooling: Sequence[int], strides: Sequence[int]
) -> list[Spacing]:
    """Each sequence is repeated as needed. Strided stages of one kind take the phases in turn."""
    given = {"dilations": dilations, "pooling": pooling, "strides": strides}
    require_positive(**{name: min(values, default=0) for name, values in given.items()})
    found, turns = [], Counter[Spacing]()
    for index in range(stages):
        kind = Spacing(*(values[index % len(values)] for values in given.values()))
        lattice.require_supported(kind.stride, kind.dilation)
        phase = _PHASES[turns[kind] % len(_PHASES)] if kind.stride > 1 else 0
        found.append(kind._replace(phase=phase))
        turns[kind] += 1
    return found


class Run(NamedTuple):
    """Stages that follow each other at one size and stride.

    `weights` is (stages, items or 1, weights).
    """

    weights: Tensor
    spec: AnyStage
    dilations: tuple[int, ...]
    phases: tuple[int, ...]
    pooling: int


class Stages(NamedTuple):
    """x ← x − Ψₜᵀφₜ(Ωₜx) − λₜ(x − y) + βₜ(x − x_previous), for each stage t in turn.

    A pooled stage has neither λ nor β. It moves x and x_previous alike, so it adds no momentum.
    Strided ones that follow each other at one size are pooled and enlarged only once.
    """

    runs: tuple[Run, ...]

    @classmethod
    def of(cls, spec: AnyStage, weights: Tensor, spacings: Sequence[Spacing]) -> Self:
        """From every stage's weights for `reference.step_forward`."""
        groups: list[list[Spacing]] = []
        for spacing in spacings:
            if groups and _goes_on(groups[-1][-1], spacing):
                groups[-1].append(spacing)
            else:
                groups.append([spacing])
        parts = weights.split([len(group) for group in groups]) if groups[1:] else [weights]
        runs = []
        for part, group in zip(parts, groups, strict=True):
            dilations, pooling, strides, phases = zip(*group, strict=True)
            own = spec._replace(stride=strides[0]) if isinstance(spec, Stage) else spec
            runs.append(Run(part, own, dilations, phases, pooling[0]))
        return cls(tuple(runs))

    def removed(
        self,
        y: Tensor,
        advance: Callable[..., tuple[Tensor, Tensor]] = steps.steps,
        pooled: Callable[[Tensor, int], Tensor] = ops.pooled,
    ) -> Tensor:
        """y − x after the last stage, starting from x = y."""
        removed = previous = torch.zeros_like(y)
        smaller: dict[int, Tensor] = {}
        for weights, spec, dilations, phases, pooling in self.runs:
            if pooling == 1:
                removed, previous = advance(y, removed, previous, weights, spec, dilations, phases)
                continue
            if pooling not in smaller:
                smaller[pooling] = pooled(y, pooling)
            small, total = pooled(removed, pooling), None
            for index, (dilation, phase) in enumerate(zip(dilations, phases, strict=True)):
                at = small if total is None else small + total
                own = weights[index : index + 1] if dilations[1:] else weights
                step, _ = advance(smaller[pooling], at, at, own, spec, (dilation,), (phase,))
                total = step if total is None else total + step
            assert total is not None
            removed, previous = ops.with_enlarged(removed, previous, total, pooling)
        return removed


def _goes_on(last: Spacing, spacing: Spacing) -> bool:
    """Whether two stages belong to one run."""
    alike = (last.pooling, last.stride) == (spacing.pooling, spacing.stride)
    return alike and (spacing.pooling == 1 or spacing.stride > 1)
