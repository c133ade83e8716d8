"""A line as its two polyphase components, in which a strided filter reads whole vectors.

The first half of such a line has the pixels at the places of the stage's `Lattice`, and the second
half those in between.
"""

from collections.abc import Iterator

from ..lattice import RUNS
from .simd import Code
from .symbols import Index, Offset, Pointer


def count(pixels: Index, run: Index) -> Index:
    """How many of a line's first `pixels` lie in its first half."""
    return pixels // (run * 2) * run + (pixels % (run * 2)).at_most(run)


def shift(tap: Offset, dilation: Index, run: Index) -> Index:
    """How far ahead a filter's tap reads, in the half `tap % 2`."""
    return (dilation * tap - run * (tap % 2)) // 2


def split(
    code: Code, lines: Pointer, halves: Pointer, count: int, pitch: Index, run: Index
) -> None:
    """For `count` lines that lie `pitch` apart."""
    size = code.machine.lanes
    for order in _orders(code, run):
        for whole, first, second in _registers(code, lines, halves, count, pitch):
            both = whole[0]
            first[0], second[0] = both.lanes(order[:size]), both.lanes(order[size:])


def join(code: Code, halves: Pointer, lines: Pointer, count: int, pitch: Index, run: Index) -> None:
    """The inverse of `split`."""
    for order in _orders(code, run):
        inverse = [order.index(lane) for lane in range(len(order))]
        for whole, first, second in _registers(code, lines, halves, count, pitch):
            whole[0] = first[0].lanes(inverse, second[0])


def _registers(
    code: Code, lines: Pointer, halves: Pointer, count: int, pitch: Index
) -> Iterator[tuple[Pointer, Pointer, Pointer]]:
    """A loop over the lines' blocks, each with the register that it fills in either half."""
    for line in code.loop(count):
        for block in code.loop(pitch // code.machine.block):
            first = (halves + line * pitch).narrow().at(block)
            yield (lines + line * pitch).at(block), first, first + pitch // 2


def _orders(code: Code, run: Index) -> Iterator[list[int]]:
    """A shuffle is fixed when it is compiled, so each run has a branch of its own."""
    for known in RUNS:
        with code.when((run ^ known) < 1):
            yield sorted(range(code.machine.block), key=lambda lane: lane & known)
