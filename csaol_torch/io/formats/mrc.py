"""MRC maps, tomograms and stacks, through mrcfile."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..info import SPATIAL, ImageInfo
from ..units import LENGTHS, in_one_unit

NAME = "mrc"
SUFFIXES = (".mrc", ".mrcs", ".map", ".rec", ".st", ".ali")
HOLDS = ("spacing",)
_TYPES = ("int8", "uint8", "int16", "uint16", "float16", "float32", "complex64")
# These follow from the new values.
_DERIVED = ("mode", "dmin", "dmax", "dmean", "rms", "map", "machst", "nsymbt", "nversion")


def _mapped(path: Path) -> Any:
    """Microscopes often leave out the map ID and the stamp, so only the values must be whole."""
    with warnings.catch_warnings(record=True, action="always") as complaints:
        file = needed("mrcfile", "mrc", "MRC files").mmap(path, permissive=True)
    if file.data is None:
        file.close()
        raise ValueError(
            f"it is truncated or damaged: {complaints[-1].message if complaints else ''}"
        )
    return file


def header(path: Path) -> ImageInfo:
    with _mapped(path) as file:
        fields, shape = file.header.copy(), file.data.shape
        # Columns, rows and sections may run along any axes of the cell.
        cell = [fields.cella[a] / max(1, fields[f"m{a}"]) for a in "xyz"]
        along = [int(fields[name]) or n for n, name in enumerate(("mapc", "mapr", "maps"), 1)]
        named = "TYX" if file.is_image_stack() or path.suffix == ".mrcs" else "TZYX"
        named = named[-len(shape) :]
        steps = {a: (cell[n - 1], "Å") for a, n in zip("XYZ", along, strict=True) if a in named}
        spacing, unit = in_one_unit(steps)
        extended = None if file.extended_header is None else file.extended_header.copy()
        return ImageInfo(
            path, NAME, file.data.dtype.newbyteorder("="), shape, ("T" + SPATIAL)[-len(shape) :],
            metadata={"header": fields, "extended": extended}, named=named, spacing=spacing,
            unit=unit, kept=("the MRC header",), guessed=len(shape) == 3 and "Z" in named,
        )  # fmt: skip


def opened(info: ImageInfo) -> np.ndarray:
    with _mapped(info.path) as file:
        return np.memmap(info.path, file.data.dtype, "r", file.data.offset, file.data.shape)


decode = opened


def require_fits(info: ImageInfo) -> None:
    needed("mrcfile", "mrc", "MRC files")
    if info.dtype.name not in _TYPES:
        raise ValueError(f"MRC cannot hold {info.dtype} values; write float32")
    if "header" not in info.metadata and (info.channels > 1 or info.spatial_dims < 2):
        raise ValueError(f"MRC cannot hold an image of shape {info.shape}; write a .tif file")


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    with needed("mrcfile", "mrc", "MRC files").new(path, np.ascontiguousarray(stored)) as file:
        if (old := info.metadata.get("header")) is not None:
            if info.metadata["extended"] is not None:
                file.set_extended_header(info.metadata["extended"])
            for name in set(old.dtype.names) - set(_DERIVED):
                file.header[name] = old[name]
        elif info.unit:
            factor = LENGTHS[info.unit][1] / LENGTHS["Å"][1]
            file.voxel_size = tuple(info.spacing.get(axis, 0) * factor for axis in "XYZ")
