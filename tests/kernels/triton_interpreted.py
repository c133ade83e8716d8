"""Run by `test_triton.py` under TRITON_INTERPRET=1, which must be set before Triton is imported."""

import pytest
import torch
from helpers import assert_near, operator
from kernels import cuda_cases as cases

import csaol_torch as cs
from csaol_torch.kernels.cuda import checks, sweep


@pytest.mark.parametrize("case", cases.STAGES, ids=str)
def test_stage(case):
    cases.stage("cpu", *case)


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
    prior, x = cs.AnalysisPrior(operator((2, 2), (2, 2)), potential="log"), torch.randn(1, 1, 3, 5)
    with torch.no_grad(), cs.use_backend("cuda"):
        found = prior.grad(x)
        patches = cs.PatchStream(x, (2, 2), batch_size=3).take(1)
    assert checks.serves.cache_info().currsize == 2
    assert_near(found, prior.grad(x))
    assert_near(patches, cs.PatchStream(x, (2, 2), batch_size=3).take(1))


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
