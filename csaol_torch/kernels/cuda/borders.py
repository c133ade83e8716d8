"""`core.padding` as tables on the device, and the fold of a padded result.

The tables are made anew for each call: a CUDA graph must own whatever its launches read.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core import padding
from .launch import launch

_BLOCK = 512


class Axis(NamedTuple):
    """The source of each padded position, and as (copies, size) the positions of each source."""

    sources: Tensor
    copies: Tensor


@functools.lru_cache(maxsize=256)
def _most_copies(size: int, before: int, after: int, mode: str) -> int:
    sources = padding.sources(torch.arange(-before, size + after, device="cpu"), size, mode)
    return int(sources[sources >= 0].bincount().max())


def axes_of(x: Tensor, margins: list[tuple[int, int]], mode: str) -> list[Axis]:
    """For the last two axes of x."""
    axes, arguments = [], list[Any]()
    for size, (before, after) in zip(x.shape[2:], margins, strict=True):
        shapes = (before + size + after,), (_most_copies(size, before, after, mode), size)
        axes.append(axis := Axis(*(x.new_empty(shape, dtype=torch.int32) for shape in shapes)))
        arguments += [*axis, len(axis.copies), size, before, after]
    blocks = math.ceil(max(len(axis.sources) for axis in axes) / _BLOCK)
    launch(table_kernel, (blocks,), *arguments, mode, _BLOCK)
    return axes


def fold(padded: Tensor, down: Axis, across: Axis, result: Tensor) -> None:
    count, planes, height, width = result.shape
    launch(
        fold_kernel, (count * planes * height * math.ceil(width / _BLOCK),),
        padded, result, down.copies, across.copies, len(down.copies), len(across.copies),
        height, width, *padded.shape[2:], _BLOCK,
    )  # fmt: skip


@triton.jit
def _source(position: tl.tensor, size: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    if MODE == "zeros":
        source = tl.where((position >= 0) & (position < size), position, -1)
    elif MODE == "replicate":
        source = tl.minimum(tl.maximum(position, 0), size - 1)
    elif MODE == "circular":
        source = (position % size + size) % size
    else:
        repeated: tl.constexpr = 1 if MODE == "symmetric" else 0
        period = tl.maximum(2 * (size - 1 + repeated), 1)
        wrapped = (position % period + period) % period
        source = tl.minimum(wrapped, period - repeated - wrapped)
    return source


@triton.jit
def _fill(tables: tl.tuple, MODE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    sources, copies, count, size, before, after = tables
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    padded = index < before + size + after
    tl.store(sources + index, _source(index - before, size, MODE), mask=padded)
    real, found = index < size, tl.full([BLOCK], 1, tl.int32)
    tl.store(copies + index, index + before, mask=real)
    for extra in range(before + after):
        position = tl.where(extra < before, extra, extra + size)
        copied = real & (index == _source(position - before, size, MODE))
        tl.store(copies + found * size + index, position + 0 * index, mask=copied)
        found += copied.to(tl.int32)
    for copy in range(count):
        tl.store(copies + copy * size + index, 0 * index - 1, mask=real & (found <= copy))


@triton.jit(
    do_not_specialize=["row_count", "height", "top", "bottom", "count", "width", "left", "right"]
)
def table_kernel(
    down: tl.tensor,
    row_copies: tl.tensor,
    row_count: tl.tensor,
    height: tl.tensor,
    top: tl.tensor,
    bottom: tl.tensor,
    across: tl.tensor,
    column_copies: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    MODE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    _fill((down, row_copies, row_count, height, top, bottom), MODE, BLOCK)
    _fill((across, column_copies, count, width, left, right), MODE, BLOCK)


@triton.jit(do_not_specialize=["row_count", "column_count", "height", "width", "rows", "pitch"])
def fold_kernel(
    padded: tl.tensor,
    result: tl.tensor,
    row_copies: tl.tensor,
    column_copies: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    pitch: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    copies = row_copies, column_copies, row_count, column_count
    line, column, total = folded(padded, copies, height, width, rows, pitch, BLOCK)
    tl.store(result + line * width + column, total.to(result.dtype.element_ty), mask=column < width)


@triton.jit
def folded(
    padded: tl.tensor,
    copies: tl.tuple,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    pitch: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """This program's line and columns, and there `padding.pad_adjoint`: each pixel gathers all the
    padded positions that it was copied to."""
    row_copies, column_copies, row_count, column_count = copies
    blocks = tl.cdiv(width, BLOCK)
    line = (tl.program_id(0) // blocks).to(tl.int64)
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row_copy in range(row_count):
        row = tl.load(row_copies + row_copy * height + line % height)
        for copy in range(tl.where(row >= 0, column_count, 0)):
            source = tl.load(column_copies + copy * width + column, mask=column < width, other=-1)
            start = (line // height * rows + row) * pitch
            total += tl.load(padded + start + source, mask=source >= 0, other=0.0)
    return line, column, total
