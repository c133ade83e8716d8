"""What a layer's axes mean, and how large its pixels are."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core.axes import checked
from ..io.named import Image, open_image
from ..restore.pipeline.arrangement import steps_of
from .wording import numbers_in
from .work.sources import PyramidLevel

_WORDS = {
    "T": ("t", "time", "frame", "frames"),
    "Z": ("z", "depth", "plane", "slice"),
    "Y": ("y", "row", "rows"),
    "X": ("x", "col", "column", "columns"),
    "C": ("c", "ch", "channel", "channels"),
    "S": ("s",),
    "P": ("p", "position", "scene", "series"),
}
_LETTERS = {word: letter for letter, words in _WORDS.items() for word in words}
# In a layer's metadata: the `Image` of its file, and the texts that were typed into a panel.
HEADER, TYPED_AXES, TYPED_SPACING = "csaol image", "csaol axes", "csaol pixel size"
_MOST_CHANNELS = 4  # a longer axis without a name is taken for depth or time


class Geometry(NamedTuple):
    """`spacing` is in µm, by letter, and empty if unknown. `guessed` is about the `axes`."""

    axes: str
    spacing: dict[str, float]
    guessed: bool


def levels_of(layer: Any) -> list[PyramidLevel]:
    arrays = list(layer.data) if layer.multiscale else [layer.data]
    colours = (3,) if layer.rgb else ()
    return [PyramidLevel(array, (*array.shape[: layer.ndim], *colours)) for array in arrays]


def geometry_of(layer: Any, viewer: Any = None) -> Geometry:
    """As it was typed; or from the layer, the file's header, the viewer's sliders or the shape."""
    shape, header = levels_of(layer)[0].shape, header_of(layer)
    letters = [_LETTERS.get(label.lower()) for label in layer.axis_labels]
    for axis, unit in enumerate(layer.units):
        if letters[axis] is None and unit.is_compatible_with("s"):
            letters[axis] = "T"
    guessed = None in letters[:-2]
    if typed := _typed_axes(layer):
        axes, guessed = typed, False
    elif header and not any(letters) and not header.info.guessed:
        axes, guessed = header.axes, False
    else:  # a slider's name may be that of another layer's axis, so it remains a guess
        for axis, label in enumerate(viewer.dims.axis_labels[-layer.ndim :] if viewer else ()):
            if letters[axis] is None and _LETTERS.get(label.lower()) not in letters:
                letters[axis] = _LETTERS.get(label.lower())
        axes = _completed(letters, shape) + "S" * layer.rgb
    spacing = spacing_of(layer, axes) or (header.info.micrometres if header else {})
    with contextlib.suppress(ValueError):  # the panel names the mistake
        spacing = typed_spacing(layer.metadata.get(TYPED_SPACING, ""), axes) or spacing
    return Geometry(axes, spacing, guessed)


def _typed_axes(layer: Any) -> str | None:
    with contextlib.suppress(ValueError):
        return checked(layer.metadata.get(TYPED_AXES, ""), levels_of(layer)[0].shape)
    return None


def typed_spacing(text: str, axes: str) -> dict[str, float]:
    """From one number for Y and X, or one for each axis of space."""
    steps = numbers_in(text, "the pixel size")
    in_plane = dict(zip((a for a in axes if a in "YX"), steps * 2, strict=False))
    spacing = steps_of(axes, in_plane if len(steps) < 3 else steps)
    return {axis: step for axis, step in spacing.items() if axis in "ZYX"}


def period_of(layer: Any, axes: str) -> dict[str, float]:
    """The step along T in seconds, if the layer states one."""
    entries = zip(axes, layer.scale, layer.units, strict=False)
    timed = [scale * unit for axis, scale, unit in entries if axis == "T"]
    return {"T": float(timed[0].m_as("s"))} if timed and timed[0].is_compatible_with("s") else {}


def spacing_of(layer: Any, axes: str) -> dict[str, float]:
    """A scale without a unit is taken for µm, unless it is napari's 1 along every axis."""
    spacing, stated, unitless = {}, False, list[str]()
    for letter, scale, unit in zip(axes, layer.scale, layer.units, strict=False):
        if letter in "ZYX":
            is_length = unit.is_compatible_with("µm")
            step = abs(float(scale))
            spacing[letter] = (step * unit).m_as("µm") if is_length else step
            stated |= is_length or step != 1
            unitless += [letter] * (not is_length and step == 1)
    if any(unit.is_compatible_with("µm") for unit in layer.units):  # the others are then unknown
        return {letter: step for letter, step in spacing.items() if letter not in unitless}
    return spacing if stated else {}


def header_of(layer: Any) -> Image | None:
    """napari's own reader drops the axes and the pixel size that a file states."""
    if (image := layer.metadata.get(HEADER)) and image.shape == levels_of(layer)[0].shape:
        return image
    if layer.source.path and "://" not in layer.source.path:
        with contextlib.suppress(ValueError, OSError):
            image = open_image(layer.source.path)
            if image.shape == levels_of(layer)[0].shape:
                return image
    return None


def _completed(known: Sequence[str | None], shape: Sequence[int]) -> str:
    """Name the other axes from the last one on: X, Y, a short one as C, then Z, T and P."""
    letters = list(known)

    def unnamed() -> list[int]:
        return [axis for axis, letter in enumerate(letters) if letter is None]

    for letter in "XYCZT":
        free = unnamed()
        if letter == "C":
            short = [axis for axis in free if 1 < shape[axis] <= _MOST_CHANNELS]
            free = sorted(short, key=lambda axis: -shape[axis])
        if free and letter not in letters:
            letters[free[-1]] = letter
    return "".join(letter or "P" for letter in letters)
