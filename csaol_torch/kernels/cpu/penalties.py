"""The two penalties of `core.cost` with their gradients, traced, in float64."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .simd import Code
from .symbols import Offset, Pointer, Vector

_RUN = 32  # terms under one logarithm
Shape = tuple[int, int]


def _padded(count: int, width: int = 8) -> int:
    return -(-count // width) * width


def scratch_size(shapes: Sequence[Shape]) -> int:
    """The doubles that `Penalties` may use."""
    return sum(8 * _padded(max(shape)) ** 2 + 2 * _RUN for shape in shapes)


class _Table:
    """A matrix whose rows are padded with zeros to whole vectors. Entries are single lanes."""

    def __init__(self, start: Pointer, columns: int) -> None:
        self.start, self.pitch = start, _padded(columns)
        self.width = math.gcd(self.pitch, 32)

    def __getitem__(self, entry: tuple[Offset, Offset]) -> Vector:
        return self.start[entry[0] * self.pitch + entry[1]]

    def __setitem__(self, entry: tuple[Offset, Offset], value: Vector | float) -> None:
        self.start[entry[0] * self.pitch + entry[1]] = value

    def row(self, index: Offset) -> Pointer:
        return (self.start + index * self.pitch).wide(self.width)

    def vectors(self, code: Code) -> Iterator[Offset]:
        return code.loop(self.pitch // self.width)


class Penalties:
    """Adds to `cost`, and to `gradient` if given. `scratch` must start as zeros."""

    def __init__(
        self,
        code: Code,
        shapes: Sequence[Shape],
        point: Pointer,
        scratch: Pointer,
        cost: Pointer,
        gradient: Pointer | None,
    ) -> None:
        self.code, self.shapes, self.scratch, self.used, self.cost = code, shapes, scratch, 0, cost
        self.gradient, self.starts = gradient, [0]
        self.factors: list[_Table] = []
        for rows, taps in shapes:
            self.factors.append(factor := self._table(rows, taps))
            for i, k in self._entries(rows, taps):
                factor[i, k] = point[self.starts[-1] + i * taps + k]
            self.starts.append(self.starts[-1] + rows * taps)

    def _table(self, rows: int, columns: int) -> _Table:
        table = _Table(self.scratch + self.used, columns)
        self.used += rows * table.pitch
        return table

    def _entries(self, rows: int, columns: int) -> Iterator[tuple[Any, Any]]:
        for row in self.code.loop(rows):
            for column in self.code.loop(columns):
                yield row, column

    def _product(
        self, left: Callable[[Any, Any], Vector], right: _Table, rows: int, inner: int
    ) -> _Table:
        result = self._table(rows, right.pitch)
        for i in self.code.loop(rows):
            for vector in right.vectors(self.code):
                total = self.code.variable(right.width, 8)
                for k in self.code.loop(inner):
                    total[0] += right.row(k)[vector] * left(i, k)
                result.row(i)[vector] = total[0]
        return result

    def _add_gradient(self, index: int, table: _Table, weight: Vector) -> None:
        assert self.gradient is not None
        rows, taps = self.shapes[index]
        for i, k in self._entries(rows, taps):
            self.gradient[self.starts[index] + i * taps + k] += weight * table[i, k]

    def rank(self, index: int, weight: Vector) -> None:
        """−weight · log det(FᵀF/m), by Gauss-Jordan elimination."""
        code, factor, (rows, taps) = self.code, self.factors[index], self.shapes[index]
        matrix, kept = (
            self._product(lambda i, k: factor[k, i], factor, taps, rows),
            self._table(1, taps),
        )
        for k in code.loop(taps):
            pivot = matrix[k, k]
            self.cost[0] -= weight * (pivot.where(">", 0, pivot, 0) / rows).function("log")
            matrix[k, k] = 1
            for vector in matrix.vectors(code):
                kept.row(0)[vector] = matrix.row(k)[vector] * (1 / pivot)
            # Without a gradient the inverse is not needed, and the rows above can stay.
            skipped = k + 1 if self.gradient is None else 0
            for step in code.loop(skipped * -1 + taps):
                share, matrix[skipped + step, k] = matrix[skipped + step, k], 0
                for vector in matrix.vectors(code):
                    matrix.row(skipped + step)[vector] -= kept.row(0)[vector] * share
            for vector in matrix.vectors(code):
                matrix.row(k)[vector] = kept.row(0)[vector]
        if self.gradient is not None:
            slope = self._product(lambda i, k: factor[i, k], matrix, rows, taps)
            self._add_gradient(index, slope, weight * -2)

    def _pairs(self, rows: int) -> Iterator[tuple[Any, Any, Any]]:
        """Two rows, and the place of their pair. Place 0 is for a row with itself."""
        for k in self.code.loop(rows):
            for j in self.code.loop(k):
                yield k, j, k * (k - 1) // 2 + j + 1

    def coherence(self, weight: Vector) -> None:
        """weight · r. A cosine of two filters is the product of those of their factors' rows."""
        code, grams, squares, slopes = self.code, [], [], []
        for factor, (rows, taps) in zip(self.factors, self.shapes, strict=True):
            transposed = self._table(taps, rows)
            for i, k in self._entries(rows, taps):
                transposed[k, i] = factor[i, k]
            gram = self._product(lambda i, k, f=factor: f[i, k], transposed, rows, taps)  # type: ignore[misc]
            grams.append(gram)
            square, slope = (self._table(1, rows * rows // 2 + 1 + _RUN).start for _ in range(2))
            code.clear(slope, rows * rows // 2 + 1 + _RUN)
            square[0] = 1
            for k, j, place in self._pairs(rows):
                square[place] = gram[k, j] * gram[k, j]
            squares.append(square)
            slopes.append(slope)
        total = code.variable(1, 8)
        self._terms(squares, slopes, total, [], total[0] + 1)
        self.cost[0] -= weight * total[0] * 0.5
        for index, (rows, _) in enumerate(self.shapes if self.gradient is not None else ()):
            gram = grams[index]
            for k, j, place in self._pairs(rows):
                gram[k, j] = gram[j, k] = gram[k, j] * slopes[index][place]
            for k in code.loop(rows):
                gram[k, k] = 0
            found = self._product(lambda i, k, g=gram: g[i, k], self.factors[index], rows, rows)  # type: ignore[misc]
            self._add_gradient(index, found, weight)

    def _terms(
        self, squares: Any, slopes: Any, total: Pointer, places: list[Any], repeats: Vector
    ) -> None:
        """Sum over the pairs of the factors that `places` has not yet fixed."""
        code, level = self.code, len(places)
        rows = self.shapes[level][0]
        pairs = rows * (rows - 1) // 2
        if level < len(self.shapes) - 1:
            for place in code.loop(pairs + 1):
                times = code.variable(1, 8)
                times[0] = rows
                if pairs:
                    with code.when(place > 0):
                        times[0] = 2
                self._terms(squares, slopes, total, [*places, place], repeats * times[0])
            return
        fixed = [square[place] for square, place in zip(squares, places, strict=False)]
        outer, by_outer = math.prod(fixed, start=repeats.like(1)), code.variable(1, 8)
        if not isinstance(others := sum(places), int):  # two filters with this row in common
            with code.when(others > 0):
                rest = (1 - outer).where(">", 0, 1 - outer, 0)
                total[0] += repeats * rows * rest.function("log")
                by_outer[0] = rows / rest
        for run in code.loop(_padded(pairs, _RUN) // _RUN):
            square = (squares[level] + 1).wide(_RUN)[run]
            rest = 1 - square * outer
            total[0] += (
                2 * repeats * rest.where(">", 0, rest, 0).total(operator.mul).function("log")
            )
            if self.gradient is not None:
                slope = 2 / rest
                (slopes[level] + 1).wide(_RUN)[run] += slope * (repeats * outer)
                by_outer[0] += (square * slope).total()
        for n, place in enumerate(places if self.gradient is not None else ()):
            slopes[n][place] += math.prod(fixed[:n] + fixed[n + 1 :], start=repeats * by_outer[0])
