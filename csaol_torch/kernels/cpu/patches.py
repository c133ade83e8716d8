"""One row of a `DenseStage`, or of its backward pass, as traced code for `bands`.

Each block of pixels reads its patches from a ring of padded lines, takes them through three small
matrices, and adds the result into a second ring. The matrices come in blocks, so their operands are
`c4.split` on the way in and `c4.joined` on the way out. The backward pass keeps a whole row's
operands, so that each weight's gradient is summed in a register before it goes to memory.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import c4
from ..spec import DenseStage
from .lines import WIDEST_KEPT_ROW, WIDEST_ROW, LineRings
from .products import Matrix, matrices, outer_products, product
from .simd import Code, Machine
from .symbols import Index, Offset, Pointer, Test, Vector


class Buffers(NamedTuple):
    """The parts of a thread's memory, or their sizes."""

    weights: Any
    sums: Any
    kept: Any
    passing: Any
    lines: Any
    ring: Any
    output: Any


class Kept(NamedTuple):
    """One block's split operands, or their lengths. Those after `gated` serve backward."""

    patch: Any
    squares: Any
    gated: Any
    by_patch: Any
    by_responses: Any
    by_energy: Any


class Passing(NamedTuple):
    """The arrays that all blocks use in turn, or their lengths."""

    responses: Any
    mixed: Any
    returned: Any


class PatchRow(NamedTuple):
    """Everything that is fixed when the routine is compiled."""

    stage: DenseStage
    backward: bool

    @property
    def stepping(self) -> bool:
        return True

    @property
    def sources(self) -> int:
        return 1 + self.backward

    @property
    def given_weights(self) -> int:
        return self.stage.step_weights

    @property
    def inputs(self) -> int:
        return self.stage.planes

    @property
    def products(self) -> int:
        return self.given_weights // self.stage.planes

    @property
    def kept(self) -> Kept:
        taps, filters = len(self.stage.places()), self.stage.filters
        return Kept(taps, filters, filters, taps, filters, filters)

    @property
    def passing(self) -> Passing:
        return Passing(self.stage.filters, self.stage.filters, len(self.stage.places()))

    def widest_strip(self, machine: Machine) -> int:
        return (WIDEST_KEPT_ROW if self.backward else WIDEST_ROW) // machine.block

    def buffers(self, machine: Machine, pitch: Offset, strip: Offset) -> Buffers:
        weights = math.ceil(self.given_weights / machine.block) * machine.block
        output = self.stage.planes * pitch
        return Buffers(
            weights,
            weights * machine.lanes * self.backward,
            sum(self.kept) * (strip if self.backward else machine.block),
            sum(self.passing) * machine.block,
            self.stage.taps * self.sources * output,
            self.stage.taps * output,
            output,
        )

    def tracer(
        self, code: Code, parts: list[Pointer], pitch: Index, dilation: Index, _: Index
    ) -> Any:
        return PatchTracer(code, self, Buffers(*parts), pitch, dilation)


class PatchTracer(LineRings):
    def __init__(
        self, code: Code, row: PatchRow, buffers: Buffers, pitch: Index, dilation: Index
    ) -> None:
        super().__init__(code, row, buffers, pitch, dilation)
        *blocks, self.gates, self.inertia = matrices(
            buffers.weights, buffers.sums, row.stage.weight_shapes()
        )
        self.analysis, self.synthesis, self.mixer = blocks[:3], blocks[3:6], blocks[6:]
        self.tap_cycles = row.stage.cycles()[0][1]
        self.passing = Passing(*_arrays(buffers.passing, row.passing))

    def load(self, given: Pointer) -> None:
        for index in self.code.loop(self.row.given_weights):
            self.buffers.weights.wide(1)[index] = given[index]
        self.code.clear(self.buffers.sums, self.row.buffers(self.code.machine, 0, 0).sums)

    def store(self, gradient: Pointer) -> None:
        for index in self.code.loop(self.row.given_weights):
            gradient[index] = self.buffers.sums.narrow()[index].total()

    def _kept(self, block: Offset) -> Kept:
        sizes = self.row.kept
        start = self.buffers.kept.at(block * sum(sizes) if self.row.backward else 0)
        return Kept(*_arrays(start, sizes))

    def _taps(
        self, line: Callable[[Offset, Offset], Pointer], oldest: Offset, block: Offset, first: int
    ) -> list[Pointer]:
        return [
            line((oldest + down) % self.stage.taps, first + plane).at(block)
            + self.dilation * across
            for plane, down, across in self.stage.places()
        ]

    def respond_row(self, oldest: Offset, is_first: Test, prefetch: Any) -> None:
        for block in self.code.loop(self.blocks):
            kept, inside = self._kept(block), self.width - block * self.size
            for source, patch in enumerate((kept.patch, kept.by_patch)[: self.row.sources]):
                taps = self._taps(self.incoming, oldest, block, source * self.stage.planes)
                self._read_patch(taps, patch)
            self._analyse(kept, inside)
            if self.row.backward:
                self._gate_backward(kept, inside)
                self._multiply(_transposed(self.analysis), kept.by_responses, self.passing.returned)
            else:
                self._gate(kept)
                self._multiply(_transposed(self.synthesis), kept.gated, self.passing.returned)
            self._add_patch(self.passing.returned, self._taps(self.outgoing, oldest, block, 0))
        if self.row.backward:
            self._learn(self.analysis, "by_responses", "patch")
            self._learn(self.synthesis, "gated", "by_patch")
            self._learn(self.mixer, "by_energy", "squares")

    def _read_patch(self, taps: list[Pointer], patch: Pointer) -> None:
        for cycle, slots in zip(self.tap_cycles.cycles, self.tap_cycles.slots(), strict=True):
            _write(patch, slots, c4.split([taps[n][0] * sign for n, sign in cycle]))

    def _add_patch(self, patch: Pointer, taps: list[Pointer]) -> None:
        for cycle, slots in zip(self.tap_cycles.cycles, self.tap_cycles.slots(), strict=True):
            for (n, sign), value in zip(cycle, c4.joined(_read(patch, slots)), strict=True):
                taps[n][0] += value * sign

    def _fours(self) -> Iterator[list[Offset]]:
        """A loop over the cycles of filters, whose parts lie where their values do."""
        learned = self.stage.filters // c4.ROTATIONS
        for first in self.code.loop(learned):
            yield [first + rotation * learned for rotation in range(c4.ROTATIONS)]

    def _analyse(self, kept: Kept, inside: Index) -> None:
        """The responses, and their split energies. Lanes past `inside` have none."""
        responses = self.passing.responses
        self._multiply(self.analysis, kept.patch, responses)
        for four in self._fours():
            values = [value.first(inside) for value in c4.joined(_read(responses, four))]
            _write(responses, four, values)
            _write(kept.squares, four, c4.split([value * value for value in values]))
        self._multiply(self.mixer, kept.squares, self.passing.mixed)

    def _gate(self, kept: Kept) -> None:
        for four in self._fours():
            gated = []
            for n, energy in zip(four, c4.joined(_read(self.passing.mixed, four)), strict=True):
                w, c, s = (self.gates[row, n] for row in range(3))
                r = (1 + s * energy).reciprocal()
                gated.append(self.passing.responses[n] * r * (w + c * r))
            _write(kept.gated, four, c4.split(gated))

    def _gate_backward(self, kept: Kept, inside: Index) -> None:
        responses, mixed = self.passing.responses, self.passing.mixed

        def one(n: Offset, energy: Vector, incoming: Vector) -> tuple[Vector, Vector]:
            """The gated response, and the gradient of its energy."""
            w, c, s = (self.gates[row, n] for row in range(3))
            r = (1 + s * energy).reciprocal()
            inner, by_w = w + c * r, incoming * responses[n] * r
            by_denominator = by_w * r * (inner + c * r) * -1
            for row, gradient in enumerate((by_w, by_w * r, by_denominator * energy)):
                self.gates.accumulate(row, n, gradient.fold())
            kept.by_responses[n] = incoming * inner * r
            return responses[n] * inner * r, by_denominator * s

        self._multiply(self.synthesis, kept.by_patch, kept.gated)
        for four in self._fours():
            energies, incoming = (c4.joined(_read(each, four)) for each in (mixed, kept.gated))
            gated, by_energy = zip(*map(one, four, energies, incoming), strict=True)
            _write(kept.gated, four, c4.split(gated))
            _write(kept.by_energy, four, c4.split(by_energy))
        self._multiply(_transposed(self.mixer), kept.by_energy, mixed)
        for four in self._fours():
            totals = [
                (kept.by_responses[n] + responses[n] * 2 * by_square).first(inside)
                for n, by_square in zip(four, c4.joined(_read(mixed, four)), strict=True)
            ]
            _write(kept.by_responses, four, c4.split(totals))

    def _multiply(self, blocks: Sequence[Matrix], source: Pointer, target: Pointer) -> None:
        for block in blocks:
            product(self.code, block, source.__getitem__, target.__setitem__)
            source, target = source.at(block.columns), target.at(block.rows)

    def _learn(self, blocks: Sequence[Matrix], left: str, right: str) -> None:
        def pairs(row: int, column: int) -> Iterator[Any]:
            for block in self.code.loop(self.blocks):
                kept = self._kept(block)
                yield getattr(kept, left).at(row).at, getattr(kept, right).at(column).at

        row = column = 0
        for block in blocks:
            outer_products(self.code, block, functools.partial(pairs, row, column))
            row, column = row + block.rows, column + block.columns


def _arrays(start: Pointer, sizes: Sequence[int]) -> list[Pointer]:
    return [start.at(sum(sizes[:n])) for n in range(len(sizes))]


def _transposed(blocks: Sequence[Matrix]) -> list[Matrix]:
    return [block.T for block in blocks]


def _read(array: Pointer, places: Sequence[Offset]) -> list[Vector]:
    return [array[place] for place in places]


def _write(array: Pointer, places: Sequence[Offset], values: Sequence[Vector]) -> None:
    for place, value in zip(places, values, strict=True):
        array[place] = value
