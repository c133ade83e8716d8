"""An analysis operator or a ridge prior as a denoiser: the proximal map."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

from ..kernels import ops
from ..kernels.choice import FUSED
from ..kernels.filtering import stage_for
from ..kernels.spec import Stage
from ..nn.operator import AnalysisOperator
from ..nn.prior import AnalysisPrior
from ..nn.proximal import Smooth
from ..nn.ridge import RidgePrior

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
        gamma = _TAU / self.op.filter_count * sigma
        return AnalysisPrior(self.op).prox(noisy, gamma=gamma, **solver)


class RidgeDenoiser(nn.Module):
    """The minimiser of R(x, σ) + ‖x − y‖²/2. The inverse solvers take its `prior` itself."""

    spatial_dims, channels, iterative, working_copies = 2, 1, True, 4

    def __init__(self, prior: RidgePrior, tolerance: float = 1e-3) -> None:
        super().__init__()
        self.prior, self.tolerance = prior, tolerance
        self.reach = 6 * max(prior.op.patch_shape)
        self.stored_responses = 4 * prior.op.filter_count

    def stores_responses(self, like: Tensor) -> bool:
        return not ops.fused_on_cpu(like)

    def forward(self, noisy: Tensor, sigma: Tensor, **solver: Any) -> Tensor:
        solver.setdefault("tolerance", self.tolerance)
        return self.prior.prox(noisy, sigma, **solver)

    def smooth(self, like: Tensor, sigma: Tensor, concavity: float) -> Smooth:
        """The prior on batches like this one. It takes a volume slice by slice."""
        if like.ndim == 4:
            return self.prior.smooth(like, sigma, concavity=concavity)
        levels = sigma.expand(*like.shape[:3], 1, 1).flatten(1, 2)
        flat = self.prior.smooth(like.flatten(1, 2), levels, concavity=concavity)

        def by_slices(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
            return lambda *given: function(*(t.flatten(1, 2) for t in given)).reshape(like.shape)

        return Smooth(by_slices(flat.gradient), by_slices(flat.hessian_product), flat.lipschitz)

    def blocks(self) -> list[dict[str, Any]]:
        return self.prior.blocks()

    def arguments(self) -> dict[str, Any]:
        return self.prior.arguments()

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        return cls(RidgePrior.from_arguments(**arguments))
