"""A copy of the source with other images in it, or a new file for what comes from elsewhere."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...info import ImageInfo
from . import datasets, imaris
from .reading import NAMES, TIME_STEP, VOXEL_SIZE, adapter

_OF_ONE_PROGRAM = (".hspy", ".ims", ".nxs")


def require_fits(info: ImageInfo) -> None:
    datasets.library()
    suffix, original = info.path.suffix.lower(), info.metadata.get("original", Path())
    if suffix in _OF_ONE_PROGRAM and original.suffix.lower() != suffix:
        raise ValueError(f"a {suffix} file is only made from another; write {info.path.stem}.h5")


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    encode_series(path, [(stored, info)])


def encode_series(path: Path, parts: Sequence[tuple[np.ndarray, ImageInfo]]) -> None:
    original, *others = {info.metadata.get("original") for _, info in parts}
    if original is None or others:
        with datasets.open_file(path, "w") as file:
            for number, (stored, info) in enumerate(parts):
                name = f"series {number:03}" if parts[1:] else "data"
                _describe(file.create_dataset(name, data=stored), info)
        return
    shutil.copyfile(original, path)
    for stored, info in parts:
        values = adapter.opened(replace(info, path=original)).restored(stored)
        with datasets.open_file(path, "r+") as file:
            if imaris.is_imaris(file):
                imaris.overwrite(file, values)
            else:
                datasets.replace(file[info.metadata["dataset"]], values)


def _describe(data: Any, info: ImageInfo) -> None:
    for axis, letter in zip(data.dims, info.named, strict=True):
        axis.label = "" if info.guessed else letter.lower()
    if sizes := info.micrometres:
        data.attrs[VOXEL_SIZE] = [sizes.get(axis, 0) for axis in "ZYX" if axis in info.named]
    if "T" in info.spacing:
        data.attrs[TIME_STEP] = info.spacing["T"]
    if names := info.metadata.get("channel_names"):
        data.attrs[NAMES] = names
