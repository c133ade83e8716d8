"""The CPU kernels with NEON's vectors: they run here, and are compiled for ARM64."""

import re

import pytest
import torch
from helpers import STRIDED_MODELS, assert_near, operator
from llvmlite import binding as llvm

import csaol_torch as cs
from csaol_torch.kernels.cpu import compiler, sweep, training
from csaol_torch.kernels.cpu.simd import Machine

CALLS_A_FUNCTION = re.compile(r"\sbl\s+_?(\w+)")
OF_THE_C_LIBRARY = {"bzero", "memcpy", "memset", "log", "logf", "sin", "cos", "sincos"}


@pytest.fixture
def assemblies(monkeypatch):
    """Those for Apple's processors, of every routine that the test compiles."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("arm64-apple-darwin").create_target_machine("apple-m1", opt=2)
    found, optimised = [], compiler.optimised

    def for_both(traced, target):
        found.append(arm.emit_assembly(optimised(traced, arm)))
        return optimised(traced, target)

    monkeypatch.setattr(compiler, "optimised", for_both)
    monkeypatch.setattr(compiler, "host", lambda itemsize: Machine(itemsize, 16, 32))
    for cached in (compiler.routine, sweep._plan, training._allocated):
        cached.cache_clear()
    return found


def assert_vectorised(assemblies):
    assert any("fmla.4s" in text for text in assemblies)
    assert not {*CALLS_A_FUNCTION.findall("".join(assemblies))} - OF_THE_C_LIBRARY


@pytest.mark.slow
@pytest.mark.parametrize("name", [*STRIDED_MODELS, "grey-v2", "grey-large-v2", "ridge-v1"])
def test_a_shipped_model_forward_and_backward(assemblies, name):
    model = cs.load(name)
    call = getattr(model, "grad", model)
    x = torch.randn(
        1, getattr(model, "channels", 1), *[9, 13, 21][-getattr(model, "spatial_dims", 2) :]
    )
    x, results = (3 * x).requires_grad_(), []
    for backend in ("cpu", "reference"):
        with cs.use_backend(backend):
            results.append((found := call(x, 1.0), *torch.autograd.grad(found.square().sum(), x)))
    for pair in zip(*results, strict=True):
        assert_near(*pair, 1e-3)
    assert_vectorised(assemblies)


@pytest.mark.slow
def test_the_fit_of_an_operator(assemblies, photograph):
    ops = operator(), operator()
    for op, backend in zip(ops, ("cpu", "reference"), strict=True):
        with cs.use_backend(backend):
            cs.fit(op, cs.PatchStream(photograph, (3, 3)), max_steps=3, progress=False)
    assert_near(ops[0].matrix(), ops[1].matrix(), 1e-3)
    assert_vectorised(assemblies)
