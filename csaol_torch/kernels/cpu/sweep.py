"""`Ωᵀφ(Ωx)` on whole images: the loop that feeds lines to the routine of `rows`.

Each thread takes bands of rows, and crosses a band in strips narrow enough for its rings to stay in
cache. What a band adds to rows outside it goes to a spill buffer, added once all threads are done.
"""

import functools
import math

import numba
import numpy as np
import torch
from torch import Tensor

from ...core import padding
from ..memory import new_empty
from ..spec import Stage
from . import rows, simd, threads
from .rows import LAST, STEP, WIDTH
from .simd import call

_RING_BYTES = 300_000


def stage_forward(x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str) -> Tensor:
    return _run(rows.Row(stage, False), x, x, weights, dilation, mode)[0]


def stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str
) -> tuple[Tensor, Tensor]:
    by_x, sums = _run(rows.Row(stage, True), x, gradient, weights, dilation, mode)
    by_weights = sums.sum((0, 2))
    count, filters, taps = weights.numel(), stage.horizontal_filters, stage.horizontal_taps
    if stage.zero_mean:
        by_weights[count - filters * taps : count] += by_weights[-filters:].repeat(taps)
    return by_x, torch.from_numpy(by_weights[:count].copy())


@functools.lru_cache(maxsize=256)
def _padded_axis(size: int, taps: int, dilation: int, mode: str) -> np.ndarray:
    before, after = padding.margins(taps, dilation)
    return padding.sources(torch.arange(-before, size + after, device="cpu"), size, mode).numpy()


def _run(
    row: rows.Row, x: Tensor, second: Tensor, weights: Tensor, dilation: int, mode: str
) -> tuple[Tensor, np.ndarray]:
    stage = row.stage
    images, seconds, values = (t.detach().contiguous().numpy() for t in (x, second, weights))
    count, planes, height, width = images.shape
    dtype, machine = images.dtype, simd.host(images.itemsize)
    address = simd.routine(rows.trace_row, row, machine).address
    filters, taps = stage.horizontal_filters, stage.horizontal_taps
    if stage.zero_mean:
        average = np.full(taps, 1 / (taps * stage.vertical_taps), dtype)
        sums = values[-filters * taps :].reshape(filters, taps).sum(1)
        values = np.concatenate([values, average, sums])
    down = _padded_axis(height, stage.vertical_taps, dilation, mode)
    across = _padded_axis(width, taps, dilation, mode)

    work = 2 * images.size * math.prod(stage.responses[1:]) * stage.vertical_taps
    shares = threads.share_count(work, count * math.ceil(height / 16))
    bands = min(height, shares // math.gcd(count, shares))
    fitting = max(1, _RING_BYTES // (2 * row.ring_vectors * machine.block * dtype.itemsize))
    blocks = math.ceil(width / machine.block)
    strip = math.ceil(blocks / math.ceil(blocks / fitting)) * machine.block
    pitch = strip + math.ceil((len(across) - width) / machine.block) * machine.block

    result = new_empty(x, x.shape)
    output = result.numpy()
    spills = np.zeros((count * bands, planes, len(down) - height, width), dtype)
    partial = len(values) * machine.lanes * row.backward
    sums = simd.aligned_zeros(shares * partial, dtype).reshape(shares, partial)
    sizes = [
        stage.vertical_taps * row.sources * planes * pitch,
        planes * pitch,
        (2 * taps + 1) * pitch,
        2 * row.ring_vectors * strip,
        row.scratch_vectors * machine.block,
    ]

    def share(index: int) -> None:
        memory = simd.aligned_zeros(sum(sizes), dtype)
        ends = np.cumsum(sizes).tolist()
        parts = [memory[end - size : end] for size, end in zip(sizes, ends, strict=True)]
        addresses = [array.ctypes.data for array in (values, sums[index], *parts)]
        arguments = np.array([*addresses, pitch, dilation, 0, 0, 0], np.int64)
        lines = parts[0].reshape(stage.vertical_taps, row.sources * planes, pitch)
        first, stop = (len(spills) * edge // shares for edge in (index, index + 1))
        _sweep(
            address, arguments, images, seconds, output, spills, down, across,
            lines, parts[1].reshape(planes, pitch), parts[2], strip, dilation, first, stop,
        )  # fmt: skip

    if images.size:
        threads.run(share, shares)
        _add_spills(output, spills, down)
    return result, sums.reshape(shares, partial // machine.lanes, machine.lanes)


@numba.njit(cache=True, nogil=True, inline="always")
def _inside(across: np.ndarray, width: int, start: int, stop: int) -> tuple[int, int, int]:
    """The padded columns from `start` to `stop` that are no margin, and the margin's width."""
    before = (len(across) - width) // 2
    low = min(max(start, before), stop)
    return low, max(low, min(stop, before + width)), before


@numba.njit(cache=True, nogil=True, inline="always")
def _band(task: int, tasks: int, count: int, height: int) -> tuple[int, int, int]:
    """A task's image, first row and end row."""
    bands = tasks // count
    band = task % bands
    return task // bands, height * band // bands, height * (band + 1) // bands


@numba.njit(cache=True, nogil=True)
def _sweep(
    address: int,
    arguments: np.ndarray,
    images: np.ndarray,
    seconds: np.ndarray,
    output: np.ndarray,
    spills: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    lines: np.ndarray,
    finished: np.ndarray,
    spread: np.ndarray,
    strip: int,
    dilation: int,
    first_task: int,
    stop_task: int,
) -> None:
    count, planes, height, width = images.shape
    taps, above = len(lines), (len(down) - height) // 2
    for task in range(first_task, stop_task):
        image, top, bottom = _band(task, len(spills), count, height)
        for plane in range(planes):
            output[image, plane, top:bottom] = 0
        for left in range(0, width, strip):
            arguments[WIDTH] = min(strip, width - left)
            right = left + arguments[WIDTH] + len(across) - width
            spread[:] = 0
            # Rows that a dilated filter never combines form separate passes.
            for start in range(top, min(top + dilation, bottom)):
                last = (bottom - 1 - start) // dilation + taps - 1
                arguments[LAST] = last
                for step in range(last + taps):
                    for stream in range(lines.shape[1] if step <= last else 0):
                        row, line = down[start + step * dilation], lines[step % taps, stream]
                        source = images if stream < planes else seconds
                        if row < 0:
                            line[:] = 0
                        else:
                            _gather(source[image, stream % planes, row], across, left, right, line)
                    arguments[STEP] = step
                    call(address, arguments.ctypes.data)
                    row = start + (step - taps + 1) * dilation - above
                    for plane in range(planes if step >= taps - 1 else 0):
                        if top <= row < bottom:
                            target = output[image, plane, row]
                        else:
                            target = spills[
                                task, plane, above + row - (top if row < top else bottom)
                            ]
                        _scatter(finished[plane], across, left, right, target)


@numba.njit(cache=True, nogil=True)
def _gather(row: np.ndarray, across: np.ndarray, start: int, stop: int, line: np.ndarray) -> None:
    low, high, before = _inside(across, len(row), start, stop)
    for step in range(high - low):  # unsigned indices are not checked for wrapping, and vectorise
        line[np.uint64(low - start + step)] = row[np.uint64(low - before + step)]
    for step in range(stop - start - (high - low)):
        column = start + step + (high - low if start + step >= low else 0)
        line[column - start] = row[across[column]] if across[column] >= 0 else 0


@numba.njit(cache=True, nogil=True)
def _scatter(line: np.ndarray, across: np.ndarray, start: int, stop: int, row: np.ndarray) -> None:
    low, high, before = _inside(across, len(row), start, stop)
    for step in range(high - low):
        row[np.uint64(low - before + step)] += line[np.uint64(low - start + step)]
    for step in range(stop - start - (high - low)):
        column = start + step + (high - low if start + step >= low else 0)
        if across[column] >= 0:
            row[across[column]] += line[column - start]


@numba.njit(cache=True, nogil=True)
def _add_spills(output: np.ndarray, spills: np.ndarray, down: np.ndarray) -> None:
    count, planes, height, width = output.shape
    reach = len(down) - height
    for task in range(len(spills)):
        image, top, bottom = _band(task, len(spills), count, height)
        for spill in range(reach):
            row = down[spill + (top if spill < reach // 2 else bottom)]
            for plane in range(planes if row >= 0 else 0):
                for column in range(width):
                    output[image, plane, row, column] += spills[task, plane, spill, column]
