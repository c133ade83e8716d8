"""The Deconvolve panel."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtWidgets import QDoubleSpinBox, QLineEdit

from ..core.tensors import as_float
from ..physics import stated_optics
from ..physics.optics import IMMERSIONS, KINDS
from ..physics.psf_choice import MeasuredPSF
from ..restore.tasks.deconvolution import DeconvolutionRequest
from .fields import Choice, LayerChoice, paragraph
from .geometry import geometry_of, levels_of, spacing_of
from .layers import view_of
from .panel import Action
from .restoring import RestoringPanel
from .wording import numbers_in
from .work import restoring


class DeconvolvePanel(RestoringPanel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "Deconvolve")
        self.blur = Choice({"From the optics": "optics", "From a layer": "layer"})
        self.psf = LayerChoice(napari_viewer)
        self.na = QLineEdit(placeholderText="on the objective, such as 1.4")
        self.wavelength = QLineEdit(placeholderText="such as 520; one for each channel")
        self.kind = Choice({kind.capitalize(): kind for kind in KINDS})
        media = {name.capitalize(): index for name, index in IMMERSIONS.items()}
        self.immersion = Choice({"The file's, or the NA's usual": None} | media)
        self.pinhole = QDoubleSpinBox(value=1.0, singleStep=0.1, suffix=" Airy units")
        rows = {
            "PSF": self.blur,
            "PSF layer": self.psf,
            "NA": self.na,
            "Emission (nm)": self.wavelength,
            "Microscope": self.kind,
            "Pinhole": self.pinhole,
            "Immersion": self.immersion,
        }
        for label, field in rows.items():
            self.form.addRow(label, field)
        self.add_model_rows()
        self.found = paragraph()
        self.findings.addWidget(self.found)
        for choice in (self.blur, self.psf, self.kind, self.immersion):
            choice.currentIndexChanged.connect(self._fields_changed)
        for changed in (self.na.textChanged, self.wavelength.textChanged, self.pinhole.textChanged):
            changed.connect(self._fields_changed)
        self.blur.currentIndexChanged.connect(self._suggest_psf)
        self.input.layer.changed.connect(self._follow_file)
        self._follow_file()

    def _follow_file(self) -> None:
        """Show what the layer's file says of its optics."""
        stated = self.input.header.metadata.get("optics", [{}]) if self.input.header else [{}]
        known = [stated_optics.arguments(each) for each in stated]
        if known[0]["na"]:
            self.na.setText(f"{known[0]['na']:g}")
        if all(each["wavelength"] for each in known):
            self.wavelength.setText(" ".join(f"{each['wavelength']:g}" for each in known))
        if mode := stated[0].get("mode"):
            if kind := known[0]["kind"]:
                self.kind.setCurrentText(kind.capitalize())
            else:
                self.alert([f"there is no model of the blur in {mode}, so a PSF layer is better"])
        self._fields_changed()

    def _fields_changed(self) -> None:
        computed = self.blur.value() == "optics"
        if not computed:
            self.input.layer.leave(self.psf.value())
        shown = dict.fromkeys((self.na, self.wavelength, self.kind, self.immersion), computed)
        shown[self.psf] = not computed
        shown[self.pinhole] = computed and self.kind.value() == "confocal"
        for field, visible in shown.items():
            field.setVisible(visible)
            self.form.labelForField(field).setVisible(visible)
        self.show_command()

    def _suggest_psf(self) -> None:
        """A PSF is as a rule the smallest layer."""
        if layers := self.psf.values:
            self.psf.setCurrentText(min(layers, key=lambda name: layers[name].data.size))

    def _optics(self) -> dict[str, Any]:
        apertures = numbers_in(self.na.text(), "the NA")
        wavelengths = numbers_in(self.wavelength.text(), "the emission")
        if len(apertures) != 1 or not wavelengths:
            raise ValueError("type the objective's NA and the wavelength of the emitted light")
        typed = {"na": apertures[0], "wavelength": wavelengths, "index": self.immersion.value()}
        typed["pinhole"] = self.pinhole.value() if self.kind.value() == "confocal" else None
        return {name: value for name, value in typed.items() if value is not None}

    def _kernel(self) -> Callable[[], Any]:
        """From a function that reads the PSF's layer."""
        if self.blur.value() == "optics":
            return (self._optics() | {"kind": self.kind.value()}).copy
        if (layer := self.psf.layer()) == self.input.layer.layer():
            raise ValueError("the PSF layer is the image itself; choose another")
        level, (axes, spacing, guessed) = levels_of(layer)[0], geometry_of(layer, self.viewer)
        if guessed and len(axes) == 3:  # it may be a volume, however few its slices are
            spacing = spacing_of(layer, "ZYX") or spacing
        return lambda: MeasuredPSF(as_float(level.read(level.whole)), axes, spacing, guessed)

    def command(self) -> list[str]:
        source, flags = self.input.source(), self.input.flags()
        if self.blur.value() == "layer":
            flags += ["--kernel", self.psf.layer().source.path or "psf.tif"]
        else:
            flags += ["--kind", self.kind.value()]
            for name, values in self._optics().items():
                flags += [f"--{name}", *(f"{value:g}" for value in np.ravel(values))]
        if steps := [f"{source.spacing[letter]:g}" for letter in "ZYX" if letter in source.spacing]:
            flags += ["--spacing", *steps]
        return ["deblur", "FOLDER", "--out", "deconvolved", *flags, *self.model_flags()]

    def task(self) -> Action:
        layer, source, model = self.input.layer.layer(), self.input.source(), self.model.value()
        options = {"model": model.value, "strength": self.chosen_strength()}
        options |= self.stated_noise.keywords()
        kernel, request = self._kernel(), functools.partial(DeconvolutionRequest.of, **options)
        order = restoring.Order(source, lambda: request(kernel=kernel()), model.name)

        def finish(outcome: restoring.Outcome) -> None:
            self.add_result(layer, outcome.result, "deconvolved", source.lazy)
            self.found.setText(outcome.facts.text)

        work = functools.partial(restoring.restored, order, view_of(layer, self.viewer))
        layers = [layer, self.psf.layer()] if self.blur.value() == "layer" else [layer]
        return Action("Deconvolving", work, finish, layers)
