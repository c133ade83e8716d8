"""NIfTI volumes, through nibabel. The axes keep the file's order."""

from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..info import SPATIAL, ImageInfo
from ..units import LENGTHS, in_one_unit

NAME = "nifti"
SUFFIXES = (".nii", ".nii.gz")
HOLDS = ("axes", "spacing")


def _nibabel() -> Any:
    return needed("nibabel", "nifti", "NIfTI files")


def header(path: Path) -> ImageInfo:
    image = _nibabel().load(path)
    dtype = image.get_data_dtype().newbyteorder("=")
    if dtype.kind not in "iufc":
        raise ValueError(f"its voxels of type {dtype} are not numbers")
    # An axis of one slice is no dimension of the picture.
    spatial = [axis for axis, size in enumerate(image.shape[:3]) if size > 1] or [0]
    letters = dict(zip(spatial, SPATIAL[-len(spatial) :], strict=True))
    axes = "".join(letters.get(axis, "C") for axis in range(len(image.shape)))
    scaling = float(image.dataobj.slope), float(image.dataobj.inter)
    metadata = {"header": image.header, "affine": image.affine, "scaling": scaling}
    named = "".join(letters.get(axis, "PPPTCPP"[axis]) for axis in range(len(image.shape)))
    length, time = image.header.get_xyzt_units()
    steps = zip(named, image.header.get_zooms(), strict=True)
    spacing, unit = in_one_unit(
        {a: (n, time if a == "T" else length) for a, n in steps if a in "TZYX"}
    )
    return ImageInfo(
        path, "nifti", dtype, image.shape, axes, metadata=metadata, named=named, spacing=spacing,
        unit=unit, kept=("the NIfTI header and affine",),
    )  # fmt: skip


def decode(info: ImageInfo) -> np.ndarray:
    return np.asarray(_nibabel().load(info.path, mmap=False).dataobj)


def _arranged(stored: np.ndarray, info: ImageInfo) -> tuple[np.ndarray, np.ndarray]:
    """Another format's image with three spatial axes first, and an affine of its spacing in mm."""
    space, factor = info.named[-info.spatial_dims :], LENGTHS[info.unit or "mm"][1] / 1e3
    steps = [info.spacing.get(axis, 1 / factor) * factor for axis in space]
    affine, others = np.diag([*steps, *[1] * (4 - len(steps))]), stored.ndim - len(space)
    if others:
        stored = np.moveaxis(stored, range(others), range(-others, 0))
        stored = np.expand_dims(stored, tuple(range(len(space), 3)))
    return stored, affine


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    nibabel, inherited = _nibabel(), info.metadata.get("header")
    kind = (
        nibabel.Nifti2Image if isinstance(inherited, nibabel.Nifti2Header) else nibabel.Nifti1Image
    )
    affine = info.metadata.get("affine")
    if inherited is None:
        stored, affine = _arranged(stored, info)
    image = kind(stored, affine, inherited, dtype=stored.dtype)
    if inherited is None and info.unit:
        image.header.set_xyzt_units("mm", "sec")
    if inherited is None and "T" in info.spacing and stored.ndim > 3:
        image.header["pixdim"][4] = info.spacing["T"]
    image.header.set_slope_inter(*info.metadata.get("scaling", (1.0, 0.0)))
    nibabel.save(image, path)
