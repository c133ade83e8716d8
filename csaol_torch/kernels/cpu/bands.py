"""The traced loop that feeds padded lines to `rows`, `patches` or `ridges`, and folds them back.

Each thread takes bands of rows, and crosses a band in strips narrow enough for its rings to stay in
cache. What a band adds to rows outside it goes to a spill buffer, which the last thread adds.

For a network's step, a line is y − removed, and the result starts as the momentum's terms.
A volume's slices are its planes. A band goes through them all, a few neighbours at a time.
With a stride, the lines are handed over in their `polyphase` form.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from . import polyphase
from .patches import PatchRow, PatchTracer
from .ridges import RidgeRow, RidgeTracer
from .rows import Prefetch, Row, RowTracer
from .simd import Code, Machine
from .symbols import INDEX_BYTES, Index, Offset, Pointer, Test

AnyRow = Row | PatchRow | RidgeRow
Tracer = RowTracer | PatchTracer | RidgeTracer


class Arguments(NamedTuple):
    x: Any
    gradient: Any
    removed: Any
    previous: Any
    weights: Any
    weights_apart: Any
    result: Any
    by_previous: Any
    by_weights: Any
    spills: Any
    begun: Any  # for each band and plane, the row up to which the result has been started
    down: Any  # for each padded row its source, or −1
    across: Any
    deep: Any  # and for each padded slice
    memory: Any
    images: Any
    cuts: Any  # bands in an image
    slices: Any
    height: Any
    width: Any
    strip: Any
    pitch: Any
    dilation: Any
    run: Any  # of the lattices, and the first place of each
    first_slice: Any
    first_row: Any
    first_column: Any


def thread_memory(row: AnyRow, machine: Machine, pitch: Offset, strip: Offset) -> list[Any]:
    """The sizes of the row's buffers, and last of a turn's lines in the image's own order."""
    return [*row.buffers(machine, pitch, strip), pitch * (row.sources * row.inputs)]


def trace(code: Code, row: AnyRow) -> None:
    given = code.arguments(Arguments)
    sizes = thread_memory(row, code.machine, given.pitch, given.strip)
    tasks = given.images * given.cuts
    for share in code.shares():
        start = code.pointer(given.memory) + share * sum(sizes)
        code.clear(start, sum(sizes))
        *parts, in_order = [start + sum(sizes[:n]) for n in range(len(sizes))]
        tracer = row.tracer(code, parts, given.pitch, given.dilation, given.run)
        for task in code.portion(share, tasks):
            _Band(code, row, given, task).sweep(tracer, in_order)
        with code.when_last():
            for task in code.loop(tasks):
                _Band(code, row, given, task).add_spills()


class _Band:
    def __init__(self, code: Code, row: AnyRow, given: Arguments, task: Index) -> None:
        self.code, self.row, self.given, self.task = code, row, given, task
        self.image, self.is_volume = task // given.cuts, row.stepping and row.stage.depth_taps > 0
        self.planes = given.slices if self.is_volume else row.inputs
        self.top, self.bottom = (
            given.height * (task % given.cuts + n) // given.cuts for n in (0, 1)
        )
        self.tall = given.dilation * (row.stage.vertical_taps - 1)
        self.wide = given.dilation * (row.stage.horizontal_taps - 1)
        self.down, self.across = code.integers(given.down), code.integers(given.across)

    def line(self, address: Index, plane: Offset, row: Index) -> Pointer:
        before = (self.image * self.planes + plane) * self.given.height + row
        return self.code.pointer(address) + before * self.given.width

    def spill(self, plane: Offset, index: Offset) -> Pointer:
        before = (self.task * self.planes + plane) * self.tall + index
        return self.code.pointer(self.given.spills) + before * self.given.width

    def sweep(self, tracer: Tracer, in_order: Pointer) -> None:
        code, given, self.in_order = self.code, self.given, in_order
        tracer.load(code.pointer(given.weights, 1) + self.image * given.weights_apart)
        code.clear(self.spill(0, 0), self.tall * given.width * self.planes)
        self.begun = code.integers(given.begun + self.task * self.planes * INDEX_BYTES)
        for plane in code.loop(self.planes):
            self.begun[plane] = self.top
        for index in code.loop(given.slices if self.is_volume else 1):
            self.slice = index
            with code.when(self.is_on_lattice(0, index)):
                self.sweep_slice(tracer)
        for plane in code.loop(self.planes):
            self.begin_rows(tracer, plane, self.bottom)
        if self.row.backward:
            tracer.store(code.pointer(given.by_weights, 1) + self.task * self.row.given_weights)

    def plane_of(self, index: Offset) -> Offset:
        """Where one of a turn's inputs lies in the image."""
        if not self.is_volume:
            return index
        return self.code.integers(self.given.deep)[self.slice + self.given.dilation * index]

    def is_on_lattice(self, axis: int, place: Offset) -> Test:
        given = self.given
        run = given.run * (self.row.stage.strides[axis] - 1)
        return ((run & place) ^ (given.first_slice, given.first_row)[axis]) < 1

    def sweep_slice(self, tracer: Tracer) -> None:
        code, given = self.code, self.given
        width = (given.width - given.first_column).at_least(0)
        for strip in code.loop((width + given.strip - 1) // given.strip):
            left = given.first_column + strip * given.strip
            span = (given.width - left).at_most(given.strip)
            tracer.begin_strip(span)
            columns = _Columns(self, left, left + span + self.wide)
            # Rows that a dilated filter never combines form separate chains.
            for chain in code.loop((self.bottom - self.top).at_most(given.dilation)):
                row = self.top + chain
                start = self.is_on_lattice(1, row).choose(row, row + given.dilation)
                self.sweep_chain(tracer, start, columns)

    def sweep_chain(self, tracer: Tracer, start: Index, columns: "_Columns") -> None:
        """A turn takes in the lines that its patches still lack, and gives out those that no later
        patch touches."""
        code, dilation = self.code, self.given.dilation
        taps, stride = self.row.stage.vertical_taps, self.row.stage.strides[1]
        turns = (self.bottom - start + dilation * stride - 1) // (dilation * stride)
        for turn in code.loop(turns):
            oldest, lacking = turn * stride, (turn < 1).choose(taps, stride)
            for count in code.loop(lacking):
                line = oldest + taps - lacking + count
                padded = start + line * dilation
                self.gather(tracer, line % taps, self.down[padded], columns)
                for index in code.loop(self.row.inputs):
                    self.begin_rows(tracer, self.plane_of(index), padded - self.tall // 2 + 1)
                tracer.take_line(line % taps)
            upcoming = start + (oldest + taps) * dilation - self.tall // 2
            tracer.respond_row(oldest % taps, turn < 1, self.prefetcher(upcoming, columns.start))
            for tap in code.loop((turn < turns - 1).choose(stride, taps)):
                line = oldest + tap
                finished = tracer.give_line(tap, line % taps)
                self.scatter(finished, start + line * dilation - self.tall // 2, columns)

    def begin_rows(self, tracer: Tracer, plane: Offset, stop: Index) -> None:
        """Start the result on a plane's rows before `stop`, as far as that is still to do.

        That is left until the rows are read, since they are then in cache.
        """
        code, given = self.code, self.given
        first = self.begun[plane]
        self.begun[plane] = stop = stop.at_most(self.bottom).at_least(first)
        count = (stop - first) * given.width
        if not self.row.stepping:
            code.clear(self.line(given.result, plane, first), count)
            return
        arrays = given.result, given.by_previous, given.gradient, given.removed, given.previous
        starts = [self.line(address, plane, first) for address in arrays]
        assert not isinstance(tracer, RidgeTracer)
        channel, inertia = 0 if self.is_volume else plane, tracer.inertia
        weights = [inertia[n, channel].lanes([0]) for n in (0, 1)]
        sums = [inertia.sums.at(n * inertia.columns + channel) for n in (0, 1)]
        for offset, width in code.runs(count):
            result, second, gradient, removed, previous = (
                (start + offset).wide(width) for start in starts
            )
            if not self.row.backward:
                result[0] = removed[0] * weights[0] - previous[0] * weights[1]
                continue
            incoming = gradient[0]
            result[0], second[0] = incoming * weights[0], incoming * (weights[1] * -1)
            sums[0].wide(width)[0] += incoming * removed[0]
            sums[1].wide(width)[0] -= incoming * previous[0]

    def prefetcher(self, first: Index, left: Index) -> Prefetch:
        """For the next turn's rows, from `first` on. A prefetch of a wrong address is harmless."""
        given = self.given
        arrays = (given.x, given.removed), (given.previous, given.result)

        def prefetch(part: int, index: Offset, column: Offset) -> None:
            plane = self.plane_of(index)
            for step in range(self.row.stage.strides[1]):
                row = first + given.dilation * step
                for address in arrays[part]:
                    (self.line(address, plane, row) + left + column).prefetch()

        return prefetch

    def gather(self, tracer: Tracer, slot: Index, row: Index, columns: "_Columns") -> None:
        code, given = self.code, self.given
        is_split, taken = self.row.stage.strides[2] > 1, tracer.incoming(slot, 0)
        first = self.in_order if is_split else taken
        for source, address in enumerate((given.x, given.gradient)[: self.row.sources]):
            for index in code.loop(self.row.inputs):
                plane = self.plane_of(index)
                line = first + (source * self.row.inputs + index) * given.pitch
                for offset in code.loop((row < 0).choose(given.pitch // code.machine.block, 0)):
                    line[offset] = 0
                with code.when(row >= 0):
                    for place, column, width in columns.pairs(line):
                        value = (self.line(address, plane, row) + column).wide(width)[0]
                        if self.row.stepping and not source:
                            value -= (self.line(given.removed, plane, row) + column).wide(width)[0]
                        place[0] = value
        # All lines are split at once, since a load has to wait for a store that it straddles.
        if is_split:
            streams = self.row.sources * self.row.inputs
            polyphase.split(code, first, taken, streams, given.pitch, given.run)

    def scatter(self, finished: Pointer, row: Index, columns: "_Columns") -> None:
        code, given = self.code, self.given
        if self.row.stage.strides[2] > 1:
            polyphase.join(code, finished, self.in_order, self.row.inputs, given.pitch, given.run)
            finished = self.in_order
        spilled = self.tall // 2 + row - (row < self.top).choose(self.top, self.bottom)
        for index in code.loop(self.row.inputs):
            plane = self.plane_of(index)
            own, spill = self.line(given.result, plane, row), self.spill(plane, spilled)
            target = own.either((row >= self.top) & (row < self.bottom), spill)
            for place, column, width in columns.pairs(finished + index * given.pitch):
                sign = -1 if self.row.backward and self.row.stepping else 1
                (target + column).wide(width)[0] += place[0] * sign

    def add_spills(self) -> None:
        code = self.code
        for index in code.loop(self.tall):
            row = self.down[index + (index < self.tall // 2).choose(self.top, self.bottom)]
            for plane in code.loop((row >= 0).choose(self.planes, 0)):
                target, spill = self.line(self.given.result, plane, row), self.spill(plane, index)
                for offset, width in code.runs(self.given.width):
                    (target + offset).wide(width)[0] += (spill + offset).wide(width)[0]


class _Columns:
    """The padded columns from `start` to `stop`. Those from `low` to `high` are no margin."""

    def __init__(self, band: _Band, start: Index, stop: Index) -> None:
        self.code, self.across, self.start, self.stop = band.code, band.across, start, stop
        self.before = band.wide // 2
        self.low = start.at_least(self.before).at_most(stop)
        self.high = stop.at_most(self.before + band.given.width).at_least(self.low)

    def pairs(self, line: Pointer) -> Iterator[tuple[Pointer, Index, int]]:
        """Places in a padded line, each with its column in the image and its width.

        A place that stands for no column is set to zero instead.
        """
        code, inside = self.code, self.high - self.low
        for offset, width in code.runs(inside):
            column = self.low + offset
            yield (line + (column - self.start)).wide(width), column - self.before, width
        for step in code.loop(self.stop - self.start - inside):
            place = step + (self.start + step >= self.low).choose(inside, 0)
            column = self.across[self.start + place]
            with code.when(column >= 0):
                yield (line + place).wide(1), column, 1
            with code.when(column < 0):
                line.wide(1)[place] = 0
