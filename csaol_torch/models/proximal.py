"""An analysis operator as a denoiser."""

from typing import Any

from torch import Tensor, nn

from ..kernels import ops
from ..kernels.choice import FUSED
from ..kernels.filtering import stage_for
from ..kernels.spec import Stage
from ..nn.operator import AnalysisOperator
from ..nn.prior import AnalysisPrior

# The paper's τ is 0.02·σ for 64 filters, and ‖Ωx‖₁ grows with the number of filters.
_TAU = 0.02 * 64


class ProximalDenoiser(nn.Module):
    """The minimiser of τ‖Ωx‖₁ + ‖x − y‖²/2, for τ = 1.28·σ/m."""

    channels, iterative, working_copies = 1, True, 8
    prior_share = 0.6  # the ℓ1 prior also shrinks edges, so it does best with less weight

    def __init__(self, op: AnalysisOperator) -> None:
        super().__init__()
        self.op, self.spatial_dims = op, op.spatial_dims
        # The ℓ1 problem couples all pixels, but a pixel's effect dies out within a few patches.
        self.reach = 12 * max(op.patch_shape)
        self.stored_responses = op.filter_count
        if not op.separable:  # no kernel is fused
            self.working_copies, self.stored_responses = 8 * op.filter_count, 1

    @property
    def spec(self) -> Stage:
        """The kernel that a separable operator runs on."""
        return stage_for("huber", True, [weight.shape for weight in self.op.weights])

    def stores_responses(self, like: Tensor) -> bool:
        return not self.op.separable or ops.backend_of("stage", self.spec, like) not in FUSED

    def forward(self, noisy: Tensor, sigma: Tensor, **solver: Any) -> Tensor:
        return AnalysisPrior(self.op).prox(
            noisy, gamma=_TAU / self.op.filter_count * sigma, **solver
        )
