"""`denoise` for Dask arrays. Nothing is computed until the result is, not even the noise's fit."""

import warnings
from collections.abc import Sequence
from typing import Any

import dask
import dask.array
import numpy as np

from ...noise.model import NoiseWarning
from ..denoising.plans import Plan, broadcast_mask
from .blocks import Blocks


def denoise_lazily(noisy: Any, blocks: Blocks, mask: Any) -> Any:
    values = noisy.astype(dtype := np.result_type(noisy.dtype, np.float32))
    if mask is not None:
        if not dask.is_dask_collection(mask):
            broadcast_mask(mask, noisy.shape)
            mask = np.asarray(mask)
        values = dask.array.where(mask != 0, values, np.nan).astype(dtype)
    plans = dask.delayed(list)(
        [
            dask.delayed(_plan)(
                blocks, n, [values[cut] for cut in blocks.layout.sample(noisy.shape, n)]
            )
            for n in blocks.series
        ]
    )
    halos, grain = blocks.halos()
    halos = [halo if halo < size else size for halo, size in zip(halos, noisy.shape, strict=True)]
    values = values.rechunk(_chunks(values, blocks, halos, grain))
    depth = {axis: halo * (values.numblocks[axis] > 1) for axis, halo in enumerate(halos)}
    starts = [np.cumsum([0, *sizes]).tolist() for sizes in values.chunks]
    wide = dask.array.overlap.overlap(values, depth, "none", allow_rechunk=False)
    result = wide.map_blocks(_block, plans, blocks=blocks, starts=starts, meta=np.empty(0, dtype))
    result = dask.array.overlap.trim_internal(result, depth, "none").rechunk(noisy.chunks)
    return result if mask is None else dask.array.where(mask != 0, result, noisy).astype(dtype)


def _chunks(values: Any, blocks: Blocks, halos: Sequence[int], grain: int) -> tuple[Any, ...]:
    """The array's own where they serve: aligned, and several times as long as their halo."""
    chunks = []
    for axis, (size, own, most) in enumerate(
        zip(values.shape, values.chunksize, blocks.edges(halos), strict=True)
    ):
        if axis not in blocks.layout.space:
            edge = most
        else:
            edge = -(-max(min(max(own, 4 * halos[axis]), most), halos[axis]) // grain) * grain
        count, rest = divmod(size, edge)
        sizes = [edge] * count + [rest] * bool(rest)
        if count and 0 < rest < halos[axis]:
            sizes[-2:] = [edge + rest]
        chunks.append(tuple(sizes))
    return tuple(chunks)


def _plan(blocks: Blocks, series: int, parts: Sequence[np.ndarray]) -> Plan:
    plan = blocks.plan(series, parts)
    for doubt in getattr(plan.noise, "doubts", ()):
        warnings.warn(f"the noise fit is doubtful: {doubt}", NoiseWarning, stacklevel=1)
    return plan


def _block(
    values: np.ndarray,
    plans: Sequence[Plan],
    *,
    blocks: Blocks,
    starts: Sequence[Sequence[int]],
    block_id: Sequence[int],
) -> np.ndarray:
    origin = [each[index] for each, index in zip(starts, block_id, strict=True)]
    return blocks.denoised(values, origin, plans, judge=False)[0]
