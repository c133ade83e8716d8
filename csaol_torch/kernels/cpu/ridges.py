"""One row of a `RidgeStage`, or of its backward pass, as traced code for `bands`.

A patch is the sum of four parts, each even or odd along each axis, and so is a filter. Parts of
different parity are orthogonal, so one pass over a filter's taps gives four products. Their sums
and differences are the even and the odd response of the filter and of its mirror image.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..spec import SMALLEST_ENERGY, RidgeStage
from .lines import WIDEST_KEPT_ROW, WIDEST_ROW, LineRings
from .products import matrices, outer_products, product
from .simd import Code, Machine
from .symbols import Index, Offset, Pointer, Test, Vector

_PARITIES = tuple(itertools.product((0, 1), repeat=2))  # down and across; 1 is odd

Pair = tuple[Vector, Vector]


class Buffers(NamedTuple):
    """The parts of a thread's memory, or their sizes."""

    weights: Any
    sums: Any
    kept: Any
    returned: Any
    lines: Any
    ring: Any
    output: Any


class Orbit(NamedTuple):
    """The rows and the columns of taps that mirror each other, and the places of their parts."""

    rows: list[int]
    columns: list[int]
    parts: list[tuple[int, int]]  # the index of a parity, and the column of its matrix

    @property
    def taps(self) -> list[tuple[int, int]]:
        return list(itertools.product(self.rows, self.columns))

    def butterflies(self, values: Sequence[Vector]) -> list[Vector]:
        """From the taps' values to their parts. It is its own transpose."""
        if len(values) == 1:
            return list(values)
        if len(values) == 2:
            return [values[0] + values[1], values[0] - values[1]]
        upper, lower = self.butterflies(values[:2]), self.butterflies(values[2:])
        sums, differences = zip(*map(self.butterflies, zip(upper, lower, strict=True)), strict=True)
        return [*sums, *differences]


class RidgeRow(NamedTuple):
    """Everything that is fixed when the routine is compiled."""

    stage: RidgeStage
    backward: bool

    @property
    def stepping(self) -> bool:
        return False

    @property
    def learns(self) -> bool:
        return self.backward and not self.stage.frozen

    @property
    def sources(self) -> int:
        return 1 + self.backward

    @property
    def inputs(self) -> int:
        return self.stage.planes

    @property
    def given_weights(self) -> int:
        return self.stage.own_weights

    @property
    def products(self) -> int:
        return 2 * self.given_weights

    @property
    def operands(self) -> int:
        """The vectors of one block for one plane of one source: a patch, then its responses."""
        return self.stage.tap_count + len(_PARITIES) * self.stage.filters

    def widths(self) -> list[int]:
        """The taps of each parity's matrix."""
        down, across = self.stage.vertical_taps // 2 + 1, self.stage.horizontal_taps // 2 + 1
        return [(down - a) * (across - b) for a, b in _PARITIES]

    def orbits(self) -> Iterator[Orbit]:
        down, across = self.stage.vertical_taps // 2, self.stage.horizontal_taps // 2
        for i, j in itertools.product(range(down + 1), range(across + 1)):
            parts = [
                (index, (i - a) * (across + 1 - b) + j - b)
                for index, (a, b) in enumerate(_PARITIES)
                if a <= i and b <= j
            ]
            yield Orbit(sorted({down - i, down + i}), sorted({across - j, across + j}), parts)

    def widest_strip(self, machine: Machine) -> int:
        return (WIDEST_KEPT_ROW if self.learns else WIDEST_ROW) // machine.block

    def buffers(self, machine: Machine, pitch: Offset, strip: Offset) -> Buffers:
        weights = math.ceil(self.given_weights / machine.block) * machine.block
        output = self.stage.planes * pitch
        return Buffers(
            weights,
            weights * machine.lanes * self.learns,
            self.sources * self.inputs * self.operands * (strip if self.learns else machine.block),
            self.stage.tap_count * machine.block * self.learns,
            self.stage.vertical_taps * self.sources * output,
            self.stage.vertical_taps * output,
            output,
        )

    def tracer(
        self, code: Code, parts: list[Pointer], pitch: Index, dilation: Index, _: Index
    ) -> Any:
        return RidgeTracer(code, self, Buffers(*parts), pitch, dilation)


class RidgeTracer(LineRings):
    def __init__(
        self, code: Code, row: RidgeRow, buffers: Buffers, pitch: Index, dilation: Index
    ) -> None:
        super().__init__(code, row, buffers, pitch, dilation)
        shapes = [(row.stage.filters, width) for width in row.widths()]
        *self.parts, self.coefficients = matrices(
            buffers.weights, buffers.sums, [*shapes, row.stage.weight_shapes()[1]]
        )
        self.starts = [0, *itertools.accumulate(row.widths())]

    def _filter_places(self) -> Iterator[tuple[Orbit, list[Offset], list[Offset]]]:
        """For each orbit of each filter, its taps among the caller's weights and its parts here."""
        stage, widths = self.stage, self.row.widths()
        for n in self.code.loop(stage.filters):
            for orbit in self.row.orbits():
                there = [n * stage.tap_count + i * stage.horizontal_taps + j for i, j in orbit.taps]
                here = [self.starts[k] * stage.filters + n * widths[k] + j for k, j in orbit.parts]
                yield orbit, there, here

    def _coefficient_places(self) -> Iterator[Offset]:
        first = self.stage.filters * self.stage.tap_count
        return (first + index for index in self.code.loop(self.row.given_weights - first))

    def load(self, given: Pointer) -> None:
        weights = self.buffers.weights.wide(1)
        for orbit, there, here in self._filter_places():
            for place, part in zip(here, orbit.butterflies([given[n] for n in there]), strict=True):
                weights[place] = part * (1 / len(there))
        for place in self._coefficient_places():
            weights[place] = given[place]
        self.code.clear(self.buffers.sums, self.row.buffers(self.code.machine, 0, 0).sums)

    def store(self, gradient: Pointer) -> None:
        if not self.row.learns:
            self.code.clear(gradient, self.row.given_weights)
            return
        sums = self.buffers.sums.narrow()
        for orbit, there, here in self._filter_places():
            totals = orbit.butterflies([sums[n].total() for n in here])
            for place, total in zip(there, totals, strict=True):
                gradient[place] = total * (1 / len(there))
        for place in self._coefficient_places():
            gradient[place] = sums[place].total()

    def _patch(self, block: Offset, stream: Offset) -> Pointer:
        """The parts of a block's patches. A stream is one plane of one source."""
        before = block * (self.row.sources * self.stage.planes) if self.row.learns else 0
        return self.buffers.kept.at((before + stream) * self.row.operands)

    def _responses(self, block: Offset, stream: Offset, parity: int) -> Pointer:
        return self._patch(block, stream).at(self.stage.tap_count + parity * self.stage.filters)

    def _orbits(
        self, line: Callable[[Offset], Pointer], oldest: Offset, patch: Pointer
    ) -> Iterator[tuple[Orbit, list[Pointer], list[Pointer]]]:
        """Each with the addresses of its taps in the lines, and of its parts in the patch."""
        taps = self.stage.vertical_taps
        lines = [line((oldest + down) % taps) for down in range(taps)]
        # Column by column, since a load has to wait for a store that it straddles.
        for orbit in sorted(self.row.orbits(), key=lambda orbit: orbit.columns):
            pixels = [lines[down] + self.dilation * across for down, across in orbit.taps]
            yield orbit, pixels, [patch.at(self.starts[k] + j) for k, j in orbit.parts]

    def respond_row(self, oldest: Offset, is_first: Test, prefetch: Any) -> None:
        for block in self.code.loop(self.blocks):
            for stream in self.code.loop(self.row.sources * self.stage.planes):
                self._analyse(block, stream, oldest)
            for n in self.code.loop(self.stage.filters):
                self._influence(block, n)
            for plane in self.code.loop(self.stage.planes):
                self._synthesise(block, plane, oldest)
        for parity, matrix in enumerate(self.parts if self.row.learns else ()):
            if matrix.columns:
                outer_products(self.code, matrix, functools.partial(self._operands, parity))

    def _operands(self, parity: int) -> Iterator[Any]:
        """Each source's responses have been replaced by what multiplies its patch."""
        for block in self.code.loop(self.blocks):
            for stream in self.code.loop(self.row.sources * self.stage.planes):
                patch = self._patch(block, stream).at(self.starts[parity])
                yield self._responses(block, stream, parity).at, patch.at

    def _analyse(self, block: Offset, stream: Offset, oldest: Offset) -> None:
        """Lanes past the end of the row get patches of zeros, which φ leaves at zero."""
        patch, inside = self._patch(block, stream), self.width - block * self.size
        for orbit, pixels, parts in self._orbits(
            lambda slot: self.incoming(slot, stream).at(block), oldest, patch
        ):
            for part, value in zip(parts, orbit.butterflies([p[0] for p in pixels]), strict=True):
                part[0] = value.first(inside)
        for parity, matrix in enumerate(self.parts):
            target = self._responses(block, stream, parity)
            product(
                self.code, matrix, patch.at(self.starts[parity]).__getitem__, target.__setitem__
            )

    def _synthesise(self, block: Offset, plane: Offset, oldest: Offset) -> None:
        patch = self.buffers.returned if self.row.learns else self._patch(block, plane)
        for parity, matrix in enumerate(self.parts):
            source, target = self._responses(block, plane, parity), patch.at(self.starts[parity])
            if matrix.columns:
                product(self.code, matrix.T, source.__getitem__, target.__setitem__)
        for orbit, pixels, parts in self._orbits(
            lambda slot: self.outgoing(slot, plane).at(block), oldest, patch
        ):
            for pixel, value in zip(pixels, orbit.butterflies([p[0] for p in parts]), strict=True):
                pixel[0] += value

    def _read(self, block: Offset, source: int, n: Offset) -> tuple[list[Vector], list[Vector]]:
        """The even and the odd response in each plane: of filter n, and of its mirror image."""
        own, mirrored = list[Vector](), list[Vector]()
        for stream in range(source * self.stage.planes, (source + 1) * self.stage.planes):
            ee, eo, oe, oo = (self._responses(block, stream, k)[n] for k in range(len(_PARITIES)))
            own += [ee + oo, oe + eo]
            mirrored += [ee - oo, oe - eo]
        return own, mirrored

    def _write(self, block: Offset, source: int, n: Offset, sides: list[list[Vector]]) -> None:
        """The transpose of `_read`."""
        for plane in range(self.stage.planes):
            (a, b), (c, d) = (side[2 * plane : 2 * plane + 2] for side in sides)
            for parity, value in enumerate((a + c, b - d, b + d, a - c)):
                self._responses(block, source * self.stage.planes + plane, parity)[n] = value

    def _influence(self, block: Offset, n: Offset) -> None:
        """Replace z by φ(z). Backward, replace z by the gradient of ⟨q, φ(z)⟩, and q by φ(z)."""
        values, gradients, sides = [], [], self._read(block, 0, n)
        for z, q in zip(
            sides, self._read(block, 1, n) if self.row.backward else sides, strict=True
        ):
            gain, by_energy = self._gain(n, _dot(z, z), _dot(z, q))
            values.append([part * gain for part in z])
            gradients.append([b * gain + a * by_energy for a, b in zip(z, q, strict=True)])
        self._write(block, 0, n, gradients if self.row.backward else values)
        if self.row.learns:
            self._write(block, 1, n, values)

    def _gain(self, n: Offset, energy: Vector, incoming: Vector) -> Pair:
        """`ridge.gain`, and twice the gradient of the energy from that of the gain."""
        inverse = (energy + SMALLEST_ENERGY).inverse_root()
        gain = by_logarithm = inverse.like(0)
        for row in range(0, self.coefficients.rows, 2):
            weight, ratio = self.coefficients[row, n], self.coefficients[row + 1, n] * inverse
            share, slope = ratio.where(">", 1, 1, ratio), ratio.where(">", 1, 0, weight * incoming)
            if self.stage.quotient:
                share, slope = share - share * share * 0.5, slope * (1 - share)
            gain, by_logarithm = gain + weight * share, by_logarithm - slope * ratio
            if self.row.learns:
                self.coefficients.accumulate(row, n, (incoming * share).fold())
                self.coefficients.accumulate(row + 1, n, (slope * inverse).fold())
        return gain, by_logarithm * inverse * inverse


def _dot(first: Sequence[Vector], second: Sequence[Vector]) -> Vector:
    start, *others = (a * b for a, b in zip(first, second, strict=True))
    return sum(others, start)
