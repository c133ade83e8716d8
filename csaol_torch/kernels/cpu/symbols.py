"""The symbolic values of traced routines. Each operation on one emits an instruction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir

INDEX, LANE = ir.IntType(64), ir.IntType(32)
INDEX_BYTES = 8
FLOATS = {4: ir.FloatType(), 8: ir.DoubleType()}
_APPROXIMATE = "contract", "nsz", "arcp", "afn", "ninf"


@dataclass(frozen=True, eq=False)
class Test:
    """A truth known only at run time."""

    builder: Any
    raw: Any

    def __and__(self, other: Test) -> Test:
        return Test(self.builder, self.builder.and_(self.raw, other.raw))

    def choose(self, then: Offset, other: Offset) -> Index:
        return Index(self.builder, self.builder.select(self.raw, raw_of(then), raw_of(other)))


def _integer(name: str) -> Callable[[Index, Offset], Index]:
    return lambda a, b: Index(a.builder, getattr(a.builder, name)(a.raw, raw_of(b)))


def _comparison(sign: str) -> Callable[[Index, Offset], Test]:
    return lambda a, b: Test(a.builder, a.builder.icmp_signed(sign, a.raw, raw_of(b)))


@dataclass(frozen=True, eq=False)
class Index:
    """A 64-bit integer. Division and shifts take it to be unsigned, and comparisons signed."""

    builder: Any
    raw: Any

    __add__ = __radd__ = _integer("add")
    __mul__ = __rmul__ = _integer("mul")
    __sub__ = _integer("sub")
    __floordiv__ = _integer("udiv")
    __mod__ = _integer("urem")
    __and__ = _integer("and_")
    __xor__ = _integer("xor")
    __rshift__ = _integer("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def at_most(self, other: Offset) -> Index:
        return (self < other).choose(self, other)

    def at_least(self, other: Offset) -> Index:
        return (self > other).choose(self, other)


Offset = Index | int


def raw_of(offset: Offset) -> Any:
    return offset.raw if isinstance(offset, Index) else INDEX(int(offset))


def _splat(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.VectorType(scalar.type, width)(ir.Undefined)
    first = builder.insert_element(empty, scalar, LANE(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(LANE, width)(None))


def _arithmetic(name: str) -> Callable[[Vector, Vector | float], Vector]:
    def apply(a: Vector, b: Vector | float) -> Vector:
        a = b.like(a) if isinstance(b, Vector) and a.width == 1 else a
        return a.emit(name, a.raw, a.like(b).raw, flags=("contract", "nsz"))

    return apply


@dataclass(frozen=True, eq=False)
class Vector:
    """Floating-point lanes. A product and a sum may fuse; nothing else is reordered."""

    builder: Any
    raw: Any

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__ = _arithmetic("fsub")
    __truediv__ = _arithmetic("fdiv")

    def __rsub__(self, other: float) -> Vector:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vector:
        return self.like(other) / self

    @property
    def width(self) -> int:
        return self.raw.type.count

    def emit(self, name: str, *operands: Any, **options: Any) -> Vector:
        return Vector(self.builder, getattr(self.builder, name)(*operands, **options))

    def like(self, other: Vector | float) -> Vector:
        """A number or a single lane, at this vector's width."""
        if not isinstance(other, Vector):
            return Vector(self.builder, self.raw.type([float(other)] * self.width))
        return other if other.width == self.width else other.lanes([0] * self.width)

    def lanes(self, chosen: Any, after: Vector | None = None) -> Vector:
        """Of this vector, and counting on, of one `after` it."""
        mask = ir.VectorType(LANE, len(chosen))(list(chosen))
        return self.emit("shuffle_vector", self.raw, (after or self).raw, mask)

    def reciprocal(self) -> Vector:
        """1/x to the last bit or two, for finite x. It is several times as fast as a division."""
        return self.emit("fdiv", self.like(1).raw, self.raw, flags=_APPROXIMATE)

    def inverse_root(self) -> Vector:
        """1/√x to the last bit or two, for finite x."""
        module, kind = self.builder.module, self.raw.type
        name = f"llvm.sqrt.v{self.width}{kind.element.intrinsic_name}"
        root = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind]), name)
        return self.emit("call", root, [self.raw], fastmath=_APPROXIMATE).reciprocal()

    def sized(self, itemsize: int) -> Vector:
        """Doubles as floats, or floats as doubles."""
        kind = ir.VectorType(FLOATS[itemsize], self.width)
        return self.emit("fpext" if itemsize == 8 else "fptrunc", self.raw, kind)

    def function(self, name: str) -> Vector:
        """The "log", "sqrt", "sin" or "cos" of a single lane."""
        number = self.builder.extract_element(self.raw, LANE(0))
        found = self.builder.module.declare_intrinsic(f"llvm.{name}", [number.type])
        return Vector(self.builder, _splat(self.builder, self.builder.call(found, [number]), 1))

    def test(self, sign: str, bound: float) -> Test:
        """Compare the first lane. NaN fails every comparison."""
        holds = self.builder.fcmp_ordered(sign, self.raw, self.like(bound).raw)
        return Test(self.builder, self.builder.extract_element(holds, LANE(0)))

    def where(self, sign: str, bound: float, then: Vector | float, other: Vector | float) -> Vector:
        """`then` in the lanes where `self <sign> bound` holds, and `other` in the rest."""
        holds = self.builder.fcmp_ordered(sign, self.raw, self.like(bound).raw)
        return self.emit("select", holds, self.like(then).raw, self.like(other).raw)

    def first(self, count: Index) -> Vector:
        """The first `count` lanes, followed by zeros."""
        limit = _splat(self.builder, self.builder.trunc(count.raw, LANE), self.width)
        inside = self.builder.icmp_signed("<", limit.type(list(range(self.width))), limit)
        return self.emit("select", inside, self.raw, self.like(0).raw)

    def fold(self) -> Vector:
        """The two halves added: a block's registers into one."""
        half = self.width // 2
        return self.lanes(range(half)) + self.lanes(range(half, 2 * half))

    def total(self, combine: Callable[[Vector, Vector], Vector] = __add__) -> Vector:
        """The sum of the lanes, or what `combine` makes of them, as one lane."""
        if (half := self.width // 2) == 0:
            return self
        rest = combine(self.lanes(range(half)), self.lanes(range(half, 2 * half))).total(combine)
        return combine(rest, self.lanes([2 * half])) if self.width % 2 else rest

    def frexp(self) -> tuple[Vector, Vector]:
        """Positive float32 lanes as a mantissa in [1, 2) and a power of two."""
        builder, integers = self.builder, ir.VectorType(LANE, self.width)
        bits = builder.bitcast(self.raw, integers)
        fraction = builder.and_(bits, integers([0x007FFFFF] * self.width))
        mantissa = builder.or_(fraction, integers([0x3F800000] * self.width))
        biased = self.emit("sitofp", builder.lshr(bits, integers([23] * self.width)), self.raw.type)
        return self.emit("bitcast", mantissa, self.raw.type), biased - 127


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address in floating-point memory. Offsets count numbers; `p[n]` is the nth vector."""

    builder: Any
    raw: Any
    itemsize: int
    width: int

    def __add__(self, offset: Offset) -> Pointer:
        return replace(self, raw=self.builder.gep(self.raw, [raw_of(offset)]))

    def __getitem__(self, position: Offset) -> Vector:
        return Vector(self.builder, self.builder.load(self._vector(position), align=self.itemsize))

    def __setitem__(self, position: Offset, value: Vector | float) -> None:
        if not isinstance(value, Vector):
            value = Vector(self.builder, self._kind([float(value)] * self.width))
        self.builder.store(value.raw, self._vector(position), self.itemsize)

    @property
    def _kind(self) -> Any:
        return ir.VectorType(FLOATS[self.itemsize], self.width)

    def _vector(self, position: Offset) -> Any:
        return self.builder.bitcast(self.at(position).raw, self._kind.as_pointer())

    def at(self, position: Offset) -> Pointer:
        """The address of the vector at `position`."""
        return self + position * self.width if isinstance(position, Index) or position else self

    def wide(self, width: int) -> Pointer:
        """The same memory, in vectors of another width."""
        return replace(self, width=width)

    def either(self, test: Test, other: Pointer) -> Pointer:
        """This address if `test` holds, and else `other`."""
        return replace(self, raw=self.builder.select(test.raw, self.raw, other.raw))

    def narrow(self) -> Pointer:
        """The same memory, read one register of a block at a time."""
        return self.wide(self.width // 2)

    def broadcast(self, offset: Offset = 0) -> Vector:
        """One number, in every lane."""
        number = self.builder.load((self + offset).raw)
        return Vector(self.builder, _splat(self.builder, number, self.width))

    def prefetch(self) -> None:
        """Start loading this cache line."""
        byte = ir.IntType(8).as_pointer()
        module, name = self.builder.module, "llvm.prefetch.p0"
        kind = ir.FunctionType(ir.VoidType(), [byte, LANE, LANE, LANE])
        function = module.globals.get(name) or ir.Function(module, kind, name)
        self.builder.call(function, [self.builder.bitcast(self.raw, byte), *map(LANE, (0, 3, 1))])


@dataclass(frozen=True, eq=False)
class Integers:
    """An address in an array of int64."""

    builder: Any
    raw: Any

    def __getitem__(self, position: Offset) -> Index:
        return Index(self.builder, self.builder.load(self._at(position)))

    def __setitem__(self, position: Offset, value: Offset) -> None:
        self.builder.store(raw_of(value), self._at(position))

    def _at(self, position: Offset) -> Any:
        return self.builder.gep(self.raw, [raw_of(position)])

    def take_ticket(self, position: int) -> Index:
        """Atomically increment an entry, and return what it was."""
        found = self.builder.atomic_rmw("add", self._at(position), INDEX(1), "seq_cst")
        return Index(self.builder, found)
