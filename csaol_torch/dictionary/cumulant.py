"""The fourth cumulant of whitened samples, from one pass whose memory does not grow."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.devices import holding
from .symmetric import Pairs

_BLOCK = 8  # coordinates whose products go into one matrix product
_CHUNK_VALUES = 2**20  # products of two coordinates that are held at once
_NO_VARIANCE = 1e-9  # of the largest: a direction with less variance is dropped


class Cumulant(NamedTuple):
    """Estimates from two halves of the samples, and the matrix that undoes the whitening."""

    pairs: Pairs
    halves: Tensor
    colouring: Tensor
    samples: int


def whitening(pilot: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, W such that (y − mean)·W is white, and W's inverse; flat directions are dropped."""
    pilot = pilot.to(holding(torch.float64, pilot.device)).double()
    mean = pilot.mean(0)
    variances, axes = torch.linalg.eigh((pilot - mean).T @ (pilot - mean) / len(pilot))
    kept = variances > _NO_VARIANCE * variances[-1].clamp(min=0)
    deviations, axes = variances[kept].sqrt(), axes[:, kept]
    return mean, axes / deviations, (axes * deviations).T


def fourth_cumulant(batches: Iterable[Tensor], start: tuple[Tensor, Tensor, Tensor]) -> Cumulant:
    """E[v(y)v(y)ᵀ] less its Gaussian part, for the samples y of `batches` after whitening.

    `start` is the `whitening` of a few samples. It is corrected at the end, from all of them.
    """
    mean, whiten, colour = start
    pairs = Pairs(whiten.shape[1], mean.device)
    # Only the products with indices i ≤ j ≤ k ≤ l are needed, which saves two thirds of the work.
    blocks = [
        (torch.where(pairs.second // _BLOCK == k // _BLOCK)[0], int(pairs.index[k, k]))
        for k in range(0, pairs.size, _BLOCK)
    ]
    sums = [mean.new_zeros(2, len(rows), pairs.count - column) for rows, column in blocks]
    squares, counts = mean.new_zeros(2, pairs.count), [0, 0]
    for batch in batches:
        white = ((batch.to(mean.device).double() - mean) @ whiten).float()
        for chunk in white.tensor_split(2 + 2 * (len(white) * pairs.count // (2 * _CHUNK_VALUES))):
            y, half = chunk.T.contiguous(), int(counts[1] < counts[0])
            products = torch.cat([y[k] * y[k:] for k in range(pairs.size)])
            for total, (rows, column) in zip(sums, blocks, strict=True):
                total[half] += products[rows] @ products[column:].T
            squares[half] += products.sum(1)
            counts[half] += len(chunk)

    ordered = mean.new_zeros(2, pairs.count, pairs.count)
    for total, (rows, column) in zip(sums, blocks, strict=True):
        ordered[:, rows, column:] = total
    halves = ordered.flatten(1)[:, pairs.monomials()] * torch.outer(pairs.scale, pairs.scale)
    root = torch.linalg.cholesky(squares.sum(0)[pairs.index] / sum(counts))
    correction = pairs.congruence(torch.linalg.inv(root))
    for moments, second, count in zip(halves, squares, counts, strict=True):
        covariance = second[pairs.index] / count
        packed = pairs.pack(covariance)
        excess = moments / count - torch.outer(packed, packed) - 2 * pairs.congruence(covariance)
        moments.copy_(correction @ excess @ correction.T)
    return Cumulant(pairs, halves, root.T @ colour, sum(counts))
