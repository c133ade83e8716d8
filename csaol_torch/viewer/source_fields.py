"""The first rows of every panel: a layer, its axes and its pixel size."""

from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QFormLayout, QLineEdit

from ..core.axes import checked
from ..io.info import ImageInfo
from .fields import SelectedLayerChoice, paragraph
from .geometry import TYPED_AXES, TYPED_SPACING, geometry_of, header_of, levels_of, typed_spacing
from .work.sources import Source

_NAMES = {"T": "frames", "Z": "slices", "C": "channels", "S": "colours", "P": "separate images"}
_AXES_HELP = (
    "A letter for each axis, in the layer's order: T time, Z depth, C channel, Y, X,\n"
    "S the colours of an RGB picture, P separate images."
)


class _Typing(QObject):
    """Tells every panel that one of them has noted something in a layer."""

    done = Signal()


_typing = _Typing()


class SourceFields(QObject):
    """The axes and the pixel size are the layer's. What the user types stays with that layer."""

    changed = Signal()

    def __init__(self, viewer: Any, form: QFormLayout) -> None:
        super().__init__(form)
        self.viewer, self.guessed = viewer, False
        self._watched: list[Any] = []
        self.header: ImageInfo | None = None
        self.layer, self.axes, self.spacing = SelectedLayerChoice(viewer), QLineEdit(), QLineEdit()
        self.meaning = paragraph()
        self.axes.setToolTip(_AXES_HELP)
        self.spacing.setToolTip("One number for Y and X, or one for each of Z, Y and X in order.")
        self.spacing.setPlaceholderText("unknown")
        form.addRow("Layer", self.layer)
        form.addRow("Axes", self.axes)
        form.addRow("", self.meaning)
        form.addRow("Pixel size (µm)", self.spacing)
        self.layer.changed.connect(self._take_layer)
        self.axes.editingFinished.connect(lambda: self._note(TYPED_AXES, self.axes))
        self.spacing.editingFinished.connect(lambda: self._note(TYPED_SPACING, self.spacing))
        _typing.done.connect(self._follow_layer)
        self._take_layer()

    def source(self) -> Source:
        """Raises a `ValueError` that says which field is wrong."""
        levels = levels_of(self.layer.layer())
        axes = checked(self.axes.text().strip(), levels[0].shape)
        if not np.issubdtype(levels[0].array.dtype, np.number):
            raise ValueError(f"the layer holds {levels[0].array.dtype} values, not intensities")
        spacing = typed_spacing(self.spacing.text(), axes)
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
        self._follow_layer()

    def _follow_layer(self) -> None:
        layer = self.layer.value()
        self.header = image.info if layer is not None and (image := header_of(layer)) else None
        if layer is None:
            self.axes.clear()
            self.spacing.clear()
        else:
            found = geometry_of(layer, self.viewer)
            steps = [f"{found.spacing[axis]:.6g}" for axis in found.axes if axis in found.spacing]
            self.guessed = found.guessed
            self.axes.setText(layer.metadata.get(TYPED_AXES, found.axes))
            self.spacing.setText(layer.metadata.get(TYPED_SPACING, " ".join(steps)))
        self._explain()

    def _note(self, key: str, field: QLineEdit) -> None:
        if (layer := self.layer.value()) is not None:
            layer.metadata[key] = field.text().strip()
            _typing.done.emit()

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
