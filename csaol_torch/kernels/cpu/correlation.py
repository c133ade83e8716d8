"""A bank of filters along one axis, with its two transposes. See `reference.correlate`.

These are bound by the memory of the responses, which each kernel touches once. Flattened, a shift
along the axis is a fixed offset, so all three work on contiguous runs that stay in cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..memory import new_empty
from . import compiler, threads
from .simd import Code
from .symbols import Index, Pointer

_RUN = 1024  # the length of the pieces that a row is cut into
_TOGETHER = 4  # filters that one loop applies


class _Arguments(NamedTuple):
    signal: Any
    filters: Any
    responses: Any
    size: Any  # of the bank
    taps: Any
    groups: Any
    lines: Any
    pitch: Any  # a line of the signal
    length: Any  # a line of the responses
    shift: Any


def _run(trace: Any, signal: Tensor, filters: Tensor, responses: Tensor, dilation: int) -> None:
    count, size, groups, length, inner = responses.shape
    if not responses.numel():
        return
    machine, lines = compiler.host(signal.itemsize), count * groups
    width = machine.block if length * inner >= machine.block or trace is not _trace_forward else 1
    arguments = _Arguments(
        signal, filters, responses, size, filters.shape[-1], groups, lines,
        signal.shape[2] * inner, length * inner, dilation * inner,
    )  # fmt: skip
    shares = threads.share_count(30 * responses.numel(), lines)
    threads.BoundRoutine(compiler.routine(trace, width, machine), arguments, shares)()


def correlate(x: Tensor, filters: Tensor, dilation: int) -> Tensor:
    count, groups, size, inner = x.shape
    length = size - (filters.shape[1] - 1) * dilation
    responses = new_empty(x, (count, filters.shape[0], groups, length, inner))
    _run(_trace_forward, x.contiguous(), filters.to(x).contiguous(), responses, dilation)
    return responses


def correlate_adjoint(responses: Tensor, filters: Tensor, dilation: int) -> Tensor:
    count, _, groups, length, inner = responses.shape
    signal = new_empty(
        responses, (count, groups, length + (filters.shape[1] - 1) * dilation, inner)
    )
    _run(_trace_adjoint, signal, filters.to(signal).contiguous(), responses.contiguous(), dilation)
    return signal if responses.numel() else signal.zero_()


def correlate_filters(responses: Tensor, x: Tensor, taps: int, dilation: int) -> Tensor:
    sums = x.new_zeros(torch.get_num_threads(), responses.shape[1], taps)
    _run(_trace_filters, x.contiguous(), sums, responses.to(x).contiguous(), dilation)
    return sums.sum(0)


def _lines(code: Code, given: _Arguments) -> Iterator[tuple[Index, Pointer, Pointer]]:
    """The share, a line of the signal, and that of the first filter's responses."""
    for share in code.shares():
        for line in code.portion(share, given.lines):
            row = line // given.groups * given.size * given.groups + line % given.groups
            signal = code.pointer(given.signal) + line * given.pitch
            yield share, signal, code.pointer(given.responses) + row * given.length


def _pieces(code: Code, length: Index) -> Iterator[tuple[Index, Index]]:
    for piece in code.loop((length + (_RUN - 1)) // _RUN):
        yield piece * _RUN, (length - piece * _RUN).at_most(_RUN)


def _trace_forward(code: Code, width: int) -> None:
    """A few filters at a time. The last of them, and a line's last vector, may be done twice."""
    given = code.arguments(_Arguments)
    weights, apart = code.pointer(given.filters, width), given.groups * given.length
    for _, signal, responses in _lines(code, given):
        for tile in code.loop((given.size + (_TOGETHER - 1)) // _TOGETHER):
            chosen = [(given.size - 1).at_most(tile * _TOGETHER + n) for n in range(_TOGETHER)]
            for block in code.loop((given.length + (width - 1)) // width):
                start = (given.length - width).at_most(block * width)
                totals = [code.variable(width) for _ in chosen]
                for tap in code.loop(given.taps):
                    value = (signal + (start + given.shift * tap)).wide(width)[0]
                    for index, total in zip(chosen, totals, strict=True):
                        total[0] += weights.broadcast(index * given.taps + tap) * value
                for index, total in zip(chosen, totals, strict=True):
                    (responses + (index * apart + start)).wide(width)[0] = total[0]


def _trace_adjoint(code: Code, block: int) -> None:
    given = code.arguments(_Arguments)
    weights, apart = code.pointer(given.filters), given.groups * given.length
    for _, signal, responses in _lines(code, given):
        code.clear(signal, given.pitch)
        for first, count in _pieces(code, given.length):
            for tap in code.loop(given.taps):
                for offset, width in code.runs(count, 2 * block, block // 2, 2, 1):
                    total = code.variable(width)
                    for index in code.loop(given.size):
                        value = (responses + (index * apart + first + offset)).wide(width)[0]
                        total[0] += weights.wide(width).broadcast(index * given.taps + tap) * value
                    (signal + (first + offset + tap * given.shift)).wide(width)[0] += total[0]


def _trace_filters(code: Code, block: int) -> None:
    given = code.arguments(_Arguments)
    widths, apart = (2 * block, block // 4, 1), given.groups * given.length
    for share, signal, responses in _lines(code, given):
        sums = code.pointer(given.filters, 1) + share * given.size * given.taps
        for first, count in _pieces(code, given.length):
            for index in code.loop(given.size):
                for tap in code.loop(given.taps):
                    totals = {width: code.variable(width) for width in widths}
                    pair = responses + (index * apart + first), signal + (first + tap * given.shift)
                    for offset, width in code.runs(count, *widths):
                        z, x = ((start + offset).wide(width)[0] for start in pair)
                        totals[width][0] += z * x
                    sums[index * given.taps + tap] += sum(t[0].total() for t in totals.values())
