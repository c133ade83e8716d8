"""Explicit vector code.

LLVM's loop vectoriser does not keep a tile of accumulators in registers, and numba takes many
seconds to reach it. So the kernels are traced: a Python function runs once on the values of
`symbols`, and what it does to them becomes the body of a routine. A Python `for` over `range` is
therefore unrolled, and one over `Code.loop` stays a loop.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir

from .symbols import FLOATS, INDEX, Index, Integers, Offset, Pointer, Test, raw_of

# A routine gets an array of int64: the shares begun, those finished, all of them, then its own.
BEGUN, FINISHED, SHARES, OWN = range(4)
Arguments = TypeVar("Arguments", bound=tuple[Any, ...])


class Machine(NamedTuple):
    """A vector unit, as seen by numbers of `itemsize` bytes."""

    itemsize: int
    register_bytes: int
    registers: int

    @property
    def lanes(self) -> int:
        return self.register_bytes // self.itemsize

    @property
    def block(self) -> int:
        """Samples handled at once: two registers, so that each broadcast weight is used twice."""
        return 2 * self.lanes


class Code:
    """The routine being traced."""

    def __init__(self, function: Any, machine: Machine) -> None:
        self.builder, self.machine = ir.IRBuilder(function.append_basic_block()), machine
        self._entry = self.builder.block
        self._given = self.integers(Index(self.builder, function.args[0]))
        self._ends: list[Any] = []
        self.builder.branch(body := function.append_basic_block())
        self.builder.position_at_end(body)

    def arguments(self, kind: type[Arguments]) -> Arguments:
        """The named tuple that the caller gave, with an `Index` for each number."""
        named: Any = kind
        return named(*(self._given[OWN + n] for n in range(len(named._fields))))

    def pointer(self, address: Index, width: int = 0, itemsize: int = 0) -> Pointer:
        itemsize = itemsize or self.machine.itemsize
        raw = self.builder.inttoptr(address.raw, FLOATS[itemsize].as_pointer())
        return Pointer(self.builder, raw, itemsize, width or self.machine.block)

    def integers(self, address: Index) -> Integers:
        return Integers(self.builder, self.builder.inttoptr(address.raw, INDEX.as_pointer()))

    def _cell(self, kind: Any) -> Any:
        with self.builder.goto_block(self._entry):
            return self.builder.alloca(kind)

    def variable(self, width: int = 0, itemsize: int = 0) -> Pointer:
        """A vector that starts at zero and keeps its value around a loop; use it as `v[0]`."""
        width, itemsize = width or self.machine.block, itemsize or self.machine.itemsize
        cell = self._cell(ir.VectorType(FLOATS[itemsize], width))
        raw = self.builder.bitcast(cell, FLOATS[itemsize].as_pointer())
        found = Pointer(self.builder, raw, itemsize, width)
        found[0] = 0
        return found

    def counter(self, start: Offset = 0) -> Integers:
        """As `variable`, for an integer."""
        found = Integers(self.builder, self._cell(INDEX))
        found[0] = start
        return found

    def loop(self, count: Offset) -> Iterator[Any]:
        """A loop that runs `count` times in the compiled code; its body is traced once."""
        if not isinstance(count, Index) and count <= 1:
            yield from range(count)
            return
        builder, before = self.builder, self.builder.block
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = builder.phi(INDEX)
        index.add_incoming(INDEX(0), before)
        builder.cbranch(builder.icmp_signed("<", index, raw_of(count)), body, end)
        builder.position_at_end(body)
        self._ends.append(end)
        yield Index(builder, index)
        self._ends.pop()
        index.add_incoming(builder.add(index, INDEX(1)), builder.block)
        builder.branch(test)
        builder.position_at_end(end)

    def leave(self) -> None:
        """Break out of the innermost loop. It must end a `when` block."""
        self.builder.branch(self._ends[-1])

    def runs(self, count: Offset, *widths: int) -> Iterator[tuple[Any, int]]:
        """Cover `range(count)` with a loop for each width, by default a register and one number."""
        done: Any = 0
        for width in widths or (self.machine.lanes, 1):
            iterations = (count + done * -1) // width
            for iteration in self.loop(iterations):
                yield done + iteration * width, width
            done = done + iterations * width

    def clear(self, start: Pointer, count: Offset) -> None:
        for offset, width in self.runs(count):
            (start + offset).wide(width)[0] = 0

    def when(self, test: Test) -> AbstractContextManager[Any]:
        """A `with` block that runs only if `test` holds."""
        return self.builder.if_then(test.raw)

    def shares(self) -> Iterator[Index]:
        """Each thread that runs the routine takes shares of the work until none is left."""
        count = self._given[SHARES]
        for _ in self.loop(count):
            share = self._given.take_ticket(BEGUN)
            with self.when(share < count):
                yield share

    def bounds(self, share: Index, items: Index) -> tuple[Index, Index]:
        """The first of a share's items, and their number."""
        first, stop = (items * (share + n) // self._given[SHARES] for n in (0, 1))
        return first, stop - first

    def portion(self, share: Index, items: Index) -> Iterator[Index]:
        """A loop over a share's items."""
        first, count = self.bounds(share, items)
        for offset in self.loop(count):
            yield first + offset

    def when_last(self) -> AbstractContextManager[Any]:
        """At the end of a share, a `with` block that runs if all the others have finished."""
        return self.when(self._given.take_ticket(FINISHED) >= self._given[SHARES] - 1)
