"""What the viewer shows of a layer, and new layers that lie and look as it does."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..restore.pipeline.arrangement import Region
from .fields import MADE_FROM, SelectedLayerChoice
from .geometry import HEADER, TYPED_AXES, TYPED_SPACING, header_of, levels_of
from .work.results import View

_PLACE = "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels"
_LOOK = (
    "contrast_limits",
    "gamma",
    "colormap",
    "blending",
    "opacity",
    "interpolation2d",
    "rendering",
)


def view_of(layer: Any, viewer: Any) -> View:
    """A view that misses the layer gives the pixels nearest to it."""
    dims, levels = viewer.dims, levels_of(layer)
    hidden = dims.ndim - layer.ndim
    displayed = tuple(axis - hidden for axis in dims.displayed if axis >= hidden)
    corners = []
    for pixel in itertools.product(*((0, n) for n in viewer.canvas.viewbox_size(viewer.layers))):
        world = np.array(dims.point)
        if dims.ndisplay == 2:
            shown = list(dims.displayed)
            world[shown] = viewer.canvas_to_world(pixel)[shown]
        corners.append(layer.world_to_data(world))
    region = list(levels[0].whole)
    for axis, places in enumerate(np.round(corners).astype(int).T):
        if dims.ndisplay == 2 or axis not in displayed:
            places = places.clip(0, levels[0].shape[axis] - 1)
            region[axis] = slice(int(places.min()), int(places.max()) + 1)

    def at_level(number: int, whole_plane: bool) -> tuple[int, Region]:
        cuts = []
        for axis, (cut, size) in enumerate(zip(region, levels[number].shape, strict=True)):
            factor = levels[0].shape[axis] / size
            if axis in displayed and whole_plane:
                cuts.append(slice(0, size))
            else:  # napari rounds, so a coarse level's next pixel may be the one that is drawn
                stop = math.ceil(cut.stop / factor) + (factor > 1)
                cuts.append(slice(int(cut.start / factor), min(size, stop)))
        return number, tuple(cuts)

    # napari always reads a whole plane of the coarsest level, if only for its thumbnail.
    drawn = [at_level(len(levels) - 1, whole_plane=True)]
    if layer.multiscale:
        drawn.append(at_level(int(layer.data_level), whole_plane=False))
    return View(tuple(region), displayed, tuple(drawn))


def add_like(viewer: Any, source: Any, levels: Sequence[Any], suffix: str, **changes: Any) -> Any:
    """A new layer, hidden so that napari reads no slice of it but the one in view."""
    options = {name: getattr(source, name) for name in (*_PLACE, *_LOOK)}
    options |= {"name": f"{source.name} {suffix}", "rgb": source.rgb, "visible": False}
    multiscale = len(levels) > 1
    values = list(levels) if multiscale else levels[0]
    typed = {
        key: source.metadata[key] for key in (TYPED_AXES, TYPED_SPACING) if key in source.metadata
    }
    options["metadata"] = typed | {HEADER: header_of(source)}
    with SelectedLayerChoice.staying():
        layer = viewer.add_image(values, multiscale=multiscale, **(options | changes))
    layer.metadata[MADE_FROM] = source.unique_id
    if "contrast_limits" not in changes:
        layer.contrast_limits_range = source.contrast_limits_range
    return layer


def add_result(viewer: Any, source: Any, levels: Sequence[Any], suffix: str) -> Any:
    layer = add_like(viewer, source, levels, suffix)
    layer.visible = True
    if source.blending in ("additive", "minimum") or source.opacity < 1:
        source.visible = False  # it would shine through
    return layer


def add_residual(viewer: Any, source: Any, levels: Sequence[Any]) -> Any:
    """Grey at zero, with as many counts between black and white as the source has."""
    half = (source.contrast_limits[1] - source.contrast_limits[0]) / 2
    look = {"contrast_limits": (-half, half), "colormap": "gray", "gamma": 1.0}
    return add_like(viewer, source, levels, "residual", blending="translucent", opacity=1.0, **look)


def translation_of(source: Any, region: Region) -> np.ndarray:
    """The `translate` that puts a layer like the source onto this region of it."""
    corner = [cut.start for cut in region[: source.ndim]]
    return np.asarray(source.affine.inverse(source.data_to_world(corner)))
