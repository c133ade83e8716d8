"""Missing pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.solvers import Map
from ..core.tensors import Array, as_float
from .linear import Physics
from .terms import DataTerm


class Masking(Physics):
    """Keeps the pixels where `known` is True, and sets the others to zero.

    >>> Masking(torch.tensor([True, False])).A(torch.tensor([3.0, 4.0]))
    tensor([3., 0.])
    """

    def __init__(self, known: Array) -> None:
        self.known = known.bool() if isinstance(known, Tensor) else as_float(known).bool()

    def A(self, x: Tensor) -> Tensor:
        return torch.where(self.known.to(x.device), x, 0)

    def A_adjoint(self, y: Tensor) -> Tensor:
        return self.A(y)

    def data_term(self, y: Tensor, weigh: Map | None = None) -> DataTerm:
        return super().data_term(y, weigh) if weigh else _KnownPixels(y, self.known.to(y.device))


class _KnownPixels(NamedTuple):
    values: Tensor
    known: Tensor

    def prox(self, z: Tensor, rho: Tensor) -> Tensor:
        return torch.where(self.known, self.values + rho / (1 + rho) * (z - self.values), z)
