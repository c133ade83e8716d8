"""MRC maps, tomograms and stacks, through mrcfile."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..info import SPATIAL, ImageInfo
from ..units import LENGTHS, in_one_unit

NAME = "mrc"
SUFFIXES = (".mrc", ".mrcs", ".map", ".map.gz", ".mrc.gz", ".rec", ".st", ".ali")
HOLDS = ("axes", "spacing")
_TYPES = ("int8", "uint8", "int16", "uint16", "float16", "float32", "complex64")
# These follow from the new values.
_DERIVED = ("mode", "dmin", "dmax", "dmean", "rms", "map", "machst", "nsymbt", "nversion")
# IMOD's stamp and flags lie in the spare bytes "extra2". The lowest flag marks signed bytes.
_IMOD_STAMP, _IMOD_FIELDS, _SIGNED = 1146047817, slice(40, 48), 1


def _mapped(path: Path) -> Any:
    """Microscopes often leave out the map ID and the stamp, so only the values must be whole."""
    with warnings.catch_warnings(record=True, action="always") as complaints:
        library = needed("mrcfile", "mrc", "MRC files")
        file = (library.open if _is_zipped(path) else library.mmap)(path, permissive=True)
    # Those of other threads were recorded too.
    for other in (each for each in complaints if "mrcfile" not in each.filename):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    if file.data is None:
        file.close()
        raise ValueError(
            f"it is truncated or damaged: {complaints[-1].message if complaints else ''}"
        )
    return file


def _is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _imod_flags(fields: Any) -> int | None:
    stamp, flags = np.frombuffer(fields.extra2.tobytes()[_IMOD_FIELDS], fields.mode.dtype)
    return int(flags) if stamp == _IMOD_STAMP else None


def _dtype(file: Any) -> np.dtype:
    """The standard made bytes signed only in 2014. Older files show theirs by their range."""
    fields, flags = file.header, _imod_flags(file.header)
    unsigned = fields.dmin >= 0 and fields.dmax > 127 if flags is None else not flags & _SIGNED
    return np.dtype(np.uint8) if fields.mode == 0 and unsigned else file.data.dtype


def _is_stack(path: Path) -> bool:
    return path.suffix.lower() == ".mrcs"


def header(path: Path) -> ImageInfo:
    with _mapped(path) as file:
        fields, shape = file.header.copy(), file.data.shape
        # Columns, rows and sections may run along any axes of the cell.
        cell = [fields.cella[a] / max(1, fields[f"m{a}"]) for a in "xyz"]
        along = [int(fields[name]) or n for n, name in enumerate(("mapc", "mapr", "maps"), 1)]
        named = "TYX" if file.is_image_stack() or _is_stack(path) else "TZYX"
        named = named[-len(shape) :]
        steps = {a: (cell[n - 1], "Å") for a, n in zip("XYZ", along, strict=True) if a in named}
        spacing, unit = in_one_unit(steps)
        extended = None if file.extended_header is None else file.extended_header.copy()
        return ImageInfo(
            path, NAME, _dtype(file).newbyteorder("="), shape, ("T" + SPATIAL)[-len(shape) :],
            metadata={"header": fields, "extended": extended}, named=named, spacing=spacing,
            unit=unit, kept=("the MRC header",), guessed=len(shape) == 3 and "Z" in named,
        )  # fmt: skip


def opened(info: ImageInfo) -> np.ndarray:
    with _mapped(info.path) as file:
        if _is_zipped(info.path):
            return file.data.view(_dtype(file))
        return np.memmap(info.path, _dtype(file), "r", file.data.offset, file.data.shape)


decode = opened


def require_fits(info: ImageInfo) -> None:
    needed("mrcfile", "mrc", "MRC files")
    if info.dtype.name not in _TYPES:
        raise ValueError(f"MRC cannot hold {info.dtype} values; write float32")
    if "header" not in info.metadata and (info.channels > 1 or info.spatial_dims < 2):
        raise ValueError(f"MRC cannot hold an image of shape {info.shape}; write a .tif file")


def loses(info: ImageInfo) -> list[str]:
    return ["the time step"] * ("T" in info.spacing)


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    old, stored = info.metadata.get("header"), np.ascontiguousarray(stored)
    # mrcfile widens unsigned bytes to 16 bits. Where the source had bytes, they stay bytes.
    as_bytes = old is not None and old.mode == 0 and stored.dtype == np.uint8
    values = stored.view(np.int8) if as_bytes else stored
    compression = "gzip" if _is_zipped(path) else None
    with needed("mrcfile", "mrc", "MRC files").new(path, values, compression) as file:
        if old is not None:
            if info.metadata["extended"] is not None:
                file.set_extended_header(info.metadata["extended"])
            for name in set(old.dtype.names) - set(_DERIVED):
                file.header[name] = old[name]
        elif info.unit:
            factor = LENGTHS[info.unit][1] / LENGTHS["Å"][1]
            file.voxel_size = tuple(info.spacing.get(axis, 0) * factor for axis in "XYZ")
        if file.header.mode == 0:
            _state_the_sign(file.header, stored)
        frames = _is_stack(info.path) or (old is None and "T" in info.named)
        if frames and stored.ndim == 3:
            sizes = file.voxel_size
            file.set_image_stack()
            file.voxel_size = sizes


def _state_the_sign(fields: Any, stored: np.ndarray) -> None:
    signed, flags = stored.dtype == np.int8, _imod_flags(fields)
    if signed and flags is None:
        return
    spare, flags = bytearray(fields.extra2.tobytes()), (flags or 0) & ~_SIGNED | signed * _SIGNED
    spare[_IMOD_FIELDS] = np.array([_IMOD_STAMP, flags], fields.mode.dtype).tobytes()
    fields.extra2 = bytes(spare)
    if not signed:
        fields.nversion = 0  # such a file follows no version of the standard
        fields.dmin, fields.dmax = stored.min(), stored.max()
        fields.dmean, fields.rms = stored.mean(), stored.std(dtype=np.float32)
