"""Run by `test_driver.py`, where the loader finds the stand-in for NVIDIA's driver."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cuda.bindings import driver as bindings

from csaol_torch.kernels.cuda import driver
from csaol_torch.kernels.cuda.separable import Arguments

ARGUMENTS = Arguments(x=2**40 + 16, gradient=32)


def launch(gpu, stream=0, threads=64):
    driver.Module(b"code", ("sweep",), gpu).launch("sweep", 2**31 - 1, threads, ARGUMENTS, stream)


def current():
    return int(bindings.cuCtxGetCurrent()[1])


def in_a_child(function):
    """What it raised, or "done"."""
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            function()
            os.write(write, b"done")
        except Exception as error:
            os.write(write, str(error).encode())
        os._exit(0)
    os.waitpid(child, 0)
    return os.read(read, 1000).decode()


def test_a_process_may_fork_until_its_first_launch_and_is_told_after_that():
    assert in_a_child(lambda: launch(0)) == "done"
    launch(0)
    assert "CUDA_ERROR_NOT_INITIALIZED" in in_a_child(lambda: launch(0))


def test_the_grid_the_stream_and_the_arguments_arrive(capfd):
    launch(1, stream=201)
    assert capfd.readouterr().out == f"GPU 1: {2**31 - 1} x 64 on 201 with {2**40 + 16} 32\n"
    assert driver.Module(b"code", ("sweep",), 1).resident("sweep", 128) == 20 * 2


def test_new_threads_have_no_context_and_are_left_with_none(capfd):
    def work(gpu):
        launch(gpu, stream=100 * (gpu + 1))
        return current()

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(work, [0, 1] * 8))
    assert capfd.readouterr().out.count("GPU 1") == 8


def test_another_gpus_context_is_put_back_even_after_an_error():
    bindings.cuCtxPushCurrent(driver._primary_context(0))
    for gpu in (0, 1):
        launch(gpu)
        with pytest.raises(RuntimeError, match="cuLaunchKernel gave CUDA_ERROR_INVALID_VALUE"):
            launch(gpu, threads=2000)
        assert current() == 1
    bindings.cuCtxPopCurrent()
    assert current() == 0


def test_errors_are_named_and_a_full_gpu_is_torchs_error():
    for image, name, gpu, cause in (
        (b"junk", "sweep", 0, "INVALID_IMAGE"),
        (b"code", "other", 0, "NOT_FOUND"),
        (b"code", "sweep", 2, "INVALID_DEVICE"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            driver.Module(image, (name,), gpu)
    with pytest.raises(RuntimeError, match="INVALID_HANDLE"):
        launch(0, stream=201)
    with pytest.raises(torch.OutOfMemoryError):
        driver.Module(b"huge", ("sweep",), 0)
