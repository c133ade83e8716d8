"""The CUDA source, built by the host's compiler, against float64. Each kernel takes a second."""

import ctypes
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ROOT, STRIDED_MODELS, assert_near, check_step, operator, stage_weights
from kernels import cuda_cases as cases

import csaol_torch as cs
from csaol_torch.kernels import cuda, reference
from csaol_torch.kernels.cuda import checks, compiler, host, separable

pytestmark = [pytest.mark.usefixtures("cxx"), pytest.mark.filterwarnings("error:the CUDA kernel")]
slow = pytest.mark.slow


def slow_but_first(values):
    return [values[0], *(pytest.param(value, marks=slow) for value in values[1:])]


@pytest.fixture
def unchecked():
    checks.serves.cache_clear()
    yield
    checks.serves.cache_clear()


@slow
@pytest.mark.parametrize("case", cases.STAGES, ids=str)
def test_stage_in_every_mode_on_odd_shapes(case):
    cases.stage("cpu", *case)


@pytest.mark.parametrize("stage", slow_but_first(cases.STEPS), ids=str)
def test_step_on_odd_shapes(stage):
    cases.step("cpu", stage)


@slow
@pytest.mark.parametrize("name", ["grey-v2", "rgb-v2", "volume-v2", *STRIDED_MODELS])
def test_a_shipped_networks_step(name):
    cases.shipped_step("cpu", name)


@slow
def test_a_network_reaches_its_kernels_and_their_gradients(unchecked):
    net, y, found = cs.load("grey-v2"), torch.rand(2, 1, 13, 18).cumsum(-1), []
    spectrum = 2 * torch.rand(2, 1, 7, 7)
    for backend, dtype in (("cuda-on-host", torch.float32), ("reference", torch.float64)):
        given = y.to(dtype, copy=True).requires_grad_()
        with cs.use_backend(backend):
            result = net.to(dtype)(given, 0.3, spectrum)
            found.append([result, *torch.autograd.grad(result.square().sum(), [net.base, given])])
    assert checks.serves.cache_info().currsize == 1
    for pair in zip(*found, strict=True):
        assert_near(*pair, 2e-4)


@slow
@pytest.mark.parametrize("kind", ["photograph", "colour", "volume"])
def test_the_command_gives_the_cpus_result(request, tmp_path, csaol, monkeypatch, kind):
    clean = request.getfixturevalue(kind)[..., :40, :44]
    cs.write_image(
        tmp_path / "noisy.tif", cs.add_noise(clean[:, :8] if clean.ndim > 3 else clean, 10)
    )
    csaol("denoise", tmp_path / "noisy.tif", "--out", tmp_path / "cpu.tif")
    launched, launch = [], host.Module.launch
    monkeypatch.setattr(host.Module, "launch", lambda *given: launched.append(launch(*given)))
    with cs.use_backend("cuda-on-host"):
        csaol("denoise", tmp_path / "noisy.tif", "--out", tmp_path / "cuda.tif")
    first, second = (cs.read_image(tmp_path / name) for name in ("cpu.tif", "cuda.tif"))
    assert len(launched) > 40 and (first - second).abs().max() < 1e-4 * 10


class Sanitized(host.Module):
    """Each launch is a program of its own, with buffers of exactly the tensors' sizes."""

    def __init__(self, kernel, sanitizer, folder, sizes):
        self.sizes, self.program = sizes, folder / f"{kernel.backward}"
        text = compiler.program(kernel.constants(), ROOT / "tests" / "kernels" / "sanitized.cpp")
        options = f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-DREAL_THREADS", "-O0"
        if not self.program.exists():
            host.compile_text(text, self.program, *options)

    def launch(self, name, blocks, threads, arguments, stream):
        pointers = [
            getattr(arguments, f) for f, kind in arguments._fields_ if kind is ctypes.c_void_p
        ]
        sizes = [self.sizes[pointer] if pointer else 0 for pointer in pointers]
        given = bytes(arguments) + b"".join(
            np.int64(size).tobytes() + ctypes.string_at(pointer, size)
            for pointer, size in zip(pointers, sizes, strict=True)
        )
        # The thread sanitizer cannot start under some kernels' random addresses.
        command = ["setarch", "-R", self.program, name, str(blocks), str(threads)]
        done = subprocess.run(command, input=given, capture_output=True, timeout=280)
        assert not done.returncode, done.stderr.decode()[:3000]
        for pointer, size, end in zip(pointers, sizes, np.cumsum(sizes), strict=True):
            ctypes.memmove(pointer, done.stdout[end - size : end], size)


@slow
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
@pytest.mark.parametrize(
    "stage", [*(cases.STEPS[n] for n in (0, 2, 6, 8)), cases.STAGES[1][0]], ids=str
)
def test_no_bad_index_and_no_race(monkeypatch, tmp_path, sanitizer, stage):
    sizes, address = {}, torch.Tensor.data_ptr

    def noted(tensor):
        sizes[address(tensor)] = tensor.nbytes
        return address(tensor)

    monkeypatch.setattr(torch.Tensor, "data_ptr", noted)
    monkeypatch.setattr(
        separable, "module_for", lambda kernel, _: Sanitized(kernel, sanitizer, tmp_path, sizes)
    )
    if stage.influence != "gate":
        cases.stage("cpu", stage, torch.float16, modes=["zeros"], shapes=[((1, 5, 61), 2)])
    else:
        check_step(cuda, stage, (2, 2, 3, 5) if stage.depth_taps else (2, 6, 61), 2, 2, phase=7)


@slow
def test_offsets_past_two_to_the_31(monkeypatch):
    """Only the last image's blocks run, so the pages of the others are never touched."""
    stage, count, size = cases.STAGES[1][0], 2**31 // (16 * 64) + 2, (16, 64)
    module = separable.module_for(
        separable.Kernel(stage, False, False, torch.float16), torch.device("cpu")
    )

    def launch(name, blocks, threads, arguments, stream):
        module.run(name, range(blocks - blocks // count, blocks), threads, arguments)

    last_only = SimpleNamespace(launch=launch, resident=module.resident)
    monkeypatch.setattr(separable, "module_for", lambda *_: last_only)
    x, weights = torch.empty(count, 1, *size, dtype=torch.float16), stage_weights(stage)
    x[-1].normal_()
    found = cuda.stage_forward(x, weights, stage, 1, "reflect")[-1:]
    assert_near(found, reference.stage_forward(x[-1:].double(), weights, stage, 1, "reflect"), 1e-3)


def test_a_bank_too_large_for_the_kernel_is_named_and_budgeted(unchecked):
    net, x = cs.UnrolledDenoiser(operator((12, 12)), stages=1), torch.randn(1, 1, 3, 5)
    with cs.use_backend("cuda-on-host"), torch.no_grad():
        with pytest.warns(RuntimeWarning, match="takes 1400 .* not 2028"):
            found = net(x, 1.0)
        assert net.stores_responses(x)
    with cs.use_backend("reference"):
        assert_near(found, net(x, 1.0))


@pytest.mark.parametrize(
    "broken, problem", [(lambda x, *_: x, "differs from"), (lambda *_: 1 / 0, "ZeroDivision")]
)
def test_a_bad_kernel_gives_a_warning_and_the_right_result(monkeypatch, unchecked, broken, problem):
    monkeypatch.setattr(cuda, "stage_forward", broken)
    prior, x = cs.AnalysisPrior(operator(), potential="log"), torch.randn(1, 1, 4, 5)
    with cs.use_backend("cuda-on-host"), pytest.warns(RuntimeWarning, match=problem):
        found = prior.grad(x)
    assert_near(found, prior.grad(x))


@slow
def test_without_triton_only_the_dense_stage_falls_back(monkeypatch, unchecked):
    monkeypatch.setattr(checks.importlib.util, "find_spec", lambda name: None)
    with cs.use_backend("cuda-on-host"):
        assert not cs.load("grey-v2").stores_responses(torch.ones(1))
        with pytest.warns(RuntimeWarning, match="needs Triton"):
            assert cs.load("grey-large-v2").stores_responses(torch.ones(1))
