"""Equation (18) and its gradient on the device.

Every program writes its part of both to a row of `parts`, and the rows are summed in a fixed order.
There are always three factors: those that the operator lacks are 1×1, and stand after the point.
"""

import functools
import math
import threading

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...spec import Objective
from .launch import launch

_PATCHES, _FILTERS = 32, 16  # the tile of one program
_MOST_SHARES = 64  # programs that a batch is split among


class Evaluator:
    """Computes into `total` the cost and gradient at `point`, for one of the stacked `batches`."""

    def __init__(self, objective: Objective, batch_size: int, device: torch.device) -> None:
        sizes = [rows * taps for rows, taps in objective.shapes]
        starts = [sum(sizes[:index]) for index in range(len(sizes))]
        table = [(start, *shape) for start, shape in zip(starts, objective.shapes, strict=True)]
        table += [(sum(sizes), 1, 1)] * (3 - len(sizes))
        _, rows, taps = zip(*table, strict=True)
        self.factors, self.size = len(sizes), sum(sizes)
        self.tile = [triton.next_power_of_2(n) for n in (max(rows), max(taps), math.prod(taps))]
        shares = min(_MOST_SHARES, math.ceil(batch_size / _PATCHES))
        self.data_grid = shares, math.ceil(math.prod(rows) / _FILTERS)
        self.penalty_grid = self.factors, 1 + (max(rows) ** 2 if self.factors > 1 else 1)
        double = functools.partial(torch.tensor, dtype=torch.float64, device=device)
        rank_weight = objective.kappa / math.log(max(math.prod(taps), 2))
        self.coefficients = double([objective.nu, rank_weight, objective.mu])
        self.table = torch.tensor(table, dtype=torch.int32, device=device)
        self.point = double([1.0] * (self.size + 1))
        programs = math.prod(self.data_grid) + math.prod(self.penalty_grid)
        self.parts = self.point.new_zeros(programs, 1 + self.size)
        self.total = self.point.new_zeros(1 + self.size)

    def __call__(self, batches: Tensor, index: Tensor) -> None:
        """Only launches, so a CUDA graph can hold it. `index[0]` chooses the batch."""
        shared = self.point, self.table, self.coefficients
        launch(
            sparsity_kernel, self.data_grid, *shared, self.parts, self.size, batches, index,
            *batches.shape[:2], self.factors, *(max(16, n) for n in self.tile), _PATCHES, _FILTERS,
            num_stages=1,
        )  # fmt: skip
        launch(
            penalty_kernel, self.penalty_grid, *shared, self.parts[math.prod(self.data_grid) :],
            self.size, *self.tile[:2], num_warps=1 if self.tile[0] <= 16 else 8,
        )  # fmt: skip
        torch.sum(self.parts, 0, out=self.total)


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)  # or no later call outside that mode could write to its buffers
def _evaluator(objective: Objective, batch_size: int, device: torch.device, _: int) -> Evaluator:
    """One for each thread."""
    return Evaluator(objective, batch_size, device)


def evaluate(objective: Objective, point: Tensor, batch: Tensor, gradient: bool) -> Tensor:
    evaluator = _evaluator(objective, len(batch), point.device, threading.get_ident())
    evaluator.point[:-1] = point.detach()
    evaluator(batch.float().contiguous()[None], point.new_zeros(1))
    return evaluator.total[: None if gradient else 1].clone()


@triton.jit
def _factor(table: tl.tensor, index: tl.tensor) -> tl.tuple:
    """A factor's start in the point, its rows and its taps."""
    return (
        tl.load(table + 3 * index),
        tl.load(table + 3 * index + 1),
        tl.load(table + 3 * index + 2),
    )


@triton.jit(do_not_specialize=["size", "steps", "count"])
def sparsity_kernel(
    point: tl.tensor,
    table: tl.tensor,
    coefficients: tl.tensor,
    parts: tl.tensor,
    size: tl.tensor,
    batches: tl.tensor,
    index: tl.tensor,
    steps: tl.tensor,
    count: tl.tensor,
    FACTORS: tl.constexpr,
    ROWS: tl.constexpr,
    TAPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PATCHES: tl.constexpr,
    FILTERS: tl.constexpr,
) -> None:
    """The data term for a few rows of Ω, built in registers, on a share of the patches."""
    row, column = tl.program_id(1) * FILTERS + tl.arange(0, FILTERS), tl.arange(0, COLUMNS)
    filters, taps = size * 0 + 1, size * 0 + 1
    entries, row_digits, column_digits = (), (), ()
    for factor in tl.static_range(2, -1, -1):
        start, rows, width = _factor(table, factor)
        row_digit, column_digit = row // filters % rows, column // taps % width
        entry = tl.load(point + start + row_digit[:, None] * width + column_digit[None, :])
        entries = (entry.to(tl.float32),) + entries
        row_digits, column_digits = (row_digit,) + row_digits, (column_digit,) + column_digits
        filters, taps = filters * rows, taps * width
    real = (row < filters)[:, None] & (column < taps)[None, :]
    matrix = tl.where(real, entries[0] * entries[1] * entries[2], 0.0)

    nu = tl.load(coefficients).to(tl.float32)
    batch = batches + tl.minimum(tl.load(index).to(tl.int64), steps - 1) * count * taps
    cost, by_matrix = tl.zeros([], tl.float64), tl.zeros([FILTERS, COLUMNS], tl.float32)
    for first in range(tl.program_id(0) * PATCHES, count, tl.num_programs(0) * PATCHES):
        patch = (first + tl.arange(0, PATCHES)).to(tl.int64)[:, None]
        present = (patch < count) & (column < taps)[None, :]
        x = tl.load(batch + patch * taps + column[None, :], mask=present, other=0.0)
        z = tl.dot(matrix, tl.trans(x), input_precision="ieee")
        growth = 1 + nu * z * z
        cost += tl.sum(tl.log(growth)).to(tl.float64)
        by_matrix += tl.dot(2 * nu * z / growth, x, input_precision="ieee")

    part = parts + (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * (1 + size)
    tl.store(part, cost / count)
    down, across = tl.arange(0, ROWS)[:, None], tl.arange(0, TAPS)[None, :]
    for factor in tl.static_range(FACTORS):
        # An entry of a factor collects from all the entries of Ω that it is a factor of.
        start, rows, width = _factor(table, factor)
        by_entries = by_matrix * entries[(factor + 1) % 3] * entries[(factor + 2) % 3]
        right = (column_digits[factor][:, None] == across).to(tl.float32)
        left = (row_digits[factor][None, :] == down).to(tl.float32)
        by_factor = tl.dot(
            left, tl.dot(by_entries, right, input_precision="ieee"), input_precision="ieee"
        )
        inside = (down < rows) & (across < width)
        tl.store(
            part + 1 + start + down * width + across, by_factor.to(tl.float64) / count, mask=inside
        )


@triton.jit
def _rank(
    factor: tl.tensor, rows: tl.tensor, taps: tl.tensor, ROWS: tl.constexpr, TAPS: tl.constexpr
) -> tl.tuple:
    """−log det(FᵀF/m) and its gradient, by Gauss-Jordan elimination."""
    row, tap = tl.arange(0, ROWS), tl.arange(0, TAPS)
    matrix = tl.zeros([TAPS, TAPS], tl.float64)
    for k in range(rows):
        line = tl.load(factor + k * taps + tap, mask=tap < taps, other=0.0)
        matrix += line[:, None] * line[None, :] / rows
    cost, gradient = tl.zeros([], tl.float64), tl.zeros([ROWS, TAPS], tl.float64)
    for k in range(taps):
        here = tap == k
        pivot_row = tl.sum(tl.where(here[:, None], matrix, 0.0), 0)
        shares = tl.sum(tl.where(here[None, :], matrix, 0.0), 1)
        pivot = tl.sum(tl.where(here, pivot_row, 0.0))
        cost -= tl.log(tl.maximum(pivot, 0.0))
        pivot_row = (tl.where(here, 1.0, pivot_row) / pivot)[None, :]
        others = tl.where(here[None, :], 0.0, matrix) - shares[:, None] * pivot_row
        matrix = tl.where(here[:, None], pivot_row, others)
    for k in range(taps):
        column = tl.load(factor + row * taps + k, mask=row < rows, other=0.0)
        inverse = tl.sum(tl.where((tap == k)[:, None], matrix, 0.0), 0)
        gradient -= 2 * column[:, None] * inverse[None, :] / rows
    return cost, gradient


@triton.jit
def _squared_cosine(
    point: tl.tensor, table: tl.tensor, index: tl.tensor, pair: tl.tensor, TAPS: tl.constexpr
) -> tl.tuple:
    """That of a factor's pair of rows number `pair`, 0 past the last; and whether they are one."""
    start, rows, taps = _factor(table, index % 3)
    tap = tl.arange(0, TAPS)
    inside = (tap < taps) & (pair < rows * rows)
    first = tl.load(point + start + pair // rows * taps + tap, mask=inside, other=0.0)
    second = tl.load(point + start + pair % rows * taps + tap, mask=inside, other=0.0)
    cosine = tl.sum(first * second)
    return cosine * cosine, pair // rows == pair % rows


@triton.jit
def _coherence(
    point: tl.tensor,
    table: tl.tensor,
    index: tl.tensor,
    pair: tl.tensor,
    ROWS: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tuple:
    """The terms of r that have one `pair` of the next factor's rows, and their gradient here."""
    start, rows, taps = _factor(table, index)
    factor, row, tap = point + start, tl.arange(0, ROWS), tl.arange(0, TAPS)
    cosines = tl.zeros([ROWS, ROWS], tl.float64)
    for k in range(taps):
        column = tl.load(factor + row * taps + k, mask=row < rows, other=0.0)
        cosines += column[:, None] * column[None, :]
    second, same_second = _squared_cosine(point, table, index + 1, pair, TAPS)
    last_rows = _factor(table, (index + 2) % 3)[1]
    terms, slopes = tl.zeros([ROWS, ROWS], tl.float64), tl.zeros([ROWS, ROWS], tl.float64)
    for other in range(last_rows * last_rows):
        third, same_third = _squared_cosine(point, table, index + 2, other, TAPS)
        itself = (row[:, None] == row[None, :]) & same_second & same_third
        weight = tl.where(itself, 0.0, second * third)
        rest = tl.maximum(1 - weight * cosines * cosines, 0.0)
        terms -= tl.log(rest) / 2
        slopes += 2 * weight * cosines / rest
    gradient = tl.zeros([ROWS, TAPS], tl.float64)
    for k in range(rows):
        line = tl.load(factor + k * taps + tap, mask=tap < taps, other=0.0)
        gradient += tl.sum(tl.where((row == k)[None, :], slopes, 0.0), 1)[:, None] * line[None, :]
    return tl.sum(terms), gradient


@triton.jit(do_not_specialize=["size"])
def penalty_kernel(
    point: tl.tensor,
    table: tl.tensor,
    coefficients: tl.tensor,
    parts: tl.tensor,
    size: tl.tensor,
    ROWS: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    """For one factor: its rank penalty in task 0, and a part of the coherence in the others."""
    index, task = tl.program_id(0), tl.program_id(1)
    start, rows, taps = _factor(table, index)
    weight = tl.load(coefficients + 1 + (task > 0).to(tl.int32))
    if weight != 0:
        if task == 0:
            cost, gradient = _rank(point + start, rows, taps, ROWS, TAPS)
            weight = weight / taps
        else:
            cost, gradient = _coherence(point, table, index, task - 1, ROWS, TAPS)
            cost = tl.where(index == 0, cost, 0.0)  # every factor's tasks see all the terms
        part = parts + (index * tl.num_programs(1) + task) * (1 + size)
        row, tap = tl.arange(0, ROWS)[:, None], tl.arange(0, TAPS)[None, :]
        tl.store(part, weight * cost)
        tl.store(
            part + 1 + start + row * taps + tap, weight * gradient, mask=(row < rows) & (tap < taps)
        )
