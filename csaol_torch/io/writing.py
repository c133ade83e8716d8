"""Write images in their own units, whole or not at all."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from ..core.files import PathLike, atomic, atomic_folder
from ..core.tensors import Array, as_float, require_finite, working_dtype
from .formats import formats
from .info import ImageInfo
from .layouts import planned, warn_of_losses
from .named import Image
from .reading import alpha_of, image_info
from .values import cast, ruined_by


def write_image(
    path: PathLike,
    image: Array | Image | Sequence[Image],
    *,
    like: PathLike | ImageInfo | None = None,
    dtype: npt.DTypeLike | torch.dtype | None = None,
    finite: bool = True,
) -> None:
    """Write an image in its own units, without rescaling, in the format of the extension.

    `image` is (C, *spatial) or (H, W) values, an `Image`, or a list of them as series. `like` is a
    file or its header, whose type, alpha, axes and metadata the new file takes; a warning names
    what it cannot. An `Image` is written like its own file. `dtype` overrides the type. With
    neither, PNG and JPEG get 8 bits and the others the values' own type. With `finite` False, or
    in an `Image`, floats may be NaN and infinite.

    Integer types are rounded and clipped. If that would cost any channel or time point over 1% of
    its flux, its contrast, or its peaks, the file is float32 instead, with a warning. Where the
    format or `dtype` forbids that, such a band is rounded by error diffusion, which keeps its flux.
    The file appears whole or not at all.
    """
    given: list[tuple[np.ndarray, ImageInfo | None]] = []
    if isinstance(image, Image | Sequence):
        for each in [image] if isinstance(image, Image) else image:
            given.append((_as_array(each.flattened(each.read()), each.info), each.info))
    else:
        source = like if like is None or isinstance(like, ImageInfo) else image_info(like)
        given.append((values := _as_array(image, source), source))
        if finite and not np.isfinite(values).all():
            require_finite(as_float(values), "the image")
    parts = []
    for (values, source), info in zip(given, _headers(Path(path), given, dtype), strict=True):
        parts.append((_stored(values, source, info), info))
    info = require_one_file([info for _, info in parts])
    module: Any = formats()[info.format]
    rule = getattr(module, "folder_rule", lambda _: None)(info)
    with atomic_folder(path, merge=rule == "merge") if rule else atomic(path) as temporary:
        if len(parts) > 1:
            module.encode_series(temporary, parts)
        else:
            module.encode(temporary, *parts[0])


def require_one_file(series: Sequence[ImageInfo]) -> ImageInfo:
    """The first of these planned headers, if one file can hold them all."""
    if len(series) != 1 and not (series and hasattr(formats()[series[0].format], "encode_series")):
        target = series[0].path if series else "a file"
        raise ValueError(f"{target} cannot hold {len(series)} series; write a .ome.tif file")
    if require_together := getattr(formats()[series[0].format], "require_together", None):
        require_together(series)
    return series[0]


def check_format(
    path: PathLike, *, like: ImageInfo, dtype: npt.DTypeLike | None = None
) -> ImageInfo:
    """Raise now if `write_image` could not put an image `like` this one into such a file."""
    return planned(Path(path), like.shape, like.dtype, like, dtype)


def _headers(
    path: Path, given: Sequence[tuple[np.ndarray, ImageInfo | None]], dtype: Any
) -> list[ImageInfo]:
    """Of float32, if no `dtype` is asked for, integers would ruin a band, and the file holds it."""
    infos = [planned(path, values.shape, values.dtype, source, dtype) for values, source in given]
    if dtype is not None or any(info.format == "dicom" for info in infos):
        return infos
    try:
        floats = [
            planned(path, values.shape, values.dtype, source, np.float32)
            if info.dtype.kind in "iu"
            else info
            for (values, source), info in zip(given, infos, strict=True)
        ]
    except ValueError:
        return infos
    for (values, source), info in zip(given, infos, strict=True):
        if ruined_by(_unscaled(values, info), info.dtype, _band_axes(source), info.nodata):
            message = f"{path} is float32, since {info.dtype} would lose faint flux or bright peaks"
            warnings.warn(message, stacklevel=3)
            return floats
    return infos


def _band_axes(source: ImageInfo | None) -> tuple[int, ...]:
    """In (C, *spatial), time takes the place of a missing Z."""
    frames = source and source.spatial_dims == 3 and source.reading_axes()[1][0][1] in "TCP"
    return (0, 1) if frames else (0,)


def _unscaled(values: np.ndarray, info: ImageInfo) -> np.ndarray:
    slope, intercept = info.metadata.get("scaling", (1, 0))
    return (values - intercept) / slope if info.scaled else values


def _stored(values: np.ndarray, source: ImageInfo | None, info: ImageInfo) -> np.ndarray:
    alpha = None
    if source:
        warn_of_losses(source, info)
    if source and source.has_alpha:
        opaque = [np.iinfo(d).max if d.kind in "iu" else 1 for d in (info.dtype, source.dtype)]
        cover = alpha_of(source) / opaque[1]
        if source.metadata.get("premultiplied") and not info.metadata.get("premultiplied"):
            values = values / np.where(cover > 0, cover, 1).repeat(len(values) // len(cover), 0)
        alpha = cast(cover * opaque[0], info.dtype, info.path)
    colour = cast(_unscaled(values, info), info.dtype, info.path, info.nodata, _band_axes(source))
    return info.pack(colour, alpha)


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
