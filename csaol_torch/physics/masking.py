"""Missing pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.solvers import Map
from ..core.tensors import Array
from .linear import Physics, as_mask
from .terms import DataTerm


class Masking(Physics):
    """Keeps the pixels where `known` is True, and sets the others to zero.

    A soft or learnable mask multiplies each pixel.

    >>> Masking(torch.tensor([True, False])).A(torch.tensor([3.0, 4.0]))
    tensor([3., 0.])
    """

    known: Tensor

    def __init__(self, known: Array) -> None:
        super().__init__()
        self._hold("known", as_mask(known))

    def A(self, x: Tensor) -> Tensor:
        known = self.known.to(x.device)
        return x * known.to(x.real.dtype) if known.is_floating_point() else torch.where(known, x, 0)

    def A_adjoint(self, y: Tensor) -> Tensor:
        return self.A(y)

    def data_term(self, y: Tensor, weigh: Map | None = None) -> DataTerm:
        if weigh or self.known.is_floating_point():
            return super().data_term(y, weigh)
        return _KnownPixels(y, self.known.to(y.device))


class _KnownPixels(NamedTuple):
    values: Tensor
    known: Tensor

    def prox(self, z: Tensor, rho: Tensor, near: Tensor | None = None) -> Tensor:
        return torch.where(self.known, self.values + rho / (1 + rho) * (z - self.values), z)
