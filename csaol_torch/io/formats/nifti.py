"""NIfTI volumes, through nibabel. The axes keep the file's order, and time counts as channels."""

from pathlib import Path
from typing import Any

import numpy as np

from ..info import SPATIAL, ImageInfo

NAME = "nifti"
SUFFIXES = (".nii", ".nii.gz")


def _nibabel() -> Any:
    try:
        import nibabel
    except ImportError:
        raise ValueError("NIfTI files need nibabel: pip install nibabel") from None
    return nibabel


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
    return ImageInfo(path, "nifti", dtype, image.shape, axes, metadata=metadata)


def decode(info: ImageInfo) -> np.ndarray:
    return np.asarray(_nibabel().load(info.path, mmap=False).dataobj)


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    nibabel, inherited = _nibabel(), info.metadata.get("header")
    kind = (
        nibabel.Nifti2Image if isinstance(inherited, nibabel.Nifti2Header) else nibabel.Nifti1Image
    )
    image = kind(stored, info.metadata.get("affine", np.eye(4)), inherited, dtype=stored.dtype)
    image.header.set_slope_inter(*info.metadata.get("scaling", (1.0, 0.0)))
    nibabel.save(image, path)
