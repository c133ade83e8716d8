"""The traced loop that feeds padded lines to `rows` or `patches`, and folds the results back.

Each thread takes bands of rows, and crosses a band in strips narrow enough for its rings to stay in
cache. What a band adds to rows outside it goes to a spill buffer, which the last thread adds.

For a network's step, a line is y − removed, and the result starts as the momentum's terms.
A volume's slices are its planes. A band goes through them all, a few neighbours at a time.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .patches import PatchRow, PatchTracer
from .rows import Row, RowTracer
from .simd import Code
from .symbols import Index, Offset, Pointer

AnyRow = Row | PatchRow
Tracer = RowTracer | PatchTracer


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


def trace(code: Code, row: AnyRow) -> None:
    given = code.arguments(Arguments)
    sizes, tasks = row.buffers(code.machine, given.pitch, given.strip), given.images * given.cuts
    for share in code.shares():
        start = code.pointer(given.memory) + share * sum(sizes)
        code.clear(start, sum(sizes))
        parts = [start + sum(sizes[:n]) for n in range(len(sizes))]
        tracer = row.tracer(code, parts, given.pitch, given.dilation)
        for task in code.portion(share, tasks):
            _Band(code, row, given, task).sweep(tracer)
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

    def sweep(self, tracer: Tracer) -> None:
        code, given = self.code, self.given
        tracer.load(code.pointer(given.weights, 1) + self.image * given.weights_apart)
        self.begin(tracer)
        for index in code.loop(given.slices if self.is_volume else 1):
            self.slice = index
            self.sweep_slice(tracer)
        if self.row.backward:
            tracer.store(code.pointer(given.by_weights, 1) + self.task * self.row.given_weights)

    def plane_of(self, index: Offset) -> Offset:
        """Where one of a turn's inputs lies in the image."""
        if not self.is_volume:
            return index
        return self.code.integers(self.given.deep)[self.slice + self.given.dilation * index]

    def sweep_slice(self, tracer: Tracer) -> None:
        code, given, taps = self.code, self.given, self.row.stage.vertical_taps
        for strip in code.loop((given.width + given.strip - 1) // given.strip):
            left = strip * given.strip
            tracer.begin_strip((given.width - left).at_most(given.strip))
            columns = _Columns(self, left, left + tracer.width + self.wide)
            # Rows that a dilated filter never combines form separate passes.
            for phase in code.loop((self.bottom - self.top).at_most(given.dilation)):
                start = self.top + phase
                last = (self.bottom - 1 - start) // given.dilation + (taps - 1)
                for step in code.loop(last + taps):
                    padded = start + step * given.dilation
                    with code.when(step <= last):
                        self.gather(tracer, step % taps, self.down[padded], columns)
                        tracer.take_line(step % taps)
                    with code.when(step >= taps - 1):
                        with code.when(step <= last):
                            tracer.respond_row((step + 1) % taps)
                        with code.when(step > last):
                            tracer.pass_row()
                        finished = tracer.give_line((step + 1) % taps)
                        self.scatter(finished, padded - self.tall - self.tall // 2, columns)

    def begin(self, tracer: Tracer) -> None:
        code, given, count = self.code, self.given, (self.bottom - self.top) * self.given.width
        code.clear(self.spill(0, 0), self.tall * given.width * self.planes)
        for plane in code.loop(self.planes):
            if not self.row.stepping:
                code.clear(self.line(given.result, plane, self.top), count)
                continue
            arrays = given.result, given.by_previous, given.gradient, given.removed, given.previous
            starts = [self.line(address, plane, self.top) for address in arrays]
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

    def gather(self, tracer: Tracer, slot: Index, row: Index, columns: "_Columns") -> None:
        code, given = self.code, self.given
        for source, address in enumerate((given.x, given.gradient)[: self.row.sources]):
            for index in code.loop(self.row.inputs):
                plane = self.plane_of(index)
                line = tracer.incoming(slot, source * self.row.inputs + index)
                for offset in code.loop((row < 0).choose(given.pitch // code.machine.block, 0)):
                    line[offset] = 0
                with code.when(row >= 0):
                    for place, column, width in columns.pairs(line):
                        value = (self.line(address, plane, row) + column).wide(width)[0]
                        if self.row.stepping and not source:
                            value -= (self.line(given.removed, plane, row) + column).wide(width)[0]
                        place[0] = value

    def scatter(self, finished: Pointer, row: Index, columns: "_Columns") -> None:
        code, given = self.code, self.given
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
