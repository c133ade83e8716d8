"""The ridge prior's kernel and its convolutions, against float64."""

import pytest
import torch
from helpers import assert_near

import csaol_torch as cs
from csaol_torch.kernels import ops, reference
from csaol_torch.kernels.spec import RidgeStage

SHIPPED, ODD = RidgeStage(32, 1, 11, 11), RidgeStage(5, 2, 3, 5)
CASES = [
    (SHIPPED, (1, 37, 70)),
    (SHIPPED, (2, 3, 1)),
    (ODD, (3, 21, 19)),
    (ODD._replace(quotient=True), (1, 9, 33)),
]


def problem(stage, shape):
    filters = torch.randn(stage.filters, stage.tap_count).double() / stage.tap_count**0.5
    coefficients = 0.2 + torch.rand(4, stage.filters).double()
    coefficients[2] *= -0.3
    images = torch.randn(2, shape[0], stage.planes, *shape[1:]).double()
    return *images, torch.cat([filters.flatten(), coefficients.flatten()])


@pytest.mark.parametrize("backend", ["cpu", "convolutions"])
@pytest.mark.parametrize("stage, shape", CASES)
def test_the_stage_and_its_gradients(stage, shape, backend):
    x, incoming, weights = problem(stage, shape)
    single = [x.float().requires_grad_(), weights.float().requires_grad_()]
    with cs.use_backend(backend):
        found = ops.stage(*single, stage, 1, "symmetric")
        gradients = torch.autograd.grad(found, single, incoming.float())
    assert_near(found, reference.stage_forward(x, weights, stage, 1, "symmetric"))
    wanted = reference.stage_backward(incoming, x, weights, stage, 1, "symmetric")
    for pair in zip(gradients, wanted, strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize("backend", ["cpu", "convolutions"])
@pytest.mark.parametrize("stage, shape", CASES[:3])
def test_the_hessians_product(stage, shape, backend):
    x, v, weights = problem(stage, shape)
    with cs.use_backend(backend):
        found = ops.stage_product(x.float(), v.float(), weights.float(), stage, "symmetric")
    assert_near(found, reference.stage_backward(v, x, weights, stage, 1, "symmetric")[0], 1e-4)
