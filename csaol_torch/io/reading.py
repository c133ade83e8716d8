"""Headers and values from files, with one kind of error for all formats."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.files import PathLike
from ..core.tensors import require_finite
from .folders import require_exists
from .formats import format_of, formats
from .info import ImageInfo

MAX_VALUES = 2**31


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Decoders raise errors of every type on damaged files; give them one, with the file's name."""
    try:
        yield
    except (MemoryError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path}: {str(error) or type(error).__name__}") from error


def image_info(path: PathLike) -> ImageInfo:
    """The header of an image file: its `shape`, `dtype`, `spacing`, `metadata` and more.

    The extension of `path` tells the format, and no pixel is read. Several series must have one
    shape, and count as channels; `open_series` keeps them apart.
    """
    require_exists(path := Path(path))
    module = format_of(path)
    with reading(path):
        return module.header(path)


def series_in(path: Path) -> list[ImageInfo]:
    require_exists(path)
    if not (series := getattr(format_of(path), "series", None)):
        return [image_info(path)]
    with reading(path):
        return series(path)


def decoded(info: ImageInfo) -> tuple[np.ndarray, np.ndarray | None]:
    """The colour and the alpha, each (C, *spatial)."""
    with reading(info.path):
        return info.unpack(formats()[info.format].decode(info))


def alpha_of(info: ImageInfo) -> np.ndarray:
    """(alphas, *spatial) of an image that has one, also if its header was enlarged."""
    alpha = np.asarray(decoded(info.metadata.get("enlarged", info))[1])
    for axis, size in enumerate(info.shape[1:], 1):
        alpha = alpha.repeat(size // alpha.shape[axis], axis)
    return alpha


def values_of(info: ImageInfo, max_values: int = MAX_VALUES) -> Tensor:
    if (count := math.prod(info.stored_shape)) > max_values:
        raise ValueError(
            f"{info.path} has shape {info.shape}: its {count:,} values would need "
            f"{count * 4 / 2**30:,.1f} GiB, and the limit is {max_values:,} values; "
            "denoising to a .zarr has none"
        )
    dtype = np.result_type(info.dtype, np.float32)
    return torch.from_numpy(np.array(decoded(info)[0], dtype, order="C"))


def read_image(path: PathLike, *, max_values: int = MAX_VALUES, finite: bool = True) -> Tensor:
    """An image as (C, *spatial) floats in the file's units, upright and without alpha.

    The extension of `path` tells the format. The result is float32, or float64 where the file's
    type needs it. A file with more than `max_values` values is refused from its header, and NaN or
    infinity if `finite`. What is not space is folded into C, but time takes the place of a missing
    Z; `open_image` keeps time, channels and series apart.
    """
    image = values_of(image_info(path), max_values)
    if finite:
        require_finite(image, str(path))
    return image
