"""k-mode products of batches of patches with an operator's factors (equation 3)."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor


def mode_product(tensor: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Multiply every fibre along `axis` by `matrix` (Definition 1).

    >>> mode_product(torch.ones(5, 2, 3), torch.ones(4, 2), axis=1).shape
    torch.Size([5, 4, 3])
    """
    if tensor.shape[axis] != matrix.shape[1]:
        raise ValueError(
            f"a matrix of shape {tuple(matrix.shape)} cannot multiply axis {axis} "
            f"of a tensor of shape {tuple(tensor.shape)}"
        )
    return (tensor.movedim(axis, -1) @ matrix.T).movedim(-1, axis)


def multiply(tensor: Tensor, factors: Sequence[Tensor]) -> Tensor:
    """Apply one factor to each of the last axes: (..., p₁, …, pₜ) to (..., m₁, …, mₜ)."""
    for axis, factor in enumerate(factors, -len(factors)):
        tensor = mode_product(tensor, factor, axis)
    return tensor


def multiply_adjoint(tensor: Tensor, factors: Sequence[Tensor]) -> Tensor:
    """The transpose of `multiply`."""
    return multiply(tensor, [factor.T for factor in factors])


def kronecker(factors: Sequence[Tensor]) -> Tensor:
    """The matrix that `multiply` applies to row-major flattened patches (equation 4)."""
    return functools.reduce(torch.kron, [factor.contiguous() for factor in factors])
