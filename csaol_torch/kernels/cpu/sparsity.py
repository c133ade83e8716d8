"""The data term Σ log(1 + ν·α²) and its gradient, as a traced routine with one patch in each lane.

It takes no logarithm. It multiplies the mantissas of the terms and adds their exponents, which
cannot overflow, and leaves one logarithm for each lane to the caller.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .products import matrices, mode_gradient, mode_product
from .simd import Code, Machine
from .symbols import Offset, Pointer, Vector


class Arguments(NamedTuple):
    """Without a `batch`, the one that `patches` already holds is used again."""

    point: Any
    nu: Any
    batch: Any
    size: Any
    patches: Any
    memory: Any


class Sparsity(NamedTuple):
    """Everything that is fixed when the routine is compiled.

    Each share has memory of its own: a vector of mantissas, one of exponents, a register of partial
    sums for each weight, the weights in float32, and scratch.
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

    def memory_vectors(self, machine: Machine) -> int:
        weights = math.ceil(self.weights / 2) + math.ceil(self.weights / machine.block)
        return 2 + weights + sum(map(math.prod, self.arrays()[1:]))


def trace(code: Code, shape: Sparsity) -> None:
    given, block, taps = code.arguments(Arguments), code.machine.block, math.prod(shape.arrays()[0])
    point, nu = code.pointer(given.point, 1, 8), code.pointer(given.nu, block, 8).broadcast()
    for share in code.shares():
        memory = code.pointer(given.memory).at(share * shape.memory_vectors(code.machine))
        memory[0], memory[1], weights = 1, 0, memory.at(2 + math.ceil(shape.weights / 2))
        for index in code.loop(math.ceil(shape.weights / 2) * shape.gradient):
            memory[2 + index] = 0
        for offset, width in code.runs(shape.weights):
            (weights + offset).wide(width)[0] = (point + offset).wide(width)[0].sized(4)
        for index in code.portion(share, (given.size + (block - 1)) // block):
            patches = code.pointer(given.patches).at(index * taps)
            # One patch in each lane. The spare lanes stay zero, and add nothing to the cost.
            count = (given.batch > 0).choose((given.size - index * block).at_most(block), 0)
            for lane in code.loop(count):
                patch = code.pointer(given.batch, 1) + (index * block + lane) * taps
                for first, width in code.runs(taps, 8, 1):
                    for tap in range(width):
                        (patches.at(first + tap) + lane).wide(1)[0] = patch[first + tap]
            _block(code, shape, patches, memory, weights, nu.sized(4))


def _block(
    code: Code, shape: Sparsity, patches: Pointer, memory: Pointer, weights: Pointer, nu: Vector
) -> None:
    factors = matrices(weights, memory.at(2), shape.shapes)
    sizes, arrays = shape.arrays(), [patches]
    free = math.ceil(shape.weights / code.machine.block)
    for size in sizes[1:]:
        arrays.append(weights.at(free))
        free += math.prod(size)
    links = list(enumerate(zip(factors, sizes, arrays, arrays[1:], strict=False)))
    for axis, (factor, size, before, after) in links:
        mode_product(code, factor, size, axis, before.__getitem__, after.__setitem__)

    responses, count = arrays[-1], math.prod(sizes[-1])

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
