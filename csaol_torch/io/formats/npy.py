"""NumPy's .npy files, whose axes have no names."""

from pathlib import Path

import numpy as np

from ..info import SPATIAL, ImageInfo

NAME = "npy"
SUFFIXES = (".npy",)
_MOST_CHANNELS = 4


def guessed_axes(shape: tuple[int, ...], dtype: np.dtype) -> tuple[str, str]:
    """`ImageInfo.axes` and `named`. Of three or four axes, a short first or last one holds the
    channels, and three of them are colours. Five are in OME's order."""
    if dtype.kind not in "biufc" or not 1 <= len(shape) <= 5:
        raise ValueError(f"an array of {dtype} with shape {shape} is not an image")
    if len(shape) == 5:
        return "CC" + SPATIAL, "TC" + SPATIAL
    axes = SPATIAL[-len(shape) :]
    if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS < shape[0]:
        axes = SPATIAL[1 - len(shape) :] + "C"
    elif len(shape) == 4 or (len(shape) == 3 and shape[0] <= _MOST_CHANNELS):
        axes = "C" + SPATIAL[1 - len(shape) :]
    colour = len(shape) == 3 and "C" in axes and shape[axes.index("C")] == 3
    return axes, axes.replace("C", "S") if colour else axes


def header(path: Path) -> ImageInfo:
    array = np.lib.format.open_memmap(path, mode="r")
    axes, named = guessed_axes(array.shape, array.dtype)
    dtype = np.dtype(np.uint8) if array.dtype == np.bool_ else array.dtype.newbyteorder("=")
    return ImageInfo(path, "npy", dtype, array.shape, axes, named=named, guessed=True)


def opened(info: ImageInfo) -> np.ndarray:
    return np.lib.format.open_memmap(info.path, mode="r")


def decode(info: ImageInfo) -> np.ndarray:
    return np.load(info.path)


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    with path.open("wb") as file:
        np.save(file, stored)
