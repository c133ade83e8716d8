"""FITS, through astropy. Each science image is a series, and all other units are copied."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from .. import mosaics
from ..info import SPATIAL, ImageInfo
from ..names import is_science

NAME = "fits"
SUFFIXES = (".fits", ".fit", ".fts", ".fits.gz", ".fz")
HOLDS = ("mosaic",)
# Capture programs differ in their names for the offsets of a colour mosaic.
_ROW_OFFSETS, _COLUMN_OFFSETS = ("YBAYROFF", "BAYOFFY"), ("XBAYROFF", "BAYOFFX")
_AXES = {"STOKES": "C", "RGB": "C", "TIME": "T", "UTC": "T"}  # by CTYPE
_STORAGE = ("BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM")
# The units that are copied are neither scaled nor compressed anew.
_AS_STORED = {"do_not_scale_image_data": True, "disable_image_compression": True}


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
        science = [n for n in images if is_science(units[n].name)]
        science = science or [n for n in images if units[n].name == units[images[0]].name]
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
    named = "".join(map(_AXES.get, kinds, axes.replace("C", "P")))
    compressed = isinstance(unit, _fits().CompImageHDU)
    metadata = {"header": cards, "source": path, "compressed": compressed}
    return ImageInfo(
        path, NAME, dtype, shape, axes + SPATIAL[1:], metadata=metadata,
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
    fits, first = _fits(), parts[0][1]
    source, packed = first.metadata.get("source"), _is_packed(first.path)
    with fits.open(source, **_AS_STORED) if source else fits.HDUList() as old:
        units = dict(enumerate(old))
        for number, (stored, info) in enumerate(parts):
            index = info.series if source and info.series is not None else number
            # A .fz that is written as .fits is unpacked; other compressed units stay so.
            stays_compressed = source and info.metadata["compressed"] and not _is_packed(source)
            if packed or stays_compressed:
                units[index] = _compressed(stored, _cards_for(info))
            else:
                units[index] = (fits.ImageHDU if index else fits.PrimaryHDU)(
                    stored, _cards_for(info)
                )
        empty = [] if isinstance(units[0], fits.PrimaryHDU) else [fits.PrimaryHDU()]
        checked = "CHECKSUM" in first.metadata.get("header", ())
        new = fits.HDUList([*empty, *units.values()])
        new.writeto(path, output_verify="silentfix+ignore", checksum=checked)


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".fz"


def _cards_for(info: ImageInfo) -> Any:
    cards = _fits().Header(info.metadata.get("header", ()), copy=True)
    for name in _STORAGE:
        cards.remove(name, ignore_missing=True)
    _note_mosaic(cards, info)
    cards.add_history("Pixel values written by csaol_torch")
    return cards


def _compressed(stored: np.ndarray, cards: Any) -> Any:
    """Without loss: by default, floats would be rounded to a fraction of their noise."""
    method = "RICE_1" if stored.dtype.kind in "iu" and stored.itemsize < 8 else "GZIP_2"
    return _fits().CompImageHDU(stored, cards, compression_type=method, quantize_level=0)
