"""Run by `test_triton.py` under TRITON_INTERPRET=1, which must be set before Triton is imported."""

import pytest
import torch
from helpers import assert_near, operator, training_problem
from kernels import cuda_cases as cases

import csaol_torch as cs
from csaol_torch.core import padding
from csaol_torch.kernels import search
from csaol_torch.kernels.cuda import borders, checks, objective, sweep, training


@pytest.mark.parametrize("case", cases.STAGES, ids=str)
def test_stage(case):
    cases.stage("cpu", *case)


@pytest.mark.parametrize("case", cases.STEPS, ids=str)
def test_step(case):
    cases.step("cpu", *case)


@pytest.mark.parametrize("mode", ["zeros", "replicate", "circular", "reflect", "symmetric"])
@pytest.mark.parametrize("shape", [(1, 2), (2, 520)])
def test_borders(mode, shape):
    x, margins = torch.empty(1, 1, *shape), [(2, 3), (3, 0)]
    axes = borders.axes_of(x, margins, mode)
    for axis, size, (before, after) in zip(axes, shape, margins, strict=True):
        wanted = padding.sources(torch.arange(-before, size + after), size, mode)
        assert axis.sources.tolist() == wanted.tolist()
    borders.fold(padded := torch.randn(padding.pad(x, margins, mode).shape), *axes, x)
    assert_near(x, padding.pad_adjoint(padded.double(), margins, mode))


def test_buffers_made_under_inference_mode_serve_later_calls():
    objective._evaluator.cache_clear()
    training._rounds.cache_clear()
    for mode in (True, False):
        with torch.inference_mode(mode):
            point, batches = (problem := training_problem(((4, 3),), 1, 9))[1:]
            cost = objective.evaluate(problem[0], point, batches[0], False)
            state = torch.from_numpy(search.new_state(3))
            assert_near(training.descend(problem[0], search.Rule(), point, state, batches), cost)


def test_a_bank_too_large_for_the_kernel_is_named():
    op, x = operator((12, 12)), torch.randn(1, 1, 3, 5)
    with cs.use_backend("cuda"), pytest.warns(RuntimeWarning, match="the CUDA kernel takes 1400"):
        cs.AnalysisPrior(op).grad(x)


def test_sample():
    cases.sample("cpu")


@pytest.mark.parametrize("shapes", cases.SHAPES, ids=str)
def test_evaluate(shapes):
    cases.evaluate("cpu", shapes)


@pytest.mark.parametrize("rule", cases.RULES)
def test_descend(rule):
    cases.descend("cpu", rule, 6)


@pytest.mark.filterwarnings("error:the CUDA kernel")
def test_the_layers_reach_the_kernels_through_their_first_use_check():
    checks.serves.cache_clear()
    prior, x = cs.AnalysisPrior(operator((2, 2), (2, 2)), potential="log"), torch.randn(1, 1, 3, 5)
    with torch.no_grad(), cs.use_backend("cuda"):
        found = prior.grad(x)
        patches = cs.PatchStream(x, (2, 2), batch_size=3).take(1)
    assert checks.serves.cache_info().currsize == 2
    assert_near(found, prior.grad(x))
    assert_near(patches, cs.PatchStream(x, (2, 2), batch_size=3).take(1))


@pytest.mark.filterwarnings("error:the CUDA kernel")
def test_a_network_reaches_its_step_and_the_gradient():
    checks.serves.cache_clear()
    net, y, found = cs.FeatureDenoiser(stages=2, filters=8), torch.randn(1, 1, 3, 5), []
    for backend in ("cuda", "reference"):
        with cs.use_backend(backend):
            found += torch.autograd.grad(net(y, 1.0).square().sum(), net.base)
    assert checks.serves.cache_info().currsize == 2
    assert_near(*found, 1e-4)


@pytest.mark.parametrize(
    "broken, problem", [(lambda x, *_: x, "differs from"), (lambda *_: 1 / 0, "ZeroDivision")]
)
def test_a_bad_kernel_gives_a_warning_and_the_right_result(monkeypatch, broken, problem):
    checks.serves.cache_clear()
    monkeypatch.setattr(sweep, "stage_forward", broken)
    prior, x = cs.AnalysisPrior(operator(), potential="log"), torch.randn(1, 1, 4, 5)
    with cs.use_backend("cuda"), pytest.warns(RuntimeWarning, match=problem):
        found = prior.grad(x)
    with cs.use_backend("reference"):
        assert torch.equal(found, prior.grad(x))
