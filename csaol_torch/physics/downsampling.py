"""A coarser sensor."""

import math
from collections.abc import Sequence

from torch import Tensor

from ..core.solvers import Map
from ..core.tensors import require_positive
from .linear import Physics


class Downsampling(Physics):
    """The means of blocks of `factor` pixels a side, over the last `spatial_dims` axes.

    `factor` may also have an entry for each of those axes.

    >>> import torch
    >>> Downsampling(2, spatial_dims=1).A(torch.tensor([1.0, 3, 6, 8]))
    tensor([2., 7.])
    """

    def __init__(self, factor: int | Sequence[int], *, spatial_dims: int = 2) -> None:
        super().__init__()
        self.factors = (factor,) * spatial_dims if isinstance(factor, int) else tuple(factor)
        require_positive(factor=min(self.factors))

    def A(self, x: Tensor) -> Tensor:
        for axis, factor in enumerate(self.factors, x.ndim - len(self.factors)):
            if x.shape[axis] % factor:
                raise ValueError(f"the shape {tuple(x.shape)} is no multiple of {self.factors}")
            x = x.unflatten(axis, (-1, factor)).mean(axis + 1)
        return x

    def A_adjoint(self, y: Tensor) -> Tensor:
        for axis, factor in enumerate(self.factors, -len(self.factors)):
            y = y.repeat_interleave(factor, axis) / factor
        return y

    def preconditioner(self, rho: Tensor) -> Map:
        """The exact inverse, up to the factor ρ."""
        return lambda r: r - self.A_adjoint(self.A(r)) / (1 / math.prod(self.factors) + rho)
