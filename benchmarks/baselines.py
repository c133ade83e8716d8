"""Two other ways to learn an analysis operator, each from its published description.

Both take (N, p) samples and a first (m, p) operator, and return one with unit rows.
"""

import math

import torch
from torch.nn.functional import normalize


def backward_greedy(samples, operator, rank):
    """Project each sample on ever more rows' null space, always taking its smallest response.

    Returns which rows each ends up orthogonal to, once they span `rank` dimensions.
    """
    x, everyone = samples.clone(), torch.arange(len(samples))
    basis = samples.new_zeros(len(samples), rank, samples.shape[1])
    chosen = torch.zeros(len(samples), len(operator), dtype=torch.bool)
    for k in range(rank):
        responses = (x @ operator.T).abs()
        chosen |= responses < 1e-6  # rows that depend on the chosen ones come for free
        rows = responses.masked_fill_(chosen, math.inf).argmin(1)
        chosen[everyone, rows] = True
        fresh = operator[rows][:, None]
        fresh = normalize((fresh - fresh @ basis[:, :k].mT @ basis[:, :k])[:, 0])
        basis[:, k] = fresh
        x -= (x * fresh).sum(1, keepdim=True) * fresh
    return chosen


def analysis_ksvd(samples, operator, *, dimension, iterations, noise=0.0, seed=0):
    """Analysis K-SVD (Rubinstein, Peleg and Elad, 2013), for signals in subspaces of `dimension`.

    Each row becomes the least singular vector of the samples that the pursuit gave it. A row that
    repeats another or is hardly used is drawn anew, orthogonal to p − 1 random samples.
    On clean photographs every row runs to the one weakest direction; adding `noise` prevents that.
    """
    generator, size = torch.Generator().manual_seed(seed), samples.shape[1]
    operator, samples = normalize(operator.to(samples)), samples.contiguous()
    # Directions in which the data have no energy, such as the mean of centred patches, are barred.
    energies, axes = torch.linalg.eigh(samples.double().T @ samples.double())
    empty = axes[:, energies < 1e-9 * energies[-1]].to(samples)
    barrier, rank = len(samples) * empty @ empty.T, size - empty.shape[1] - dimension
    draws = noise * torch.randn(samples.shape, generator=generator).to(samples)
    samples = samples + draws - draws @ empty @ empty.T
    operator = normalize(operator - operator @ empty @ empty.T)
    for iteration in range(iterations):
        members = torch.cat([backward_greedy(part, operator, rank) for part in samples.split(500)])
        for row, mine in enumerate(members.T):
            for _ in range(2):
                operator[row] = torch.linalg.eigh((s := samples[mine]).T @ s + barrier)[1][:, 0]
                repeated = (operator[:row] @ operator[row]).abs().gt(0.95).any()
                if iteration == iterations - 1 or not (repeated or mine.sum() < size):
                    break
                mine = torch.randperm(len(samples), generator=generator)[: rank + dimension - 1]
    return operator


def caol(samples, operator, *, step, iterations):
    """Constrained analysis operator learning (Yaghoobi, Nam, Gribonval and Davies, 2013).

    Projected subgradient descent on ‖ΩY‖₁ over the uniform normalised tight frames. The step
    shrinks whenever the cost would rise.
    """

    def projected(matrix, rounds):
        matrix = matrix.double()
        for _ in range(rounds):  # the SVD can fail here, where all singular values are nearly equal
            energies, axes = torch.linalg.eigh(matrix.T @ matrix)
            matrix = normalize(matrix @ (axes * energies.rsqrt()) @ axes.T)
        return matrix.to(samples)

    operator = projected(operator.to(samples), 100)
    responses = samples @ operator.T
    for _ in range(iterations):
        slope, before = responses.sign().T @ samples / len(samples), responses.abs().sum()
        while step > 1e-7:
            candidate = projected(operator - step * slope, 4)
            if (responses := samples @ candidate.T).abs().sum() < before:
                operator, step = candidate, 1.05 * step
                break
            step /= 2
        else:
            break
    return operator
