"""What every linear measurement has in common."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from ..core.solvers import Map
from .terms import LeastSquares


class Physics(ABC):
    """A linear measurement y = A(x), with its exact transpose.

    `reconstruct` needs only those two methods, of any object. A subclass may also speed it
    up with a `preconditioner`.
    """

    @abstractmethod
    def A(self, x: Tensor) -> Tensor:
        """The measurements of an image."""

    @abstractmethod
    def A_adjoint(self, y: Tensor) -> Tensor:
        """The transpose of `A`."""

    def preconditioner(self, rho: Tensor) -> Map:
        """A cheap map that is close to the inverse of AᵀA + ρ."""
        return torch.clone

    def data_term(self, y: Tensor, weigh: Map | None = None) -> Any:
        """The least-squares term for a batch of measurements, whose residuals `weigh` weighs."""
        weigh = weigh or (lambda residual: residual)
        return LeastSquares(
            lambda x: self.A_adjoint(weigh(self.A(x))),
            self.A_adjoint(weigh(y)),
            self.preconditioner,
        )
