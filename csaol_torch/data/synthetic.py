"""Signals that a known operator makes co-sparse, to test whether it can be learned back."""

from typing import Protocol

import torch
from torch import Tensor

from ..core.tensors import require_non_negative, require_positive

_CHUNK_VALUES = 2**21


class _Operator(Protocol):
    patch_shape: tuple[int, ...]

    def matrix(self) -> Tensor: ...


@torch.no_grad()
def cosparse_signals(
    op: _Operator, count: int, *, cosparsity: int = 15, noise: float = 0.05, seed: int = 0
) -> Tensor:
    """Draw signals of the co-sparse analysis model, each orthogonal to `cosparsity` filters.

    There are `count` of them, of shape `op.patch_shape`, and each has its own random filters of
    `op`. A signal is a Gaussian vector, projected on those filters' null space and scaled to unit
    length, plus white noise of standard deviation `noise` in every entry. A `seed` gives the same
    signals on every device.

    >>> from csaol_torch import AnalysisOperator
    >>> op = AnalysisOperator()
    >>> int((op(cosparse_signals(op, 1, noise=0.0)).abs() < 1e-5).sum()) >= 15
    True
    """
    require_positive(count=count)
    require_non_negative(noise=noise)
    original = op.matrix()
    matrix = original.cpu().double()
    filters, taps = matrix.shape
    if not 0 <= cosparsity <= min(filters, taps - 1):
        raise ValueError(
            f"cosparsity must be from 0 to {min(filters, taps - 1)} for {filters} filters with "
            f"{taps} taps, not {cosparsity}"
        )
    generator = torch.Generator().manual_seed(seed)
    # The ridge settles the coefficients of filters that depend on each other.
    gram = matrix @ matrix.T + 1e-12 * torch.eye(filters, dtype=torch.float64, device="cpu")
    signals = torch.empty(count, taps, dtype=original.dtype, device="cpu")
    for chunk in signals.split(max(1, _CHUNK_VALUES // (filters + cosparsity**2))):
        tickets = torch.empty(len(chunk), filters, dtype=torch.float32, device="cpu")
        chosen = tickets.uniform_(generator=generator).topk(cosparsity).indices
        drawn = tickets.new_empty(2, *chunk.shape).normal_(generator=generator).double()
        responses = (drawn[0] @ matrix.T).gather(1, chosen)
        weights = torch.linalg.solve(gram[chosen[:, :, None], chosen[:, None]], responses)
        clean = drawn[0] - torch.zeros_like(tickets).double().scatter_(1, chosen, weights) @ matrix
        chunk.copy_(torch.nn.functional.normalize(clean) + noise * drawn[1])
    return signals.reshape(count, *op.patch_shape).to(original.device)
