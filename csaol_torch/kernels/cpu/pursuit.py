"""Matching pursuit and the lasso, one sample at a time in cache. See `kernels.pursuit`.

Both add the atom that correlates best with the residual, and solve on the atoms in use through a
growing Cholesky factor. For the lasso the codes keep their signs, and an atom leaves when its code
reaches zero (feature-sign search, Lee et al. 2007), so the result is exact.
"""

import contextlib
from typing import Any

import numba
import numpy as np
import torch
from numba.core.caching import FunctionCache
from torch import Tensor

from . import threads

_SHARE = 64


class _OptionalCache(FunctionCache):
    """A full disk costs the next process a compilation, and this one nothing."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


def _compiled(function: Any) -> Any:
    compiled: Any = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written to
        compiled._cache = _OptionalCache(function)
    return compiled


def pursue(
    samples: Tensor, atoms: Tensor, mask: Tensor | None, sparsity: int, penalty: float
) -> Tensor:
    codes = samples @ atoms.T  # the correlations, which the kernel replaces
    table = atoms @ atoms.T if mask is None else atoms.T.contiguous()
    squares = table.diagonal()[None] if mask is None else mask @ table.square()
    scales = (
        torch.ones_like(squares[:1]) if penalty else torch.where(squares > 0, squares.rsqrt(), 0)
    )
    rounding = 16 * torch.finfo(samples.dtype).eps
    most = min(atoms.shape[1] + 1, len(atoms)) if penalty else min(atoms.shape[1], sparsity)
    arrays = [
        t.contiguous().numpy()
        for t in (codes, table, scales, samples[:0] if mask is None else mask)
    ]
    starts = iter(range(0, len(codes), _SHARE))

    def work(_: int) -> None:
        for start in starts:
            _pursue(*arrays, start, min(start + _SHARE, len(codes)), most, penalty, rounding)

    threads.run(work, threads.share_count(200.0 * codes.numel(), 1 + len(codes) // _SHARE))
    return codes


@_compiled
def _largest(scores: np.ndarray) -> int:
    """Scores are not negative, so their bits are in the same order, and integer loops vectorise."""
    bits, best, where = scores.view(np.int32), np.int32(0), np.int32(len(scores))
    for j in range(len(bits)):
        best = max(best, bits[j])
    for j in range(len(bits)):
        where = min(where, np.int32(j) if bits[j] == best else np.int32(len(scores) - 1))
    return int(where)


@_compiled
def _extend(
    factor: np.ndarray, gram: np.ndarray, chosen: np.ndarray, k: int, rounding: float
) -> bool:
    """Row k of the Cholesky factor, with an inverted diagonal. False if the atom adds nothing."""
    square = np.float64(gram[k, chosen[k]])
    rest = square
    for i in range(k):
        total = np.float64(gram[k, chosen[i]])
        for j in range(i):
            total -= factor[i, j] * factor[k, j]
        factor[k, i] = total * factor[i, i]
        rest -= factor[k, i] ** 2
    factor[k, k] = 1 / np.sqrt(max(rest, rounding * square / 16))
    return rest > rounding * square


@_compiled
def _solve(factor: np.ndarray, values: np.ndarray, count: int) -> None:
    for i in range(count):
        total = values[i]
        for j in range(i):
            total -= factor[i, j] * values[j]
        values[i] = total * factor[i, i]
    for i in range(count - 1, -1, -1):
        value = values[i] = values[i] * factor[i, i]
        for j in range(i):
            values[j] -= factor[i, j] * value


@_compiled
def _gram_row(
    row: np.ndarray, table: np.ndarray, masks: np.ndarray, sample: int, atom: int
) -> None:
    if not len(masks):
        for j in range(len(row)):
            row[j] = table[atom, j]
        return
    row[:] = 0
    for tap in range(len(table)):
        weight = masks[sample, tap] * table[tap, atom]
        for j in range(len(row)):
            row[j] += weight * table[tap, j]


@_compiled
def _pursue(
    codes: np.ndarray,
    table: np.ndarray,
    scales: np.ndarray,
    masks: np.ndarray,
    start: int,
    stop: int,
    most: int,
    penalty: float,
    rounding: float,
) -> None:
    atoms = codes.shape[1]
    gram, left = np.empty((most, atoms), codes.dtype), np.empty(atoms, codes.dtype)
    scores, chosen = np.empty(atoms, np.float32), np.empty(most, np.int64)
    factor, cast = np.empty((most, most)), codes.dtype.type
    values, wanted, signs = np.empty(most), np.empty(most), np.empty(most)
    for sample in range(start, stop):
        given, scale, count, floor = codes[sample], scales[sample % len(scales)], 0, penalty
        for iteration in range(20 * most):
            if count == most:
                break
            for j in range(atoms):
                left[j] = given[j]
            for i in range(count):
                value = cast(values[i])
                for j in range(atoms):
                    left[j] -= value * gram[i, j]
            for j in range(atoms):
                scores[j] = abs(left[j] * scale[j])
            for i in range(count):
                scores[chosen[i]] = 0
            atom = _largest(scores)
            if iteration == 0:
                floor += rounding * scores[atom]
            if scores[atom] <= floor:
                break
            chosen[count], values[count], signs[count] = atom, 0, np.sign(left[atom])
            _gram_row(gram[count], table, masks, sample, atom)
            # For the lasso, a dependent atom gets a long step, which pushes another one out.
            if not _extend(factor, gram, chosen, count, rounding) and not penalty:
                break
            count += 1
            while True:
                for i in range(count):
                    wanted[i] = given[chosen[i]] - penalty * signs[i]
                _solve(factor, wanted, count)
                share, leaving = 1.0, -1
                for i in range(count if penalty else 0):
                    if wanted[i] * signs[i] < 0 and values[i] / (values[i] - wanted[i]) < share:
                        share, leaving = values[i] / (values[i] - wanted[i]), i
                for i in range(count):
                    values[i] += share * (wanted[i] - values[i])
                if leaving < 0:
                    break
                count -= 1
                for i in range(leaving, count):
                    chosen[i], values[i], signs[i] = chosen[i + 1], values[i + 1], signs[i + 1]
                    for j in range(atoms):
                        gram[i, j] = gram[i + 1, j]
                    _extend(factor, gram, chosen, i, rounding)
        given[:] = 0
        for i in range(count):
            given[chosen[i]] = values[i]
