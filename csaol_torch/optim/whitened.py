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

    A group's `"share"` multiplies its learning rate. With `"row"`, its weights are read as rows of
    that length in `"blocks"` equal blocks, and each block has one basis for all its rows. With
    `"both_sides"` it has one for its columns too. A group without gradients is left as it is.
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
            if all(p.grad is None for p in parameters):
                continue
            gradient = torch.cat(
                [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]
            )
            if "row" in group:
                gradient = gradient.view(group.get("blocks", 1), -1, group["row"])
            state = self.state[parameters[0]]
            if not state:
                state.update(_fresh_state(gradient, group["refresh"]))
                if group.get("both_sides"):
                    transposed = _fresh_state(gradient.mT, 0)
                    state.update({f"left_{n}": transposed[n] for n in ("covariance", "basis")})
            state["history"][state["step"] % group["refresh"]] = gradient
            state["step"] += 1
            if state["step"] % group["refresh"] == 0:
                _renew_basis(state, group["memory"] ** group["refresh"])
            basis, left = state["basis"], state.get("left_basis")
            state["mean"].lerp_(gradient, 1 - first)
            rotated, mean = _times(gradient, basis), _times(state["mean"], basis)
            if left is not None:
                rotated, mean = _times(left.mT, rotated), _times(left.mT, mean)
            state["square"].lerp_(rotated.square(), 1 - second)
            spread = (state["square"] / (1 - second ** state["step"])).sqrt()
            spread = spread.add(spread.mean(-1, keepdim=True), alpha=1e-5) + 1e-30
            change = _times(mean / spread, basis.mT)
            change = change if left is None else _times(left, change)
            rate = group["lr"] * group.get("share", 1) / (1 - first ** state["step"])
            pieces = change.flatten().split([p.numel() for p in parameters])
            for parameter, piece in zip(parameters, pieces, strict=True):
                parameter.sub_(piece.view_as(parameter), alpha=rate)


def _times(first: Tensor, second: Tensor) -> Tensor:
    """`first @ second`. For stacks of matrices, that would be six operations in place of one."""
    return torch.bmm(first, second) if first.ndim == 3 else first @ second


def _fresh_state(gradient: Tensor, refresh: int) -> dict[str, Any]:
    size, blocks = gradient.shape[-1], gradient.shape[:-2]
    identity = torch.eye(size, dtype=gradient.dtype, device=gradient.device)
    return {
        "step": 0,
        "mean": torch.zeros_like(gradient),
        "square": torch.zeros_like(gradient),
        "history": gradient.new_zeros(refresh, *gradient.shape),
        "covariance": gradient.new_zeros(*blocks, size, size),
        "basis": identity.repeat(*blocks, 1, 1),
    }


def _renew_basis(state: dict[str, Any], decay: float) -> None:
    overlap = _renew_side(state, "", state["history"], decay)
    state["square"] = state["square"] @ overlap
    if "left_basis" in state:
        state["square"] = (
            _renew_side(state, "left_", state["history"].mT, decay).mT @ state["square"]
        )


def _renew_side(state: dict[str, Any], side: str, history: Tensor, decay: float) -> Tensor:
    """Returns the squared cosines between the old basis and the new."""
    rows = history.transpose(0, 1).flatten(1, 2) if history.ndim > 2 else history
    covariance = state[f"{side}covariance"].mul_(decay).add_(rows.mT @ rows)
    # Until there are more gradients than parameters, the diagonal orders the unseen directions.
    seen = state["step"] * (history.shape[-2] if "left_basis" in state else 1)
    weight = 1e-4 + 0.5 ** (4 * seen / covariance.shape[-1])
    diagonal = covariance.diagonal(0, -2, -1).diag_embed()
    basis = torch.linalg.eigh((covariance + weight * diagonal).cpu().double())[1]
    old, state[f"{side}basis"] = state[f"{side}basis"], basis.to(covariance).contiguous()
    return (old.mT @ state[f"{side}basis"]).square()
