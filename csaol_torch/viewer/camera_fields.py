"""The folded rows of the Denoise panel: what the camera and the stage have done to a layer."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget
from superqt import QCollapsible

from ..io.info import ImageInfo
from .fields import Choice, OptionalLayerChoice
from .geometry import levels_of

_ALIGN = {"Where it helps": "auto", "Always": True, "Never": False}
_STRIPES = {
    "Only warn of them": None,
    "Find and remove": "auto",
    "Remove from rows": "rows",
    "Remove from columns": "columns",
}


class CameraFields(QCollapsible):
    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        # The usual arrows are black, also in napari's dark theme.
        super().__init__("More options…", expandedIcon=" ", collapsedIcon=" ")
        self.repair = QCheckBox("Replace hot and dead pixels")
        self.align, self.stripes = Choice(_ALIGN), Choice(_STRIPES)
        self.mosaic = QLineEdit(placeholderText="of a raw colour sensor, as RGGB")
        self.dark, self.flat = OptionalLayerChoice(viewer), OptionalLayerChoice(viewer)
        self._stated_mosaic: str | None = None
        content = QWidget()
        form = QFormLayout(content)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow(self.repair)
        form.addRow("Align frames", self.align)
        form.addRow("Stripes", self.stripes)
        form.addRow("Mosaic", self.mosaic)
        form.addRow("Dark frame", self.dark)
        form.addRow("Flat frame", self.flat)
        self.addWidget(content)
        self.layout().setContentsMargins(0, 0, 0, 0)
        for signal in (
            self.repair.toggled,
            self.align.currentIndexChanged,
            self.stripes.currentIndexChanged,
            self.mosaic.editingFinished,
            self.dark.changed,
            self.flat.changed,
        ):
            signal.connect(self.changed)

    def follow(self, header: ImageInfo | None) -> None:
        self._stated_mosaic = header.mosaic if header else None
        self.mosaic.setText(self._stated_mosaic or "")
        self.changed.emit()

    def _frames(self) -> dict[str, Any]:
        chosen = {"dark": self.dark.value(), "flat": self.flat.value()}
        return {name: layer for name, layer in chosen.items() if layer is not None}

    def keywords(self) -> Callable[[], dict[str, Any]]:
        """Those of `denoise`, from a function that reads the frames."""
        frames = {name: levels_of(layer)[0] for name, layer in self._frames().items()}
        chosen = {"stripes": self.stripes.value(), "mosaic": self.mosaic.text().strip() or False}
        chosen |= {"repair": self.repair.isChecked(), "align": self.align.value()}
        return lambda: chosen | {name: each.read(each.whole) for name, each in frames.items()}

    def flags(self) -> list[str]:
        flags = ["--repair"] * self.repair.isChecked()
        if self.align.value() != "auto":
            flags += ["--align", str(self.align.value()).lower()]
        if self.stripes.value():
            flags += ["--stripes", self.stripes.value()]
        if (mosaic := self.mosaic.text().strip() or None) != self._stated_mosaic:
            flags += ["--mosaic", mosaic or "none"]
        for name, layer in self._frames().items():
            flags += [f"--{name}", layer.source.path or f"{name}.tif"]
        return flags
