"""Run compiled code on as many threads as torch uses.

After each parallel operation torch's OpenMP workers spin for a while, and would take the cores
from threads of our own. So the kernels run on those very workers where torch exposes them. They do
not survive a fork, so a forked child uses ordinary threads.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.extending import intrinsic

_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Parallel = ctypes.CFUNCTYPE(None, _Work, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
_entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_process = os.getpid()


def team_address() -> int:
    """The address of OpenMP's entry to a parallel region, or 0 if it cannot be used here."""
    if _entry is None or os.getpid() != _process:
        return 0
    return ctypes.cast(_entry, ctypes.c_void_p).value or 0


def share_count(work: float, most: int) -> int:
    """Threads worth starting for `work` multiply-adds that split into at most `most` shares."""
    return max(1, min(torch.get_num_threads(), most, int(work / 4e6)))


def run(task: Callable[[int], None], count: int) -> None:
    """Call `task(0)` to `task(count − 1)` at once. The tasks should release the GIL."""
    if count == 1:
        return task(0)
    if not (address := team_address()):
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(task, range(count)))
        return None
    waiting, failures = iter(range(count)), []

    def work(_: object) -> None:
        try:
            for share in waiting:
                task(share)
        except BaseException as failure:  # ctypes would swallow it, Ctrl-C included
            failures.append(failure)

    _Parallel(address)(_Work(work), None, count, 0)
    if failures:
        raise failures[0]
    return None


@intrinsic
def call_on_team(context: Any, team: Any, address: Any, arguments: Any, threads: Any) -> Any:
    """In numba code: `simd.call` on up to `threads` threads, given `team_address()`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide, narrow = ir.IntType(64), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [wide, wide, narrow, narrow])
        entry = builder.inttoptr(values[0], kind.as_pointer())
        builder.call(entry, [values[1], values[2], builder.trunc(values[3], narrow), narrow(0)])
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 4), generate
