"""napari's reader and writer for our formats, which keep a file's axes, scale and metadata."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.tensors import as_float
from ..io.formats import format_of
from ..io.info import ImageInfo, folded
from ..io.named import Image, open_series
from ..io.reading import MAX_VALUES, reading
from ..io.writing import write_image
from .geometry import HEADER, geometry_of, header_of, levels_of, period_of

LayerData = tuple[Any, dict[str, Any], str]
_MOST_READ_AT_ONCE = 2**27  # values; a larger image becomes a lazy layer
_WITHOUT_FLOATS = ("picture", "dicom")
_LAYER_FIELDS = "name", "rgb", "multiscale", "axis_labels", "scale", "units", "metadata"
_OF_ANY_FORMAT = "channel_names", "optics", "nodata"


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    if not isinstance(path, str) or "://" in path:
        return None
    try:
        format_of(Path(path))
    except ValueError:
        return None
    return read


def read(path: str) -> list[LayerData]:
    """A layer for each series. Channels stay an axis, so that they can help each other."""
    images, name = open_series(path), Path(path).name.partition(".")[0]
    names = [f"{name} {number}" for number in range(len(images))] if images[1:] else [name]
    return [_layer(*pair) for pair in zip(images, names, strict=True)]


def _layer(image: Image, name: str) -> LayerData:
    info, rgb = image.info, image.axes.endswith("S") and image.shape[-1] == 3
    axes, levels = image.axes[: -1 if rgb else None], _levels(image)
    steps = info.spacing if info.unit else info.spacing | info.micrometres
    unit = info.unit or ("µm" if info.micrometres else "pixel")
    units = {axis: "s" if axis == "T" else unit.replace("Å", "angstrom") for axis in steps}
    options = {"name": name, "rgb": rgb, "multiscale": len(levels) > 1, "metadata": {HEADER: image}}
    options["scale"] = [steps.get(axis, 1) for axis in axes]
    options["units"] = [units.get(axis, "pixel") for axis in axes]
    if not info.guessed:
        options["axis_labels"] = tuple(axes)
    return levels if levels[1:] else levels[0], options, "image"


def _levels(image: Image) -> list[Any]:
    info = image.info
    if len(names := info.metadata.get("levels", ())) > 1:
        each = (replace(info, metadata=info.metadata | {"levels": [name]}) for name in names)
        stores: Any = format_of(info.path)
        return list(map(stores.opened, each))
    if math.prod(image.shape) > _MOST_READ_AT_ONCE:
        return [image.lazy()]
    with reading(info.path):
        values = image.stored()[(slice(None),) * len(image.shape)]
    dtype = np.result_type(info.dtype, np.float32) if info.scaled else info.dtype
    return [np.array(values, dtype)]


def write(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    return write_series(path, [(data, attributes, "image")])


def write_series(path: str, layers: Sequence[LayerData]) -> list[str]:
    """In the layers' own type, where the format has it. napari shows what is lost on the way."""
    from napari.layers import Image as Layer

    images, dtypes = [], set()
    for data, attributes, _ in layers:
        if math.prod(np.shape(data[0] if attributes.get("multiscale") else data)) > MAX_VALUES:
            raise ValueError("the layer is too large to save from here; use the panel's command")
        fields = {name: attributes[name] for name in _LAYER_FIELDS if name in attributes}
        layer = Layer(data, **fields, contrast_limits=(0, 1), visible=False)
        level = levels_of(layer)[0]
        if level.shape != level.array.shape and header_of(layer) is None:
            warnings.warn(f"{path} does not get the alpha of “{layer.name}”", stacklevel=1)
        images.append(Image(_header(layer), as_float(level.read(level.whole))))
        dtypes.add(level.array.dtype)
    dtype = np.result_type(*dtypes)
    must_round = format_of(Path(path)).NAME in _WITHOUT_FLOATS and dtype.kind == "f"
    write_image(path, images, dtype=None if must_round else dtype)
    return [path]


def _header(layer: Any) -> ImageInfo:
    """That of the layer's file, unless its axes or its scale have been changed since."""
    level, found, image = levels_of(layer)[0], geometry_of(layer), header_of(layer)
    axes, spacing = found.axes, found.spacing | period_of(layer, found.axes)
    if image and axes == image.axes:
        stated = image.spacing | image.info.micrometres
        if all(math.isclose(step, stated.get(a, 1), rel_tol=1e-5) for a, step in spacing.items()):
            return image.info
    metadata = image.info.metadata if image else {}
    return ImageInfo(
        image.info.path if image else Path(layer.name), "",
        image.info.dtype if image else np.dtype(level.array.dtype), level.shape,
        folded(axes, level.shape), named=axes, guessed=found.guessed,
        metadata={key: metadata[key] for key in _OF_ANY_FORMAT if key in metadata},
        spacing=spacing, unit="µm" if found.spacing else None,
        lost=(*image.info.kept, *image.info.lost) if image else (),
        mosaic=image.info.mosaic if image else None,
    )  # fmt: skip
