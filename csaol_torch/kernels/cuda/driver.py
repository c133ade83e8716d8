"""Load and launch kernels through NVIDIA's bindings of the CUDA driver.

Torch works in each GPU's *primary context*, and its tensors and streams belong to that. A thread
may have another context current, or none: autograd's threads start so. Each call here therefore
makes the GPU's primary context current, and then puts back what it found. Nothing touches the
driver before the first launch, so a process that has not used a GPU can still fork.
"""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from cuda.bindings import driver


def _call(function: Any, *arguments: Any) -> Any:
    """The function's result, if it has one. The bindings return their errors, and raise none."""
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_SUCCESS:
        return results[0] if results else None
    no_room = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    kind = torch.OutOfMemoryError if no_room else RuntimeError
    raise kind(f"{function.__name__} gave {status.name}")


@functools.cache
def _primary_context(device_index: int) -> Any:
    """It is retained for the life of the process, as the modules in it are."""
    _call(driver.cuInit, 0)
    return _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, device_index))


@contextmanager
def _on(device_index: int) -> Iterator[None]:
    context = _primary_context(device_index)
    if int(_call(driver.cuCtxGetCurrent)) == int(context):
        yield
        return
    _call(driver.cuCtxPushCurrent, context)
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()  # after a failure it fails too, and the first error says more


class Module:
    """Machine code on one GPU. It is never unloaded, since a CUDA graph may hold its kernels."""

    def __init__(self, image: bytes, names: tuple[str, ...], device_index: int) -> None:
        self.device_index = device_index
        with _on(device_index):
            module = _call(driver.cuModuleLoadData, image)
            self.kernels = {n: _call(driver.cuModuleGetFunction, module, n.encode()) for n in names}

    def resident(self, name: str, threads: int) -> int:
        """How many of a kernel's blocks the GPU runs at once."""
        count = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        processors = _call(
            driver.cuDeviceGetAttribute, count, _call(driver.cuDeviceGet, self.device_index)
        )
        with _on(self.device_index):
            occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
            return processors * _call(occupancy, self.kernels[name], threads, 0)

    def launch(
        self, name: str, blocks: int, threads: int, arguments: ctypes.Structure, stream: int
    ) -> None:
        """Queue a kernel of one argument. The driver copies that before it returns."""
        grid, block, dynamic_memory = (blocks, 1, 1), (threads, 1, 1), 0
        values_and_types = (arguments,), (None,)
        with _on(self.device_index):
            _call(
                driver.cuLaunchKernel, self.kernels[name], *grid, *block, dynamic_memory,
                driver.CUstream(stream), values_and_types, 0,
            )  # fmt: skip
