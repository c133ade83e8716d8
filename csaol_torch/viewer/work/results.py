"""What the work hands back to become layers: arrays, or blocks that are computed when viewed."""

import functools
import itertools
import math
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array
import numpy as np

from ...core.progress import ProgressCallback
from ...restore.pipeline.arrangement import Region
from .sources import PyramidLevel

Index = tuple[int, ...]

_KEPT_BYTES = 2**30  # of each level


class View(NamedTuple):
    """What the viewer shows: a `region` of the finest level, along the `displayed` axes.

    `drawn` has the level and the region of all that napari reads to draw it.
    """

    region: Region
    displayed: tuple[int, ...]
    drawn: tuple[tuple[int, Region], ...]


class Lazy:
    """A result for one `level`, in blocks with these `edges`. The latest are kept."""

    def __init__(
        self, level: PyramidLevel, edges: Sequence[int], compute: Callable[[Region], np.ndarray]
    ) -> None:
        self.level, self.edges, self.compute = level, tuple(edges), compute
        self.dtype = np.result_type(level.array.dtype, np.float32)
        kept = max(1, _KEPT_BYTES // (math.prod(edges) * self.dtype.itemsize))
        self.block = functools.lru_cache(kept)(self._computed)
        self._one_at_a_time = threading.Lock()  # a block uses every core by itself

    def _region(self, index: Index) -> Region:
        sides = zip(index, self.edges, self.level.shape, strict=True)
        return tuple(slice(n * edge, min(size, (n + 1) * edge)) for n, edge, size in sides)

    def _computed(self, index: Index) -> np.ndarray:
        with self._one_at_a_time:
            return np.array(self.compute(self._region(index)), self.dtype)

    def _removed(self, index: Index) -> np.ndarray:
        return self.level.read(self._region(index)) - self.block(index)

    def indices(self, region: Region) -> list[Index]:
        """The blocks that a region touches."""
        pairs = zip(region, self.edges, strict=True)
        spans = (range(cut.start // edge, math.ceil(cut.stop / edge)) for cut, edge in pairs)
        return list(itertools.product(*spans))

    def result(self) -> Any:
        return self._array(self.block)

    def residual(self) -> Any:
        return self._array(self._removed)

    def _array(self, block: Callable[[Index], np.ndarray]) -> Any:
        chunks = dask.array.core.normalize_chunks(self.edges, self.level.shape)
        meta = np.empty([0] * len(chunks), self.dtype)
        return dask.array.map_blocks(_Task(block), chunks=chunks, dtype=self.dtype, meta=meta)


class _Task:
    """Has a name of its own, so that Dask does not hash the data behind it."""

    def __init__(self, block: Callable[[Index], np.ndarray]) -> None:
        self.block, self.token = block, uuid.uuid4().hex

    def __call__(self, block_id: Index) -> np.ndarray:
        return self.block(tuple(map(int, block_id)))

    def __dask_tokenize__(self) -> str:
        return self.token


def prepare(levels: Sequence[Lazy], view: View, on_progress: ProgressCallback) -> None:
    """Compute what napari will ask for first, which it would do on the interface's thread."""
    wanted = [(levels[n], index) for n, region in view.drawn for index in levels[n].indices(region)]
    for done, (level, index) in enumerate(wanted, 1):
        level.block(index)
        on_progress(done / len(wanted))
