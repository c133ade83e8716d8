"""Read and write image files in their own units."""

import errno
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from ..core.files import PathLike, atomic
from ..core.tensors import Array, as_float, require_finite, working_dtype
from .formats import format_of, formats, suffixes
from .info import SPATIAL, ImageInfo

MAX_VALUES = 2**31
_MOST_ROUNDING = 0.02, 0.3  # of the light, and of the contrast


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Decoders raise errors of every type on damaged files; give them one, with the file's name."""
    try:
        yield
    except (MemoryError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path}: {error or type(error).__name__}") from error


def _require_exists(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


def image_files(path: PathLike) -> list[Path]:
    """A file itself, or the images in a folder and below it, sorted; hidden files are left out."""
    path = Path(path)
    _require_exists(path)
    if not path.is_dir():
        return [path]
    found = sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().endswith(suffixes())
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found:
        raise ValueError(f"the folder {path} has no images ({', '.join(suffixes())})")
    return found


def paired_files(sources: Sequence[PathLike], partners: PathLike) -> dict[Path, Path]:
    """Each file of `sources` with the one of its name under `partners`, whatever its extension."""
    files = {file: Path(source) for source in sources for file in image_files(source)}
    found = image_files(partners := Path(partners))
    if not partners.is_dir() and len(files) == 1:
        return dict.fromkeys(files, partners)

    def name(file: Path, root: Path) -> str:
        whole = str(file.relative_to(root) if root.is_dir() else file.name)
        return whole[: -max(len(s) for s in (*suffixes(), "") if whole.lower().endswith(s)) or None]

    named: dict[str, list[Path]] = {}
    for file in found:
        named.setdefault(name(file, partners), []).append(file)
    pairs = {}
    for file, root in files.items():
        matches = named.get(name(file, root), [])
        matches = [match for match in matches if match.name == file.name] or matches
        if len(matches) != 1:
            raise ValueError(f"{file} has {len(matches) or 'no'} files of its name in {partners}")
        pairs[file] = matches[0]
    return pairs


def image_info(path: PathLike) -> ImageInfo:
    """The header of an image file: its `shape`, `dtype`, `spatial_dims`, `has_alpha` and more."""
    path = Path(path)
    _require_exists(path)
    module = format_of(path)
    with _reading(path):
        return module.header(path)


def _decode(info: ImageInfo) -> tuple[np.ndarray, np.ndarray | None]:
    with _reading(info.path):
        return info.unpack(formats()[info.format].decode(info))


def read_image(path: PathLike, *, max_values: int = MAX_VALUES, finite: bool = True) -> Tensor:
    """An image as (C, *spatial) floats in the file's units, upright and without alpha.

    The result is float32, or float64 where the file's type needs it. A file with more than
    `max_values` values is refused from its header, and so is NaN or infinity if `finite`.
    """
    info = image_info(path)
    if (count := math.prod(info.stored_shape)) > max_values:
        raise ValueError(
            f"{path} has shape {info.shape}: its {count:,} values would need "
            f"{count * 4 / 2**30:,.1f} GiB, and the limit is {max_values:,} values"
        )
    colour = _decode(info)[0]
    dtype = np.result_type(info.dtype, np.float32)
    image = torch.from_numpy(np.array(colour, dtype, order="C"))
    if finite:
        require_finite(image, str(path))
    return image


def write_image(
    path: PathLike,
    image: Array,
    *,
    like: PathLike | ImageInfo | None = None,
    dtype: npt.DTypeLike | torch.dtype | None = None,
    finite: bool = True,
) -> None:
    """Write (C, *spatial) or (H, W) values, without rescaling, in the format of the extension.

    `like` is a file or its header, whose depth, alpha, axes and geometry the new file takes.
    `dtype` overrides the depth. With neither, PNG and JPEG get 8 bits and the others the image's
    own type. Integer types are rounded and clipped, with a warning if that clips values or
    destroys the picture. With `finite` False, a floating type may hold NaN and infinity.
    """
    source = like if like is None or isinstance(like, ImageInfo) else image_info(like)
    values = _as_array(image, source)
    info = _planned(Path(path), values.shape, values.dtype, source, dtype)
    if (finite or info.dtype.kind in "iu") and not np.isfinite(values).all():
        require_finite(
            as_float(values), "the image" if finite else f"the {info.dtype} image {path}"
        )
    alpha = _decode(source)[1] if source and source.has_alpha else None
    if source and alpha is not None:
        opaque = [np.iinfo(d).max if d.kind in "iu" else 1 for d in (info.dtype, source.dtype)]
        alpha = _cast(alpha * (opaque[0] / opaque[1]), info)
    slope, intercept = info.metadata.get("scaling", (1, 0))
    if (slope, intercept) != (1, 0):
        values = (values - intercept) / slope
    if info.dtype.kind in "iu" and ruined_by_rounding(values):
        warnings.warn(
            f"rounding to {info.dtype} loses much of the light or the contrast in {path}; write "
            "float32 to a .tif or .npy file",
            stacklevel=2,
        )
    stored = info.pack(_cast(values, info), alpha)
    with atomic(path) as temporary:
        formats()[info.format].encode(temporary, stored, info)


def check_format(path: PathLike, *, like: ImageInfo, dtype: npt.DTypeLike | None = None) -> None:
    """Raise now if `write_image` could not put an image `like` this one into such a file."""
    _planned(Path(path), like.shape, like.dtype, like, dtype)


def _planned(
    path: Path, shape: tuple[int, ...], own: np.dtype, source: ImageInfo | None, dtype: Any
) -> ImageInfo:
    name = format_of(path).NAME
    if isinstance(dtype, torch.dtype):
        dtype = torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
    if dtype is None and source:
        scaled = source.metadata.get("scaling", (1, 0)) != (1, 0)
        dtype = np.float32 if scaled and source.format != name else source.dtype
    elif dtype is None:
        dtype = np.uint8 if name == "picture" and own != np.uint16 else own
    info = _layout(path, name, shape, np.dtype(dtype), source)
    if source and source.has_alpha and not info.has_alpha:
        raise ValueError(f"{path} cannot take over the alpha channel of {source.path}")
    if require_fits := getattr(formats()[name], "require_fits", None):
        require_fits(info)
    return info


def _as_array(image: Array, source: ImageInfo | None) -> np.ndarray:
    if isinstance(image, Tensor):
        image = image.to(working_dtype(image.dtype)) if image.is_floating_point() else image
        image = image.numpy(force=True)
    values = image.astype(np.uint8) if image.dtype == np.bool_ else image
    if values.ndim < 3 and not source or source and values.ndim == source.spatial_dims:
        values = values[None]
    if not 2 <= values.ndim <= 4 or not values.size:
        raise ValueError(f"an image must be (channels, *spatial), not of shape {image.shape}")
    return values


def _layout(
    path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype, source: ImageInfo | None
) -> ImageInfo:
    """The header of the file to be written: the source's where it fits, else the format's usual."""
    if source and source.format == name and source.shape == shape:
        stored = list(source.stored_shape)
        if source.orientation > 4:
            y, x = source.axes.index("Y"), source.axes.index("X")
            stored[y], stored[x] = stored[x], stored[y]
        return replace(source, path=path, dtype=dtype, stored_shape=tuple(stored), orientation=1)
    if source and source.shape != shape and (source.has_alpha or source.format == "nifti"):
        raise ValueError(f"an image of shape {shape} cannot be like {source.path}, {source.shape}")
    channels, spatial, letters = shape[0], shape[1:], SPATIAL[1 - len(shape) :]
    alpha = bool(source and source.has_alpha) and name in ("picture", "tiff")
    if name == "picture" or alpha or (name == "tiff" and channels == 3):
        return ImageInfo(path, name, dtype, (*spatial, channels + alpha), letters + "S", alpha)
    if channels == 1:
        return ImageInfo(path, name, dtype, spatial, letters)
    if name == "nifti":
        spare = 3 - len(spatial)
        stored_shape = (*spatial, *[1] * spare, channels)
        return ImageInfo(path, name, dtype, stored_shape, letters + "C" * (spare + 1))
    return ImageInfo(path, name, dtype, shape, "C" + letters)


def ruined_by_rounding(values: np.ndarray) -> bool:
    """Whether whole numbers miss these values' mean or spread, as with less than a photon."""
    if values.dtype.kind != "f":
        return False
    sample = values.flat[:: values.size // 2**17 * 2 + 1].astype(np.float64)
    error, (light, contrast) = np.rint(sample) - sample, _MOST_ROUNDING
    lost = abs(error.mean()) > light * np.abs(sample).mean() + 3 * error.std() / len(error) ** 0.5
    return bool(lost or (error.std() > contrast * sample.std() and np.abs(sample).mean() < 10))


def _cast(values: np.ndarray, info: ImageInfo) -> np.ndarray:
    if values.dtype.kind == "c" and info.dtype.kind != "c":
        raise ValueError(f"complex values cannot be written as {info.dtype}; write a .npy file")
    if info.dtype.kind not in "iu" or values.dtype == info.dtype:
        return values.astype(info.dtype, copy=False)
    limits = np.iinfo(info.dtype)
    rounded = np.rint(values, dtype=np.result_type(values.dtype, info.dtype, np.float32))
    if clipped := np.count_nonzero(rounded < limits.min) + np.count_nonzero(rounded > limits.max):
        warnings.warn(
            f"{clipped} values were clipped to {limits.min}..{limits.max} in {info.path}",
            stacklevel=3,
        )
    return rounded.clip(limits.min, limits.max, out=rounded).astype(info.dtype)
