"""A bank of filters along one axis, with its two transposes. See `reference.correlate`.

These are bound by the memory of the responses, which each kernel touches once. Flattened, a shift
along the axis is a fixed offset, so all three work on contiguous runs that stay in cache.
"""

from collections.abc import Callable

import numba
import numpy as np
import torch
from torch import Tensor

from . import threads

_RUN = 1024
_ANALYSE, _SYNTHESISE, _FILTERS = range(3)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def correlate(x: Tensor, filters: Tensor, dilation: int) -> Tensor:
    count, groups, length, inner = x.shape
    signal, length = _array(x), length - (filters.shape[1] - 1) * dilation
    # numpy asks for huge pages, which more than halves the time to fill a large new array.
    responses = np.empty((count, len(filters), groups, length, inner), signal.dtype)
    _run(_ANALYSE, signal, responses, lambda share: _array(filters), dilation)
    return torch.from_numpy(responses)


def correlate_adjoint(responses: Tensor, filters: Tensor, dilation: int) -> Tensor:
    count, _, groups, length, inner = responses.shape
    array, length = _array(responses), length + (filters.shape[1] - 1) * dilation
    signal = np.zeros((count, groups, length, inner), array.dtype)
    _run(_SYNTHESISE, signal, array, lambda share: _array(filters), dilation)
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
        _correlate(job, *flat, filters(index), dilation * inner, first, stop)

    threads.run(share, shares)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _correlate(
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
                if job == _ANALYSE:
                    for n in range(size):
                        z[here + n] = 0
                for tap in range(filters.shape[1]):
                    weight, there = filters[index, tap], unsigned(start + tap * shift)
                    if job == _FILTERS:
                        total = nothing
                        for n in range(size):
                            total += z[here + n] * x[there + n]
                        filters[index, tap] += total
                    elif job == _ANALYSE and weight != 0:
                        for n in range(size):
                            z[here + n] += weight * x[there + n]
                    elif weight != 0:
                        for n in range(size):
                            x[there + n] += weight * z[here + n]
