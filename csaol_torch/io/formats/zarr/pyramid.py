"""The smaller levels of an OME-Zarr image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...info import ImageInfo
from .reading import library

Region = tuple[slice, ...]


def regions(shape: Sequence[int], edges: Sequence[int]) -> Iterator[Region]:
    cuts = [
        [slice(start, min(start + edge, size)) for start in range(0, size, edge)]
        for size, edge in zip(shape, edges, strict=True)
    ]
    return itertools.product(*cuts)


def fill_pyramid(path: Path, info: ImageInfo) -> None:
    """Each smaller level as the means of blocks of the one before. A file is written once."""
    levels = [library().open_array(path / name) for name in info.metadata.get("levels", ())]
    scales = info.metadata.get("scales", ())
    for index, (large, small) in enumerate(itertools.pairwise(levels)):
        fine, coarse = scales[index : index + 2]
        declared = np.divide(coarse, fine) if fine and coarse and all(fine) else [0] * large.ndim
        factors = list(map(_factor, large.shape, small.shape, declared))
        for region in regions(small.shape, small.shards or small.chunks):
            values = np.empty([cut.stop - cut.start for cut in region], small.dtype)
            for part in regions(values.shape, small.chunks):
                pairs = zip(region, part, strict=True)
                place = [slice(a.start + b.start, a.start + b.stop) for a, b in pairs]
                means = _means(large, place, factors)
                values[part] = np.rint(means) if small.dtype.kind in "iu" else means
            small[region] = values


def _factor(large: int, small: int, declared: float) -> float:
    """The declared one, or a whole one, if that gives the smaller size; else the sizes' ratio."""
    for factor in (round(declared, 4), round(large / small)):
        if factor >= 1 and small in (math.floor(large / factor), math.ceil(large / factor)):
            return factor
    return large / small


def _means(large: Any, place: Sequence[slice], factors: Sequence[float]) -> np.ndarray:
    """The values of the smaller level at this place."""
    edges = [
        (np.arange(cut.start, cut.stop + 1) * factor + 1e-6).astype(int).clip(max=size)
        for cut, factor, size in zip(place, factors, large.shape, strict=True)
    ]
    block = large[tuple(slice(along[0], along[-1]) for along in edges)]
    block = block.astype(np.result_type(block, np.float64))
    for axis, along in enumerate(edges):
        counts = np.diff(along).reshape(-1, *[1] * (block.ndim - axis - 1))
        block = np.add.reduceat(block, along[:-1] - along[0], axis) / counts
    return block
