"""Zarr arrays and OME-Zarr images, through zarr and ngff-zarr."""

import itertools
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..info import ImageInfo
from ..units import LENGTHS, in_one_unit
from .npy import guessed_axes

NAME = "zarr"
SUFFIXES = (".zarr",)
HOLDS = ("axes", "spacing", "channel_names")
_MARKS = ("zarr.json", ".zarray", ".zgroup")
_ORDER, _EDGES = "PTCSZYX", {"Z": 32, "Y": 256, "X": 256}


def _zarr() -> Any:
    return needed("zarr", "zarr", "Zarr stores")


def _ngff() -> Any:
    return needed("ngff_zarr", "zarr", "OME-Zarr stores")


def owns(folder: Path) -> list[Path]:
    marked = any((folder / mark).exists() for mark in _MARKS)
    return list(folder.iterdir()) if marked else []


def folder_rule(info: ImageInfo) -> str:
    return "replace"


def header(path: Path) -> ImageInfo:
    node, steps, kept = _zarr().open(path, mode="r"), {}, []
    metadata: dict[str, Any] = {"source": path.absolute(), "levels": [""]}
    attributes = node.attrs.get("ome", node.attrs)
    if isinstance(node, _zarr().Array):
        array = node
        dims = getattr(node.metadata, "dimension_names", None) or node.attrs.get(
            "_ARRAY_DIMENSIONS"
        )
        kept += ["the Zarr attributes"] * bool(node.attrs)
    elif "multiscales" in attributes:
        levels = [level["path"] for level in attributes["multiscales"][0]["datasets"]]
        array, image = node[levels[0]], _ngff().from_ngff_zarr(str(path)).images[0]
        dims, units, metadata["levels"] = list(image.dims), image.axes_units or {}, levels
        if len(dims) != array.ndim:
            raise ValueError(f"it names {len(dims)} axes, but its array has {array.ndim}")
        steps = {d.upper(): (image.scale[d], units.get(d)) for d in "tzyx" if d in image.scale}
        steps = steps if any(step != (1, None) for step in steps.values()) else {}
        if labels := [c.get("label", "") for c in attributes.get("omero", {}).get("channels", [])]:
            metadata["channel_names"] = labels
        kept.append("the OME metadata")
    else:
        inside = sorted(name for name, _ in node.members())
        raise ValueError(f"it is a group, not one image; give one of its members: {inside[:5]}")
    axes, named = guessed_axes(array.shape, array.dtype)
    letters = {"time": "T", "channel": "C", "band": "C"} | {a.lower(): a for a in "TCZYX"}
    given = "".join(letters.get(str(name).lower(), "P") for name in dims or ())
    if known := "Y" in given and "X" in given:
        named = given
        deep = [a for a in "ZT" if a in named and array.shape[named.index(a)] > 1][:1]
        axes = "".join(a if a in "YX" else "Z" if a in deep else "C" for a in named)
    spacing, unit = in_one_unit(steps)
    dtype = np.dtype(np.uint8 if array.dtype == np.bool_ else array.dtype).newbyteorder("=")
    return ImageInfo(
        path, NAME, dtype, array.shape, axes, metadata=metadata, named=named, spacing=spacing,
        unit=unit, kept=tuple(kept), guessed=not known,
    )  # fmt: skip


def opened(info: ImageInfo) -> Any:
    return _zarr().open_array(info.path / info.metadata["levels"][0], mode="r")


def decode(info: ImageInfo) -> np.ndarray:
    return opened(info)[...]


def require_fits(info: ImageInfo) -> None:
    _zarr()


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
    """Along the planned axes."""
    if source := info.metadata.get("source"):
        return list(_zarr().open_array(source / info.metadata["levels"][0], mode="r").chunks)
    return [min(n, _EDGES.get(a, 1)) for a, n in zip(info.named, info.stored_shape, strict=True)]


def create(path: Path, info: ImageInfo, chunks: Sequence[int]) -> Path:
    """Make an empty store, and return the place of its full-size array."""
    zarr, order = _zarr(), order_of(info)
    if source := info.metadata.get("source"):
        return _create_like(source, path, info, chunks)
    dims = [info.named[axis].replace("S", "C").lower() for axis in order]
    shape, chunks = ([sizes[axis] for axis in order] for sizes in (info.stored_shape, chunks))
    if _is_ome(info):
        path = path / _describe(path, info, dims)
    zarr.create_array(
        path, shape=shape, chunks=chunks, dtype=info.dtype, dimension_names=dims, overwrite=True
    )
    return path


def _describe(path: Path, info: ImageInfo, dims: list[str]) -> str:
    """Write the metadata of an OME-Zarr 0.5 image, and return the name of its array."""
    ngff, unit = _ngff(), info.unit and LENGTHS[info.unit][0]
    scale = {d: info.spacing.get(d.upper(), 1.0) for d in dims if d != "c"}
    units = {d: "second" if d == "t" else unit for d in scale if d.upper() in info.spacing}
    image = ngff.to_ngff_image(
        np.zeros([1] * len(dims), info.dtype),
        dims,
        scale,
        axes_units={d: u for d, u in units.items() if u},
    )
    ngff.to_ngff_zarr(str(path), ngff.to_multiscales(image, []), version="0.5")
    entries = (group := _zarr().open_group(path, use_consolidated=False)).attrs["ome"]
    if names := info.metadata.get("channel_names"):
        top = float(np.iinfo(info.dtype).max) if info.dtype.kind in "iu" else 1.0
        window = {"min": 0, "max": top, "start": 0, "end": top}
        entries["omero"] = {
            "channels": [{"label": n, "color": "FFFFFF", "window": window} for n in names]
        }
    entries["multiscales"][0]["datasets"][0]["path"] = "0"
    del group
    _zarr().create_group(path, attributes={"ome": entries}, overwrite=True)
    return "0"


def _create_like(source: Path, path: Path, info: ImageInfo, chunks: Sequence[int]) -> Path:
    """With the source's attributes and levels. Its other members, such as labels, are copied."""
    zarr, levels = _zarr(), info.metadata["levels"]
    if levels != [""]:
        old = zarr.open_group(source, mode="r")
        zarr.create_group(path, zarr_format=old.metadata.zarr_format, attributes=dict(old.attrs))
        for member in source.iterdir():
            if member.is_dir() and member.name not in {level.split("/")[0] for level in levels}:
                shutil.copytree(member, path / member.name)
    for level in levels:
        old = zarr.open_array(source / level, mode="r")
        options = {"dimension_names": getattr(old.metadata, "dimension_names", None)}
        if old.metadata.zarr_format == 2:
            options["chunk_key_encoding"] = {
                "name": "v2",
                "separator": old.metadata.dimension_separator,
            }
        zarr.create_array(
            path, name=level or None, shape=old.shape, dtype=info.dtype,
            chunks=[min(pair) for pair in zip(chunks, old.shape, strict=True)],
            fill_value=old.fill_value if old.dtype == info.dtype else 0,
            attributes=dict(old.attrs), zarr_format=old.metadata.zarr_format, **options,
        )  # fmt: skip
    return path / levels[0]


def regions(shape: Sequence[int], edges: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    cuts = [
        [slice(start, min(start + edge, size)) for start in range(0, size, edge)]
        for size, edge in zip(shape, edges, strict=True)
    ]
    return itertools.product(*cuts)


def fill_pyramid(path: Path, info: ImageInfo) -> None:
    """Each smaller level as the means of blocks of the one before, a chunk at a time."""
    levels = [_zarr().open_array(path / name) for name in info.metadata.get("levels", ())]
    for large, small in itertools.pairwise(levels):
        ratios = [a / b for a, b in zip(large.shape, small.shape, strict=True)]
        for region in regions(small.shape, small.chunks):
            edges = []
            for cut, ratio, size, short in zip(
                region, ratios, large.shape, small.shape, strict=True
            ):
                whole = round(ratio)
                step = whole if short in (size // whole, math.ceil(size / whole)) else ratio
                edges.append((np.arange(cut.start, cut.stop + 1) * step).astype(int).clip(max=size))
            block = large[tuple(slice(e[0], e[-1]) for e in edges)].astype(np.float64)
            for axis, e in enumerate(edges):
                counts = np.diff(e).reshape(-1, *[1] * (block.ndim - axis - 1))
                block = np.add.reduceat(block, e[:-1] - e[0], axis) / counts
            small[region] = np.rint(block) if info.dtype.kind in "iu" else block


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    array = _zarr().open_array(create(path, info, usual_chunks(info)))
    array[...] = stored.transpose(order_of(info))
    fill_pyramid(path, info)
