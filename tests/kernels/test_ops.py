import pytest
import torch
from helpers import assert_near, stage_weights
from torch.autograd import gradcheck, gradgradcheck

from csaol_torch.kernels import ops, reference, steps
from csaol_torch.kernels.spec import Stage

GATE = Stage("gate", True, 1, 4, 3, 4, 3)


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def test_stage_has_first_and_second_derivatives():
    inputs = *leaves((2, 1, 5, 6)), stage_weights(GATE).requires_grad_()
    assert gradcheck(lambda x, w: ops.stage(x, w, GATE, 2, "reflect"), inputs)
    assert gradgradcheck(lambda x, w: ops.stage(x, w, GATE, 2, "reflect"), inputs, fast_mode=True)


def step_inputs(count):
    stage = GATE._replace(planes=3)
    weights = [torch.cat([stage_weights(stage), torch.randn(15) / 2])[None] for _ in range(count)]
    return *leaves(*[(2, 3, 4, 5)] * 3), torch.stack(weights).requires_grad_(), stage


@pytest.mark.parametrize("stride, dilations", [(1, (2,)), (1, (1, 2, 1)), (2, (1, 2, 1))])
def test_steps_have_first_and_second_derivatives(stride, dilations):
    *tensors, stage = step_inputs(len(dilations))
    shape = stage._replace(stride=stride), dilations, (3, 2, 1)[: len(dilations)]
    for check in (gradcheck, gradgradcheck):
        assert check(lambda *given: steps.steps(*given, *shape), tensors, fast_mode=True)


def test_opcheck_of_steps():
    *tensors, stage = step_inputs(2)
    options = "cpu", stage.kind, stage.as_integers(), [2, 1], [0, 0], True
    results = torch.library.opcheck(torch.ops.csaol.steps.default, (*tensors, *options))
    assert set(results.values()) == {"SUCCESS"}


def test_correlation_matches_the_reference_and_has_derivatives():
    x, z, filters = leaves((2, 3, 9, 2), (2, 4, 3, 5, 2), (4, 3))
    for name, first in (("correlate", x), ("correlate_adjoint", z)):
        fused = getattr(ops, name)
        assert_near(fused(first, filters, 2), getattr(reference, name)(first, filters, 2), 1e-12)
        assert gradcheck(fused, (first, filters, 2), fast_mode=True)
        assert gradgradcheck(fused, (first, filters, 2), fast_mode=True)


@pytest.mark.parametrize(
    "name", ["stage", "stage_backward", "correlate", "correlate_adjoint", "correlate_filters"]
)
def test_opcheck(name):
    image, x, z, filters = leaves((2, 1, 5, 6), (2, 3, 9, 2), (2, 4, 3, 5, 2), (4, 3))
    weights, options = stage_weights(GATE), ("cpu", "gate", [1, 1, 4, 3, 4, 3, 0], 1, "reflect")
    arguments = {
        "stage": (image, weights.clone().requires_grad_(), *options),
        "stage_backward": (image.detach(), image.detach(), weights, *options),
        "correlate": (x, filters, 2),
        "correlate_adjoint": (z, filters, 2),
        "correlate_filters": (z, x, 3, 2),
    }
    results = torch.library.opcheck(getattr(torch.ops.csaol, name).default, arguments[name])
    assert set(results.values()) == {"SUCCESS"}
