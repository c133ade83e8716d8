"""FITS, through astropy. Each science image is a series, and all other units are copied."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from .. import mosaics
from ..info import SPATIAL, ImageInfo

NAME = "fits"
SUFFIXES = (".fits", ".fit", ".fts", ".fits.gz", ".fz")
HOLDS = ("mosaic",)
# Extensions that describe an image's pixels: errors, weights, flags and distortions.
_ANCILLARY = re.compile(
    r"ERR|VAR|STAT|SIG|RMS|UNCERT|NOISE|WHT|WEIGHT|WMAP|DQ|QUAL|MASK|FLAG|BPM|CON$|CTX|AREA"
    r"|^SAMP|^TIME|^EXP|WCSDVARR|D2IMARR|WAVE|PSF"
)
# Capture programs differ in their names for the offsets of a colour mosaic.
_ROW_OFFSETS, _COLUMN_OFFSETS = ("YBAYROFF", "BAYOFFY"), ("XBAYROFF", "BAYOFFX")
_STORAGE = ("BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM")


def _fits() -> Any:
    return needed("astropy.io.fits", "fits", "FITS files")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "(?s).*(truncated|Error validating header)")
        with _fits().open(path, memmap=False, lazy_load_hdus=False) as units:
            yield units


def series(path: Path) -> list[ImageInfo]:
    with _open(path) as units:
        images = [n for n, unit in enumerate(units) if unit.is_image and len(unit.shape) > 1]
        science = [n for n in images if not _ANCILLARY.search(units[n].name)] or images[:1]
        if not science:
            raise ValueError("it holds no image")
        return [_header(path, units, index) for index in science]


def header(path: Path) -> ImageInfo:
    """Of the first science image."""
    return series(path)[0]


def _header(path: Path, units: Any, index: int) -> ImageInfo:
    unit = units[index]
    shape, cards = tuple(unit.shape), unit.header.copy()
    dtype = unit.section[(slice(1),) * len(shape)].dtype.newbyteorder("=")
    long = [axis for axis, size in enumerate(shape[:-2]) if size > 1]
    axes = "".join("Z" if [axis] == long[-1:] else "C" for axis in range(len(shape) - 2))
    kinds = [str(cards.get(f"CTYPE{len(shape) - axis}", "")) for axis in range(len(shape) - 2)]
    named = "".join(
        "C"
        if kind in ("STOKES", "RGB")
        else "T"
        if kind in ("TIME", "UTC")
        else a.replace("C", "P")
        for a, kind in zip(axes, kinds, strict=True)
    )
    return ImageInfo(
        path, NAME, dtype, shape, axes + SPATIAL[1:], metadata={"header": cards, "source": path},
        named=named + "YX", series=index, kept=("the FITS headers and extensions",), guessed=True,
        mosaic=_mosaic(cards if "BAYERPAT" in cards else units[0].header, shape),
    )  # fmt: skip


def _mosaic(cards: Any, shape: tuple[int, ...]) -> str | None:
    """BAYERPAT describes the picture from its top, and BOTTOM-UP files store that row last."""
    letters = str(cards.get("BAYERPAT", "")).strip().upper()
    if letters in ("VALID", "TRUE"):  # the offsets alone tell the pattern
        letters = "RGGB"
    developed = len(shape) == 3 and shape[0] == 3  # the card often outlives the demosaicing
    if developed or not mosaics.is_pattern(letters):
        return None
    rows, columns = (
        next((int(float(cards[name] or 0)) for name in names if name in cards), 0)
        for names in (_ROW_OFFSETS, _COLUMN_OFFSETS)
    )
    letters = mosaics.shifted(letters, rows, columns)
    return mosaics.flipped(letters, 0, shape[-2]) if _is_bottom_up(cards) else letters


def _is_bottom_up(cards: Any) -> bool:
    return str(cards.get("ROWORDER", "")).strip().upper() == "BOTTOM-UP"


def _note_mosaic(cards: Any, info: ImageInfo) -> None:
    """Unless the cards say so already."""
    if not info.mosaic or _mosaic(cards, info.stored_shape) == info.mosaic:
        return
    for name in (*_ROW_OFFSETS, *_COLUMN_OFFSETS):
        cards.remove(name, ignore_missing=True)
    from_top = mosaics.flipped(info.mosaic, 0, info.stored_shape[-2])
    cards["BAYERPAT"] = from_top if _is_bottom_up(cards) else info.mosaic
    cards.setdefault("ROWORDER", "TOP-DOWN")


def decode(info: ImageInfo) -> np.ndarray:
    with _open(info.path) as units:
        return units[info.series].data


def require_fits(info: ImageInfo) -> None:
    _fits()
    if info.dtype.kind == "c" or info.dtype == np.float16:
        raise ValueError(f"FITS cannot hold {info.dtype} values")


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    encode_series(path, [(stored, info)])


def encode_series(path: Path, parts: Sequence[tuple[np.ndarray, ImageInfo]]) -> None:
    fits, source = _fits(), parts[0][1].metadata.get("source")
    if source is None:
        units = [fits.PrimaryHDU(parts[0][0]), *(fits.ImageHDU(each) for each, _ in parts[1:])]
        for unit, (_, info) in zip(units, parts, strict=True):
            _note_mosaic(unit.header, info)
        fits.HDUList(units).writeto(path)
        return
    with fits.open(source, do_not_scale_image_data=True, lazy_load_hdus=False) as units:
        for stored, info in parts:
            cards = info.metadata["header"].copy()
            for name in _STORAGE:
                cards.remove(name, ignore_missing=True)
            _note_mosaic(cards, info)
            cards.add_history("Pixel values written by csaol_torch")
            units[info.series] = (fits.ImageHDU if info.series else fits.PrimaryHDU)(stored, cards)
        checked = "CHECKSUM" in parts[0][1].metadata["header"]
        units.writeto(path, output_verify="silentfix+ignore", checksum=checked)
