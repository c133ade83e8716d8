"""C4 rotation equivariance: matrices that commute with a rotation by 90°, in block-diagonal form.

A rotation permutes a dense stage's taps, and its filters, in cycles of four. Of a cycle's values
take the sum, the alternating sum, and the two differences of opposites: a Fourier transform of
length four. A matrix that commutes with the rotation never mixes one of these three parts with
another, so its product takes 6 multiply-adds in place of 16.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .constants import constant

ROTATIONS = 4
Place = tuple[int, int, int]
"""A tap's plane, row and column."""
Cycle = tuple[tuple[int, int], ...]
"""The index and the sign of an entry, and of each of its rotations until it comes back."""

# The parts that a cycle of each length has. A rotation keeps a picture's middle tap in place, and
# swaps the middle taps of the vector field.
_PARTS = {4: (0, 1, 2, 3), 2: (2, 3), 1: (0,)}


class Cycles(NamedTuple):
    """An axis of a matrix, as a rotation permutes it."""

    cycles: tuple[Cycle, ...]

    @property
    def size(self) -> int:
        return sum(map(len, self.cycles))

    def slots(self) -> list[list[int]]:
        """Where each cycle's `split` lies: first all sums, then all alternating sums, and so on."""
        order = sorted(
            (part, n) for n, cycle in enumerate(self.cycles) for part in _PARTS[len(cycle)]
        )
        return [
            [order.index((part, n)) for part in _PARTS[len(cycle)]]
            for n, cycle in enumerate(self.cycles)
        ]

    def block_sizes(self) -> list[int]:
        """The two kinds of difference share the last block."""
        parts = [part for cycle in self.cycles for part in _PARTS[len(cycle)]]
        return [parts.count(0), parts.count(1), parts.count(2) + parts.count(3)]


def rotated(place: Place, planes: int, taps: int) -> tuple[Place, int]:
    """Where a 90° rotation takes a tap, and with which sign. The last two planes are a vector."""
    (plane, row, column), first, second = place, planes - 2, planes - 1
    plane, sign = {first: (second, 1), second: (first, -1)}.get(plane, (plane, 1))
    return (plane, column, taps - 1 - row), sign


def of_taps(places: Sequence[Place], planes: int, taps: int) -> Cycles:
    cycles, left = [], dict.fromkeys(places)
    while left:
        cycle, place, sign = [], next(iter(left)), 1
        while place in left:
            del left[place]
            cycle.append((places.index(place), sign))
            place, flip = rotated(place, planes, taps)
            sign *= flip
        cycles.append(tuple(cycle))
    return Cycles(tuple(cycles))


def of_filters(count: int) -> Cycles:
    """A bank holds the learned filters, then their first rotations, and so on."""
    learned = count // ROTATIONS
    return Cycles(tuple(tuple((n, 1) for n in range(at, count, learned)) for at in range(learned)))


def split(values: Sequence[Any]) -> list[Any]:
    """The parts of one cycle's values, which are tensors or a traced routine's vectors."""
    if len(values) < ROTATIONS:
        return list(values)
    a, b, c, d = values
    even, odd = a + c, b + d
    return [even + odd, even - odd, a - c, b - d]


def joined(parts: Sequence[Any]) -> list[Any]:
    """The transpose of `split`."""
    if len(parts) < ROTATIONS:
        return list(parts)
    total, alternating, first, second = parts
    even, odd = total + alternating, total - alternating
    return [even + first, odd + second, even - first, odd - second]


def block_shapes(rows: Cycles, columns: Cycles) -> list[tuple[int, int]]:
    return list(zip(rows.block_sizes(), columns.block_sizes(), strict=True))


def as_blocks(matrices: Tensor, rows: Cycles, columns: Cycles) -> Tensor:
    """For M = splitᵀ·D·split, the flat blocks of D. Leading axes are a batch."""
    left, right = (constant(_dual_basis, axis, like=matrices) for axis in (rows, columns))
    inside = constant(_inside_blocks, rows, columns, like=matrices)
    with torch.autocast(matrices.device.type, enabled=False):
        return (left @ matrices @ right.T).flatten(-2).index_select(-1, inside)


def from_blocks(blocks: Sequence[Tensor], rows: Cycles, columns: Cycles) -> Tensor:
    """The way back from `as_blocks`, for one matrix."""
    left, right = (constant(_basis, axis, like=blocks[0]) for axis in (rows, columns))
    return left.T @ torch.block_diag(*blocks) @ right


def _basis(axis: Cycles) -> Tensor:
    units = torch.eye(axis.size, dtype=torch.float64, device="cpu")
    rows: dict[int, Tensor] = {}
    for cycle, slots in zip(axis.cycles, axis.slots(), strict=True):
        rows |= dict(zip(slots, split([sign * units[n] for n, sign in cycle]), strict=True))
    return torch.stack([rows[slot] for slot in range(axis.size)])


def _dual_basis(axis: Cycles) -> Tensor:
    basis = _basis(axis)
    return basis / basis.square().sum(1, keepdim=True)


def _inside_blocks(rows: Cycles, columns: Cycles) -> Tensor:
    row_blocks, column_blocks = (
        [block for block, size in enumerate(axis.block_sizes()) for _ in range(size)]
        for axis in (rows, columns)
    )
    same = [row == column for row in row_blocks for column in column_blocks]
    return torch.tensor([n for n, inside in enumerate(same) if inside], device="cpu")
