"""A folder of numbered files as one image. No extension leads here, but `open_image(stack=…)`."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..adapters import Arranged, Recording, Region, gathered
from ..info import ImageInfo, folded

NAME = "stack"
SUFFIXES = ()
AXES = ("T", "Z", "C")


def in_order(files: Sequence[Path], axis: str) -> list[Path]:
    """By the numbers in their names, which must count without a gap. Channels may have any names.

    >>> [file.name for file in in_order([Path("t10.tif"), Path("t9.tif")], "T")]
    ['t9.tif', 't10.tif']
    """
    if axis not in AXES:
        raise ValueError(f"files are stacked along {', '.join(AXES)}, not along {axis!r}")
    pieces = {file: re.split(r"(\d+)", file.name.lower()) for file in files}
    numbers = {file: [int(digits) for digits in own[1::2]] for file, own in pieces.items()}
    files = sorted(files, key=lambda file: (pieces[file][::2], numbers[file]))
    if unlike := [file for file in files if pieces[file][::2] != pieces[files[0]][::2]]:
        if axis == "C":
            return files
        raise ValueError(f"{files[0].name} and {unlike[0].name} are not of one numbered series")
    columns = zip(*map(numbers.get, files), strict=True)
    counts = next((column for column in columns if len(set(column)) > 1), [0] * len(files))
    steps = np.diff(counts).tolist()
    for (before, after), step in zip(itertools.pairwise(files), steps, strict=True):
        if not step:
            raise ValueError(f"{before.name} and {after.name} have the same place along {axis}")
    # Channels are often numbered by their wavelengths.
    if steps and (axis != "C" or min(steps) == 1) and max(steps) > min(steps):
        place = next(place for place, step in enumerate(steps) if step > min(steps))
        raise ValueError(
            f"a file is missing between {files[place].name} and {files[place + 1].name}"
        )
    return files


def header_of(folder: Path, images: Sequence[Any], axis: str) -> ImageInfo:
    """For `Image`s in their order, which must be alike."""
    first, info = images[0], images[0].info
    usual = _traits(first)
    for image in images[1:]:
        for name, own in _traits(image).items():
            if own != (wanted := usual[name]):
                files = image.info.path.name, info.path.name
                raise ValueError(f"{files[0]} has the {name} {own}, but {files[1]} has {wanted}")
    if dict(zip(first.axes, first.shape, strict=True)).get(axis, 1) > 1:
        raise ValueError(
            f"{info.path.name} has the axes {first.axes}, and so a {axis} of its own; "
            "stack along another axis, or name them anew"
        )
    shared = {key: info.metadata[key] for key in ("nodata", "pixel_size") if key in info.metadata}
    if axis == "C":
        shared["channel_names"] = [image.info.path.name.partition(".")[0] for image in images]
        shared["optics"] = [image.info.metadata.get("optics", [{}])[0] for image in images]
    else:
        shared |= {k: v for k, v in info.metadata.items() if k in ("channel_names", "optics")}
    array = _arranged(images, axis)
    return ImageInfo(
        folder, NAME, array.dtype, array.shape, folded(array.axes, array.shape),
        metadata=shared | {"stacked": (images, axis)}, named=array.axes, unit=info.unit,
        spacing={a: step for a, step in info.spacing.items() if a in array.axes},
        lost=(*info.kept, *info.lost, *["the alpha channel"] * info.has_alpha),
        members=tuple(image.info.path for image in images), mosaic=info.mosaic,
    )  # fmt: skip


def _traits(image: Any) -> dict[str, Any]:
    steps = {a: float(f"{step:.4g}") for a, step in image.spacing.items() if a != "T"}
    return {
        "shape": image.shape,
        "axes": image.axes,
        "type": _dtype(image.info).name,
        "spacing": (steps, image.info.unit),
        "mosaic": image.info.mosaic,
        "nodata value": str(image.info.nodata),
    }


def _dtype(info: ImageInfo) -> np.dtype:
    return np.dtype(np.float32) if info.scaled else info.dtype


def _arranged(images: Sequence[Any], axis: str, masks: bool = False) -> Arranged:
    first = images[0]

    def valid(image: Any) -> np.ndarray:
        return np.ones(first.shape, bool) if (own := image.mask()) is None else own.numpy()

    def read(region: Region) -> np.ndarray:
        arrays = (valid(image) if masks else image.stored() for image in images[region[0]])
        return gathered((np.asarray(array[region[1:]]) for array in arrays), region)

    dtype, shape = bool if masks else _dtype(first.info), (len(images), *first.shape)
    return Arranged(Recording(dtype, axis + first.axes, shape, read))


def opened(info: ImageInfo) -> Arranged:
    return _arranged(*info.metadata["stacked"])


def decode(info: ImageInfo) -> np.ndarray:
    return opened(info)[()]


def mask(info: ImageInfo) -> np.ndarray | None:
    images, axis = info.metadata["stacked"]
    if all(image.mask() is None for image in images):
        return None
    return np.ascontiguousarray(_arranged(images, axis, masks=True)[()])
