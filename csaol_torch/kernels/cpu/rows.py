"""One row of `Ωᵀφ(Ωx)`, or of its backward pass, as traced code.

A turn takes in a padded line, filters it horizontally into a ring of `vertical_taps` rows, forms
the responses of the row that this completes, applies φ, adds their transposes into a second ring,
and gives out the line of that ring which no later row touches. The costly vertical pass thus reads
and writes aligned vectors only, and no response outlives its block of pixels. With a stride, a turn
takes and gives two lines, each in its `polyphase` form.

Zero-mean filters are a rank-one correction: an extra horizontal filter sums the patch, and each
filter's share of the patch's mean is taken off before the vertical pass.

The backward pass runs the image and the incoming gradient through as two *sources*. For a network's
step, the planes are mixed from the *inputs*, which are a picture's channels or neighbouring slices
of a volume, and mixed back on the way out.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..spec import Stage
from . import polyphase
from .influence import Gate, Potential
from .products import Matrix, matrices, mode_gradient, outer_products, product
from .simd import Code, Machine
from .symbols import Index, Offset, Pointer, Test, Vector

_RING_BYTES = 300_000

Prefetch = Callable[[int, Offset, Offset], None]
"""Starts to load one of two parts of what the next turn reads, for an input and a column."""


class Buffers(NamedTuple):
    """The parts of a thread's memory, or their sizes. The unmixed ones serve only to mix planes."""

    weights: Any
    sums: Any
    scratch: Any
    lines: Any
    unmixed_lines: Any
    output: Any
    unmixed_output: Any
    spread: Any
    rings: Any


class Row(NamedTuple):
    """Everything that is fixed when the routine is compiled."""

    stage: Stage
    backward: bool
    stepping: bool

    @property
    def mixes(self) -> bool:
        return self.stepping and self.stage.step_shapes()[0][0] > 0

    @property
    def inputs(self) -> int:
        """The lines of each source that a turn takes in."""
        return (self.stepping and self.stage.depth_taps) or self.stage.input_planes

    @property
    def given_weights(self) -> int:
        return self.stage.step_weights if self.stepping else self.stage.own_weights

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
    def products(self) -> int:
        """Multiply-adds for each value, roughly."""
        at_each_place = 2 * math.prod(self.stage.responses[1:]) * self.stage.vertical_taps
        return at_each_place // math.prod(self.stage.strides[1:])

    def widest_strip(self, machine: Machine) -> int:
        """The blocks of responses whose rings stay in cache."""
        return max(1, _RING_BYTES // (2 * self.ring_vectors * machine.block * machine.itemsize))

    def tracer(
        self, code: Code, parts: list[Pointer], pitch: Index, dilation: Index, run: Index
    ) -> Any:
        return RowTracer(code, self, Buffers(*parts), pitch, dilation, run)

    def weight_shapes(self) -> list[tuple[int, int]]:
        """As the step's; zero mean adds the averaging filter and the sum of every other one."""
        *leading, (filters, taps) = self.stage.weight_shapes()
        added = [(self.bands, taps), (self.stage.zero_mean, filters)]
        return leading + added + self.stage.step_shapes()

    def buffers(self, machine: Machine, pitch: Offset, strip: Offset) -> Buffers:
        """For strips of `strip` pixels, whose padded lines are `pitch` apart."""
        stage, block, stride = self.stage, machine.block, self.stage.strides[2]
        weights = math.ceil(sum(map(math.prod, self.weight_shapes())) / block) * block
        output = self.sources * stage.input_planes * pitch
        unmixed = self.sources * self.inputs * pitch * self.mixes
        return Buffers(
            weights,
            weights * machine.lanes * self.backward,
            (7 * math.prod(stage.responses) + self.ring_vectors) * block,
            stage.vertical_taps * output,
            stage.vertical_taps * unmixed,
            output,
            unmixed,
            (self.sources * stage.input_planes * stage.horizontal_taps + 1) * (pitch // stride),
            2 * self.ring_vectors * (strip // stride),
        )


class RowTracer:
    def __init__(
        self, code: Code, row: Row, buffers: Buffers, pitch: Index, dilation: Index, run: Index
    ) -> None:
        self.code, self.row, self.stage, self.buffers = code, row, row.stage, buffers
        *weights, self.mixer, self.inertia = matrices(*buffers[:2], row.weight_shapes())
        self.vertical, *parameters, self.depth_sums, self.horizontal, self.filter_sums = weights
        kind = Gate if row.stage.influence == "gate" else Potential
        self.influence = kind(code, row.stage, parameters)
        self.pitch, self.dilation, self.size = pitch, dilation, code.machine.block
        self.run, (_, self.row_stride, self.halves) = run, row.stage.strides
        self.half_pitch = pitch // self.halves
        self.free = buffers.scratch
        # A stream is one plane of one source.
        self.streams = row.sources * row.stage.input_planes
        # The second source is given out only for the gradient of the planes' mixer.
        self.given_streams = self.streams if row.mixes else row.stage.input_planes

    def _places(self) -> Iterator[tuple[Offset, Offset]]:
        """For each of the caller's weights, its place there and here."""
        own = self.stage.own_weights
        added = self.stage.zero_mean * (self.stage.horizontal_taps + self.stage.horizontal_filters)
        for index in self.code.loop(self.row.given_weights):
            yield index, index + (index >= own).choose(added, 0)

    def load(self, given: Pointer) -> None:
        """Take an image's weights, and start its sums."""
        code, taps, filters = self.code, self.stage.horizontal_taps, self.stage.horizontal_filters
        for there, here in self._places():
            self.buffers.weights.wide(1)[here] = given[there]
        horizontal = self.horizontal.weights.wide(1)
        for tap in code.loop(taps * self.stage.zero_mean):
            horizontal[filters * taps + tap] = 1 / (taps * self.stage.vertical_taps)
        for band in code.loop(filters * self.stage.zero_mean):
            total = (horizontal + band * taps).wide(taps)[0].total()
            self.filter_sums.weights.wide(1)[band] = total
        code.clear(self.buffers.sums, self.row.buffers(code.machine, 0, 0).sums)

    def store(self, gradient: Pointer) -> None:
        """Give out the gradient of the weights that were loaded."""
        for band in self.code.loop(self.stage.horizontal_filters * self.stage.zero_mean):
            for tap in self.code.loop(self.stage.horizontal_taps):
                self.horizontal.accumulate(band, tap, self.filter_sums.sums[band])
        for there, here in self._places():
            gradient[there] = self.buffers.sums.narrow()[here].total()

    def begin_strip(self, pixels: Index) -> None:
        self.width = polyphase.count(pixels, self.run) if self.halves > 1 else pixels
        self.blocks = (self.width + (self.size - 1)) // self.size
        self.code.clear(
            self.buffers.spread, self.row.buffers(self.code.machine, self.pitch, 0).spread
        )

    def incoming(self, slot: Offset, stream: Offset) -> Pointer:
        """Where a padded line is put for `take_line`."""
        lines = self.buffers.unmixed_lines if self.row.mixes else self.buffers.lines
        return lines + (slot * (self.row.sources * self.row.inputs) + stream) * self.pitch

    def _mix(self, matrix: Matrix, source: Pointer, target: Pointer) -> None:
        def mix_block(block: Offset) -> None:
            product(
                self.code,
                matrix,
                lambda plane: (source + plane * self.pitch)[block],
                lambda plane, value: (target + plane * self.pitch).__setitem__(block, value),
            )

        for block in self.code.loop(self.pitch // self.size):
            mix_block(block)

    def allocate(self, vectors: int | None = None) -> Pointer:
        start = self.free
        self.free = start.at(vectors or math.prod(self.stage.responses))
        return start

    def ring(self, which: int, block: Offset, stream: Offset, band: Offset) -> Pointer:
        """The slots of ring 0 (analysis) or ring 1 (synthesis), whose first slot is its oldest."""
        within = (stream * self.row.bands + band) * self.stage.vertical_taps
        return self.buffers.rings.at((block * 2 + which) * self.row.ring_vectors + within)

    def taps(self, slot: Offset, stream: Offset, block: Offset) -> Callable[[Offset], Pointer]:
        start = self.buffers.lines.at(block) + (slot * self.streams + stream) * self.pitch
        return lambda tap: start + self.half_pitch * (tap % self.halves) + self._shift(tap)

    def _shift(self, tap: Offset) -> Index:
        if self.halves > 1:
            return polyphase.shift(tap, self.dilation, self.run)
        return self.dilation * tap

    def take_line(self, slot: Offset) -> None:
        def filter_block(stream: Offset, block: Offset) -> None:
            taps = self.taps(slot, stream, block)

            def write(band: Offset, value: Vector) -> None:
                # Zeros past the end of the row give zero responses, which φ leaves at zero.
                self.ring(0, block, stream, band)[slot] = value.first(
                    self.width - block * self.size
                )

            product(self.code, self.horizontal, lambda tap: taps(tap)[0], write)

        for source in self.code.loop(self.row.sources * self.row.mixes):
            mixed = self.taps(slot, source * self.stage.input_planes, 0)(0)
            self._mix(self.mixer, self.incoming(slot, source * self.row.inputs), mixed)
        for block in self.code.loop(self.blocks):
            for stream in self.code.loop(self.streams):
                filter_block(stream, block)

    def respond_row(self, oldest: Offset, is_first: Test, prefetch: Prefetch) -> None:
        for block in self.code.loop(self.blocks):
            with self.code.when(is_first):
                self.code.clear(self.ring(1, block, 0, 0), self.row.ring_vectors * self.size)
            self._respond(block, oldest, prefetch)

    def _push(self, slots: Pointer, tap: Offset, value: Vector) -> None:
        """Move a slot of ring 1 forward by a turn, and add to it. The taps must come in order."""
        later, taps = tap + self.row_stride, self.stage.vertical_taps
        if isinstance(later, int):
            slots[tap] = slots[later] + value if later < taps else value
            return
        slots[tap] = slots.at(later).either(later < taps, self.code.variable())[0] + value

    def _spread(self, stream: Offset, tap: Offset) -> Pointer:
        """What each pixel sends to its neighbour at `tap`. The zeros after a line pad the next."""
        return (
            self.buffers.spread + (stream * self.stage.horizontal_taps + tap + 1) * self.half_pitch
        )

    def _spread_block(self, block: Offset, down: Offset) -> None:
        """Take a block of a finished line back through the horizontal filters."""

        def spread_stream(stream: Offset) -> None:
            product(
                self.code,
                self.horizontal.T,
                lambda band: self.ring(1, block, stream, band)[down],
                lambda tap, value: self._spread(stream, tap).__setitem__(block, value),
            )

        for stream in self.code.loop(self.given_streams):
            spread_stream(stream)

    def _respond(self, block: Offset, oldest: Offset, prefetch: Prefetch) -> None:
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

        def load_ahead(part: int, group: Offset, band: Offset) -> None:
            """A little at a time, so that the memory's delay hides behind the arithmetic."""
            pixels, inputs = self.size * self.halves, min(planes, self.row.inputs)
            prefetch(part, group % inputs, block * pixels + band * (pixels // across))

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
                n = (group * down + index) * across + band
                responses[n] = value if backward else self.influence.early(n, value)

            product(code, self.vertical, read, write)

        def synthesise(group: Offset, band: Offset) -> Vector:
            """Add a column of responses to the ring, and return minus the sum of what it added."""
            slots = ring(1, group, band)
            total = code.variable()

            def write(tap: Offset, value: Vector) -> None:
                self._push(slots, tap, value)
                total[0] -= value

            column = responses.at(group * (down * across) + band)
            product(code, self.vertical.T, lambda index: column[index * across], write)
            return total[0]

        for group in code.loop(groups):
            mean = by_depth(group, patch_mean(group)) if stage.zero_mean else None
            for band in code.loop(across):
                load_ahead(0, group, band)
                analyse(group, band, mean)
        if backward:
            self.influence.backward(responses, responses.at(planes * down * across), self.allocate)
            mode_gradient(code, self.vertical, (groups, taps, across), 1, responses, centred)
        else:
            self.influence.forward(responses, self.allocate)

        def synthesise_group(group: Offset) -> Vector:
            """Returns what goes back through the patch's mean."""
            mean = patch_mean(group) if stage.zero_mean and backward else None
            by_mean = code.variable()
            for band in code.loop(across):
                load_ahead(1, group, band)
                by_share = synthesise(group, band)
                if stage.zero_mean:
                    by_mean[0] += self.filter_sums[0, band] * by_share
                if mean:
                    self.filter_sums.accumulate(0, band, (by_depth(group, mean) * by_share).fold())
            if mean and stage.shared_mean:
                self.depth_sums.accumulate(0, group % planes, (mean * by_mean[0]).fold())
            return by_depth(group, by_mean[0])

        sharing = planes if stage.shared_mean else 1
        for first in code.loop(groups // sharing):
            returned = code.variable()
            for offset in code.loop(sharing):
                returned[0] += synthesise_group(first * sharing + offset)
            for tap in range(taps * stage.zero_mean):
                self._push(ring(1, first * sharing, across), tap, returned[0])

    def give_line(self, down: Offset, slot: Offset) -> Pointer:
        """Finish the line `down` from the last patches' top, which came in at `slot`.

        Its planes are `pitch` apart.
        """
        code, taps, output = self.code, self.stage.horizontal_taps, self.buffers.output
        planes, learns_mixer = self.stage.input_planes, self.row.mixes and self.row.backward

        def finished(block: Offset, stream: Offset) -> Callable[[Offset], Pointer]:
            return lambda band: self.ring(1, block, stream, band).at(down)

        def pairs() -> Iterator[tuple[Callable[[Offset], Pointer], Callable[[Offset], Pointer]]]:
            for block in code.loop(self.blocks):
                for stream in code.loop(self.streams):
                    yield finished(block, stream), self.taps(slot, stream, block)

        def mixed_pairs() -> Iterator[Any]:
            def planes_of(start: Pointer) -> Callable[[Offset], Pointer]:
                return lambda plane: start + plane * self.pitch

            for block in code.loop(self.pitch // self.size):
                for source in code.loop(2):
                    found = output.at(block) + source * planes * self.pitch
                    taken = self.incoming(slot, source * self.row.inputs).at(block)
                    yield planes_of(found), planes_of(taken)

        if self.row.backward:
            whole = self.horizontal
            learned = Matrix(whole.weights, whole.sums, self.stage.horizontal_filters, taps)
            outer_products(code, learned, pairs)
        for block in code.loop(self.blocks):
            self._spread_block(block, down)
        for stream in code.loop(self.given_streams):
            lines = [self._spread(stream, tap) + self._shift(tap) * -1 for tap in range(taps)]
            width = self.size // self.halves
            for block in code.loop(self.pitch // self.size):
                for half in range(self.halves):
                    first, *others = (
                        line.wide(width)[block] for line in lines[half :: self.halves]
                    )
                    target = output + stream * self.pitch + self.half_pitch * half
                    target.wide(width)[block] = sum(others, first)
        if learns_mixer:
            outer_products(code, self.mixer, mixed_pairs)
        if not self.row.mixes:
            return output
        self._mix(self.mixer.T, output, self.buffers.unmixed_output)
        return self.buffers.unmixed_output
