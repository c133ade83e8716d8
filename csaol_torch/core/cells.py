"""A grid of cells that is fixed to the whole image, so that a block sees the same cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Cells:
    """Cells of `edges` pixels, over the last axes of a piece of these `sizes` at `origin`."""

    edges: Sequence[int]
    origin: Sequence[int]
    sizes: Sequence[int]

    @staticmethod
    def reach(edges: Sequence[int]) -> tuple[int, ...]:
        """How far away a value can change what is spread to a pixel."""
        return tuple(edge * 3 // 2 if edge > 1 else 0 for edge in edges)

    def sums(self, values: Tensor) -> Tensor:
        """Over each cell. Those at the ends may be cut short."""
        for axis, edge, start, size in self._axes():
            head = min(size, -start % edge)
            whole = (size - head) // edge * edge
            first, middle, last = values.split([head, whole, size - head - whole], axis)
            parts = [middle.unflatten(axis, (whole // edge, edge)).sum(axis)]
            parts = [first.sum(axis, keepdim=True)] * (head > 0) + parts
            parts += [last.sum(axis, keepdim=True)] * (head + whole < size)
            values = torch.cat(parts, axis) if len(parts) > 1 else parts[0]
        return values

    def spread(self, values: Tensor) -> Tensor:
        """From a value for each cell to one for each pixel, in lines between the cells' middles."""
        for axis, edge, start, size in reversed(self._axes()):
            pixels = torch.arange(size, dtype=torch.float64, device="cpu") + start % edge
            places = ((pixels + 0.5) / edge - 0.5).clamp(0, values.shape[axis] - 1)
            below, above = (
                values.index_select(axis, cell.long().to(values.device))
                for cell in (places.floor(), places.ceil())
            )
            values = below.lerp_(above, places.frac().to(values).view(-1, *[1] * (-1 - axis)))
        return values

    def repeated(self, values: Tensor) -> Tensor:
        """Each cell's value at all of its pixels."""
        for axis, edge, start, size in self._axes():
            values = values.repeat_interleave(edge, axis).narrow(axis, start % edge, size)
        return values

    def _axes(self) -> list[tuple[int, int, int, int]]:
        axes = range(-len(self.edges), 0)
        found = zip(axes, self.edges, self.origin, self.sizes, strict=True)
        return [(axis, edge, start, size) for axis, edge, start, size in found if edge > 1]
