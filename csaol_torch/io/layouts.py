"""Plan the header of a file that is to be written, and name what it cannot take over."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .formats import format_of, formats, written_in_place_of
from .info import SPATIAL, ImageInfo

# What may pass from one format to another, if the target's `HOLDS` lists it.
_SHARED = {
    "channel_names": "the channels' names",
    "dpi": "the print resolution",
    "icc_profile": "the colour profile",
    "nodata": "the nodata value",
}
_OF_VALUES = "scaling", "premultiplied"


def enlarged(source: ImageInfo, factors: Mapping[str, int]) -> ImageInfo:
    """The header of the same view with so many times the pixels along each axis, by its letter.

    It is of no format, so a file that is written like it takes over only what any format can.
    """
    if source.mosaic:
        raise ValueError(f"it is a raw {source.mosaic} mosaic; demosaic it first")
    pairs = zip(source.upright(source.stored_shape), source.named, strict=True)
    steps = {a: step / factors.get(a, 1) for a, step in source.spacing.items()}
    metadata = {k: v for k, v in source.metadata.items() if k in (*_SHARED, *_OF_VALUES)}
    if "dpi" in metadata:
        metadata["dpi"] = tuple(
            float(n) * factors.get(a, 1) for n, a in zip(metadata["dpi"], "XY", strict=True)
        )
    return replace(
        source,
        format="",
        stored_shape=tuple(size * factors.get(name, 1) for size, name in pairs),
        orientation=1,
        spacing=steps,
        metadata=metadata | {"enlarged": source},
    )


def planned(
    path: Path, shape: tuple[int, ...], own: np.dtype, source: ImageInfo | None, dtype: Any
) -> ImageInfo:
    """The header for (C, *spatial) values of the type `own`, or an error if none can hold them."""
    if other := written_in_place_of(path):
        raise ValueError(f"{path.suffix[1:].upper()} files are only read; write {path.stem}{other}")
    name, chosen = format_of(path, source).NAME, dtype is not None
    if isinstance(dtype, torch.dtype):
        dtype = torch.empty(0, dtype=dtype, device="cpu").numpy().dtype
    if dtype is None and source:
        dtype = np.float32 if source.scaled and source.format != name else source.dtype
    elif dtype is None:
        dtype = np.uint8 if name == "picture" and own != np.uint16 else own
    info = _layout(path, name, shape, np.dtype(dtype), source)
    if chosen and info.scaled:
        info = replace(info, metadata=info.metadata | {"scaling": (1, 0)})
    if source and source.has_alpha and not info.has_alpha:
        raise ValueError(f"{path} cannot take over the alpha channel of {source.path}")
    if require_fits := getattr(formats()[name], "require_fits", None):
        require_fits(info)
    return info


def _layout(
    path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype, source: ImageInfo | None
) -> ImageInfo:
    """The source's where it fits, else the format's usual one."""
    if source and source.format == name and source.shape == shape:
        stored = source.upright(source.stored_shape)
        return replace(source, path=path, dtype=dtype, stored_shape=stored, orientation=1)
    if source and source.shape != shape and (source.has_alpha or source.format == "nifti"):
        raise ValueError(f"an image of shape {shape} cannot be like {source.path}, {source.shape}")
    holds, channels = getattr(formats()[name], "HOLDS", ()), shape[0]
    alpha = bool(source and source.has_alpha) and "alpha" in holds
    space = [(a, a, n) for a, n in zip(SPATIAL[1 - len(shape) :], shape[1:], strict=True)]
    leading = [("C", "S" if channels == 3 else "C", channels)] * (channels > 1)
    shared: dict[str, Any] = {}
    if source and source.shape == shape:
        shared = {
            "metadata": {k: v for k, v in source.metadata.items() if k in (*_SHARED, "optics")}
        }
        if "spacing" in holds:
            shared |= {"spacing": source.spacing, "unit": source.unit}
        if "mosaic" in holds:
            shared["mosaic"] = source.mosaic
        if "axes" in holds:
            leading, space = source.reading_axes()
    if "samples" in holds:
        if name == "picture" or (alpha and not (leading and leading[-1][1] == "S")):
            kept = [] if name == "picture" else leading
            leading = [*kept, ("S", "S", channels // math.prod(n for *_, n in kept))]
        if leading and leading[-1][1] == "S":
            space.append(("S", "S", leading.pop()[2] + alpha))
    entries = [*leading, *space]
    if source and source.shape == shape and "order" in holds and source.named.endswith("YX"):
        entries.sort(key=lambda entry: (entry[0] == "S", source.named.find(entry[1])))
    axes, named, stored = zip(*entries, strict=True)
    return ImageInfo(
        path, name, dtype, stored, "".join(axes), alpha, named="".join(named), **shared
    )


def warn_of_losses(source: ImageInfo, info: ImageInfo) -> None:
    """Name what `source` has, and the planned file `info` will not."""
    module, lost = formats()[info.format], list(source.lost)
    if (source.format, source.shape) != (info.format, info.shape):
        holds = getattr(module, "HOLDS", ()) if source.shape == info.shape else ()
        lost += source.kept
        lost += [
            name for key, name in _SHARED.items() if key in source.metadata and key not in holds
        ]
        lost += ["the spacing"] * bool(source.spacing and not info.spacing)
        lost += [f"the {source.mosaic} mosaic's pattern"] * bool(source.mosaic and not info.mosaic)
        lost += ["the axes' names"] * bool({"T", "P"} & set(source.named) - set(info.named))
    if loses := getattr(module, "loses", None):
        lost += loses(info)
    if lost:
        names = ", ".join(dict.fromkeys(lost))
        warnings.warn(f"{info.path} does not carry over from {source.path}: {names}", stacklevel=4)
