"""One block's way from a file into a store. A worker reads and writes the files itself."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ...core.files import writing
from ...core.progress import ProgressCallback, silent, subinterval
from ...io.formats import zarr as stores
from ...io.info import ImageInfo
from ...io.named import Image
from ...io.reading import reading
from ...io.values import band_axes, cast, clipped_to, loses_peaks
from ..pipeline.arrangement import Region
from ..pipeline.plan import Plan
from .blocks import Blocks, Halos
from .journal import Entry, Journal, digest


class PeaksClipped(Exception):
    """The store's integers cannot hold a block's peaks."""


class FileReader:
    """Reads regions of an image in any process, whichever folder that runs in.

    A format that cannot be read piece by piece is held in memory, and travels with this object.
    """

    def __init__(self, image: Image) -> None:
        stored, self.name = image.stored(), image.info.path
        members = tuple(file.absolute() for file in image.info.members)
        self.image = Image(
            dataclasses.replace(image.info, path=self.name.absolute(), members=members)
        )
        self.held = stored if type(stored) is np.ndarray else None
        self.dtype = np.dtype(stored.dtype)

    def read(self, region: Region) -> np.ndarray:
        # A file is opened anew each time, so that the pages of a mapped one are let go.
        stored = self.image.stored() if self.held is None else self.held
        with reading(self.name):
            return np.array(stored[region])


@dataclass(frozen=True, eq=False)
class StoreWork:
    """All that a worker needs. `edges` fit the memory, and `stamp` is that of the input's files.

    If the store's type `may_widen`, a block that does not fit it raises `PeaksClipped`.
    """

    source: FileReader
    blocks: Blocks
    plans: list[Plan]
    halos: Halos
    edges: list[int]
    target: ImageInfo
    array: Path
    journal: Journal
    stamp: str | None
    may_widen: bool

    def _opened(self) -> Any:
        return needed("zarr", "zarr", "Zarr stores").open_array(self.array)

    @functools.cached_property
    def regions(self) -> list[Region]:
        """The blocks. Each is whole chunks, or whole shards, so no two write to one file."""
        array, shape, edges = self._opened(), self.blocks.shape, list(self.edges)
        order = _stored_order(self.source.image, self.target)
        for axis, unit in zip(order, array.shards or array.chunks, strict=True):
            if edges[axis] < shape[axis]:
                edges[axis] = max(unit, edges[axis] // unit * unit)
        return list(stores.regions(shape, edges))

    def is_done(self, block: int) -> bool:
        """Whether it was finished, and the input's files have not changed since."""
        entry = self.journal.entry(block)
        return entry is not None and self.stamp is not None and entry.stamp == self.stamp

    def __call__(self, block: int, on_progress: ProgressCallback = silent) -> bool:
        """Write a block. True if an earlier run had done so, from these very values."""
        parts = self._parts(self.regions[block])
        wides = [self.blocks.widened(part, self.halos) for part in parts]
        if earlier := self.journal.entry(block):
            if earlier.values == digest([digest(self.source.read(wide)) for wide in wides]):
                self.journal.record(block, earlier._replace(stamp=self.stamp))
                return True
            self.journal.forget(block)
        digests, notes, clipped = [], [], 0
        for number, (part, wide) in enumerate(zip(parts, wides, strict=True)):
            values, plan = self.source.read(wide), self.plans[self.blocks.series_at(part)]
            own = subinterval(on_progress, number / len(parts), (number + 1) / len(parts))
            report = self.blocks.restored(values, wide, part, plan, _before_the_end(own))
            fitting, count = self._within_range(report.image)
            notes += self._write(fitting, self.blocks.finer(part)) + report.warnings
            clipped += count
            digests.append(digest(values))
        with writing(self.target.path):
            self.journal.record(block, Entry(self.stamp, digest(digests), notes, clipped))
        return False

    def _parts(self, region: Region) -> list[Region]:
        """A shard may be more than fits the memory, or lie across runs of frames. Then its parts
        are done in turn."""
        cuts = []
        for cut, edge, run in zip(region, self.edges, self.halos.runs, strict=True):
            starts = range(cut.start - cut.start % (run or 1), cut.stop, edge)
            cuts.append([slice(max(a, cut.start), min(a + edge, cut.stop)) for a in starts])
        return list(itertools.product(*cuts))

    def _within_range(self, result: np.ndarray) -> tuple[np.ndarray, int]:
        if self.may_widen and loses_peaks(result, self.target.dtype):
            raise PeaksClipped
        return clipped_to(result, self.target.dtype)

    def _write(self, result: np.ndarray, region: Region) -> list[str]:
        """Returns the warnings, such as that rounding loses contrast."""
        image, bands = self.source.image, band_axes(self.source.image.axes)
        with warnings.catch_warnings(record=True, action="always") as caught:
            stored = cast(result, self.target.dtype, self.target.path, image.info.nodata, bands)
        order = _stored_order(image, self.target)
        left_out = sorted(set(range(stored.ndim)) - set(order))
        stored = stored.transpose([*order, *left_out])
        place = tuple(region[axis] for axis in order)
        with writing(self.target.path):
            self._opened()[place] = stored.reshape(stored.shape[: len(order)])
        return [str(each.message) for each in caught]


def _before_the_end(on_progress: ProgressCallback) -> ProgressCallback:
    """A job that is cancelled as the model finishes would lose a block that only needs writing."""
    return lambda share: on_progress(share) if share < 1 else None


def chunks_for(
    image: Image, target: ImageInfo, edges: Sequence[int], runs: Sequence[int]
) -> list[int]:
    """The store's usual chunks, but none longer than a block, or across two runs of frames."""
    chunks = stores.usual_chunks(target)
    for axis, planned in zip(_stored_order(image, target), stores.order_of(target), strict=True):
        chunks[planned] = min(chunks[planned], edges[axis])
        while runs[axis] < image.shape[axis] and runs[axis] % chunks[planned]:
            chunks[planned] -= 1
    return chunks


def _stored_order(image: Image, target: ImageInfo) -> list[int]:
    """For each axis of the store, the image's. Another format's axes of length 1 are left out."""
    if "source" in target.metadata:
        return list(range(len(image.shape)))
    info, shown = image.info, image.shown
    leading = [a for a in info.order[: -info.spatial_dims] if info.sizes[a] > 1]
    planned = [shown.index(a) for a in (*leading, *info.order[-info.spatial_dims :])]
    return [planned[axis] for axis in stores.order_of(target)]
