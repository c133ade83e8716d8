"""The Train panel."""

import functools
import itertools
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QDoubleSpinBox, QFileDialog, QPushButton

from ..learning.recipes import Learned
from ..learning.validation import described
from ..models.files import save
from .charts import TrainingChart
from .fields import MODEL_FILES, Choice, LayerChoice, own_models, paragraph
from .geometry import levels_of
from .noise_fields import NoiseFields
from .panel import MISTAKES, Action, Panel
from .work import training
from .work.sources import Source

_METHODS = {"This layer alone": "noisy", "The frames of a movie": "frames", "Two layers": "pairs"}
_NEEDS = {
    "noisy": "Needs nothing else, and gains the least.",
    "frames": "Each frame learns from the next, so little should move.",
    "pairs": "The second shows the same scene: clean, or exposed again or longer.",
}
_FLAGS = {"noisy": ["--noisy"], "frames": ["--frames"], "pairs": ["--targets", "SECOND_FOLDER"]}
_ONE_FRAME = "To let the frames help each other, set “Align frames” to Always when you denoise."
_SUFFIX = ".safetensors"
_UNSAVED = f"model{_SUFFIX}"
_REDRAW_MS = 1000


class TrainPanel(Panel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "Train", "The same on a folder, in a terminal:")
        self.method, self.needs = Choice(_METHODS), paragraph()
        self.target = LayerChoice(napari_viewer)
        self.minutes = QDoubleSpinBox(minimum=0.05, maximum=600, value=1, singleStep=0.5)
        self.form.addRow("Learn from", self.method)
        self.form.addRow("", self.needs)
        self.form.addRow("Second layer", self.target)
        self.stated_noise = NoiseFields(self.form)
        self.stated_noise.changed.connect(self.show_command)
        self.form.addRow("Minutes", self.minutes)
        self.chart, self.save_button = TrainingChart(napari_viewer), QPushButton("Save the model…")
        self.findings.addWidget(self.chart)
        self.findings.addWidget(self.save_button)
        self.save_button.hide()

        self.model_name = ""
        self.history = training.History()
        self._redraw = QTimer(self, interval=_REDRAW_MS, timeout=self._draw)
        self.method.currentIndexChanged.connect(self._method_changed)
        self.minutes.valueChanged.connect(self.show_command)
        self.input.layer.changed.connect(self._suggest_method)
        self.target.activated.connect(lambda: self.input.layer.leave(self.target.value()))
        self.save_button.clicked.connect(self._save)
        self._suggest_method()
        self._method_changed()

    def _suggest_method(self) -> None:
        if self.method.value() != "pairs":
            wanted = "frames" if "T" in self.input.axes.text() else "noisy"
            self.method.setCurrentIndex(list(_METHODS.values()).index(wanted))

    def _method_changed(self) -> None:
        method = self.method.value()
        self.needs.setText(_NEEDS[method])
        for widget in (self.target, self.form.labelForField(self.target)):
            widget.setVisible(method == "pairs")
        others = [name for name in self.target.values if name != self.input.layer.currentText()]
        if others and self.target.currentText() not in others:
            self.target.setCurrentText(others[0])
        self.show_command()

    def command(self) -> list[str]:
        time = ["--minutes", f"{self.minutes.value():g}", "--steps", str(training.STEPS)]
        flags, noise = _FLAGS[self.method.value()], self.stated_noise.flags()
        if "--gain" in noise:
            raise ValueError("the command takes a gain only from the file of a fit")
        return ["train-denoiser", "FOLDER", *flags, *noise, *time, "--out", _UNSAVED]

    def task(self) -> Action:
        layers, source, target = [self.input.layer.layer()], self.input.source(), None
        method, name = self.method.value(), layers[0].name
        if method == "pairs":
            layers.append(self.target.layer())
            target = Source(levels_of(layers[1]), source.axes, source.spacing)
        self.history = training.History()
        self._redraw.start()
        given = (
            source,
            target,
            method,
            self.stated_noise.keywords(),
            self.minutes.value(),
            self.history,
        )
        work = functools.partial(training.trained, *given)
        return Action("Training", work, lambda learned: self._offer(learned, name), layers)

    def _draw(self) -> None:
        if self.history.losses or self.history.gains:
            self.chart.plot(self.history, 60 * self.minutes.value())
        if not self.running:
            self._redraw.stop()

    def _offer(self, learned: Learned, layer_name: str) -> None:
        self._draw()
        numbered = (f"Trained on {layer_name} ({n})" for n in itertools.count(2))
        names = itertools.chain([f"Trained on {layer_name}"], numbered)
        self.model_name = next(name for name in names if name not in own_models.by_name)
        own_models.add(self.model_name, learned.model.cpu(), _UNSAVED)
        text = f"“{self.model_name}” is now a model in the other panels, until napari is closed."
        result, shipped = learned.result, self.history.shipped_gain
        if result.metric and result.kept:
            figure = dict(result.validation).get(result.kept)
            text += f" Result: {described(result.metric, figure)}."
            if figure is not None and shipped is not None:
                text += f" By the same measure, the shipped network has {shipped:.2f} dB."
        if "T" in self.input.axes.text().upper():
            text += f" {_ONE_FRAME}"
        self.status.setText(text)
        self.save_button.show()

    def _save(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Save the model", _UNSAVED, MODEL_FILES)
        if not path:
            return
        model = own_models.by_name[self.model_name].value
        try:
            if not path.endswith(_SUFFIX):
                path += _SUFFIX
                if Path(path).exists():  # the dialog has not asked about this one
                    raise ValueError(f"{path} exists; choose it by its whole name to replace it")
            save(model, path)
        except MISTAKES as problem:
            return self.fail(problem)
        own_models.add(self.model_name, model, path)
        self.status.setText(f"Saved {path}.")
        self.alert([])
