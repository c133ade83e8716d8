"""The data term Σ log(1 + ν·α²) and its gradient, as a traced routine with one patch in each lane.

It takes no logarithm. It multiplies the mantissas of the terms and adds their exponents, which
cannot overflow, and leaves one logarithm for each lane to the caller.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .products import matrices, mode_gradient, mode_product
from .simd import Code, Offset, Pointer, Vector

# Positions in the routine's array of arguments. ν follows the factors in WEIGHTS.
WEIGHTS, PATCHES, MEMORY, STRIDE, BLOCKS, SHARES, TICKET = range(7)
ARGUMENTS = 7


class Sparsity(NamedTuple):
    """Everything that is fixed when the routine is compiled.

    Each share has memory of its own: a vector of mantissas, one of exponents, a register of partial
    sums for each weight, and scratch.
    """

    shapes: tuple[tuple[int, int], ...]
    gradient: bool

    @property
    def weights(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def arrays(self) -> list[list[int]]:
        """The shape of a patch, and of what each factor in turn makes of it."""
        rows, columns = zip(*self.shapes, strict=True)
        return [[*rows[:done], *columns[done:]] for done in range(len(rows) + 1)]

    @property
    def memory_vectors(self) -> int:
        return 2 + math.ceil(self.weights / 2) + sum(map(math.prod, self.arrays()[1:]))


def trace_sparsity(code: Code, shape: Sparsity) -> None:
    """Each thread that runs it takes shares of the blocks until none is left."""
    shares, blocks = code.argument(SHARES), code.argument(BLOCKS)
    for _ in code.loop(shares):
        share = code.take_ticket(TICKET)
        with code.when(share, "<", shares):
            memory = code.pointer(MEMORY) + share * code.argument(STRIDE)
            memory[0], memory[1] = code.constant(1), code.constant(0)
            for index in code.loop(math.ceil(shape.weights / 2) * shape.gradient):
                memory[2 + index] = code.constant(0)
            first = blocks * share // shares
            for block in code.loop(blocks * (share + 1) // shares - first):
                start = (first + block) * math.prod(shape.arrays()[0])
                _block(code, shape, code.pointer(PATCHES).at(start), memory)


def _block(code: Code, shape: Sparsity, patches: Pointer, memory: Pointer) -> None:
    factors = matrices(code.pointer(WEIGHTS), memory.at(2), shape.shapes)
    sizes, arrays, free = shape.arrays(), [patches], 2 + math.ceil(shape.weights / 2)
    for size in sizes[1:]:
        arrays.append(memory.at(free))
        free += math.prod(size)
    links = list(enumerate(zip(factors, sizes, arrays, arrays[1:], strict=False)))
    for axis, (factor, size, before, after) in links:
        mode_product(code, factor, size, axis, before.__getitem__, after.__setitem__)

    responses, count = arrays[-1], math.prod(sizes[-1])
    nu = code.pointer(WEIGHTS).broadcast(shape.weights)

    def absorb(indices: Sequence[Offset]) -> None:
        parts: list[tuple[Vector, Vector]] = []
        for index in indices:
            response = responses[index]
            term = 1 + nu * response * response
            if shape.gradient:
                responses[index] = response / term  # the caller multiplies by 2ν
            parts.append(term.frexp())
        mantissas, exponents = zip(*parts, strict=True)
        memory[0], carry = (math.prod(mantissas[1:], start=mantissas[0]) * memory[0]).frexp()
        memory[1] += sum(exponents[1:], exponents[0]) + carry

    for group in code.loop(count // 8):
        absorb([group * 8 + step for step in range(8)])
    if count % 8:
        absorb(range(count - count % 8, count))

    for axis, (factor, size, before, after) in reversed(links if shape.gradient else []):
        mode_gradient(code, factor, size, axis, after, before)
        if axis:
            mode_product(code, factor.T, size, axis, after.__getitem__, before.__setitem__)
