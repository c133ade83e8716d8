"""How many samples an operator needs (Theorem 9), and what can be said of a given one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .tensors import require_positive


class _Operator(Protocol):
    @property
    def factors(self) -> Sequence[Tensor]: ...

    def __call__(self, patches: Tensor) -> Any: ...


def generalization_bound(op: _Operator, samples: float, lipschitz: float, delta: float) -> float:
    """With probability 1 − δ, the expected cost exceeds the training cost by at most this.

    It is λ·(√(2π)·C + 3·√(2m·ln(2/δ))) / √N for N samples in the unit ball and a sparsity measure
    that is λ-Lipschitz; `CosparseLoss`'s has λ = √(ν·m). C is Σ mᵢ·√pᵢ over the factors, which is
    m·√p for a non-separable operator.

    The separable constant is as the paper states it, but its proof has a gap: it takes the
    Kronecker product to be 1-Lipschitz in each factor, whereas ‖(A − A′) ⊗ B‖ = √m₂·‖A − A′‖.

    >>> from csaol_torch import AnalysisOperator
    >>> round(generalization_bound(AnalysisOperator(), 10_000, 1.0, 0.05), 3)
    1.713
    """
    require_positive(samples=samples, lipschitz=lipschitz)
    if not 0 < delta < 1:
        raise ValueError(f"delta is a probability between 0 and 1, not {delta}")
    shapes = [factor.shape for factor in op.factors]
    constant = sum(rows * math.sqrt(columns) for rows, columns in shapes)
    deviation = 3 * math.sqrt(2 * math.prod(rows for rows, _ in shapes) * math.log(2 / delta))
    return lipschitz * (math.sqrt(2 * math.pi) * constant + deviation) / math.sqrt(samples)


def samples_needed(op: _Operator, gap: float, lipschitz: float, delta: float) -> int:
    """The fewest samples for which `generalization_bound` is at most `gap`."""
    require_positive(gap=gap)
    return math.ceil((generalization_bound(op, 1, lipschitz, delta) / gap) ** 2)


class Diagnostics(NamedTuple):
    """See `diagnose`."""

    coherence: float
    condition_number: float
    cosparsity: float | None


@torch.no_grad()
def diagnose(
    op: _Operator, patches: Tensor | None = None, *, threshold: float = 0.1
) -> Diagnostics:
    """The largest |cos| between two filters, and Ω's largest singular value over its smallest.

    With `patches`, also their mean co-sparsity: how many of a patch's responses are at most
    `threshold` times its root mean square. All are computed from the factors, without building Ω.

    >>> from csaol_torch import AnalysisOperator
    >>> diagnose(AnalysisOperator.from_factors([torch.eye(3)]), torch.tensor([[1.0, 0.0, 0.0]]))
    Diagnostics(coherence=0.0, condition_number=1.0, cosparsity=2.0)
    """
    factors = [factor.cpu().double() for factor in op.factors]
    coherence = max(float((f @ f.T).triu(1).abs().max()) for f in factors)
    condition = math.prod(
        float(torch.linalg.cond(f)) if len(f) >= f.shape[1] else math.inf for f in factors
    )
    if patches is None:
        return Diagnostics(coherence, condition, None)
    responses = op(patches).reshape(-1, math.prod(map(len, factors))).abs()
    sizes = patches.reshape(len(responses), -1).abs().to(responses).square().mean(1, True).sqrt()
    return Diagnostics(
        coherence, condition, float((responses <= threshold * sizes).sum() / len(sizes))
    )
