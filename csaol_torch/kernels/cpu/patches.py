"""One row of a `DenseStage`, or of its backward pass, as traced code for `bands`.

Each block of pixels copies its patches out of a ring of padded lines, takes them through three
small matrix products, and adds the result into a second ring. The backward pass keeps a whole
row's operands, so that each weight's gradient is summed in a register before it goes to memory.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..spec import DenseStage
from .products import Matrix, matrices, outer_products, product
from .simd import Code, Machine
from .symbols import Index, Offset, Pointer, Vector

_WIDEST_KEPT_ROW, _WIDEST_ROW = 128, 1024


class Buffers(NamedTuple):
    """The parts of a thread's memory, or their sizes."""

    weights: Any
    sums: Any
    operands: Any
    lines: Any
    ring: Any
    output: Any
    returned: Any


class Operands(NamedTuple):
    """One block's arrays of vectors, or their lengths. Those after `gated` serve backward."""

    patch: Any
    responses: Any
    squares: Any
    gated: Any
    by_patch: Any
    by_responses: Any
    by_energy: Any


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
    def operands(self) -> Operands:
        taps, filters = len(self.stage.places()), self.stage.filters
        return Operands(taps, filters, filters, filters, taps, filters, filters)

    def widest_strip(self, machine: Machine) -> int:
        return (_WIDEST_KEPT_ROW if self.backward else _WIDEST_ROW) // machine.block

    def buffers(self, machine: Machine, pitch: Offset, strip: Offset) -> Buffers:
        weights = math.ceil(self.given_weights / machine.block) * machine.block
        output = self.stage.planes * pitch
        return Buffers(
            weights,
            weights * machine.lanes * self.backward,
            sum(self.operands) * (strip if self.backward else machine.block),
            self.stage.taps * self.sources * output,
            self.stage.taps * output,
            output,
            self.operands.patch * machine.block,
        )

    def tracer(self, code: Code, parts: list[Pointer], pitch: Index, dilation: Index) -> Any:
        return PatchTracer(code, self, Buffers(*parts), pitch, dilation)


class PatchTracer:
    def __init__(
        self, code: Code, row: PatchRow, buffers: Buffers, pitch: Index, dilation: Index
    ) -> None:
        self.code, self.row, self.stage, self.buffers = code, row, row.stage, buffers
        self.analysis, self.synthesis, self.mixer, self.gains, self.inertia = matrices(
            buffers.weights, buffers.sums, row.stage.weight_shapes()
        )
        self.pitch, self.dilation, self.size = pitch, dilation, code.machine.block

    def load(self, given: Pointer) -> None:
        for index in self.code.loop(self.row.given_weights):
            self.buffers.weights.wide(1)[index] = given[index]
        self.code.clear(self.buffers.sums, self.row.buffers(self.code.machine, 0, 0).sums)

    def store(self, gradient: Pointer) -> None:
        for index in self.code.loop(self.row.given_weights):
            gradient[index] = self.buffers.sums.narrow()[index].total()

    def begin_strip(self, width: Index) -> None:
        self.width, self.blocks = width, (width + (self.size - 1)) // self.size

    def incoming(self, slot: Offset, stream: Offset) -> Pointer:
        streams = self.row.sources * self.stage.planes
        return self.buffers.lines + (slot * streams + stream) * self.pitch

    def outgoing(self, slot: Offset, plane: Offset) -> Pointer:
        return self.buffers.ring + (slot * self.stage.planes + plane) * self.pitch

    def take_line(self, slot: Offset) -> None:
        """Lines are read where they came in."""

    def _operands(self, block: Offset) -> Operands:
        sizes = self.row.operands
        start = self.buffers.operands.at(block * sum(sizes) if self.row.backward else 0)
        return Operands(*(start.at(sum(sizes[:n])) for n in range(len(sizes))))

    def _taps(
        self, line: Callable[[Offset, Offset], Pointer], oldest: Offset, block: Offset, first: int
    ) -> Iterator[tuple[int, Pointer]]:
        """Column by column, so that two stores that overlap are far apart."""
        places = sorted(enumerate(self.stage.places()), key=lambda pair: pair[1][2])
        for index, (plane, down, across) in places:
            start = line((oldest + down) % self.stage.taps, first + plane)
            yield index, start.at(block) + self.dilation * across

    def respond_row(self, oldest: Offset) -> None:
        for block in self.code.loop(self.blocks):
            held = self._operands(block)
            for source, patch in enumerate((held.patch, held.by_patch)[: self.row.sources]):
                first = source * self.stage.planes
                for index, tap in self._taps(self.incoming, oldest, block, first):
                    patch[index] = tap[0]
            returned = self._respond(held, self.width - block * self.size)
            for index, tap in self._taps(self.outgoing, oldest, block, 0):
                tap[0] += returned[index]
        if self.row.backward:
            self._learn(self.analysis, "by_responses", "patch")
            self._learn(self.synthesis, "gated", "by_patch")
            self._learn(self.mixer, "by_energy", "squares")

    def _respond(self, held: Operands, inside: Index) -> Pointer:
        """What a block adds to the pixels of its patches. Lanes past `inside` add nothing."""
        code, gains = self.code, self.gains

        def analysed(n: Offset, value: Vector) -> None:
            held.responses[n] = value = value.first(inside)
            held.squares[n] = value * value

        def gate(n: Offset, energy: Vector) -> None:
            r = (1 + energy).reciprocal()
            held.gated[n] = held.responses[n] * r * (gains[0, n] + gains[1, n] * r)

        def gate_backward(n: Offset, energy: Vector) -> None:
            r, response, incoming = (1 + energy).reciprocal(), held.responses[n], held.gated[n]
            inner = gains[0, n] + gains[1, n] * r
            by_first = incoming * response * r
            gains.accumulate(0, n, by_first.fold())
            gains.accumulate(1, n, (by_first * r).fold())
            held.by_energy[n] = by_first * r * (inner + gains[1, n] * r) * -1
            held.by_responses[n], held.gated[n] = incoming * inner * r, response * inner * r

        def finish(n: Offset, by_square: Vector) -> None:
            total = held.by_responses[n] + held.responses[n] * 2 * by_square
            held.by_responses[n] = total.first(inside)

        product(code, self.analysis, held.patch.__getitem__, analysed)
        if not self.row.backward:
            product(code, self.mixer, held.squares.__getitem__, gate)
            product(code, self.synthesis.T, held.gated.__getitem__, held.patch.__setitem__)
            return held.patch
        product(code, self.synthesis, held.by_patch.__getitem__, held.gated.__setitem__)
        product(code, self.mixer, held.squares.__getitem__, held.by_energy.__setitem__)
        for n in code.loop(self.stage.filters):
            gate_backward(n, held.by_energy[n])
        product(code, self.mixer.T, held.by_energy.__getitem__, finish)
        returned = self.buffers.returned
        product(code, self.analysis.T, held.by_responses.__getitem__, returned.__setitem__)
        return returned

    def _learn(self, matrix: Matrix, left: str, right: str) -> None:
        def pairs() -> Iterator[Any]:
            for block in self.code.loop(self.blocks):
                held = self._operands(block)
                yield getattr(held, left).at, getattr(held, right).at

        outer_products(self.code, matrix, pairs)

    def give_line(self, slot: Offset) -> Pointer:
        """Finish the oldest padded line. Its planes are `pitch` apart."""
        finished = self.outgoing(slot, 0)
        for block in self.code.loop(self.stage.planes * self.pitch // self.size):
            self.buffers.output[block], finished[block] = finished[block], 0
        return self.buffers.output
