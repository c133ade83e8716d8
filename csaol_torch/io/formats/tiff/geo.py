"""What GDAL adds to a TIFF: nodata, and files beside it. A georeference in its tags is copied."""

import os
import secrets
import warnings
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from ...info import ImageInfo

NODATA = 42113
# These take the place of the TIFF's extension, and these follow it.
_REPLACING, _FOLLOWING = (".tfw", ".tifw", ".tiffw", ".wld", ".prj"), (".aux.xml", ".msk")


def sidecars(path: Path) -> dict[str, Path]:
    """By their kind. Files that have been on Windows may be in either case."""
    names = dict.fromkeys([path.suffix, path.suffix.lower(), path.suffix.upper()])
    found: dict[str, Path] = {}
    for kind in (*_REPLACING, *_FOLLOWING):
        starts = [path.stem + suffix for suffix in names] if kind in _FOLLOWING else [path.stem]
        spelled = [path.with_name(start + end) for start in starts for end in (kind, kind.upper())]
        if file := next(filter(os.path.isfile, spelled), None):
            found[kind] = file
    return found


def nodata(page: Any, beside: dict[str, Path]) -> float | None:
    """As the page's type holds it: the text is often a little off the largest float."""
    text = page.tags.valueof(NODATA)
    if ".aux.xml" in beside:
        text = _auxiliary(beside[".aux.xml"]).findtext("PAMRasterBand/NoDataValue", text)
    if not text:
        return None
    value = float(text.replace(",", "."))
    if page.dtype != np.float32 or not np.isfinite(value):
        return value
    largest = float(np.finfo(np.float32).max)
    return float(
        np.float32(np.copysign(largest, value) if abs(value) > 0.99999 * largest else value)
    )


def _auxiliary(file: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(file).getroot()
    except ElementTree.ParseError as error:
        raise ValueError(f"{file.name} beside it is damaged: {error}") from error


def mask(beside: dict[str, Path]) -> np.ndarray | None:
    return tifffile.imread(beside[".msk"], key=0) != 0 if ".msk" in beside else None


def fill_holes_with_nodata(page: Any, value: float | None) -> None:
    """GDAL leaves out tiles that are all nodata. tifffile takes a type's extremes for 0 there."""
    if value is None or page.dtype.kind not in "iuf":
        return
    if page.dtype.kind == "f":
        page.nodata = page.dtype.type(value)
    elif np.isfinite(value):
        limits = np.iinfo(page.dtype)  # the largest of 64 bits have no float of their own
        page.nodata = min(int(value), limits.max) if limits.min <= value <= float(limits.max) else 0


def loses(info: ImageInfo) -> list[str]:
    if "sidecars" not in info.metadata or find_spec("rasterio"):
        return []
    names = " and ".join(path.name for path in info.metadata["sidecars"].values())
    return [f'what {names} holds, which needs: pip install "csaol_torch[geo]"']


def embed(path: Path, info: ImageInfo) -> None:
    """Put what GDAL reads from the source's sidecars into the new file itself.

    GDAL works on copies in memory. It would not find a sidecar in another case, and would only
    print that a write had failed.
    """
    if "sidecars" not in info.metadata or loses(info):
        return
    import rasterio

    beside, folder = info.metadata["sidecars"], secrets.token_hex(6)
    with ExitStack() as stack:

        def copied(file: Path, name: str) -> Any:
            copy = stack.enter_context(rasterio.MemoryFile(dirname=folder, filename=name))
            copy.write(file.read_bytes())
            return copy

        ignored = rasterio.errors.NotGeoreferencedWarning
        stack.enter_context(warnings.catch_warnings(action="ignore", category=ignored))
        stack.enter_context(rasterio.Env(GDAL_PAM_ENABLED=True))
        for kind, file in beside.items():
            copied(file, f"old.tif{kind}" if kind in (*_FOLLOWING, ".prj") else "old.tfw")
        source, result = copied(path, "old.tif"), copied(path, "new.tif")
        with rasterio.open(source.name) as old, rasterio.open(result.name, "r+") as new:
            if not old.crs and ".prj" in beside:
                new.crs = rasterio.CRS.from_wkt(beside[".prj"].read_text("utf-8-sig", "replace"))
            _take_over(old, new)
        path.write_bytes(result.getbuffer())


def _take_over(old: Any, new: Any) -> None:
    if not old.transform.is_identity:
        new.transform = old.transform
    if old.gcps[0]:
        new.gcps = old.gcps
    elif old.crs:
        new.crs = old.crs
    for name in ("scales", "offsets", "units", "descriptions"):
        if getattr(old, name) != getattr(new, name):
            setattr(new, name, getattr(old, name))
