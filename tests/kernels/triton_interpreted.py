"""Run by `test_triton.py` under TRITON_INTERPRET=1, which must be set before Triton is imported."""

import pytest
import torch
from helpers import DENSE, assert_near, training_problem
from kernels import cuda_cases as cases

import csaol_torch as cs
from csaol_torch.kernels import search
from csaol_torch.kernels.cuda import checks
from csaol_torch.kernels.cuda.with_triton import objective, training


@pytest.mark.parametrize("planes", [4, 5])
def test_dense_step(planes):
    cases.dense_step("cpu", DENSE._replace(planes=planes))


def test_buffers_made_under_inference_mode_serve_later_calls():
    objective._evaluator.cache_clear()
    training._rounds.cache_clear()
    for mode in (True, False):
        with torch.inference_mode(mode):
            point, batches = (problem := training_problem(((4, 3),), 1, 9))[1:]
            cost = objective.evaluate(problem[0], point, batches[0], False)
            state = torch.from_numpy(search.new_state(3))
            assert_near(training.descend(problem[0], search.Rule(), point, state, batches), cost)


def test_sample():
    cases.sample("cpu")


@pytest.mark.parametrize("shapes", cases.SHAPES, ids=str)
def test_evaluate(shapes):
    cases.evaluate("cpu", shapes)


@pytest.mark.parametrize("rule", cases.RULES)
def test_descend(rule):
    cases.descend("cpu", rule, 6)


@pytest.mark.filterwarnings("error:the CUDA kernel")
def test_a_stream_reaches_its_kernel_through_the_first_use_check():
    checks.serves.cache_clear()
    x = torch.randn(1, 1, 3, 5)
    with cs.use_backend("cuda-on-host"):
        patches = cs.PatchStream(x, (2, 2), batch_size=3).take(1)
    assert checks.serves("sample", x.device, (1, 1, 2, 2), True, True)
    assert checks.serves.cache_info().currsize == 1
    assert_near(patches, cs.PatchStream(x, (2, 2), batch_size=3).take(1))


@pytest.mark.filterwarnings("error:the CUDA kernel")
def test_a_network_reaches_its_step_and_the_gradient():
    checks.serves.cache_clear()
    net, y, found = cs.FeatureDenoiser(stages=2, filters=8), torch.randn(1, 1, 3, 5), []
    for backend in ("cuda-on-host", "reference"):
        with cs.use_backend(backend):
            found += torch.autograd.grad(net(y, 1.0).square().sum(), net.base)
    assert checks.serves.cache_info().currsize == 1
    assert_near(*found, 1e-4)
