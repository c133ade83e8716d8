"""The Denoise panel, and its preview."""

import functools
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox

from ..restore.tasks.denoising import DenoisingRequest
from .camera_fields import CameraFields
from .charts import NoiseChart
from .fields import PREVIEW, Model, SelectedLayerChoice, paragraph
from .layers import add_like, add_residual, translation_of, view_of
from .panel import Action
from .restoring import RestoringPanel
from .work import restoring
from .work.noise_facts import NoiseFacts

_SETTLING_MS = 150  # after the view has moved


class DenoisePanel(RestoringPanel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "Denoise")
        self.camera = CameraFields(napari_viewer)
        self.preview = QCheckBox("Preview what is in view")
        self.add_model_rows()
        self.form.addRow("", self.preview)
        self.form.addRow(self.camera)
        self.noise, self.chart = paragraph(), NoiseChart(napari_viewer)
        self.findings.addWidget(self.noise)
        self.findings.addWidget(self.chart)

        self.preview_layer: Any = None
        self._previews: dict[Model, restoring.Previews] = {}
        self._previewed: Any = None
        self._facts: NoiseFacts | None = None
        self._timer = QTimer(self, singleShot=True, timeout=lambda: self.start(self._preview_task))
        for changed in (self.model.changed, self.strength.valueChanged):
            changed.connect(self._options_changed)
        for changed in (self.input.changed, self.camera.changed, self.stated_noise.changed):
            changed.connect(self._source_changed)
        self.input.layer.changed.connect(self._layer_changed)
        for frame in (self.camera.dark, self.camera.flat):
            frame.changed.connect(lambda frame=frame: self.input.layer.leave(frame.value()))
        self.preview.toggled.connect(self._preview_toggled)
        self.cancel_button.clicked.connect(lambda: self.preview.setChecked(False))
        camera, dims = napari_viewer.scene.camera.events, napari_viewer.dims.events
        for moved in (camera.center, camera.zoom, dims.point, dims.order, dims.ndisplay):
            moved.connect(self._view_moved)
        self._layer_changed()

    def _order(self, strength: float) -> restoring.Order:
        model, camera = self.model.value(), self.camera.keywords()
        options: dict[str, Any] = {"model": model.value, "strength": strength}
        options |= self.stated_noise.keywords()
        request = functools.partial(DenoisingRequest.of, **options)
        return restoring.Order(self.input.source(), lambda: request(**camera()), model.name)

    def command(self) -> list[str]:
        source, flags = self.input.source(), self.input.flags()
        if "Z" in source.spacing:  # it decides whether the slices help each other
            flags += ["--spacing", *(f"{step:g}" for step in source.spacing.values())]
        flags += self.model_flags() + self.camera.flags()
        return ["denoise", "FOLDER", "--out", "denoised", *flags]

    def task(self) -> Action:
        layer, source = self.input.layer.layer(), self.input.source()
        self.preview.setChecked(False)

        def finish(outcome: restoring.Outcome) -> None:
            self.add_result(layer, outcome.result, "denoised", source.lazy)
            result = self.viewer.layers[-1]
            add_residual(self.viewer, layer, outcome.residual)
            with SelectedLayerChoice.staying():
                self.viewer.layers.selection.active = result
            self.status.setText(
                f"{self.status.text()} The hidden “residual” is what was removed, and should "
                "look like noise."
            )
            self._show_facts(outcome.facts)

        given = self._order(self.chosen_strength()), view_of(layer, self.viewer)
        return Action("Denoising", functools.partial(restoring.restored, *given), finish, [layer])

    def _show_facts(self, facts: NoiseFacts | None) -> None:
        if facts is not self._facts:
            self._facts = facts
            self.noise.setText(facts.text if facts else "")
            if facts:
                self.chart.plot(facts.curves)
            else:
                self.chart.hide()

    def _layer_changed(self) -> None:
        self.camera.follow(self.input.header)

    def _source_changed(self) -> None:
        self._previews.clear()
        self._previewed = None
        if self.input.layer.value() is None:
            self.preview.setChecked(False)
            self._show_facts(None)
        self._options_changed()

    def _options_changed(self) -> None:
        self.show_command()
        if self.preview.isChecked():
            self._timer.start(0)

    def _view_moved(self) -> None:
        if self.preview.isChecked():
            self._timer.start(_SETTLING_MS)

    def _preview_toggled(self, wanted: bool) -> None:
        self._previews.clear()
        self._previewed = None
        if wanted:
            return self._timer.start(0)
        self._timer.stop()
        self.status.clear()
        if self.running and self.running.task.casual:
            self.cancel("")
        self._remove_preview()

    def _preview_task(self) -> Action | None:
        layer = self.input.layer.layer()
        model, strength = self.model.value(), self.chosen_strength()
        view = view_of(layer, self.viewer)
        if self._previewed == (model, strength, view.region):
            return None
        self._previewed = model, strength, view.region
        previews = self._previews.setdefault(model, restoring.Previews(self._order(1.0)))

        def finish(glimpse: restoring.Glimpse) -> None:
            self._show_preview(layer, glimpse)
            self._show_facts(glimpse.facts)
            part = "" if glimpse.region == view.region else "the middle of "
            self.status.setText(f"This previews {part}the view. Press Denoise for the whole layer.")

        work = functools.partial(previews.of, view, strength)
        return Action("Previewing", work, finish, [layer], casual=True)

    def _show_preview(self, source: Any, glimpse: restoring.Glimpse) -> None:
        """The layer is reused while it can be, since napari takes long to add one."""
        translate, layer = translation_of(source, glimpse.region), self.preview_layer
        if layer is not None and layer.metadata[PREVIEW] == source.unique_id:
            layer.data = glimpse.values
            for name in ("scale", "contrast_limits", "gamma", "colormap"):
                setattr(layer, name, getattr(source, name))
            layer.translate = translate
            return
        self._remove_preview()
        layer = add_like(
            self.viewer, source, [glimpse.values], "preview", translate=translate,
            blending="translucent", opacity=1.0, metadata={PREVIEW: source.unique_id},
        )  # fmt: skip
        layer.visible = True
        self.preview_layer = layer
        self.compare((source, layer))

    def _remove_preview(self) -> None:
        layer, self.preview_layer = self.preview_layer, None
        if layer is not None and layer in self.viewer.layers:
            with SelectedLayerChoice.staying():
                self.viewer.layers.remove(layer)

    def _layer_removed(self, event: Any) -> None:
        super()._layer_removed(event)
        if event.value == self.preview_layer:
            self.preview_layer = None
            self.preview.setChecked(False)

    def closed(self) -> None:
        self.preview.setChecked(False)
        super().closed()
