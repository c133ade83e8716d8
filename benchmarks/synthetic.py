"""Problems with a known dictionary."""

import itertools

import torch
from torch.nn.functional import normalize

import csaol_torch as cs


def mixtures(size, atoms, active, count, seed, noise=0.05):
    """Gaussian unit atoms, and samples with independent ±1 codes, `active` on average."""
    generator = torch.Generator().manual_seed(seed)
    truth = normalize(torch.randn(atoms, size, generator=generator))
    samples = torch.empty(count, size).normal_(0, noise, generator=generator)
    for chunk in samples.split(10_000):
        tickets = torch.rand(len(chunk), atoms, generator=generator).sub_(0.5)
        chunk.addmm_(tickets.sign().mul_(tickets.abs() < active / atoms / 2), truth)
    return truth, samples


def noisy_tensor(size, noise, seed):
    """Orthonormal atoms, and Σ a⊗⁴ plus a symmetric tensor whose spectral norm is `noise`."""
    generator = torch.Generator().manual_seed(seed)
    truth = torch.linalg.qr(torch.randn(size, size, generator=generator).double()).Q
    drawn = torch.randn([size] * 4, generator=generator).double()
    error = sum(drawn.permute(order) for order in itertools.permutations(range(4)))
    error *= noise / torch.linalg.matrix_norm(error.reshape(size**2, -1), 2)
    return truth, torch.einsum("mi,mj,mk,ml->ijkl", *[truth] * 4) + error


def share_found(atoms, truth, cosine=0.99):
    return float((cs.matched_cosines(atoms, truth) > cosine).double().mean()) if len(atoms) else 0.0
