"""What the panels that make a restored layer share."""

from collections.abc import Sequence
from typing import Any

from napari.settings import get_settings
from qtpy.QtWidgets import QCheckBox, QPushButton

from .fields import MADE_FROM, ModelChoice, strength_slider
from .layers import add_result
from .noise_fields import NoiseFields
from .panel import Panel

_LAZY = " It is lazy: other parts are computed as you look at them."


class RestoringPanel(Panel):
    """Has a noise, a model, a strength, and a button that flicks between source and result."""

    def __init__(self, viewer: Any, action: str) -> None:
        super().__init__(viewer, action, "The same for a folder, in a terminal:")
        self.model, self.strength = ModelChoice(), strength_slider()
        self.model.changed.connect(self.show_command)
        self.strength.valueChanged.connect(self.show_command)
        self._pair: tuple[Any, Any] | None = None
        self._visibility: list[tuple[Any, bool]] = []
        self.flick_button = QPushButton("Hold to see the original")
        self.flick_button.pressed.connect(self._show_original)
        self.flick_button.released.connect(self._show_result)
        self.in_background = QCheckBox("Compute them in the background")
        self.in_background.setToolTip(
            "Sets napari's own preference “Render Layers Asynchronously”, for all layers.\n"
            "Without it, the window waits for each part that is new."
        )
        self.in_background.toggled.connect(self._render_asynchronously)
        for widget in (self.in_background, self.flick_button):
            self.findings.addWidget(widget)
            widget.hide()

    def add_model_rows(self) -> None:
        self.stated_noise = NoiseFields(self.form)
        self.stated_noise.changed.connect(self.show_command)
        self.form.addRow("Model", self.model)
        self.form.addRow("Strength", self.strength)

    def chosen_strength(self) -> float:
        """As the slider shows it, which is also what the command says."""
        return round(self.strength.value(), 1)

    def model_flags(self) -> list[str]:
        flag, strength = self.model.value().flag, self.chosen_strength()
        flags = self.stated_noise.flags() + (["--model", flag] if flag else [])
        return flags if strength == 1 else [*flags, "--strength", f"{strength:g}"]

    def add_result(self, source: Any, levels: Sequence[Any], suffix: str, lazy: bool) -> None:
        result = add_result(self.viewer, source, levels, suffix)
        self.status.setText(f"Added the layer “{result.name}”." + _LAZY * lazy)
        self.in_background.setChecked(get_settings().experimental.async_)
        self.in_background.setVisible(lazy)
        self.compare((source, result))

    def compare(self, pair: tuple[Any, Any] | None) -> None:
        """The source and the result that the button flicks between."""
        self._pair = pair
        self.flick_button.setVisible(pair is not None)

    def _layer_removed(self, event: Any) -> None:
        super()._layer_removed(event)
        if self._pair and event.value in self._pair:
            self.compare(None)

    def _show_original(self) -> None:
        """Earlier results lie between the two, and are hidden as well."""
        assert self._pair is not None
        source, layers = self._pair[0], self.viewer.layers
        made = [each for each in layers if each.metadata.get(MADE_FROM) == source.unique_id]
        self._visibility = [(each, each.visible) for each in (source, *made)]
        for layer, _ in self._visibility:
            layer.visible = layer == source

    def _show_result(self) -> None:
        for layer, visible in self._visibility:
            layer.visible = visible
        self._visibility = []

    def _render_asynchronously(self, wanted: bool) -> None:
        get_settings().experimental.async_ = wanted
