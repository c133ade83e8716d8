"""A store's header and its values."""

from pathlib import Path
from typing import Any

import numpy as np

from ....core.extras import needed
from ...info import ImageInfo, folded
from ...units import in_one_unit
from ..npy import guessed_axes

NAME = "zarr"
_MARKS = ("zarr.json", ".zarray", ".zgroup")


def library() -> Any:
    return needed("zarr", "zarr", "Zarr stores")


def owns(folder: Path) -> list[Path]:
    marked = any((folder / mark).exists() for mark in _MARKS)
    return list(folder.iterdir()) if marked else []


def header(path: Path) -> ImageInfo:
    node, steps, kept = library().open(path, mode="r"), dict[str, Any](), []
    metadata: dict[str, Any] = {"source": path.absolute(), "levels": [""]}
    attributes = node.attrs.get("ome", node.attrs)
    if isinstance(node, library().Array):
        array, of_xarray = node, node.attrs.get("_ARRAY_DIMENSIONS")
        dims = getattr(node.metadata, "dimension_names", None) or of_xarray
        kept += ["the Zarr attributes"] * bool(node.attrs)
    elif "multiscales" in attributes:
        pyramid = attributes["multiscales"][0]
        metadata["levels"] = [level["path"] for level in pyramid["datasets"]]
        metadata["scales"] = [_scale_of(level) for level in pyramid["datasets"]]
        array = node[metadata["levels"][0]]
        image = needed("ngff_zarr", "zarr", "OME-Zarr stores").from_ngff_zarr(str(path)).images[0]
        dims = list(image.dims)
        if len(dims) != array.ndim:
            raise ValueError(f"it names {len(dims)} axes, but its array has {array.ndim}")
        steps = _steps(image, pyramid)
        if labels := [c.get("label", "") for c in attributes.get("omero", {}).get("channels", [])]:
            metadata["channel_names"] = labels
        kept.append("the OME metadata")
    else:
        inside = sorted(name for name, _ in node.members())
        raise ValueError(f"it is a group, not one image; give one of its members: {inside[:5]}")
    axes, named = guessed_axes(array.shape, array.dtype)
    letters = {"time": "T", "channel": "C", "band": "C"} | {a.lower(): a for a in "TCZYX"}
    given = "".join(letters.get(str(name).lower(), "P") for name in dims or ())
    if known := "Y" in given and "X" in given:
        axes, named = folded(given, array.shape), given
    spacing, unit = in_one_unit(steps)
    dtype = np.dtype(np.uint8 if array.dtype == np.bool_ else array.dtype).newbyteorder("=")
    return ImageInfo(
        path, NAME, dtype, array.shape, axes, metadata=metadata, named=named, spacing=spacing,
        unit=unit, kept=tuple(kept), guessed=not known,
    )  # fmt: skip


def _scale_of(entry: dict[str, Any]) -> list[float] | None:
    """What a level or a whole pyramid declares."""
    changes = entry.get("coordinateTransformations") or ()
    return next((change["scale"] for change in changes if "scale" in change), None)


def _steps(image: Any, pyramid: dict[str, Any]) -> dict[str, tuple[float, str | None]]:
    """Each axis's step and unit. The pyramid's scale applies after that of its first level."""
    units = image.axes_units or {}
    own = _scale_of(pyramid["datasets"][0]) or [image.scale.get(dim, 1) for dim in image.dims]
    scale = np.multiply(own, _scale_of(pyramid) or 1)
    pairs = zip(image.dims, scale, strict=True)
    steps = {dim.upper(): (step, units.get(dim)) for dim, step in pairs if dim in tuple("tzyx")}
    return steps if any(step != (1, None) for step in steps.values()) else {}


def opened(info: ImageInfo) -> Any:
    return library().open_array(info.path / info.metadata["levels"][0], mode="r")


def decode(info: ImageInfo) -> np.ndarray:
    return opened(info)[...]
