"""The way to a pooled stage and back, for pictures and volumes. See `core.filling`.

Each line of a result is first a blend of whole lines of the source, and is then resized along its
length by shuffles. Torch's general kernels take several times as long.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..memory import new_empty
from . import compiler, threads
from .simd import Code
from .symbols import Index, Pointer

# For each place along an axis, the source's places that make it, and their weights.
Blend = tuple[Tensor, Tensor]


class _Arguments(NamedTuple):
    source: Any
    first: Any  # what an enlarged line is added to
    second: Any
    first_result: Any
    second_result: Any
    places: Any
    weights: Any
    across: Any  # the weights along a line
    memory: Any
    pitch: Any
    blended: Any  # lines for each line of the result
    planes: Any
    source_lines: Any
    source_width: Any
    lines: Any
    width: Any


def pooled(batch: Tensor, edge: int) -> Tensor:
    sizes = [-(-size // edge) for size in batch.shape[2:]]
    result = new_empty(batch, (*batch.shape[:2], *sizes))
    tables = _tables(_averages, batch.shape[2:], edge, batch.dtype)
    _run(_trace_pooled, edge, tables, batch, [batch, batch], [result, result])
    return result


def with_enlarged(first: Tensor, second: Tensor, step: Tensor, edge: int) -> tuple[Tensor, Tensor]:
    """Two batches of one shape, each plus the enlarged `step`."""
    results = new_empty(first, first.shape), new_empty(first, first.shape)
    tables = _tables(_interpolations, first.shape[2:], edge, first.dtype)
    _run(_trace_enlarged, edge, tables, step, [first, second], list(results))
    return results


def _averages(size: int, edge: int) -> Blend:
    places = torch.arange(-(-size // edge) * edge, device="cpu").view(-1, edge)
    inside = (places < size).double()
    return places.clamp(max=size - 1), inside / inside.sum(1, keepdim=True)


def _interpolations(size: int, edge: int) -> Blend:
    centres = (torch.arange(size, dtype=torch.float64, device="cpu") + 0.5) / edge - 0.5
    before = centres.floor()
    places = torch.stack([before, before + 1], 1).long().clamp(0, (size - 1) // edge)
    return places, torch.stack([before + 1 - centres, centres - before], 1)


@functools.lru_cache(maxsize=64)
def _tables(
    blend: Callable[[int, int], Blend], sizes: torch.Size, edge: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The `Blend` of whole lines, and the first weight of each place in a line."""
    *depth, height, width = sizes
    places, weights = blend(height, edge)
    for size in depth:
        slices, shares = blend(size, edge)
        places = slices[:, None, :, None] * (places.max() + 1) + places[:, None]
        weights = shares[:, None, :, None] * weights[:, None]
        places, weights = (table.flatten(2).flatten(0, 1) for table in (places, weights))
    across = blend(width, edge)[1][:, 0]
    return places, weights.to(dtype), across.to(dtype).contiguous()


def _run(
    trace: Any,
    edge: int,
    tables: tuple[Tensor, Tensor, Tensor],
    source: Tensor,
    added: list[Tensor],
    results: list[Tensor],
) -> None:
    if not source.numel():
        return
    (lines, blended), planes = tables[0].shape, source.shape[0] * source.shape[1]
    source_width, width = source.shape[-1], results[0].shape[-1]
    shares = threads.share_count(30 * added[0].numel(), planes * lines)
    pitch = max(source_width, width) + edge + 2
    (first, second), (first_result, second_result) = added, results
    arguments = _Arguments(
        source.contiguous(), first.contiguous(), second.contiguous(),
        first_result, second_result, *tables,
        source.new_zeros(shares, 3, pitch), pitch, blended, planes,
        source.numel() // (planes * source_width), source_width, lines, width,
    )  # fmt: skip
    routine = compiler.routine(trace, edge, compiler.host(source.itemsize))
    threads.BoundRoutine(routine, arguments, shares)()


def _blended_lines(code: Code, given: _Arguments) -> Iterator[tuple[Index, Pointer]]:
    """Where each line of the result starts, and its blend, which has room on both sides."""
    places, weights = code.integers(given.places), code.pointer(given.weights)
    for share in code.shares():
        blend = code.pointer(given.memory) + (3 * share * given.pitch + 1)
        for line in code.portion(share, given.planes * given.lines):
            first, entry = line // given.lines * given.source_lines, line % given.lines
            for offset, width in code.runs(given.source_width):
                total = code.variable(width)
                for index in code.loop(given.blended):
                    at = entry * given.blended + index
                    start = code.pointer(given.source) + (first + places[at]) * given.source_width
                    total[0] += (start + offset).wide(width)[0] * weights.wide(width).broadcast(at)
                (blend + offset).wide(width)[0] = total[0]
            yield line * given.width, blend


def _trace_pooled(code: Code, edge: int) -> None:
    given = code.arguments(_Arguments)
    for start, blend in _blended_lines(code, given):
        for offset, width in code.runs(given.width):
            values = (blend + offset * edge).wide(width * edge)[0]
            phases = [values.lanes(range(phase, width * edge, edge)) for phase in range(edge)]
            share = (code.pointer(given.across) + offset).wide(width)[0]
            target = code.pointer(given.first_result) + (start + offset)
            target.wide(width)[0] = sum(phases[1:], phases[0]) * share


def _trace_enlarged(code: Code, edge: int) -> None:
    given = code.arguments(_Arguments)
    for start, blend in _blended_lines(code, given):
        numbers, befores, afters = blend.wide(1), blend + given.pitch, blend + 2 * given.pitch
        numbers[-1], numbers[given.source_width] = numbers[0], numbers[given.source_width - 1]
        for offset, width in code.runs(given.source_width):
            near = (blend + (offset + -1)).wide(width + 2)[0]
            lanes = [(n + edge - edge // 2) // edge for n in range(width * edge)]
            (befores + offset * edge).wide(width * edge)[0] = near.lanes(lanes)
            (afters + offset * edge).wide(width * edge)[0] = near.lanes([n + 1 for n in lanes])
        for offset, width in code.runs(given.width):
            before, after, share = (
                (line + offset).wide(width)[0]
                for line in (befores, afters, code.pointer(given.across))
            )
            step = after + share * (before - after)
            for pair in (given.first, given.first_result), (given.second, given.second_result):
                old, new = ((code.pointer(at) + (start + offset)).wide(width) for at in pair)
                new[0] = old[0] + step
