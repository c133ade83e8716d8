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
    """The sample-complexity bound of Theorem 9 on the expected cost less the training cost.

    It holds with probability 1 − `delta`, for N = `samples` independent patches in the unit ball
    and a sparsity measure with the Lipschitz constant λ = `lipschitz`; `CosparseLoss`'s is √(ν·m).
    The bound is λ·(√(2π)·C + 3·√(2m·ln(2/δ))) / √N, where C is Σ mᵢ·√pᵢ over the factors of `op`,
    or m·√p for a non-separable operator (Seibert, Wörmann, Gribonval and Kleinsteuber, 2016).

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
    """Sample complexity: the fewest samples for which `generalization_bound` is at most `gap`.

    `gap` is in the units of the cost. The other arguments and the assumptions are the bound's.
    """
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
    """An operator's mutual coherence and condition number, and the co-sparsity of `patches`.

    The coherence is the largest |cos| between two filters of `op`, and the condition number is Ω's
    largest singular value over its smallest. The co-sparsity is the mean number of a patch's
    responses that are at most `threshold` times its root mean square, for `patches` of shape (...,
    *patch_shape). All are computed from the factors, without building Ω.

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
