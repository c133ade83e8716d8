"""The first rows of every panel: a layer, its axes and its pixel size."""

from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QFormLayout, QLineEdit

from ..core.axes import checked
from ..io.info import ImageInfo
from ..restore.pipeline.arrangement import steps_of
from .fields import LayerChoice, numbers_in, paragraph
from .geometry import geometry_of, header_of, levels_of, spacing_of
from .work.sources import Source

_NAMES = {"T": "frames", "Z": "slices", "C": "channels", "S": "colours", "P": "separate images"}
_AXES_HELP = (
    "A letter for each axis, in the layer's order: T time, Z depth, C channel, Y, X,\n"
    "S the colours of an RGB picture, P separate images."
)


class SourceFields(QObject):
    """The axes and the pixel size follow the layer until the user types others."""

    changed = Signal()

    def __init__(self, viewer: Any, form: QFormLayout) -> None:
        super().__init__(form)
        self.viewer, self.guessed = viewer, False
        self._watched: list[Any] = []
        self.header: ImageInfo | None = None
        self.layer, self.axes, self.spacing = LayerChoice(viewer), QLineEdit(), QLineEdit()
        self.meaning = paragraph()
        self.axes.setToolTip(_AXES_HELP)
        self.spacing.setToolTip("One number for Y and X, or one for each of Z, Y and X in order.")
        self.spacing.setPlaceholderText("unknown")
        form.addRow("Layer", self.layer)
        form.addRow("Axes", self.axes)
        form.addRow("", self.meaning)
        form.addRow("Pixel size (µm)", self.spacing)
        self.layer.changed.connect(self._take_layer)
        self.axes.editingFinished.connect(self._axes_typed)
        self.spacing.editingFinished.connect(self.changed)
        self._take_layer()

    def source(self) -> Source:
        """Raises a `ValueError` that says which field is wrong."""
        levels = levels_of(self.layer.layer())
        axes = checked(self.axes.text().strip(), levels[0].shape)
        if not np.issubdtype(levels[0].array.dtype, np.number):
            raise ValueError(f"the layer holds {levels[0].array.dtype} values, not intensities")
        steps = numbers_in(self.spacing.text(), "the pixel size")
        in_plane = dict(zip((a for a in axes if a in "YX"), steps * 2, strict=False))
        spacing = steps_of(axes, in_plane if len(steps) < 3 else steps)
        spacing = {a: n for a, n in spacing.items() if a in "ZYX"}
        return Source(levels, axes, spacing, self.header, pages=self.guessed and axes == "ZYX")

    def flags(self) -> list[str]:
        """`--axes`, unless a picture leaves no doubt, or the command would guess the same."""
        source = self.source()
        return [] if source.pages or source.axes in ("YX", "YXS") else ["--axes", source.axes]

    def _take_layer(self) -> None:
        for event in self._watched:
            event.disconnect(self._follow_layer)
        layer, names = self.layer.value(), ("data", "scale", "units", "axis_labels")
        self._watched = [] if layer is None else [getattr(layer.events, name) for name in names]
        for event in self._watched:
            event.connect(self._follow_layer)
        self.axes.setModified(False)
        self.spacing.setModified(False)
        self._follow_layer()

    def _follow_layer(self) -> None:
        layer = self.layer.value()
        self.header = image.info if layer is not None and (image := header_of(layer)) else None
        if layer is None:
            self.axes.clear()
            self.spacing.clear()
        elif self.axes.isModified():
            self._show_spacing(spacing_of(layer, self.axes.text().strip().upper()))
        else:
            found = geometry_of(layer, self.viewer)
            self.guessed = found.guessed
            self.axes.setText(found.axes)
            self._show_spacing(found.spacing)
        self._explain()

    def _axes_typed(self) -> None:
        if (layer := self.layer.value()) is not None:
            self.guessed = False
            stated = spacing_of(layer, self.axes.text().strip().upper())
            self._show_spacing(stated or geometry_of(layer, self.viewer).spacing)
        self._explain()

    def _show_spacing(self, spacing: dict[str, float]) -> None:
        if not self.spacing.isModified():
            steps = [spacing[letter] for letter in self.axes.text().upper() if letter in spacing]
            self.spacing.setText(" ".join(f"{step:.6g}" for step in steps))

    def _explain(self) -> None:
        """Say what the letters make of the shape, so that a wrong guess is seen."""
        layer, axes = self.layer.value(), self.axes.text().strip().upper()
        shape = () if layer is None else levels_of(layer)[0].shape
        text = f"The shape is {' × '.join(map(str, shape))}." if shape else ""
        if shape and len(axes) == len(shape):
            sizes = list(zip(axes, shape, strict=True))
            parts = [f"{size} {_NAMES[letter]}" for letter, size in sizes if letter in _NAMES]
            pixels = " × ".join(str(size) for letter, size in sizes if letter in "YX")
            text = ", ".join([*parts, f"{pixels} pixels"])
            text += ". This is a guess: T is time, Z depth, C channel." * self.guessed
        self.meaning.setText(text)
        self.changed.emit()
