"""NumPy's .npy files, whose axes have no names."""

from pathlib import Path

import numpy as np

from ..info import SPATIAL, ImageInfo

NAME = "npy"
SUFFIXES = (".npy",)
_MOST_CHANNELS = 4


def header(path: Path) -> ImageInfo:
    """Of three or four axes, a short first or last one holds the channels."""
    array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "biufc" or not 1 <= array.ndim <= 4:
        raise ValueError(f"an array of {array.dtype} with shape {array.shape} is not an image")
    axes = SPATIAL[-array.ndim :]
    if array.ndim > 2 and array.shape[-1] <= _MOST_CHANNELS < array.shape[0]:
        axes = SPATIAL[1 - array.ndim :] + "C"
    elif array.ndim == 4 or (array.ndim == 3 and array.shape[0] <= _MOST_CHANNELS):
        axes = "C" + SPATIAL[1 - array.ndim :]
    dtype = np.dtype(np.uint8) if array.dtype == np.bool_ else array.dtype.newbyteorder("=")
    return ImageInfo(path, "npy", dtype, array.shape, axes)


def decode(info: ImageInfo) -> np.ndarray:
    return np.load(info.path)


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    with path.open("wb") as file:
        np.save(file, stored)
