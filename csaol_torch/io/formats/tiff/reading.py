"""A TIFF's series, their headers and their values."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ...info import ImageInfo
from . import cfa, damage, geo, tags

_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREY = ("MINISBLACK", "MINISWHITE", "CFA")
_COLOUR = ("RGB", "YCBCR", "PALETTE", "LINEAR_RAW")
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


@contextmanager
def _open(path: Path) -> Iterator[tifffile.TiffFile]:
    """tifffile logs damage and goes on with zeros. Here it is an error, so the log is left out."""

    def hidden(record: logging.LogRecord) -> bool:
        return False

    (logger := logging.getLogger("tifffile")).addFilter(hidden)
    try:
        with tifffile.TiffFile(path) as file:
            damage.require_description(file)
            yield file
    finally:
        logger.removeFilter(hidden)


def _images(file: tifffile.TiffFile) -> list[Any]:
    """A stack that was written page by page has one for each page."""
    found = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    if not found:
        raise ValueError("it holds no image")
    return found


def _alike(found: list[Any]) -> bool:
    return len({(each.shape, each.dtype) for each in found}) == 1


def header(path: Path) -> ImageInfo:
    """With several series, of them all as one stack."""
    with _open(path) as file:
        if not _alike(found := _images(file)):
            shapes = [each.shape for each in found[:3]]
            raise ValueError(f"it holds images of different shapes, {shapes}; see open_series")
        return _header(path, file, found, None)


def series(path: Path) -> list[ImageInfo]:
    with _open(path) as file:
        found = _images(file)
        if _alike(found) and (len(found) == 1 or _are_pages(file, found)):
            return [_header(path, file, found, None)]
        return [_header(path, file, [each], index) for index, each in enumerate(found)]


def _are_pages(file: tifffile.TiffFile, found: list[Any]) -> bool:
    return found[0].axes == "YX" and not file.is_ome


def _palette(file: tifffile.TiffFile, page: Any) -> np.ndarray | None:
    """(entries, 1 or 3). ImageJ's and OME's palettes only tint measured values."""
    if page.photometric != PHOTOMETRIC.PALETTE or file.is_imagej or file.is_ome or file.is_lsm:
        return None
    colours = page.colormap.T
    colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    return colours[:, :1] if (colours == colours[:, :1]).all() else colours


def _header(path: Path, file: tifffile.TiffFile, found: list[Any], index: int | None) -> ImageInfo:
    first = found[0]
    page, shape, axes, dtype = first.keyframe, tuple(first.shape), first.axes, first.dtype
    if (photometric := PHOTOMETRIC(page.photometric).name) not in (*_GREY, *_COLOUR, "SEPARATED"):
        raise ValueError(f"its colour space {photometric} is not supported; save it as RGB")
    metadata: dict[str, Any] = {"photometric": photometric}
    if len(found) > 1:
        pages = _are_pages(file, found)
        shape, axes = (len(found), *shape), ("Q" if pages else "P") + axes
    if (palette := _palette(file, page)) is not None:
        dtype = np.uint8
        shape, axes = ((*shape, 3), axes + "S") if palette.shape[1] == 3 else (shape, axes)
    if (table := cfa.light_table(page)) is not None:
        dtype = table.dtype
    colour = photometric in _COLOUR and (palette is None or palette.shape[1] > 1)
    alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA
    metadata["premultiplied"] = alpha and page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA
    metadata["axes"] = axes
    described = tags.described(file, found)
    described["metadata"] |= metadata
    return ImageInfo(
        path, "tiff", np.dtype(np.uint8 if dtype == np.bool_ else dtype).newbyteorder("="), shape,
        _folded(axes, shape), alpha,
        named=_named(axes, shape, colour), series=index, guessed=bool({"Q", "I"} & set(axes)),
        **described,
    )  # fmt: skip


def _folded(axes: str, shape: tuple[int, ...]) -> str:
    """For `read_image`: the innermost axis of slices, time points or pages is the third axis."""
    axes = "".join(letter if letter in "ZYXSC" else "T" for letter in axes)
    stacked = [i for i, letter in enumerate(axes) if letter == "T" and shape[i] > 1]
    if "Z" in axes or not stacked:
        return axes
    return f"{axes[: stacked[-1]]}Z{axes[stacked[-1] + 1 :]}"


def _named(axes: str, shape: tuple[int, ...], colour: bool) -> str:
    """Pages without a name are slices, or frames if they are in colour."""
    known = {"S": "S" if colour else "C", "E": "C"} | {letter: letter for letter in "TZCYX"}
    named = [known.get(letter, "P") for letter in axes]
    pages = [i for i, letter in enumerate(axes) if letter in "QI" and shape[i] > 1]
    if pages and (stack := "T" if colour else "Z") not in named:
        named[pages[-1]] = stack
    return "".join(named)


def _chosen(file: tifffile.TiffFile, info: ImageInfo) -> list[Any]:
    found = _images(file) if info.series is None else [_images(file)[info.series]]
    damage.require_pixels(file, found, info)
    for each in found:
        geo.fill_holes_with_nodata(each.keyframe, info.nodata)
    return found


def decode(info: ImageInfo) -> np.ndarray:
    with _open(info.path) as file:
        found = _chosen(file, info)
        page = found[0].keyframe
        array = np.stack([each.asarray() for each in found]) if found[1:] else found[0].asarray()
        if (palette := _palette(file, page)) is not None:
            return palette[array.astype(np.uint8) if array.dtype == np.bool_ else array]
        if (table := cfa.light_table(page)) is not None:
            return table.take(array, mode="clip")
        if page.photometric == PHOTOMETRIC.MINISWHITE and array.dtype.kind in "bu":
            return ~array if array.dtype.kind == "b" else 2**page.bitspersample - 1 - array
        # A JPEG decoder converts the colours of interleaved samples by itself.
        converted = page.compression in _JPEGS and page.planarconfig == 1
        if page.photometric == PHOTOMETRIC.YCBCR and not converted:
            return _as_rgb(array, page, info.axes.index("S"))
        return array


def opened(info: ImageInfo) -> np.ndarray | None:
    """A memory map, if the values lie in the file as they are."""
    with _open(info.path) as file:
        first, *others = _chosen(file, info)
        if others or first.dataoffset is None or len(info.members) > 1:
            return None
        plain = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.CFA
        if first.keyframe.photometric not in plain or cfa.light_table(first.keyframe) is not None:
            return None
        dtype = first.dtype.newbyteorder(file.byteorder)
        return np.memmap(info.path, dtype, "r", first.dataoffset, first.shape)


def _as_rgb(array: np.ndarray, page: Any, axis: int) -> np.ndarray:
    def fractions(name: str, default: list[float]) -> np.ndarray:
        pairs = page.tags.valueof(name)
        return np.array(default) if pairs is None else np.divide(pairs[::2], pairs[1::2])

    top, half = 2**page.bitspersample - 1, 2 ** (page.bitspersample - 1)
    red, green, blue = fractions("YCbCrCoefficients", [0.299, 0.587, 0.114])
    black, white = fractions("ReferenceBlackWhite", [0, top, *[half, top] * 2]).reshape(3, 2).T
    samples = np.moveaxis(array, axis, -1)
    y, cb, cr = np.moveaxis(
        (samples[..., :3] - black) * [top, half - 1, half - 1] / (white - black), -1, 0
    )
    r, b = y + cr * (2 - 2 * red), y + cb * (2 - 2 * blue)
    samples[..., :3] = np.rint(np.stack([r, (y - red * r - blue * b) / green, b], -1)).clip(0, top)
    return array
