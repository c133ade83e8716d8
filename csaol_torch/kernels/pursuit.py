"""Matching pursuit and the lasso in batched plain torch: the reference of the fused kernel."""

import torch
from torch import Tensor
from torch.nn.functional import softshrink

from ..core.solvers import warn_unconverged

_MOST_ITERATIONS = 50_000  # of the lasso
_CHECK_EVERY = 50  # iterations between its tests of convergence


def pursue(
    samples: Tensor, atoms: Tensor, mask: Tensor | None, sparsity: int, penalty: float
) -> Tensor:
    """Codes by the lasso given a `penalty`, else by pursuit. Samples are 0 where `mask` is."""
    mask = torch.ones_like(samples[:1]) if mask is None else mask
    return (
        _lasso(samples, atoms, mask, penalty)
        if penalty
        else _greedy(samples, atoms, mask, sparsity)
    )


def _greedy(samples: Tensor, atoms: Tensor, mask: Tensor, sparsity: int) -> Tensor:
    """Gram-Schmidt on the chosen atoms gives the residual, and at the end the codes."""
    sparsity, rounding = min(sparsity, atoms.shape[1]), 16 * torch.finfo(samples.dtype).eps
    lengths = (mask @ atoms.square().T).sqrt()
    inverse, floor = torch.where(lengths > 0, 1 / lengths, 0), rounding * samples.norm(dim=1)
    basis = samples.new_zeros(len(samples), sparsity, atoms.shape[1])
    triangle = torch.diag_embed(samples.new_ones(len(samples), sparsity))
    chosen = torch.zeros_like(triangle[:, 0], dtype=torch.int64)
    residual = samples
    for k in range(sparsity):
        score, chosen[:, k] = (residual @ atoms.T * inverse).abs().max(1)
        atom = atoms[chosen[:, k]] * mask
        shares = (basis @ atom[..., None])[..., 0]
        fresh = atom - (shares[:, None] @ basis)[:, 0]
        length = fresh.norm(dim=1)
        useful = (score > floor) & (length.square() > rounding * atom.square().sum(1))
        basis[:, k] = torch.where(useful[:, None], fresh / length[:, None], 0)
        triangle[:, :k, k], triangle[:, k, k] = shares[:, :k], torch.where(useful, length, 1)
        residual = residual - (residual * basis[:, k]).sum(1, keepdim=True) * basis[:, k]
    values = torch.linalg.solve_triangular(triangle, basis @ samples[..., None], upper=True)
    return samples.new_zeros(len(samples), len(atoms)).scatter_add_(1, chosen, values[..., 0])


def _lasso(samples: Tensor, atoms: Tensor, mask: Tensor, penalty: float) -> Tensor:
    """FISTA with restarts, until the conditions of optimality hold."""
    step = 1 / max(float(torch.linalg.matrix_norm(atoms, 2)) ** 2, 1e-30)
    codes = ahead = samples.new_zeros(len(samples), len(atoms))
    age, eps = samples.new_zeros(len(samples), 1), torch.finfo(samples.dtype).eps
    for iteration in range(1, _MOST_ITERATIONS + 1):
        residual = samples - ahead @ atoms * mask
        new = softshrink(torch.addmm(ahead, residual, atoms.T, alpha=step), step * penalty)
        if iteration % _CHECK_EVERY == 0:
            allowed = eps**0.5 * step * penalty + 4 * eps * new.abs().amax(1)
            if ((new - ahead).abs().amax(1) <= allowed).all():
                return new
        age = torch.where(((ahead - new) * (new - codes)).sum(1, keepdim=True) > 0, 0, age + 1)
        codes, ahead = new, new + age / (age + 3) * (new - codes)
    warn_unconverged("the lasso", _MOST_ITERATIONS)
    return codes
