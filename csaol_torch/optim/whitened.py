"""Adam in the eigenbasis of the gradients' covariance, for small blocks of parameters."""

from typing import Any

import torch
from torch import Tensor


class WhitenedAdam(torch.optim.Optimizer):
    """Adam, rotated so that the gradients of each parameter group are uncorrelated.

    A stage of the network has a few hundred strongly coupled parameters. That is few enough to keep
    their whole gradient covariance, and Adam in its eigenbasis (the idea of SOAP, Vyas et al. 2024)
    gets further in a short run than Adam on the raw coordinates. The basis is renewed every
    `refresh` steps.
    """

    def __init__(
        self,
        params: Any,
        *,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.99),
        memory: float = 0.998,
        refresh: int = 50,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "memory": memory, "refresh": refresh})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters, (first, second) = group["params"], group["betas"]
            gradient = torch.cat([p.grad.flatten() for p in parameters])
            state = self.state[parameters[0]]
            if not state:
                state.update(_fresh_state(gradient, group["refresh"]))
            state["history"][state["step"] % group["refresh"]] = gradient
            state["step"] += 1
            if state["step"] % group["refresh"] == 0:
                _renew_basis(state, group["memory"] ** group["refresh"])
            basis = state["basis"]
            state["mean"].lerp_(gradient, 1 - first)
            rotated, mean = torch.stack([gradient, state["mean"]]) @ basis
            state["square"].lerp_(rotated.square(), 1 - second)
            spread = (state["square"] / (1 - second ** state["step"])).sqrt()
            change = basis @ (mean / (spread + 1e-5 * spread.mean() + 1e-30))
            change *= -group["lr"] / (1 - first ** state["step"])
            pieces = change.split([p.numel() for p in parameters])
            for parameter, piece in zip(parameters, pieces, strict=True):
                parameter += piece.view_as(parameter)


def _fresh_state(gradient: Tensor, refresh: int) -> dict[str, Any]:
    size = len(gradient)
    return {
        "step": 0,
        "mean": torch.zeros_like(gradient),
        "square": torch.zeros_like(gradient),
        "history": gradient.new_zeros(refresh, size),
        "covariance": gradient.new_zeros(size, size),
        "basis": torch.eye(size, dtype=gradient.dtype, device=gradient.device),
    }


def _renew_basis(state: dict[str, Any], decay: float) -> None:
    covariance = state["covariance"].addmm_(state["history"].T, state["history"], beta=decay)
    # Until there are more gradients than parameters, the diagonal orders the unseen directions.
    weight = 1e-4 + 0.5 ** (4 * state["step"] / len(covariance))
    basis = torch.linalg.eigh((covariance + weight * covariance.diag().diag()).double())[1]
    basis = basis.to(covariance.dtype).contiguous()
    state["square"] = (basis.T @ state["basis"]).square() @ state["square"]
    state["basis"] = basis
