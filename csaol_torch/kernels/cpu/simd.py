"""Explicit vector code for numba.

LLVM's loop vectoriser does not keep a tile of accumulators in registers, so the innermost routines
are traced instead: a Python function runs once on the symbolic values of this module, and what it
does to them becomes the body of a cached `numba.cfunc`. A Python `for` over `range` is therefore
unrolled, and one over `Code.loop` stays a loop.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_INDEX = ir.IntType(64)
_LANE = ir.IntType(32)
_ROUTINE = ir.FunctionType(ir.VoidType(), [_INDEX])


@dataclass(frozen=True)
class Machine:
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


@functools.cache
def host(itemsize: int) -> Machine:
    """The vector unit that numba compiles for; `NUMBA_CPU_FEATURES` overrides it."""
    chosen = config.CPU_FEATURES  # type: ignore[attr-defined]
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    if "+avx512f" in features:
        return Machine(itemsize, 64, 32)
    if "+avx" in features:
        return Machine(itemsize, 32, 16)
    return Machine(itemsize, 16, 16 if "+sse2" in features else 32)


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> np.ndarray:
    """Zeros that start on a cache line."""
    spare = np.zeros(count + 64, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][:count]


@dataclass(frozen=True, eq=False)
class Index:
    """An integer known only at run time."""

    code: Code
    raw: Any

    def _apply(self, name: str, other: Offset) -> Index:
        return Index(self.code, getattr(self.code.builder, name)(self.raw, _raw(other)))

    def __add__(self, other: Offset) -> Index:
        return self._apply("add", other)

    def __sub__(self, other: Offset) -> Index:
        return self._apply("sub", other)

    def __mul__(self, other: Offset) -> Index:
        return self._apply("mul", other)

    def __floordiv__(self, other: Offset) -> Index:
        return self._apply("udiv", other)

    def __mod__(self, other: Offset) -> Index:
        return self._apply("urem", other)

    __radd__, __rmul__ = __add__, __mul__

    def at_most(self, other: Offset) -> Index:
        builder = self.code.builder
        lower = builder.icmp_signed("<", self.raw, _raw(other))
        return Index(self.code, builder.select(lower, self.raw, _raw(other)))


Offset = Index | int


def _raw(offset: Offset) -> Any:
    return offset.raw if isinstance(offset, Index) else _INDEX(offset)


@dataclass(frozen=True, eq=False)
class Vector:
    """Floating-point lanes. A product and a sum may fuse; nothing else is reordered."""

    code: Code
    raw: Any

    def _like(self, other: Vector | float) -> Any:
        if isinstance(other, Vector):
            return other.raw
        return self.raw.type([float(other)] * self.raw.type.count)

    def _apply(self, name: str, other: Vector | float) -> Vector:
        operation = getattr(self.code.builder, name)
        return Vector(self.code, operation(self.raw, self._like(other), flags=("contract", "nsz")))

    def __add__(self, other: Vector | float) -> Vector:
        return self._apply("fadd", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._apply("fsub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._apply("fmul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._apply("fdiv", other)

    def __rtruediv__(self, other: float) -> Vector:
        return Vector(self.code, self._like(other)) / self

    __radd__, __rmul__ = __add__, __mul__

    def where(self, test: str, bound: float, then: Vector | float, other: Vector | float) -> Vector:
        """`then` in the lanes where `self <test> bound` holds, and `other` in the rest."""
        holds = self.code.builder.fcmp_ordered(test, self.raw, self._like(bound))
        return Vector(
            self.code, self.code.builder.select(holds, self._like(then), self._like(other))
        )

    def first(self, count: Index) -> Vector:
        """The first `count` lanes, followed by zeros."""
        builder, width = self.code.builder, self.raw.type.count
        limit = self.code.splat(builder.trunc(count.raw, _LANE), width)
        inside = builder.icmp_signed("<", limit.type(list(range(width))), limit)
        return Vector(self.code, builder.select(inside, self.raw, self._like(0)))

    def fold(self) -> Vector:
        """A block's two registers added into one."""
        lanes = self.code.machine.lanes
        low, high = (
            self.code.builder.shuffle_vector(
                self.raw, self.raw, ir.VectorType(_LANE, lanes)(list(range(start, start + lanes)))
            )
            for start in (0, lanes)
        )
        return Vector(self.code, low) + Vector(self.code, high)

    def frexp(self) -> tuple[Vector, Vector]:
        """Positive float32 lanes as a mantissa in [1, 2) and a power of two."""
        builder, width = self.code.builder, self.raw.type.count
        integers = ir.VectorType(_LANE, width)
        bits = builder.bitcast(self.raw, integers)
        fraction = builder.and_(bits, integers([0x007FFFFF] * width))
        mantissa = builder.bitcast(
            builder.or_(fraction, integers([0x3F800000] * width)), self.raw.type
        )
        biased = builder.sitofp(builder.lshr(bits, integers([23] * width)), self.raw.type)
        return Vector(self.code, mantissa), Vector(self.code, biased) - 127


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address in floating-point memory. Offsets count numbers; `p[n]` is the nth vector."""

    code: Code
    raw: Any
    width: int

    def __add__(self, offset: Offset) -> Pointer:
        return replace(self, raw=self.code.builder.gep(self.raw, [_raw(offset)]))

    def __getitem__(self, position: Offset) -> Vector:
        size = self.code.machine.itemsize
        return Vector(self.code, self.code.builder.load(self._vector(position), align=size))

    def __setitem__(self, position: Offset, value: Vector) -> None:
        self.code.builder.store(value.raw, self._vector(position), self.code.machine.itemsize)

    def _vector(self, position: Offset) -> Any:
        kind = ir.VectorType(self.code.number, self.width).as_pointer()
        return self.code.builder.bitcast((self + position * self.width).raw, kind)

    def at(self, position: Offset) -> Pointer:
        """The address of the vector at `position`."""
        return self + position * self.width

    def narrow(self) -> Pointer:
        """The same memory, read one register at a time."""
        return replace(self, width=self.code.machine.lanes)

    def broadcast(self, offset: Offset = 0) -> Vector:
        """One number, in every lane."""
        number = self.code.builder.load((self + offset).raw)
        return Vector(self.code, self.code.splat(number, self.width))


class Code:
    """The routine being traced. Its one argument is the address of an array of int64."""

    def __init__(self, builder: Any, machine: Machine, arguments: Any) -> None:
        self.builder, self.machine = builder, machine
        self.number = ir.FloatType() if machine.itemsize == 4 else ir.DoubleType()
        self._arguments = builder.inttoptr(arguments, _INDEX.as_pointer())

    def argument(self, position: int) -> Index:
        return Index(self, self.builder.load(self.builder.gep(self._arguments, [_INDEX(position)])))

    def take_ticket(self, position: int) -> Index:
        """Atomically increment an argument, and return what it was."""
        counter = self.builder.gep(self._arguments, [_INDEX(position)])
        return Index(self, self.builder.atomic_rmw("add", counter, _INDEX(1), "monotonic"))

    def pointer(self, position: int) -> Pointer:
        address = self.builder.inttoptr(self.argument(position).raw, self.number.as_pointer())
        return Pointer(self, address, self.machine.block)

    def constant(self, value: float, width: int | None = None) -> Vector:
        width = width or self.machine.block
        return Vector(self, ir.VectorType(self.number, width)([float(value)] * width))

    def splat(self, scalar: Any, width: int) -> Any:
        empty = ir.VectorType(scalar.type, width)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, _LANE(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_LANE, width)(None))

    def variables(self, count: int, width: int | None = None, value: float = 0) -> list[Pointer]:
        """Vectors that keep their value around a loop, in registers; use each as `v[0]`."""
        start = self.constant(value, width)
        cells = [cgutils.alloca_once_value(self.builder, start.raw) for _ in range(count)]
        kind = self.number.as_pointer()
        return [Pointer(self, self.builder.bitcast(c, kind), start.raw.type.count) for c in cells]

    def loop(self, count: Offset) -> Iterator[Offset]:
        """A loop that runs `count` times in the compiled code; its body is traced once."""
        if count == 1:
            yield 0
            return
        with cgutils.for_range(self.builder, _raw(count)) as loop:
            yield Index(self, loop.index)
        # The body is already as large as it should be.
        module = self.builder.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        node = ir.values.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, hint)
        latch = loop.index.incomings[-1][1]
        latch.terminator.set_metadata("llvm.loop", node)

    def when(self, left: Offset, test: str, right: Offset) -> AbstractContextManager[Any]:
        """A `with` block that runs only if the comparison holds."""
        return self.builder.if_then(self.builder.icmp_signed(test, _raw(left), _raw(right)))


_tracers: dict[str, Callable[[Any, Any], None]] = {}


@intrinsic(prefer_literal=True)
def _traced(context: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _tracers[name.literal_value](builder, values[1])
        return context.get_dummy_value()

    return numba.void(name, arguments), generate


@functools.cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def routine(trace: Callable[[Code, Any], None], shape: Hashable, machine: Machine) -> Any:
    """Compile `trace(code, shape)`, or load it from disk. The result has an `address`."""
    # numba's cache is keyed by a closure's contents, so the name says all that shapes the code.
    name = f"{trace.__module__}.{trace.__name__} {shape!r} {machine!r} {_source_digest()}"
    _tracers[name] = lambda builder, arguments: trace(Code(builder, machine, arguments), shape)

    def entry(arguments: int) -> None:
        _traced(name, arguments)

    # A name of its own keeps its symbols and its cache index apart from other routines'.
    entry.__qualname__ = f"{trace.__name__}_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return numba.cfunc("void(int64)", cache=True)(entry)


@intrinsic
def call(context: Any, address: Any, arguments: Any) -> Any:
    """In numba code: run the routine at `address` on the int64 array at `arguments`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.inttoptr(values[0], _ROUTINE.as_pointer()), [values[1]])
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """In numba code: start loading the cache line at `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _LANE, _LANE, _LANE])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        builder.call(function, [pointer, _LANE(0), _LANE(3), _LANE(1)])
        return context.get_dummy_value()

    return numba.void(numba.int64), generate
