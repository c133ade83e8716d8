"""Write a noisy symmetric 4-tensor as a sum of fourth powers."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.devices import holding
from ..core.tensors import Array, as_float, require_finite
from . import sos, subspace
from .limits import require_within_limits
from .symmetric import Pairs


class Decomposition(NamedTuple):
    """`components` has a unit vector in each row, in the order of falling |weight|."""

    weights: Tensor
    components: Tensor


@torch.no_grad()
def decompose_tensor(
    tensor: Array, rank: int, *, method: str = "moments", seed: int = 0
) -> Decomposition:
    """Symmetric CP decomposition: weights wᵢ and unit vectors aᵢ with Σ wᵢ·aᵢ⊗⁴ ≈ `tensor`.

    `tensor` is real and (n, n, n, n), and only its symmetric part counts. The `method` "moments" is
    a subspace power method with a least-squares refinement. It takes up to n(n − 1)/2 components,
    and noise well below their weights. "sos" solves the degree-4 sum-of-squares program. It takes
    up to n orthogonal components with positive weights, and noise whose spectral norm exceeds
    those. Fewer than `rank` come back if no more are found. `seed` draws the starting vectors.

    >>> a = torch.eye(3, dtype=torch.float64)
    >>> tensor = torch.einsum("m,mi,mj,mk,ml->ijkl", a.new_tensor([3, -2, 1]), a, a, a, a)
    >>> decompose_tensor(tensor, 3).weights.round(decimals=3).tolist()
    [3.0, -2.0, 1.0]
    """
    if method not in ("moments", "sos"):
        raise ValueError(f"method must be 'moments' or 'sos', not {method!r}")
    if len(tensor.shape) != 4 or len(set(tensor.shape)) != 1:
        raise ValueError(f"the tensor must have the shape (n, n, n, n), not {tuple(tensor.shape)}")
    require_within_limits(method, len(tensor), rank, "entries along an axis")
    tensor = as_float(tensor)
    require_finite(tensor, "the tensor")
    if tensor.is_complex() or not tensor.any():
        raise ValueError("the tensor must be real, and not all zeros")
    matrix = tensor.to(holding(torch.float64, tensor.device)).double()
    pairs, generator = Pairs(len(tensor), matrix.device), torch.Generator().manual_seed(seed)
    for _ in range(2):
        matrix = pairs.pack(matrix + matrix.mT).movedim(-1, 0) / 2
    matrix = pairs.symmetrized(matrix, pairs.monomials())
    if method == "sos":
        units = sos.components(pairs, matrix, rank, generator)
        weights = subspace.least_squares_weights(pairs, matrix, units)
    else:
        values, vectors = torch.linalg.eigh(matrix)
        units = subspace.components(pairs, vectors[:, values.abs().topk(rank).indices], generator)
        weights, units = subspace.refined(pairs, matrix, units, gaussian=False)
    order = weights.abs().argsort(descending=True)
    return Decomposition(
        *(each[order].to(tensor.dtype).to(tensor.device) for each in (weights, units))
    )
