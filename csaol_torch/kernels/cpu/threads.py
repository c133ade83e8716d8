"""Run compiled code on as many threads as torch uses.

After each parallel operation torch's OpenMP workers spin for a while, and would take the cores
from threads of our own. So the kernels run on those very workers where torch exposes them. They do
not survive a fork, so a forked child uses a pool of ordinary threads.
"""

import ctypes
import functools
import os
import sys
from array import array
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .compiler import Routine
from .simd import BEGUN, FINISHED, SHARES

_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _team() -> Callable[[Any, int | None, int], None] | None:
    """What calls a C function with one argument on so many of torch's workers."""
    if sys.platform == "win32":
        if not (library := Path(torch.__file__).with_name("lib") / "libiomp5md.dll").exists():
            return None
        runtime: Any = ctypes.CDLL(str(library))
        runtime._vcomp_fork.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p

        def fork(function: Any, argument: int | None, count: int) -> None:
            runtime._vcomp_set_num_threads(count)
            runtime._vcomp_fork(True, 1, function, argument)

        return fork
    parallel: Any = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is None:
        return None
    parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel.restype = None
    return lambda function, argument, count: parallel(function, argument, count, 0)


_parallel: Any = _team()
_process = os.getpid()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has lost its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), "csaol")


def has_team() -> bool:
    """Whether torch's workers can be used here."""
    return _parallel is not None and os.getpid() == _process


def share_count(work: float, most: int) -> int:
    """Threads worth starting for `work` multiply-adds that split into at most `most` shares."""
    return max(1, min(torch.get_num_threads(), most, int(work / 4e6)))


class BoundRoutine:
    """A routine with its arguments, to be called. Tensors stand for their addresses."""

    def __init__(self, routine: Routine, arguments: Iterable[Any], shares: int = 1) -> None:
        self.routine, self.kept = routine, tuple(arguments)
        numbers = [a.data_ptr() if isinstance(a, Tensor) else a for a in self.kept]
        self.values = array("q", [0, 0, shares, *numbers])
        self.address = self.values.buffer_info()[0]

    def __call__(self) -> None:
        self.values[BEGUN] = self.values[FINISHED] = 0
        if (shares := self.values[SHARES]) == 1:
            self.routine.call(self.address)
        elif has_team():
            _parallel(self.routine.address, self.address, shares)
        else:
            run(lambda _: self.routine.call(self.address), shares)


def run(task: Callable[[int], None], count: int) -> None:
    """Call `task(0)` to `task(count − 1)` at once. The tasks should release the GIL."""
    if count == 1:
        return task(0)
    waiting, failures = iter(range(count)), []

    def work(_: object) -> None:
        try:
            for share in waiting:
                task(share)
        except BaseException as failure:  # ctypes would swallow it, Ctrl-C included
            failures.append(failure)

    if has_team():
        _parallel(_Work(work), None, count)
    else:
        helpers = [_pool(os.getpid()).submit(work, None) for _ in range(count - 1)]
        work(None)
        wait([helper for helper in helpers if not helper.cancel()])
    if failures:
        raise failures[0]
    return None
