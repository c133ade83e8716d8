"""A layer's values and the meaning of its axes, as the work sees them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...io.info import ImageInfo
from ...restore.pipeline.arrangement import Region
from ...restore.pipeline.request import Request


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """One resolution of a layer: anything that can be sliced. `shape` leaves out alpha."""

    array: Any
    shape: tuple[int, ...]

    @property
    def whole(self) -> Region:
        return tuple(slice(0, size) for size in self.shape)

    def read(self, region: Region) -> np.ndarray:
        try:
            return np.asarray(self.array[region])
        except Exception as problem:  # each store and codec has errors of its own
            raise OSError(f"the layer could not be read: {problem}") from problem


@dataclass(frozen=True, eq=False)
class Source:
    """`levels` begins with the finest. `spacing` has the steps in space in µm, if known."""

    levels: Sequence[PyramidLevel]
    axes: str
    spacing: dict[str, float]
    header: ImageInfo | None = None  # of the layer's file
    pages: bool = False  # whether only a guess made slices of them, so that they may be frames

    @property
    def shape(self) -> tuple[int, ...]:
        return self.levels[0].shape

    @property
    def lazy(self) -> bool:
        """Whether the values may be too many to read at once."""
        array = self.levels[0].array
        in_memory = isinstance(array, np.ndarray) and not isinstance(array, np.memmap)
        return len(self.levels) > 1 or not in_memory

    def size(self, letter: str) -> int:
        return math.prod(n for a, n in zip(self.axes, self.shape, strict=True) if a == letter)

    def asked(self, request: Request, level: PyramidLevel) -> Request:
        """The request for one level. The file's pixel size gives way to the panel's."""
        sizes = zip(self.axes, self.shape, level.shape, strict=True)
        binning = {letter: fine / coarse for letter, fine, coarse in sizes}
        header = self.header and replace(self.header, spacing={}, unit="µm", guessed=False)
        return request.but(
            axes=self.axes, guessed=self.pages, spacing=self.spacing, header=header, binning=binning
        )

    def known(self, level: PyramidLevel) -> Tensor | None:
        """False where a picture in memory is transparent."""
        if self.lazy or level.array.shape == level.shape or not level.array[..., 3].any():
            return None
        return torch.from_numpy(level.array[..., 3:] != 0).expand(level.shape)

    def grouped(self, values: np.ndarray, kept: str) -> np.ndarray:
        """As (images, *kept): the axes named in `kept` go last, and the others are folded."""
        last = [self.axes.index(letter) for letter in kept]
        moved = np.moveaxis(values, last, range(-len(last), 0))
        return moved.reshape(-1, *moved.shape[-len(last) :])


def size_of(region: Region) -> int:
    return math.prod(cut.stop - cut.start for cut in region)


def middle_of(
    region: Region, axes: Sequence[int], fits: Callable[[Region], bool], shortest: int
) -> Region:
    """Trim the longest of these axes at both ends, until the region `fits`."""
    cuts = list(region)
    while not fits(tuple(cuts)):
        axis = max(axes, key=lambda axis: cuts[axis].stop - cuts[axis].start)
        start, stop = cuts[axis].start, cuts[axis].stop
        if stop - start <= shortest:
            break
        trimmed = math.ceil((stop - start) / 16)
        cuts[axis] = slice(start + trimmed, stop - trimmed)
    return tuple(cuts)
