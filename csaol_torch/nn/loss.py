"""The cost that an operator is learned by."""

import math

import torch
from torch import Tensor, nn

from ..core import cost
from ..core.tensors import require_non_negative, require_positive, working_dtype
from .operator import AnalysisOperator


class CosparseLoss(nn.Module):
    """The cost of co-sparse analysis operator learning: log-sparsity, and two penalties on Ω.

    It is the mean over patches of Σ log(1 + ν·α²) for the responses α, plus κ·h(Ω) + μ·r(Ω):
    equation (18) of Seibert, Wörmann, Gribonval and Kleinsteuber (2016). h keeps Ω at full rank and
    r keeps its filters apart; see `csaol_torch.core.cost`. For m filters with p taps, `nu=None` is
    10·p and `kappa=None` is 0.8·m·ln p, or 0.5·m·ln p with 16 to 35 taps. These defaults and that
    of `mu` assume patches of unit length.

    >>> loss = CosparseLoss()(AnalysisOperator(), torch.randn(500, 7, 7) / 7)
    >>> loss.backward()
    """

    def __init__(
        self, nu: float | None = None, kappa: float | None = None, mu: float = 1e-4
    ) -> None:
        super().__init__()
        require_positive(nu=1 if nu is None else nu)
        require_non_negative(kappa=kappa or 0, mu=mu)
        self.nu, self.kappa, self.mu = nu, kappa, mu

    def weights_for(self, op: AnalysisOperator) -> tuple[float, float, float]:
        """ν, κ and μ for an operator of this size."""
        nu = 10.0 * op.tap_count if self.nu is None else self.nu
        # h pulls small operators too near a tight frame, but the smallest get stuck without it.
        share = 0.5 if 16 <= op.tap_count < 36 else 0.8
        default = share * op.filter_count * math.log(op.tap_count)
        kappa = default if self.kappa is None else self.kappa
        if kappa and any(weight.shape[0] < weight.shape[1] for weight in op.weights):
            raise ValueError(
                f"fewer filters than taps ({op.extra_repr()}): such an operator cannot have full "
                "rank; use at least as many filters as taps along each axis, or kappa=0"
            )
        return nu, kappa, self.mu

    def forward(self, op: AnalysisOperator, patches: Tensor) -> Tensor:
        nu, kappa, mu = self.weights_for(op)
        responses = op(patches)
        count = responses.numel() // op.filter_count
        if not count:
            raise ValueError(f"the batch is empty: its shape is {tuple(patches.shape)}")
        responses = torch.view_as_real(responses) if responses.is_complex() else responses
        responses = responses.to(working_dtype(responses.dtype))
        with torch.autocast(responses.device.type, enabled=False):
            factors = op.factors_for(responses)
            penalty = cost.penalties(factors, kappa, mu)
        if _can_inspect(penalty):
            require_distinct(factors, penalty, mu)
        return cost.sparsity(responses, nu) / count + penalty

    def extra_repr(self) -> str:
        return f"nu={self.nu}, kappa={self.kappa}, mu={self.mu}"


def _can_inspect(penalty: Tensor) -> bool:
    """Whether to look at the value: not where that needs a wait for the device or breaks a graph.

    Nor in a line search's trials, for which an infinite cost is an answer like any other.
    """
    traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    return not traced and penalty.is_cpu and penalty.requires_grad


@torch.no_grad()
def require_distinct(factors: list[Tensor], penalty: Tensor, mu: float) -> None:
    """Name the cause of a penalty that is infinite, or finite only through rounding."""
    for index, factor in enumerate(factors):
        cosines = (factor @ factor.T).triu(1).abs()
        if mu and cosines.max() > 1 - 2 * torch.finfo(factor.dtype).eps:
            first, second = divmod(int(cosines.argmax()), len(factor))
            raise ValueError(
                f"rows {first} and {second} of factor {index} are equal up to sign, so the "
                "coherence penalty is infinite; start from distinct filters"
            )
    if not penalty.isfinite():
        raise ValueError(
            "the operator is rank deficient or has NaN filters, so its penalty is not finite"
        )
