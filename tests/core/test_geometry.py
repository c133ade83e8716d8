"""`oblique`, `multilinear`, `padding` and `cost`."""

import math

import numpy as np
import pytest
import torch
from helpers import NUMPY_MODES, assert_near

from csaol_torch.core import cost, multilinear, oblique, padding

SHAPES = [[(6, 5)], [(4, 3), (5, 5)], [(3, 2), (4, 3), (2, 2)]]


def unit(*shape):
    return oblique.normalize(torch.randn(shape, dtype=torch.float64))


@pytest.mark.parametrize("length", [0, 1e-9, 0.3, 2.5])
def test_geodesics_stay_on_the_manifold_and_transport_keeps_angles(length):
    point = unit(5, 4)
    direction, vector = (oblique.project(point, unit(5, 4)) for _ in range(2))
    tangent = length * oblique.normalize(direction)
    moved, carried = oblique.exponential(point, tangent), oblique.transport(point, tangent, vector)
    assert_near(moved.norm(dim=1), torch.ones(5), 1e-12)
    assert_near(
        (moved * point).sum(1), torch.full((5,), math.cos(length), dtype=torch.float64), 1e-12
    )
    assert_near(oblique.project(moved, carried), carried, 1e-12)
    assert_near(carried.norm(dim=1), vector.norm(dim=1), 1e-12)


@pytest.mark.parametrize("shapes", SHAPES)
def test_mode_products_are_the_kronecker_matrix_and_its_transpose(shapes):
    factors = [unit(*shape) for shape in shapes]
    x, z = unit(7, *(s[1] for s in shapes)), unit(7, *(s[0] for s in shapes))
    matrix = multilinear.kronecker(factors)
    assert_near(multilinear.multiply(x, factors).flatten(1), x.flatten(1) @ matrix.T, 1e-12)
    assert_near(multilinear.multiply_adjoint(z, factors).flatten(1), z.flatten(1) @ matrix, 1e-12)


@pytest.mark.parametrize("shapes", SHAPES)
def test_factored_penalties_equal_those_of_the_whole_matrix(shapes):
    factors = [unit(*shape) for shape in shapes]
    matrix = multilinear.kronecker(factors)
    m, p = matrix.shape
    rank = -torch.logdet(matrix.T @ matrix / m) / (p * math.log(p))
    assert_near(cost.rank_penalty(factors), rank, 1e-9)
    coherence = -torch.log(1 - (matrix @ matrix.T).triu(1).square()).sum()
    assert_near(cost.coherence_penalty(factors), coherence, 1e-9)


@pytest.mark.parametrize("mode", padding.MODES)
@pytest.mark.parametrize("shape", [(6, 5), (1, 2)])
def test_padding_is_numpys_and_has_an_exact_adjoint(mode, shape):
    x, widths = unit(*shape), [(2, 3), (4, 0)]
    padded = padding.pad(x, widths, mode)
    assert np.array_equal(padded, np.pad(x, widths, NUMPY_MODES.get(mode, mode)))
    y = torch.randn_like(padded)
    assert_near((padding.pad_adjoint(y, widths, mode) * x).sum(), (y * padded).sum(), 1e-12)
