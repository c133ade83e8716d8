"""Sparse codes of samples over a dictionary."""

from typing import Any

import torch
from torch import Tensor

from ..core.tensors import Array, as_float, require_finite, require_positive, working_dtype
from ..kernels.choice import backend_for, kernels

_CHUNK_VALUES = {"cpu": 2**20, "reference": 2**23}


@torch.no_grad()
def sparse_code(
    samples: Array,
    atoms: Array,
    *,
    sparsity: int | None = None,
    penalty: float | None = None,
    mask: Array | None = None,
) -> Tensor:
    """Sparse coding by orthogonal matching pursuit (OMP) or by the lasso.

    It returns codes (..., m) such that `codes @ atoms` is near the real `samples` (..., n), for
    `atoms` (m, n). Give `sparsity` for OMP, which uses at most that many atoms (Pati, Rezaiifar and
    Krishnaprasad, 1993). Or give `penalty` for the lasso, which minimises ‖y − xD‖²/2 +
    penalty·‖x‖₁; for unit atoms it is in the samples' units. `mask` is True at the known entries;
    the others do not count, and may be NaN.

    >>> sparse_code(torch.tensor([3.0, -1.0, 0.2]), torch.eye(3), sparsity=2)
    tensor([ 3., -1.,  0.])
    >>> sparse_code(torch.tensor([3.0, -1.0, 0.2]), torch.eye(3), penalty=0.5)
    tensor([ 2.5000, -0.5000,  0.0000])
    """
    if (sparsity is None) == (penalty is None):
        raise ValueError("give either sparsity, for matching pursuit, or penalty, for the lasso")
    samples = as_float(samples)
    if not samples.ndim or samples.is_complex():
        raise ValueError("samples must be real, with their values along the last axis")
    atoms = checked_atoms(atoms, samples.shape[-1], "atoms")
    if penalty is not None:
        require_positive(penalty=penalty)
    elif sparsity not in range(1, len(atoms) + 1):
        raise ValueError(
            f"sparsity must be from 1 to the number of atoms, {len(atoms)}, not {sparsity}"
        )
    rows, known = samples.reshape(-1, atoms.shape[1]).to(working_dtype(samples.dtype)), None
    if mask is not None:
        known = as_float(mask).to(rows.device) != 0
        if known.shape not in (samples.shape, samples.shape[-1:]):
            raise ValueError(
                f"the mask has shape {tuple(known.shape)}, but the samples {tuple(samples.shape)}"
            )
        known = known.expand(samples.shape).reshape(rows.shape)
        rows = torch.where(known, rows, 0)
    require_finite(rows, "the array of samples")
    codes = encode(rows, atoms.to(rows), known, int(sparsity or 0), float(penalty or 0))
    return codes.reshape(*samples.shape[:-1], len(atoms)).to(samples.dtype)


def checked_atoms(atoms: Any, size: int, name: str) -> Tensor:
    atoms = as_float(atoms).detach()
    if atoms.ndim != 2 or not atoms.numel() or atoms.shape[1] != size or atoms.is_complex():
        raise ValueError(
            f"{name} must be real, with rows of {size} like the samples, not {tuple(atoms.shape)}"
        )
    require_finite(atoms, name)
    return atoms


def encode(
    rows: Tensor, atoms: Tensor, known: Tensor | None, sparsity: int, penalty: float
) -> Tensor:
    """The kernels' `pursue`, a chunk at a time. CUDA uses the batched plain-torch one."""
    backend = "cpu" if rows.is_cpu and backend_for(rows) == "cpu" else "reference"
    codes, step = rows.new_empty(len(rows), len(atoms)), _CHUNK_VALUES[backend] // len(atoms) + 1
    atoms = atoms.contiguous()
    with torch.autocast(rows.device.type, enabled=False):
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            mask = None if known is None else known[part].to(rows).contiguous()
            codes[part] = kernels(backend).pursue(
                rows[part].contiguous(), atoms, mask, sparsity, penalty
            )
    return codes
