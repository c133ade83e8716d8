"""Write a TIFF of the source's kind: OME, ImageJ or plain."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...info import ImageInfo
from . import cfa, geo, ome, tags

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_MOST_BYTES = 2**32 - 2**25  # above this, offsets need BigTIFF


def _kind(info: ImageInfo) -> str:
    """What came from elsewhere becomes OME if it has a spacing or names to keep."""
    metadata, asked = info.metadata, ".ome" in [s.lower() for s in info.path.suffixes]
    types = ("uint8",) if "S" in info.axes else _IMAGEJ_TYPES  # its RGB has 8 bits
    if "imagej" in metadata and info.dtype.name in types and not asked:
        return "imagej"
    wanted = asked or "ome" in metadata or info.spacing or "channel_names" in metadata
    return "ome" if wanted and info.dtype.name in ome.TYPES else "plain"


def require_fits(info: ImageInfo) -> None:
    if ".ome" in info.path.suffixes and _kind(info) != "ome":
        raise ValueError(f"OME-TIFF cannot hold {info.dtype} values; write float32")


def loses(info: ImageInfo) -> list[str]:
    kind, lost = _kind(info), geo.loses(info)
    if kind != "imagej":
        lost += tags.imagej_extras(info.metadata.get("imagej", {}))
    if kind == "plain":
        lost += ["the OME metadata"] * ("ome" in info.metadata) + ["the spacing"] * bool(
            info.spacing
        )
    elif "description" in info.metadata or info.metadata.get("shaped"):
        lost.append("the description")
    return lost


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    encode_series(path, [(stored, info)])


def encode_series(path: Path, parts: Sequence[tuple[np.ndarray, ImageInfo]]) -> None:
    first = parts[0][1]
    kind = _kind(first)
    copied = kind == "ome" and "ome" in first.metadata
    large = sum(stored.nbytes for stored, _ in parts) > _MOST_BYTES and kind != "imagej"
    description = ome.rewritten(parts) if copied else None
    images = []
    with tifffile.TiffWriter(
        path,
        bigtiff=large,
        byteorder="<",
        imagej=kind == "imagej",
        ome=kind == "ome" and not copied,
    ) as file:
        for stored, info in parts:
            options = _options(info)
            if copied:
                file.write(stored, **options, description=description, metadata=None)
                description = None
            elif kind == "ome":
                for image, axes in _as_ome(stored, info):
                    file.write(image, **options, metadata={"axes": axes, **ome.fresh(info)})
                    images.append(info)
            else:
                file.write(stored, **options, **_described(info, kind))
            if (mask := info.metadata.get("mask")) is not None:
                file.write(
                    mask, subfiletype=4, photometric="mask", compression="zlib", metadata=None
                )
    if images:
        tifffile.tiffcomment(path, ome.completed(tifffile.tiffcomment(path) or "", images))
    geo.embed(path, first)


def _letters(info: ImageInfo) -> str:
    return "".join("S" if a == "S" else name for a, name in zip(info.axes, info.named, strict=True))


def _as_ome(stored: np.ndarray, info: ImageInfo) -> Iterator[tuple[np.ndarray, str]]:
    """Each position as an image of its own."""
    letters = _letters(info)
    positions = [axis for axis, letter in enumerate(letters) if letter == "P"]
    stored = np.moveaxis(stored, positions, range(len(positions)))
    for index in np.ndindex(stored.shape[: len(positions)]):
        yield stored[index], letters.replace("P", "")


def _described(info: ImageInfo, kind: str) -> dict[str, Any]:
    metadata = info.metadata
    axes = metadata["axes"] if info.guessed and "axes" in metadata else _letters(info)
    axes = axes if axes.replace("S", "").endswith("YX") else metadata.get("axes", info.axes)
    if kind == "imagej":
        # ImageJ has one order of axes, and calls a stack without a name slices.
        ordered = axes == "".join(letter for letter in "TZCYXS" if letter in axes)
        axes = axes if ordered else metadata["axes"].replace("I", "Z").replace("Q", "Z")
        tinted = info.dtype == np.uint8 and "colormap" in metadata
        table = {"colormap": metadata["colormap"]} if tinted else {}
        return {"metadata": metadata["imagej"] | {"axes": axes}, **table}
    described = (
        {"description": metadata["description"].encode()} if "description" in metadata else {}
    )
    # GDAL shows a description among the image's metadata, so a picture gets none of tifffile's.
    if axes.replace("S", "") == "YX" and not metadata.get("shaped") and metadata.get("tags"):
        return described | {"metadata": None}
    return described | {"metadata": metadata.get("shaped", {}) | {"axes": axes}}


def _options(info: ImageInfo) -> dict[str, Any]:
    metadata, source = info.metadata, info.metadata.get("photometric")
    options = {"resolution": metadata["dpi"]} if "dpi" in metadata else {}
    options |= metadata.get("options", {}) | {"iccprofile": metadata.get("icc_profile")}
    options["extratags"] = list(metadata.get("tags", ()))
    if info.nodata is not None:
        options["extratags"].append((geo.NODATA, "s", 0, f"{info.nodata:.17g}", True))
    if info.mosaic:
        options["extratags"] += cfa.tags(info.mosaic)
    # Unsigned values were inverted as they were read.
    inverted = source == "MINISWHITE" and "the inverted grey scale" in info.kept
    photometric = "miniswhite" if inverted else "minisblack"
    if source == "CFA" and info.mosaic and _kind(info) == "plain":
        photometric = "cfa"
    if "S" in info.axes:
        axis = info.axes.index("S")
        samples = info.stored_shape[axis] - info.has_alpha
        if source == "SEPARATED" or (samples >= 3 and source not in ("MINISBLACK", "MINISWHITE")):
            photometric = "separated" if source == "SEPARATED" else "rgb"
        options["planarconfig"] = "contig" if info.axes.endswith("S") else "separate"
        extra = ["unspecified"] * (samples - {"rgb": 3, "separated": 4}.get(photometric, 1))
        alpha = "assocalpha" if metadata.get("premultiplied") else "unassalpha"
        options["extrasamples"] = extra + [alpha] * info.has_alpha or None
    return options | {"photometric": photometric}
