"""The terms of the training cost (equations 16 to 18), computed from an operator's factors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def sparsity(responses: Tensor, nu: float) -> Tensor:
    """g = Σ log(1 + ν·α²), summed over all the responses α."""
    return torch.log1p(nu * responses.square()).sum()


def rank_penalty(factors: Sequence[Tensor]) -> Tensor:
    """h = −log det(ΩᵀΩ/m) / (p·log p), which is 1 for a tight frame and grows as Ω loses rank.

    The determinant of a Kronecker product is the product of powers of its factors' determinants.
    """
    taps = math.prod(factor.shape[1] for factor in factors)
    terms = [
        torch.linalg.slogdet(factor.T @ factor / factor.shape[0])[1] / factor.shape[1]
        for factor in factors
    ]
    return -torch.stack(terms).sum() / math.log(max(taps, 2))


def coherence_penalty(factors: Sequence[Tensor]) -> Tensor:
    """r = −Σ log(1 − ⟨ωₖ, ωₗ⟩²) over the pairs k < l of filters.

    Such a cosine is a product of one cosine from each factor. A factor with n rows has only
    n(n − 1)/2 distinct ones besides 1, so the sum runs over those, each with its multiplicity.
    """
    squares = counts = factors[0].new_ones(1)
    for factor in factors:
        size = factor.shape[0]
        rows, columns = torch.triu_indices(size, size, 1, device=factor.device)
        pairs = (factor @ factor.T)[rows, columns].square()
        squares = torch.outer(squares, torch.cat([pairs.new_ones(1), pairs])).flatten()
        repeats = torch.cat([pairs.new_full((1,), size), torch.full_like(pairs, 2)])
        counts = torch.outer(counts, repeats).flatten()
    return -(counts[1:] * torch.log1p(-squares[1:].clamp(max=1))).sum() / 2


def penalties(factors: Sequence[Tensor], kappa: float, mu: float) -> Tensor:
    """κ·h + μ·r. A term with no weight is left out, so it may be infinite."""
    total = kappa * rank_penalty(factors) if kappa else factors[0].new_zeros(())
    return total + mu * coherence_penalty(factors) if mu else total
