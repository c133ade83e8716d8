"""The folded rows of the Denoise panel: what the camera and the stage have done to a layer."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget
from superqt import QCollapsible

from ..io.info import ImageInfo
from .fields import Choice, OptionalLayerChoice
from .geometry import levels_of

# For each keyword: its row, and what "auto" means.
_SWITCHES = {
    "align": ("Align frames", "Where it helps"),
    "joint": ("Join channels", "Where they share structure"),
    "fixed_pattern": ("Remove fixed pattern", "If the scene moves"),
}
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
        self.switches = {
            name: Choice({auto: "auto", "Always": True, "Never": False})
            for name, (_, auto) in _SWITCHES.items()
        }
        self.stripes = Choice(_STRIPES)
        self.mosaic = QLineEdit(placeholderText="of a raw colour sensor, as RGGB")
        self.dark, self.flat = OptionalLayerChoice(viewer), OptionalLayerChoice(viewer)
        self._stated_mosaic: str | None = None
        content = QWidget()
        form = QFormLayout(content)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow(self.repair)
        for name, (label, _) in _SWITCHES.items():
            form.addRow(label, self.switches[name])
        form.addRow("Stripes", self.stripes)
        form.addRow("Mosaic", self.mosaic)
        form.addRow("Dark frame", self.dark)
        form.addRow("Flat frame", self.flat)
        self.addWidget(content)
        self.layout().setContentsMargins(0, 0, 0, 0)
        for signal in (
            self.repair.toggled,
            *(switch.currentIndexChanged for switch in self.switches.values()),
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
        chosen |= {name: switch.value() for name, switch in self.switches.items()}
        chosen |= {"repair": self.repair.isChecked()}
        return lambda: chosen | {name: each.read(each.whole) for name, each in frames.items()}

    def flags(self) -> list[str]:
        flags = ["--repair"] * self.repair.isChecked()
        for name, switch in self.switches.items():
            if switch.value() != "auto":
                flags += [f"--{name.replace('_', '-')}", str(switch.value()).lower()]
        if self.stripes.value():
            flags += ["--stripes", self.stripes.value()]
        if (mosaic := self.mosaic.text().strip() or None) != self._stated_mosaic:
            flags += ["--mosaic", mosaic or "none"]
        for name, layer in self._frames().items():
            flags += [f"--{name}", layer.source.path or f"{name}.tif"]
        return flags
