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


def split(code: Code, line: Pointer, halves: Pointer, pitch: Index, run: Index) -> None:
    size = code.machine.block
    for order in _orders(code, run):
        for block in code.loop(pitch // (2 * size)):
            both = line.wide(2 * size)[block]
            halves[block] = both.lanes(order[:size])
            (halves + pitch // 2)[block] = both.lanes(order[size:])


def join(code: Code, halves: Pointer, line: Pointer, pitch: Index, run: Index) -> None:
    """The inverse of `split`."""
    size = code.machine.block
    for order in _orders(code, run):
        inverse = [order.index(lane) for lane in range(2 * size)]
        for block in code.loop(pitch // (2 * size)):
            first, second = halves[block], (halves + pitch // 2)[block]
            line.wide(2 * size)[block] = first.lanes(inverse, second)


def _orders(code: Code, run: Index) -> Iterator[list[int]]:
    """A shuffle is fixed when it is compiled, so each run has a branch of its own."""
    for known in RUNS:
        with code.when((run ^ known) < 1):
            yield sorted(range(2 * code.machine.block), key=lambda lane: lane & known)
