"""One row of `Ωᵀφ(Ωx)`, or of its backward pass, as a traced routine.

A call takes in one padded line, filters it horizontally into a ring of `vertical_taps` rows, forms
the responses of the row that this completes, applies φ, adds their transposes into a second ring,
and gives out the line of that ring which no later row touches. The costly vertical pass thus reads
and writes aligned vectors only, and no response outlives its block of pixels.

Zero-mean filters are a rank-one correction: an extra horizontal filter sums the patch, and each
filter's share of the patch's mean is taken off before the vertical pass.

The backward pass runs the image and the incoming gradient through as two *sources*.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..spec import Stage
from .influence import Gate, Potential
from .products import Matrix, matrices, mode_gradient, outer_products, product
from .simd import Code, Offset, Pointer, Vector

# Positions in the routine's array of arguments.
WEIGHTS, SUMS, LINES, OUTPUT, SPREAD, RINGS, SCRATCH = range(7)
PITCH, DILATION, WIDTH, STEP, LAST = range(7, 12)
ARGUMENTS = 12


class Row(NamedTuple):
    """Everything that is fixed when the routine is compiled."""

    stage: Stage
    backward: bool

    @property
    def sources(self) -> int:
        return 1 + self.backward

    @property
    def bands(self) -> int:
        """Horizontally filtered copies of a line."""
        return self.stage.horizontal_filters + self.stage.zero_mean

    @property
    def ring_vectors(self) -> int:
        """The size of one ring, for one block of pixels."""
        return self.sources * self.stage.input_planes * self.bands * self.stage.vertical_taps

    @property
    def scratch_vectors(self) -> int:
        return 7 * math.prod(self.stage.responses) + self.ring_vectors

    def weight_shapes(self) -> list[tuple[int, int]]:
        """As the stage's; zero mean adds the averaging filter and the sum of every other one."""
        *leading, (filters, taps) = self.stage.weight_shapes()
        return [*leading, (self.bands, taps), (self.stage.zero_mean, filters)]


def trace_row(code: Code, row: Row) -> None:
    tracer, taps = _Tracer(code, row), row.stage.vertical_taps
    step, last = code.argument(STEP), code.argument(LAST)
    with code.when(step, "<=", last):
        tracer.take_line(step % taps)
    with code.when(step, ">=", taps - 1):
        oldest = (step + 1) % taps
        with code.when(step, "<=", last):
            for block in code.loop(tracer.blocks):
                tracer.respond(block, oldest)
        tracer.give_line(oldest)


class _Tracer:
    def __init__(self, code: Code, row: Row) -> None:
        self.code, self.row, self.stage = code, row, row.stage
        weights = matrices(code.pointer(WEIGHTS), code.pointer(SUMS), row.weight_shapes())
        self.vertical, *parameters, self.depth_sums, self.horizontal, self.filter_sums = weights
        kind = Gate if row.stage.influence == "gate" else Potential
        self.influence = kind(code, row.stage, parameters)
        self.lines, self.output, self.spread, self.rings, self.free = (
            code.pointer(position) for position in (LINES, OUTPUT, SPREAD, RINGS, SCRATCH)
        )
        self.pitch, self.dilation, self.width = map(code.argument, (PITCH, DILATION, WIDTH))
        self.size = code.machine.block
        self.blocks = (self.width + (self.size - 1)) // self.size
        # A stream is one plane of one source.
        self.streams = row.sources * row.stage.input_planes

    def allocate(self, vectors: int | None = None) -> Pointer:
        start = self.free
        self.free = start.at(vectors or math.prod(self.stage.responses))
        return start

    def ring(self, which: int, block: Offset, stream: Offset, band: Offset) -> Pointer:
        """The slots of ring 0 (analysis) or ring 1 (synthesis)."""
        within = (stream * self.row.bands + band) * self.stage.vertical_taps
        return self.rings.at((block * 2 + which) * self.row.ring_vectors + within)

    def taps(self, slot: Offset, stream: Offset, block: Offset) -> Callable[[Offset], Pointer]:
        start = self.lines.at(block) + (slot * self.streams + stream) * self.pitch
        return lambda tap: start + tap * self.dilation

    def take_line(self, slot: Offset) -> None:
        def filter_block(stream: Offset, block: Offset) -> None:
            taps = self.taps(slot, stream, block)

            def write(band: Offset, value: Vector) -> None:
                # Zeros past the end of the row give zero responses, which φ leaves at zero.
                self.ring(0, block, stream, band)[slot] = value.first(
                    self.width - block * self.size
                )

            product(self.code, self.horizontal, lambda tap: taps(tap)[0], write)

        for block in self.code.loop(self.blocks):
            for stream in self.code.loop(self.streams):
                filter_block(stream, block)

    def respond(self, block: Offset, oldest: Offset) -> None:
        code, stage, (planes, down, across) = self.code, self.stage, self.stage.responses
        taps, backward, groups = stage.vertical_taps, self.row.backward, self.row.sources * planes
        responses = self.allocate(groups * down * across)
        centred = self.allocate(groups * taps * across)

        def ring(which: int, group: Offset, band: Offset) -> Pointer:
            """As `self.ring`, for a group: a stream that has responses."""
            source, plane = group // planes, group % planes
            shared = stage.shared_mean and isinstance(band, int) and band == across
            stream = source * stage.input_planes + (planes if shared else plane)
            return self.ring(which, block, stream, band)

        def patch_mean(group: Offset) -> Vector:
            averaged = ring(0, group, across)
            return sum((averaged[tap] for tap in range(1, taps)), averaged[0])

        def by_depth(group: Offset, value: Vector) -> Vector:
            return self.depth_sums[0, group % planes] * value if stage.shared_mean else value

        def analyse(group: Offset, band: Offset, mean: Vector | None) -> None:
            slots = ring(0, group, band)
            share = self.filter_sums[0, band] * mean if mean else 0.0

            def read(tap: Offset) -> Vector:
                value = slots[(oldest + tap) % taps] - share
                if backward:
                    centred[(group * taps + tap) * across + band] = value
                return value

            def write(index: Offset, value: Vector) -> None:
                value = value if backward else self.influence.early(value)
                responses[(group * down + index) * across + band] = value

            product(code, self.vertical, read, write)

        def synthesise(group: Offset, band: Offset) -> Vector:
            """Add a column of responses to the ring, and return minus the sum of what it added."""
            slots = ring(1, group, band)
            (total,) = code.variables(1)

            def write(tap: Offset, value: Vector) -> None:
                slots[(oldest + tap) % taps] += value
                total[0] -= value

            column = responses.at(group * (down * across) + band)
            product(code, self.vertical.T, lambda index: column[index * across], write)
            return total[0]

        for group in code.loop(groups):
            mean = by_depth(group, patch_mean(group)) if stage.zero_mean else None
            for band in code.loop(across):
                analyse(group, band, mean)
        if backward:
            self.influence.backward(responses, responses.at(planes * down * across), self.allocate)
            mode_gradient(code, self.vertical, (groups, taps, across), 1, responses, centred)
        else:
            self.influence.forward(responses, self.allocate)
        for group in code.loop(groups):
            mean = patch_mean(group) if stage.zero_mean and backward else None
            (by_mean,) = code.variables(1)
            for band in code.loop(across):
                by_share = synthesise(group, band)
                if stage.zero_mean:
                    by_mean[0] += self.filter_sums[0, band] * by_share
                if mean:
                    self.filter_sums.accumulate(0, band, (by_depth(group, mean) * by_share).fold())
            if mean and stage.shared_mean:
                self.depth_sums.accumulate(0, group % planes, (mean * by_mean[0]).fold())
            if stage.zero_mean:
                returned = by_depth(group, by_mean[0])
                for tap in range(taps):
                    ring(1, group, across)[tap] += returned

    def give_line(self, slot: Offset) -> None:
        code, taps = self.code, self.stage.horizontal_taps
        reach = self.dilation * (taps - 1)

        def finished(block: Offset, stream: Offset) -> Callable[[Offset], Pointer]:
            return lambda band: self.ring(1, block, stream, band).at(slot)

        def spread(tap: Offset) -> Pointer:
            """What each pixel sends to its neighbour at `tap`, between margins of zeros."""
            return self.spread + (self.pitch * 2 * tap + self.pitch)

        def spread_block(plane: Offset, block: Offset) -> None:
            bands = finished(block, plane)
            product(
                code,
                self.horizontal.T,
                lambda band: bands(band)[0],
                lambda tap, value: spread(tap).__setitem__(block, value),
            )

        def pairs() -> Iterator[tuple[Callable[[Offset], Pointer], Callable[[Offset], Pointer]]]:
            for block in code.loop(self.blocks):
                for stream in code.loop(self.streams):
                    yield finished(block, stream), self.taps(slot, stream, block)

        if self.row.backward:
            whole = self.horizontal
            learned = Matrix(whole.weights, whole.sums, self.stage.horizontal_filters, taps)
            outer_products(code, learned, pairs)
        for plane in code.loop(self.stage.input_planes):
            for block in code.loop(self.blocks):
                spread_block(plane, block)
            for block in code.loop((self.width + reach + (self.size - 1)) // self.size):
                parts = [(spread(tap) + self.dilation * -tap)[block] for tap in range(taps)]
                (self.output + plane * self.pitch)[block] = sum(parts[1:], parts[0])
        for block in code.loop(self.blocks):
            for stream in code.loop(self.streams):
                for band in range(self.row.bands):
                    finished(block, stream)(band)[0] = code.constant(0)
