"""The rows in which every panel lets the user state the noise."""

from typing import Any

from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QFormLayout, QLineEdit

from .fields import Choice
from .wording import numbers_in

_KINDS = {
    "Fit the camera's": None,
    "Photon counts": "poisson-gaussian",
    "Gaussian": "gaussian",
    "Known σ": "sigma",
    "Known gain": "gain",
    "From a file": "file",
}
_HINTS = {
    "sigma": "the standard deviation, in the layer's units",
    "gain": "gain and variance, such as 2 9",
    "file": "the path of a .json file from “csaol noise”",
}


class NoiseFields(QObject):
    changed = Signal()

    def __init__(self, form: QFormLayout) -> None:
        super().__init__(form)
        self.form, self.kind, self.text = form, Choice(_KINDS), QLineEdit()
        self.kind.setToolTip("With a gain, the variance is gain × value + variance.")
        form.addRow("Noise", self.kind)
        form.addRow("", self.text)
        self.kind.currentIndexChanged.connect(self._kind_changed)
        self.text.editingFinished.connect(self.changed)
        self._kind_changed()

    def _kind_changed(self) -> None:
        self.text.setPlaceholderText(_HINTS.get(self.kind.value(), ""))
        self.form.setRowVisible(self.text, self.kind.value() in _HINTS)
        self.changed.emit()

    def keywords(self) -> dict[str, Any]:
        """`sigma` or `noise`, as the library takes them."""
        kind, text = self.kind.value(), self.text.text().strip()
        if kind not in _HINTS:
            return {"noise": kind}
        if not text:
            raise ValueError(f"under “Noise”, type {_HINTS[kind]}")
        if kind == "file":
            return {"noise": text}
        numbers = numbers_in(text, "the noise")
        if kind == "sigma":
            return {"sigma": numbers if numbers[1:] else numbers[0]}
        if len(numbers) > 2:
            raise ValueError(f"under “Noise”, type {_HINTS[kind]}")
        return {"noise": (*numbers, 0.0)[:2]}

    def flags(self) -> list[str]:
        ((name, value),) = self.keywords().items()
        if isinstance(value, tuple):
            return ["--gain", f"{value[0]:g}", "--variance", f"{value[1]:g}"]
        if name == "sigma":
            return ["--sigma", *(f"{each:g}" for each in numbers_in(self.text.text(), name))]
        return ["--noise", value] if value else []
