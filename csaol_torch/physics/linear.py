"""What every linear measurement has in common."""

from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..core.solvers import Map
from ..core.tensors import Array, as_float, require_finite
from .terms import LeastSquares


class Physics(nn.Module, ABC):
    """A linear measurement y = A(x), with its exact transpose. A call is `A`.

    `reconstruct` needs only those two methods, of any object. A subclass may also speed it up with
    a `preconditioner` or a `normal`. It is a module, so `.to` moves its tensors, and those given as
    `torch.nn.Parameter` are its `parameters()`. A real dtype sets the precision of complex ones.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """A subclass's constructor need not call that of a module."""
        made = super().__new__(cls)
        nn.Module.__init__(made)
        return made

    def _apply(self, fn: Map, recurse: bool = True) -> Self:
        def keeping_complex(values: Tensor) -> Tensor:
            if values.is_complex():
                parts = fn(torch.view_as_real(values.resolve_conj()))
                return fn(values) if parts.is_complex() else torch.view_as_complex(parts)
            return fn(values)

        return super()._apply(keeping_complex, recurse)

    def _hold(self, name: str, values: Tensor | None) -> None:
        """As a parameter if it is one, and else as a buffer."""
        if isinstance(values, nn.Parameter):
            self.register_parameter(name, values)
        else:
            self.register_buffer(name, values)

    def forward(self, x: Tensor) -> Tensor:
        return self.A(x)

    @abstractmethod
    def A(self, x: Tensor) -> Tensor:
        """The measurements of an image."""

    @abstractmethod
    def A_adjoint(self, y: Tensor) -> Tensor:
        """The transpose of `A`."""

    def normal(self, x: Tensor) -> Tensor:
        """AᵀAx."""
        return self.A_adjoint(self.A(x))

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


def is_learned(values: Tensor) -> bool:
    return values.requires_grad or isinstance(values, nn.Parameter)


def as_mask(mask: Array) -> Tensor:
    """Booleans, if it holds only zeros and one number from 1 up; and else weights, as they are."""
    if isinstance(mask, Tensor) and mask.dtype == torch.bool:
        return mask
    values = as_float(mask)
    if values.is_complex():
        raise ValueError("a mask must be real, not complex")
    require_finite(values, "the mask")
    if is_learned(values):
        return values
    return values != 0 if ((values == 0) | (values == values.max().clamp(min=1))).all() else values


def stated_sigma(physics: Any) -> Any:
    """The σ of a deepinv physics whose noise model is Gaussian."""
    noise = getattr(physics, "noise_model", None)
    if (sigma := getattr(noise, "sigma", None)) is None:
        raise ValueError("the noise of measurements cannot be estimated; give sigma, or 0")
    return sigma
