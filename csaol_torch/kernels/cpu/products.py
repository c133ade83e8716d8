"""Register-tiled products of a small matrix with arrays of vectors, for traced routines."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from .simd import Code
from .symbols import Offset, Pointer, Vector

Read = Callable[[Offset], Vector]
Write = Callable[[Offset, Vector], None]

_LONGEST_UNROLLED = 9


@dataclass(frozen=True)
class Matrix:
    """Weights, and beside each a register's worth of partial sums of its gradient."""

    weights: Pointer
    sums: Pointer
    rows: int
    columns: int
    transposed: bool = False

    @property
    def T(self) -> Matrix:
        return replace(self, rows=self.columns, columns=self.rows, transposed=not self.transposed)

    def _offset(self, row: Offset, column: Offset) -> Offset:
        return column * self.rows + row if self.transposed else row * self.columns + column

    def __getitem__(self, entry: tuple[Offset, Offset]) -> Vector:
        return self.weights.broadcast(self._offset(*entry))

    def accumulate(self, row: Offset, column: Offset, register: Vector) -> None:
        self.sums[self._offset(row, column)] += register


def matrices(weights: Pointer, sums: Pointer, shapes: Iterable[tuple[int, int]]) -> list[Matrix]:
    """Row-major matrices that lie one after another."""
    found, start = [], 0
    for rows, columns in shapes:
        found.append(Matrix(weights + start, sums.narrow().at(start), rows, columns))
        start += rows * columns
    return found


def _tiles(code: Code, count: int, most: int) -> Iterator[list[Offset]]:
    """Cover `range(count)` with runs of nearly equal length, at most `most`."""
    size = math.ceil(count / math.ceil(count / most))
    for tile in code.loop(count // size):
        yield [tile * size + step for step in range(size)]
    if count % size:
        yield list(range(count - count % size, count))


def product(code: Code, matrix: Matrix, read: Read, write: Write) -> None:
    """`write(i, Σₖ matrix[i, k]·read(k))` for every row i."""
    for rows in _tiles(code, matrix.rows, code.machine.registers // 2 - 2):
        totals = [code.variable() for _ in rows]
        unrolled = matrix.columns <= _LONGEST_UNROLLED
        for column in range(matrix.columns) if unrolled else code.loop(matrix.columns):
            value = read(column)
            for row, total in zip(rows, totals, strict=True):
                total[0] += matrix[row, column] * value
        for row, total in zip(rows, totals, strict=True):
            write(row, total[0])


def mode_product(
    code: Code, matrix: Matrix, shape: Sequence[int], axis: int, read: Read, write: Write
) -> None:
    """The k-mode product of a row-major array of `shape`; `read` and `write` get flat indices."""
    stride = math.prod(shape[axis + 1 :])

    def fibre(outer: Offset, inner: Offset) -> None:
        product(
            code,
            matrix,
            lambda k: read((outer * matrix.columns + k) * stride + inner),
            lambda i, value: write((outer * matrix.rows + i) * stride + inner, value),
        )

    for outer in code.loop(math.prod(shape[:axis])):
        for inner in code.loop(stride):
            fibre(outer, inner)


Pairs = Callable[[], Iterator[tuple[Callable[[Offset], Pointer], Callable[[Offset], Pointer]]]]


def outer_products(code: Code, matrix: Matrix, pairs: Pairs) -> None:
    """Add `left(i)·right(k)` to the gradient of entry (i, k), for each (left, right) of `pairs`."""
    lanes = code.machine.lanes
    for rows in _tiles(code, matrix.rows, 4 if code.machine.registers > 16 else 3):
        for columns in _tiles(code, matrix.columns, 5 if code.machine.registers > 16 else 4):
            totals = [[code.variable(lanes) for _ in columns] for _ in rows]
            for left, right in pairs():
                for half in range(code.machine.block // lanes):
                    lefts = [left(row).narrow()[half] for row in rows]
                    for position, column in enumerate(columns):
                        value = right(column).narrow()[half]
                        for line, factor in zip(totals, lefts, strict=True):
                            line[position][0] += factor * value
            for row, line in zip(rows, totals, strict=True):
                for column, total in zip(columns, line, strict=True):
                    matrix.accumulate(row, column, total[0])


def mode_gradient(
    code: Code, matrix: Matrix, shape: Sequence[int], axis: int, outputs: Pointer, inputs: Pointer
) -> None:
    """Accumulate the gradient of a `mode_product`'s matrix, from the gradient of its outputs."""
    stride = math.prod(shape[axis + 1 :])

    def fibre(array: Pointer, start: Offset) -> Callable[[Offset], Pointer]:
        return lambda k: array.at(start + k * stride)

    outer_products(
        code,
        matrix,
        lambda: (
            (
                fibre(outputs, outer * (matrix.rows * stride) + inner),
                fibre(inputs, outer * (matrix.columns * stride) + inner),
            )
            for outer in code.loop(math.prod(shape[:axis]))
            for inner in code.loop(stride)
        ),
    )
