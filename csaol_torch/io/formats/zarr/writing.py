"""Make a store like its source, or an OME-Zarr image for what comes from another format."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ...info import ImageInfo
from ...units import LENGTHS
from .pyramid import Region, fill_pyramid, regions
from .reading import library

_ORDER, _EDGES = "PTCSZYX", {"Z": 32, "Y": 256, "X": 256}


def folder_rule(info: ImageInfo) -> str:
    return "replace"


def require_fits(info: ImageInfo) -> None:
    library()


def _is_ome(info: ImageInfo) -> bool:
    """Whether what comes from another format fits OME-Zarr's five axes."""
    letters = info.named.replace("S", "C")
    return len(set(letters)) == len(letters) and "P" not in letters and "Y" in letters


def loses(info: ImageInfo) -> list[str]:
    plain = "source" not in info.metadata and not _is_ome(info)
    return ["the spacing"] * bool(plain and info.spacing)


def order_of(info: ImageInfo) -> list[int]:
    """The planned axes in the order in which the store has them."""
    axes = range(len(info.named))
    if "source" in info.metadata:
        return list(axes)
    return sorted(axes, key=lambda axis: _ORDER.index(info.named[axis]))


def usual_chunks(info: ImageInfo) -> list[int]:
    """What one file holds, along the planned axes: a shard, where there are shards."""
    if source := info.metadata.get("source"):
        old = library().open_array(source / info.metadata["levels"][0], mode="r")
        return list(old.shards or old.chunks)
    return [min(n, _EDGES.get(a, 1)) for a, n in zip(info.named, info.stored_shape, strict=True)]


def create(path: Path, info: ImageInfo, chunks: Sequence[int]) -> Path:
    """Make an empty store, and return the place of its full-size array.

    A sharded source's shards and chunks are kept, whatever `chunks` says.
    """
    order = order_of(info)
    if source := info.metadata.get("source"):
        return _create_like(source, path, info, chunks)
    dims = [info.named[axis].replace("S", "C").lower() for axis in order]
    shape, chunks = ([sizes[axis] for axis in order] for sizes in (info.stored_shape, chunks))
    if _is_ome(info):
        entries = _described(info, dims)
        library().create_group(path, attributes={"ome": entries}, overwrite=True)
        path = path / "0"
    library().create_array(
        path, shape=shape, chunks=chunks, dtype=info.dtype, dimension_names=dims, overwrite=True
    )
    return path


def _described(info: ImageInfo, dims: list[str]) -> dict[str, Any]:
    """The metadata of an OME-Zarr 0.5 image whose only array is "0"."""
    axes = []
    for dim in dims:
        axes.append({"name": dim, "type": {"t": "time", "c": "channel"}.get(dim, "space")})
        unit = "second" if dim == "t" else info.unit and LENGTHS[info.unit][0]
        if unit and dim.upper() in info.spacing:
            axes[-1]["unit"] = unit
    changes = [
        {"type": "scale", "scale": [info.spacing.get(dim.upper(), 1.0) for dim in dims]},
        {"type": "translation", "translation": [0.0] * len(dims)},
    ]
    levels = [{"path": "0", "coordinateTransformations": changes}]
    pyramid = {"name": "image", "axes": axes, "datasets": levels}
    entries: dict[str, Any] = {"version": "0.5", "multiscales": [pyramid]}
    if names := info.metadata.get("channel_names"):
        top = float(np.iinfo(info.dtype).max) if info.dtype.kind in "iu" else 1.0
        window = {"min": 0, "max": top, "start": 0, "end": top}
        entries["omero"] = {
            "channels": [{"label": n, "color": "FFFFFF", "window": window} for n in names]
        }
    return entries


def _create_like(source: Path, path: Path, info: ImageInfo, chunks: Sequence[int]) -> Path:
    """With the source's attributes and levels. Its other members, such as labels, are copied."""
    zarr, levels = library(), info.metadata["levels"]
    if levels != [""]:
        old = zarr.open_group(source, mode="r")
        zarr.create_group(path, zarr_format=old.metadata.zarr_format, attributes=dict(old.attrs))
        for member in source.iterdir():
            if member.is_dir() and member.name not in {level.split("/")[0] for level in levels}:
                shutil.copytree(member, path / member.name)
    for level in levels:
        old = zarr.open_array(source / level, mode="r")
        own = chunks if level == levels[0] and not old.shards else old.chunks
        zarr.create_array(
            path, name=level or None, shape=old.shape, dtype=info.dtype, attributes=dict(old.attrs),
            fill_value=old.fill_value if old.dtype == info.dtype else 0,
            chunks=tuple(own), **_storage_of(old),
        )  # fmt: skip
    return path / levels[0]


def _storage_of(old: Any) -> dict[str, Any]:
    """The arguments that give a new array this one's version, keys, compression and shards.

    Filters are left out: they are made for one type and range, and some of them round.
    """
    options = {"zarr_format": old.metadata.zarr_format, "compressors": old.compressors or None}
    if old.metadata.zarr_format == 2:
        options["chunk_key_encoding"] = {
            "name": "v2",
            "separator": old.metadata.dimension_separator,
        }
    else:
        options["chunk_key_encoding"] = old.metadata.chunk_key_encoding
        options["dimension_names"] = old.metadata.dimension_names
        options["shards"] = old.shards
    return options


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    array = library().open_array(create(path, info, usual_chunks(info)))
    ordered = stored.transpose(order_of(info))

    def write(region: Region) -> None:
        array[region] = ordered[region]

    # Given several files at once, zarr goes on writing them after it has raised one's error.
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, regions(array.shape, array.shards or array.chunks)))
    fill_pyramid(path, info)
