"""TIFF files and stacks, through tifffile."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ..info import ImageInfo

NAME = "tiff"
SUFFIXES = (".tif", ".tiff")
_IMAGEJ_KEYS = ("spacing", "unit", "yunit", "zunit", "finterval", "xorigin", "yorigin", "zorigin")
_GDAL_NODATA = 42113
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_READABLE = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "YCBCR", "SEPARATED", "LINEAR_RAW")


def _series(file: tifffile.TiffFile) -> list[Any]:
    """The file's images; a stack that was written page by page has one for each page."""
    found = [series for series in file.series if not series.keyframe.is_reduced]
    if not found:
        raise ValueError("it holds no image")
    if len({(series.shape, series.dtype) for series in found}) > 1:
        raise ValueError(f"it holds images of different shapes: {[s.shape for s in found[:3]]}")
    return found


def _is_palette(file: tifffile.TiffFile, page: Any) -> bool:
    """ImageJ's palettes only tint measured values, so there the values are the image."""
    return page.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej


def header(path: Path) -> ImageInfo:
    with tifffile.TiffFile(path) as file:
        first, *others = _series(file)
        page, shape, axes, dtype = first.keyframe, tuple(first.shape), first.axes, first.dtype
        if (photometric := PHOTOMETRIC(page.photometric).name) not in _READABLE:
            raise ValueError(f"its colour space {photometric} is not supported; save it as RGB")
        if others:
            shape, axes = (1 + len(others), *shape), "Q" + axes
        if _is_palette(file, page):
            shape, axes, dtype = (*shape, 3), axes + "S", np.uint8
        metadata: dict[str, Any] = {"axes": axes, "photometric": photometric}
        metadata |= _geometry(file, page)
        if (nodata := page.tags.valueof(_GDAL_NODATA)) is not None:
            metadata["nodata"] = float(nodata)
            metadata["options"]["extratags"] = [(_GDAL_NODATA, "s", 0, nodata, True)]
        # The innermost axis of slices, time points or pages is the volume's third axis.
        axes = "".join(letter if letter in "ZYXSC" else "T" for letter in axes)
        stacked = [i for i, letter in enumerate(axes) if letter == "T" and shape[i] > 1]
        if "Z" not in axes and stacked:
            axes = f"{axes[: stacked[-1]]}Z{axes[stacked[-1] + 1 :]}"
        alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA
        dtype = np.dtype(np.uint8 if dtype == np.bool_ else dtype).newbyteorder("=")
        orientation = int(page.tags.valueof("Orientation", 1))
        return ImageInfo(path, "tiff", dtype, shape, axes, alpha, orientation, metadata)


def _geometry(file: tifffile.TiffFile, page: Any) -> dict[str, Any]:
    options: dict[str, Any] = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    described: dict[str, Any] = {}
    if file.imagej_metadata:
        options["imagej"] = True
        described = {key: v for key, v in file.imagej_metadata.items() if key in _IMAGEJ_KEYS}
    elif file.ome_metadata:
        options["ome"] = True
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        described = {k: v for k, v in pixels.items() if k.startswith(("Physical", "TimeIncr"))}
    if page.compression != tifffile.COMPRESSION.NONE:
        options["compression"] = "zlib"
    return {"options": options, "described": described}


def decode(info: ImageInfo) -> np.ndarray:
    with tifffile.TiffFile(info.path) as file:
        found = _series(file)
        page = found[0].keyframe
        _require_whole(file, info)
        array = (
            np.stack([series.asarray() for series in found]) if found[1:] else found[0].asarray()
        )
        if _is_palette(file, page):
            colours = page.colormap.T
            return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[array]
        if page.photometric == PHOTOMETRIC.MINISWHITE and array.dtype.kind in "bu":
            return ~array if array.dtype.kind == "b" else 2**page.bitspersample - 1 - array
        return array


def _require_whole(file: tifffile.TiffFile, info: ImageInfo) -> None:
    """tifffile logs a stack that is cut short and returns the pages that it has."""
    handle, layout = file.filehandle, file.tiff
    handle.seek(file.pages.next_page_offset or 0)
    link = handle.read(layout.offsetsize)
    promised = (file.imagej_metadata or {}).get("images", 1)
    slices = np.prod(
        [n for n, a in zip(info.stored_shape, info.axes, strict=True) if a not in "YXS"]
    )
    if link != bytes(layout.offsetsize) or slices < promised:
        raise ValueError("it is truncated: some of its pages are missing")


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    options = dict(info.metadata.get("options", {}))
    if options.get("imagej") and stored.dtype.name not in ("uint8", "uint16", "int16", "float32"):
        del options["imagej"]
    photometric, planar = "minisblack", None
    if "S" in info.axes:
        samples = info.stored_shape[info.axes.index("S")] - info.has_alpha
        colour = "rgb" if samples >= 3 else photometric
        kept = {"SEPARATED": "separated", "MINISBLACK": photometric}
        photometric = kept.get(info.metadata.get("photometric", ""), colour)
        planar = "contig" if info.axes.endswith("S") else "separate"
        extra = samples - {"rgb": 3, "separated": 4, "minisblack": 1}[photometric]
        options["extrasamples"] = ["unspecified"] * extra + ["unassalpha"] * info.has_alpha or None
    axes = info.metadata.get("axes", info.axes)
    tifffile.imwrite(
        path,
        stored,
        photometric=photometric,
        planarconfig=planar,
        metadata={"axes": axes, **info.metadata.get("described", {})},
        **options,
    )
