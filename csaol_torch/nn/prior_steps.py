"""An `AnalysisPrior` as a denoiser that can be trained."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from .prior import AnalysisPrior

_STEPS = 4
_FRAME_BOUND = 1.5  # ‖Ω‖² is below this many times the number of filters


class PriorSteps(nn.Module):
    """A few steps down the prior's gradient, in units in which σ is the prior's first scale."""

    channels = 1

    def __init__(self, prior: AnalysisPrior) -> None:
        super().__init__()
        self.prior, self.spatial_dims, like = prior, prior.op.spatial_dims, prior.op.weights[0]
        scale = torch.as_tensor(1.0 if prior.potential == "l1" else prior.scale)
        self.unit = nn.Buffer(scale.detach().abs().mean().to(like))
        longest = 1 / (_FRAME_BOUND * prior.op.filter_count)
        first = longest if prior.potential == "huber" else longest / 2
        self.log_steps = nn.Parameter(like.new_full((_STEPS,), math.log(first)))

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        # In these units the gradient of the "log" potential is larger by 1/unit.
        unit_of_gradient = self.unit if self.prior.potential == "log" else 1
        x = noisy / sigma
        for step in self.log_steps.exp():
            x = x - step * unit_of_gradient * self.prior.grad(x * self.unit)
        return x * sigma

    def arguments(self) -> dict[str, Any]:
        return self.prior.arguments()

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        return cls(AnalysisPrior.from_arguments(**arguments))
