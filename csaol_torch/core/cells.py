"""A grid of cells that is fixed to the whole image, so that a block sees the same cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .filling import INTERPOLATIONS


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
            if (before := start % edge) or (start + size) % edge:
                values = F.pad(values, [0, 0] * (-1 - axis) + [before, -(start + size) % edge])
            cells = values.unflatten(axis, (-1, edge))
            values = torch.add(*cells.unbind(axis)) if edge == 2 else cells.sum(axis)
        return values

    def spread(self, values: Tensor) -> Tensor:
        """From a value for each cell to one for each pixel, in lines between the cells' middles."""
        dims = len(self.edges)
        batch, factors = values.reshape(-1, 1, *values.shape[-dims:]), list(map(float, self.edges))
        large = F.interpolate(batch, scale_factor=factors, mode=INTERPOLATIONS[dims])
        large = large.view(*values.shape[:-dims], *large.shape[2:])
        for axis, edge, start, size in self._axes():
            large = large.narrow(axis, start % edge, size)
        return large

    def gathered(self, values: Tensor) -> Tensor:
        """The adjoint of `spread`, for even edges: each pixel counts for the cells around it."""
        for axis, edge, start, size in reversed(self._axes()):
            margins = [start % edge + edge // 2, -(start + size) % edge + edge // 2]
            between = F.pad(values.movedim(axis, -1), margins).unflatten(-1, (-1, edge))
            rise = (torch.arange(edge, dtype=values.dtype, device=values.device) + 0.5) / edge
            earlier, later = (between @ torch.stack([1 - rise, rise], 1)).unbind(-1)
            sums = earlier[..., 1:] + later[..., :-1]
            sums[..., 0] += earlier[..., 0]
            sums[..., -1] += later[..., -1]
            values = sums.movedim(-1, axis)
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
