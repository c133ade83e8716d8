"""The fields that several panels have."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from napari.layers import Image
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import QComboBox, QFileDialog, QLabel
from superqt import QLabeledDoubleSlider

MODEL_FILES = "Models (*.safetensors)"
# In a layer's metadata, these hold the identity of the layer that it was made from.
MADE_FROM, PREVIEW = "csaol source", "csaol preview"

_SPEEDS = {"Standard": None, "Fast": "fast", "Best": "best"}
_FROM_A_FILE, _NO_LAYER = "From a file…", "(none)"


def paragraph(text: str = "") -> QLabel:
    """Plain text that wraps, and can be copied."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    return label


def strength_slider() -> Any:
    slider = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
    slider.setRange(0.1, 3.0)
    slider.setSingleStep(0.1)
    slider.setDecimals(1)
    slider.setValue(1.0)
    slider.setToolTip("1 suits the noise that was found. Less keeps more grain; more smooths more.")
    return slider


class Choice(QComboBox):
    """Labels that stand for values. A long label does not widen the panel."""

    def __init__(self, values: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.values = dict(values or {})
        self.addItems(list(self.values))
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def value(self) -> Any:
        return self.values.get(self.currentText())

    def offer(self, values: dict[str, Any], label: str) -> None:
        """Other values, without a signal. The first is chosen if none has this label."""
        self.blockSignals(True)
        self.values = values
        self.clear()
        self.addItems(list(values))
        self.setCurrentText(label)
        self.blockSignals(False)


class _Layers(Choice):
    """The viewer's image layers. The choice stays while other layers come and go."""

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.currentIndexChanged.connect(self.changed)
        events = viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            event.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        before = self.value()
        layers = [layer for layer in reversed(self.viewer.layers) if isinstance(layer, Image)]
        self._offer([layer for layer in layers if PREVIEW not in layer.metadata], before)
        if self.value() != before:
            self.changed.emit()

    def _offer(self, layers: list[Any], chosen: Any) -> None:
        raise NotImplementedError


class OptionalLayerChoice(_Layers):
    def _offer(self, layers: list[Any], chosen: Any) -> None:
        named = {layer.name: layer for layer in layers}
        self.offer({_NO_LAYER: None} | named, chosen.name if chosen in layers else _NO_LAYER)


class LayerChoice(_Layers):
    _is_makeshift = False

    def _offer(self, layers: list[Any], chosen: Any) -> None:
        """A hidden layer, such as a PSF, is only a makeshift until there is a visible one."""
        if chosen not in layers or (self._is_makeshift and not chosen.visible):
            visible = [layer for layer in layers if layer.visible]
            active = self.viewer.layers.selection.active
            chosen = active if active in visible else next(iter(visible or layers), None)
            self._is_makeshift = not visible
        self.offer({layer.name: layer for layer in layers}, chosen.name if layers else "")

    def layer(self) -> Any:
        if self.value() is None:
            raise ValueError("there is no image layer; open a file or a sample from the File menu")
        return self.value()


class SelectedLayerChoice(LayerChoice):
    """Follows the user's selection of a layer."""

    _is_user_selecting = True

    def __init__(self, viewer: Any) -> None:
        super().__init__(viewer)
        self._followed: tuple[Any, Any] = None, None  # from one layer to another
        viewer.layers.selection.events.active.connect(self._selected)

    @classmethod
    @contextmanager
    def staying(cls) -> Iterator[None]:
        """napari selects each layer that a panel adds, which is no choice of the user's."""
        before, cls._is_user_selecting = cls._is_user_selecting, False
        try:
            yield
        finally:
            cls._is_user_selecting = before

    def _selected(self) -> None:
        active = self.viewer.layers.selection.active
        if self._is_user_selecting and active in self.values.values() and active != self.value():
            self._followed = self.value(), active
            self.setCurrentText(active.name)

    def leave(self, layer: Any) -> None:
        """Go back from a layer that was selected only by opening it, as a PSF or a dark frame."""
        before, followed = self._followed
        if layer == followed == self.value() and before in self.values.values():
            self.setCurrentText(before.name)


class Model(NamedTuple):
    """What `model=` takes, what `--model` takes, and the user's name for one of their own."""

    value: Any
    flag: str | None
    name: str | None = None


class _OwnModels(QObject):
    """The models that were trained or opened since napari started, for every panel."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.by_name: dict[str, Model] = {}

    def add(self, name: str, value: Any, file: str) -> None:
        self.by_name[name] = Model(value, file, name)
        self.changed.emit()


own_models = _OwnModels()


class ModelChoice(Choice):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setToolTip("Standard, Fast and Best each pick the network that suits the layer.")
        self._refresh()
        self._last = self.currentText()
        own_models.changed.connect(self._refresh)
        self.currentTextChanged.connect(self._chosen)

    def _refresh(self) -> None:
        speeds = {label: Model(speed, speed) for label, speed in _SPEEDS.items()}
        opening = {_FROM_A_FILE: Model(None, None)}
        self.offer(speeds | own_models.by_name | opening, self.currentText())
        self.changed.emit()

    def _chosen(self, label: str) -> None:
        if label == _FROM_A_FILE:
            self.offer(self.values, self._last)
            path, _ = QFileDialog.getOpenFileName(self, "Open a model", "", MODEL_FILES)
            if path:
                own_models.add(Path(path).name, path, path)
                self.setCurrentText(Path(path).name)
            return
        self._last = label
        self.changed.emit()
