"""A bank of filters along one axis, with its two transposes. See `reference.correlate`.

These are bound by the memory of the responses, which each kernel touches once. Flattened, a shift
along the axis is a fixed offset, so all three work on contiguous runs that stay in cache.
"""

import math
from array import array
from collections.abc import Callable
from dataclasses import replace

import numba
import numpy as np
import torch
from torch import Tensor

from ..memory import new_empty
from . import simd, threads

_RUN, _TOGETHER = 1024, 4
_SYNTHESISE, _FILTERS = range(2)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def correlate(x: Tensor, filters: Tensor, dilation: int) -> Tensor:
    x, filters, (count, groups, size, inner) = x.contiguous(), filters.to(x).contiguous(), x.shape
    length, lines = size - (filters.shape[1] - 1) * dilation, count * groups
    shape = count, filters.shape[0], groups, length, inner
    responses = new_empty(x, shape)
    if not responses.numel():
        return responses
    machine, shares = simd.host(x.itemsize), threads.share_count(20 * math.prod(shape), lines)
    width = machine.block if length * inner >= machine.block else 1
    run = simd.routine(_trace_correlate, width, machine).ctypes
    common = [x.data_ptr(), filters.data_ptr(), responses.data_ptr(), *filters.shape, groups]
    common += [size * inner, length * inner, dilation * inner]

    def share(index: int) -> None:
        arguments = array("q", [*common, lines * index // shares, lines * (index + 1) // shares])
        run(arguments.buffer_info()[0])

    threads.run(share, shares)
    return responses


def _trace_correlate(code: simd.Code, width: int) -> None:
    """A few filters at a time. The last of them, and a line's last vector, may be done twice."""
    signal, weights, responses = (replace(code.pointer(n), width=width) for n in range(3))
    count, taps, groups, pitch, length, shift, first, stop = map(code.argument, range(3, 11))
    for offset in code.loop(stop - first):
        line = first + offset
        for tile in code.loop((count + (_TOGETHER - 1)) // _TOGETHER):
            chosen = [(count - 1).at_most(tile * _TOGETHER + n) for n in range(_TOGETHER)]
            rows = [((line // groups * count + n) * groups + line % groups) for n in chosen]
            for block in code.loop((length + (width - 1)) // width):
                start = (length - width).at_most(block * width)
                totals = code.variables(_TOGETHER, width)
                for tap in code.loop(taps):
                    value = (signal + (line * pitch + start + shift * tap))[0]
                    for index, total in zip(chosen, totals, strict=True):
                        total[0] += weights.broadcast(index * taps + tap) * value
                for row, total in zip(rows, totals, strict=True):
                    (responses + (row * length + start))[0] = total[0]


def correlate_adjoint(responses: Tensor, filters: Tensor, dilation: int) -> Tensor:
    count, _, groups, length, inner = responses.shape
    values, length = _array(responses), length + (filters.shape[1] - 1) * dilation
    signal = np.zeros((count, groups, length, inner), values.dtype)
    _run(_SYNTHESISE, signal, values, lambda share: _array(filters), dilation)
    return torch.from_numpy(signal)


def correlate_filters(responses: Tensor, x: Tensor, taps: int, dilation: int) -> Tensor:
    signal = _array(x)
    sums = np.zeros((torch.get_num_threads(), responses.shape[1], taps), signal.dtype)
    _run(_FILTERS, signal, _array(responses), sums.__getitem__, dilation)
    return torch.from_numpy(sums.sum(0))


def _run(
    job: int,
    signal: np.ndarray,
    responses: np.ndarray,
    filters: Callable[[int], np.ndarray],
    dilation: int,
) -> None:
    if not responses.size:
        return
    count, size, groups, _, inner = responses.shape
    lines = count * groups
    shares = threads.share_count(40 * responses.size, lines)
    flat = signal.reshape(lines, -1), responses.reshape(count, size, groups, -1)

    def share(index: int) -> None:
        first, stop = lines * index // shares, lines * (index + 1) // shares
        _transpose(job, *flat, filters(index), dilation * inner, first, stop)

    threads.run(share, shares)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _transpose(
    job: int,
    signal: np.ndarray,
    responses: np.ndarray,
    filters: np.ndarray,
    shift: int,
    first: int,
    stop: int,
) -> None:
    _, count, groups, length = responses.shape
    unsigned, nothing = np.uint64, np.zeros(1, signal.dtype)[0]
    for line in range(first, stop):
        x = signal[line]
        for start in range(0, length, _RUN):
            size, here = unsigned(min(_RUN, length - start)), unsigned(start)
            for index in range(count):
                z = responses[line // groups, index, line % groups]
                for tap in range(filters.shape[1]):
                    weight, there = filters[index, tap], unsigned(start + tap * shift)
                    if job == _FILTERS:
                        total = nothing
                        for n in range(size):
                            total += z[here + n] * x[there + n]
                        filters[index, tap] += total
                    elif weight != 0:
                        for n in range(size):
                            x[there + n] += weight * z[here + n]
