"""Linear inverse problems on square pictures, and TV as their baseline."""

import math
import warnings

import peers
import torch

import csaol_torch as cs
from csaol_torch.core.solvers import largest_eigenvalue
from csaol_torch.physics.terms import LeastSquares


def middle(pictures, edge):
    corners = [[(size - edge) // 2 for size in picture.shape[1:]] for picture in pictures]
    crops = [x[:, i : i + edge, j : j + edge] for x, (i, j) in zip(pictures, corners, strict=True)]
    return torch.stack(crops)


def measured(physics, clean, sigma, seed=0):
    y, generator = physics.A(clean), torch.Generator().manual_seed(seed)
    noise = torch.randn(y.shape, dtype=y.dtype, generator=generator)
    return y + sigma * noise * (2**0.5 if y.is_complex() else 1)


def columns(edge, factor):
    """One in `factor` of k-space's columns: a third of them in the middle, the others at random."""
    priority = torch.rand(edge, generator=torch.Generator().manual_seed(0))
    priority[(torch.arange(edge) - edge // 2).abs() <= 0.16 * edge / factor] = 2
    return priority >= priority.topk(edge // factor).values[-1]


def coil_maps(edge, count):
    """Smooth sensitivities around the picture, whose squares sum to 1."""
    axis = torch.linspace(-1, 1, edge)
    places = torch.polar(torch.ones(count), torch.arange(count) * 2 * math.pi / count)
    offsets = (
        torch.complex(*torch.meshgrid(axis, axis, indexing="xy")) - 1.5 * places[:, None, None]
    )
    maps = offsets.sgn() / offsets.abs()
    return maps / maps.norm(dim=0)


class ParallelBeam:
    """Tomography as a sparse matrix: each pixel is shared between the two nearest detectors."""

    def __init__(self, edge, views):
        self.edge, self.views, bins = edge, views, math.ceil(edge * 2**0.5) + 2
        axis, angles = torch.arange(edge) - (edge - 1) / 2, torch.arange(views) * math.pi / views
        down, across = (each.flatten() for each in torch.meshgrid(axis, axis, indexing="ij"))
        places = (
            torch.outer(angles.cos(), across) + torch.outer(angles.sin(), down) + (bins - 1) / 2
        )
        below, share = places.floor().long() + bins * torch.arange(views)[:, None], places.frac()
        rows, pixels = torch.cat([below, below + 1]), torch.arange(edge**2).repeat(2 * views)
        values = torch.cat([1 - share, share]).flatten() / math.sqrt(views * edge)
        indices, shape = torch.stack([rows.flatten(), pixels]), (views * bins, edge**2)
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            matrix = torch.sparse_coo_tensor(indices, values, shape)
            self.matrix, self.transpose = matrix.to_sparse_csr(), matrix.T.to_sparse_csr()

    def A(self, x):
        return _applied(self.matrix, x).unflatten(-1, (self.views, -1))

    def A_adjoint(self, y):
        return _applied(self.transpose, y).unflatten(-1, (self.edge, self.edge))


def _applied(matrix, planes):
    found = [matrix @ plane for plane in planes.flatten(-2).flatten(0, -2)]
    return torch.stack(found).unflatten(0, planes.shape[:-2])


def squared_norm(physics, like):
    return float(largest_eigenvalue(lambda x: physics.A_adjoint(physics.A(x)), like[:1], 20))


def total_variation(y, physics, weight, iterations=300):
    """From a smooth start, for a physics of any norm."""
    right = physics.A_adjoint(y)
    gain = squared_norm(physics, right)
    x = LeastSquares(lambda v: physics.A_adjoint(physics.A(v)) / gain, right / gain).smooth_fit()
    return peers.reconstruct_tv(y, physics, weight, iterations, x, gain)


def mean_psnr(results, cleans):
    scores = [cs.psnr(*pair, peak=255) for pair in zip(results, cleans, strict=True)]
    return sum(scores) / len(scores)
