"""Write images in their own units, whole or not at all."""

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
from .reading import decoded, image_info
from .values import cast


def write_image(
    path: PathLike,
    image: Array | Image | Sequence[Image],
    *,
    like: PathLike | ImageInfo | None = None,
    dtype: npt.DTypeLike | torch.dtype | None = None,
    finite: bool = True,
) -> None:
    """Write (C, *spatial) or (H, W) values, without rescaling, in the format of the extension.

    `like` is a file or its header, whose depth, alpha, axes and metadata the new file takes; a
    warning names what it cannot. An `Image`, or a list of them as series, is written like its own
    file. `dtype` overrides the depth. With neither, PNG and JPEG get 8 bits and the others the
    image's own type. Integer types are rounded and clipped, with a warning if that clips values or
    destroys the picture. With `finite` False, or in an `Image`, floats may be NaN and infinite.
    """
    parts: list[tuple[np.ndarray, ImageInfo]] = []
    if isinstance(image, Image | Sequence):
        for each in [image] if isinstance(image, Image) else image:
            values = _as_array(each.flattened(each.read()), each.info)
            parts.append(_stored(Path(path), values, each.info, dtype))
    else:
        source = like if like is None or isinstance(like, ImageInfo) else image_info(like)
        values = _as_array(image, source)
        if finite and not np.isfinite(values).all():
            require_finite(as_float(values), "the image")
        parts.append(_stored(Path(path), values, source, dtype))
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


def _stored(
    path: Path, values: np.ndarray, source: ImageInfo | None, dtype: Any
) -> tuple[np.ndarray, ImageInfo]:
    info, alpha = planned(path, values.shape, values.dtype, source, dtype), None
    if source:
        warn_of_losses(source, info)
    if source and source.has_alpha:
        opaque = [np.iinfo(d).max if d.kind in "iu" else 1 for d in (info.dtype, source.dtype)]
        cover = _alpha_of(source) / opaque[1]
        if source.metadata.get("premultiplied") and not info.metadata.get("premultiplied"):
            values = values / np.where(cover > 0, cover, 1).repeat(len(values) // len(cover), 0)
        alpha = cast(cover * opaque[0], info.dtype, path)
    if info.scaled:
        slope, intercept = info.metadata["scaling"]
        values = (values - intercept) / slope
    return info.pack(cast(values, info.dtype, path, info.nodata), alpha), info


def _alpha_of(source: ImageInfo) -> np.ndarray:
    original, factor = source.metadata.get("enlarged", (source, 1))
    return np.asarray(decoded(original)[1]).repeat(factor, -2).repeat(factor, -1)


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
