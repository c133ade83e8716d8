"""Build every Triton kernel for real cards, from the launches that the library would make."""

import pytest
import torch
from helpers import DENSE, stage_weights, training_problem

pytest.importorskip("triton")

from triton import compile as compile_kernel
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import csaol_torch as cs
from csaol_torch.kernels import search
from csaol_torch.kernels.cuda import borders, objective, patches, sampling, steps, sweep, training
from csaol_torch.kernels.spec import Stage

TYPES = {
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float32: "fp32",
    torch.float64: "fp64",
    torch.int32: "i32",
    torch.int64: "i64",
}
SHARED_BYTES = 48 * 1024  # what every card gives without being asked


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def built(request, monkeypatch):
    """The names of the kernels that were compiled in place of being launched."""
    names = set()

    def build(kernel, grid, *arguments, **options):
        signature, constants = {}, {}
        for parameter, value in zip(kernel.params, arguments, strict=True):
            if parameter.is_constexpr:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            elif torch.is_tensor(value):
                signature[parameter.name] = f"*{TYPES[value.dtype]}"
            else:
                signature[parameter.name] = "i32" if abs(value) < 2**31 else "i64"
        target = GPUTarget("cuda", request.param, 32)
        compiled = compile_kernel(ASTSource(kernel, signature, constants), target, options)
        assert compiled.asm["cubin"] and compiled.metadata.shared <= SHARED_BYTES
        names.add(kernel.__name__)

    for module in (borders, objective, patches, sampling, steps, sweep, training):
        monkeypatch.setattr(module, "launch", build)
    return names


def test_stage(built):
    for mode in ("zeros", "replicate", "circular", "symmetric"):
        borders.axes_of(torch.zeros(1, 1, 5, 7), [(1, 1), (2, 3)], mode)
    for stage, dtype, backward in (
        (Stage("gate", True, 2, 2, 2, 2, 2, True), torch.float32, True),
        (Stage("gate", True, 1, 3, 2, 2, 3), torch.float16, False),
        (Stage("huber", True, 1, 2, 2, 2, 2), torch.bfloat16, False),
    ):
        x = torch.zeros(1, stage.input_planes, 5, 7, dtype=dtype)
        sweep._run(stage, backward, x, x, stage_weights(stage).float(), 2, "reflect")
    assert built == {"table_kernel", "sweep_kernel", "fold_kernel"}


def test_step(built):
    for stage in (Stage("gate", True, 2, 2, 1, 2, 2), DENSE):
        size = sum(a * b for a, b in stage.weight_shapes() + stage.step_shapes())
        x, weights = torch.zeros(1, stage.planes, 5, 7), torch.zeros(1, size)
        steps.step_forward(x, x, x, weights, stage, 1)
        steps.step_backward(x, x, x, x, weights, stage, 1)
    assert built == {"table_kernel", "sweep_kernel", "step_kernel", "patch_kernel"}


def test_training(built):
    sampling.sample(cs.PatchStream(torch.rand(9, 9)).pool, 2**62, 0, 4)
    problem = training_problem(((8, 7), (8, 7)))[0]
    training._Rounds(problem, (1, 500, 49), search.WINDOW + 9, torch.device("cpu"), 0).launch(1)
    assert built == {"sample_kernel", "sparsity_kernel", "penalty_kernel", "search_kernel"}
