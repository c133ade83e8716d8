"""Restore Dask arrays. Nothing is computed until the result is, not even the plan."""

import sys
from collections.abc import Sequence
from typing import Any

import dask
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from ...models.tiling import GRID
from ..pipeline.arrangement import Region
from ..pipeline.plan import Plan
from ..pipeline.request import Request
from .blocks import Blocks, Halos, within
from .memory import broadcast_mask


def restore_lazily(array: Any, request: Request, mask: Any) -> Any:
    """A task plans each series, and a task runs each chunk with its neighbours' borders."""
    lazy_mask = dask.is_dask_collection(mask)
    known = None if mask is None or lazy_mask else broadcast_mask(mask, array.shape)
    blocks = Blocks.of(array.shape, array.dtype, request, mask=known)
    request, values = blocks.request, array.astype(blocks.dtype)
    if lazy_mask:
        values = dask.array.where(mask != 0, values, np.nan).astype(blocks.dtype)
    # A plan that needs more than is likely reads it itself.
    likely = blocks.halos([request.likely_halo(array.shape)])
    pairs = zip(likely.widths, array.shape, strict=True)
    halos = [min(-(-n // GRID) * GRID, size) for n, size in pairs]
    chunked = values.rechunk(_chunks(values, blocks, Halos(halos, likely.runs)))
    cut = [axis for axis in blocks.layout.space if chunked.numblocks[axis] > 1]
    depth = {axis: halo * (axis in cut) for axis, halo in enumerate(halos)}
    work = dask.delayed(_Work(values, blocks, chunked.chunks, depth), traverse=False)
    wide = dask.array.overlap.overlap(chunked, depth, "none", allow_rechunk=False)

    def finer(chunks: Any) -> Any:
        pairs = zip(chunks, request.factors(), strict=True)
        return tuple(tuple(size * factor for size in sizes) for sizes, factor in pairs)

    meta, plans = np.empty([0] * array.ndim, blocks.dtype), _plans(values, work, blocks)
    result = dask.array.map_blocks(
        _block, wide, plans, work, chunks=finer(chunked.chunks), meta=meta
    )
    result = result.rechunk(finer(array.chunks))
    if not lazy_mask or request.fills_holes:
        return result
    missing = dask.array.broadcast_to(mask == 0, array.shape)
    for axis, factor in enumerate(request.factors()):
        missing, array = missing.repeat(factor, axis), array.repeat(factor, axis)
    return dask.array.where(missing, array, result).astype(blocks.dtype)


class _Work:
    """What the tasks share. The graph brings them the sample and the likely halos. What else a
    plan reads is not known beforehand, so this holds the array, and computes that on demand."""

    def __init__(self, array: Any, blocks: Blocks, chunks: Any, depth: dict[int, int]) -> None:
        self.array, self.blocks, self.depth = array, blocks, depth
        self.starts = [np.cumsum([0, *sizes]).tolist() for sizes in chunks]

    def read(self, region: Region) -> np.ndarray:
        """In this thread, unless the array's chunks lie on a cluster and must be fetched."""
        part, distributed = self.array[region], sys.modules.get("distributed")
        held = distributed is not None and distributed.futures_of(part)
        return np.asarray(part.compute(scheduler=None if held else "synchronous"))


def _plans(values: Any, work: Any, blocks: Blocks) -> Any:
    """An array with a plan for each series, so that a chunk waits only for its own."""
    shape = [n if axis in blocks.layout.series else 1 for axis, n in enumerate(blocks.shape)]
    tasks = {}
    for place in np.ndindex(*shape):
        number = blocks.series_at(tuple(slice(n, n + 1) for n in place))
        sample = [values[region] for region in blocks.sample(number)]
        tasks[place] = dask.delayed(_plan)(work, number, sample)
    name = f"plans-{work.key}"
    layer: dict[Any, Any] = {(name, *place): task.key for place, task in tasks.items()}
    graph = HighLevelGraph.from_collections(name, layer, list(tasks.values()))
    chunks = tuple((1,) * size for size in shape)
    return dask.array.Array(graph, name, chunks, meta=np.empty([0] * len(shape), object))


def _plan(work: _Work, number: int, sample: Sequence[np.ndarray]) -> np.ndarray:
    regions = work.blocks.sample(number)

    def read(region: Region) -> np.ndarray:
        return sample[regions.index(region)] if region in regions else work.read(region)

    return np.full([1] * len(work.blocks.shape), work.blocks.plan(number, read), object)


def _block(
    values: np.ndarray, plans: np.ndarray, work: _Work, block_id: Sequence[int]
) -> np.ndarray:
    plan: Plan = plans.item()
    pairs = zip(work.starts, block_id, strict=True)
    region = tuple(slice(starts[index], starts[index + 1]) for starts, index in pairs)
    given = work.blocks.widened(region, Halos(list(work.depth.values()), [0] * len(region)))
    wide = work.blocks.widened(region, work.blocks.halos([plan.halo()]))
    suffices = all(
        a.start <= b.start and b.stop <= a.stop for a, b in zip(given, wide, strict=True)
    )
    values = values[within(wide, given)] if suffices else work.read(wide)
    report = work.blocks.restored(values, wide, region, plan)
    report.warn()
    return report.image


def _chunks(values: Any, blocks: Blocks, halos: Halos) -> tuple[Any, ...]:
    """The array's own where they serve: aligned, and several times as long as their halo."""
    chunks = []
    for axis, most in enumerate(blocks.edges(halos)):
        edge, halo = most, halos.widths[axis]
        if axis in blocks.layout.space and not halos.runs[axis]:
            edge = max(min(max(values.chunksize[axis], 4 * halo), most), halo)
            edge = -(-edge // GRID) * GRID if halo else edge
        count, rest = divmod(values.shape[axis], edge)
        sizes = [edge] * count + [rest] * bool(rest)
        if count and 0 < rest < halo and axis in blocks.layout.space:
            sizes[-2:] = [edge + rest]
        chunks.append(tuple(sizes))
    return tuple(chunks)
