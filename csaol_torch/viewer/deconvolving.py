"""The Deconvolve panel."""

import functools
from typing import Any

from qtpy.QtWidgets import QDoubleSpinBox, QLineEdit

from ..physics import stated_optics
from ..physics.optics import IMMERSIONS, KINDS, Optics
from .fields import Choice, LayerChoice, numbers_in
from .geometry import geometry_of, header_of, levels_of, spacing_of
from .layers import view_of
from .panel import Task
from .restoring import RestoringPanel
from .work import deconvolving
from .work.sources import Source

_NOISES = {
    "Even at every brightness": None,
    "Photon counts": "poisson-gaussian",
    "Fit the camera's": "auto",
}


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
        self.noise = Choice(_NOISES)
        self.noise.setToolTip("“Photon counts” suits dim fluorescence, and forbids negative light.")
        rows = {
            "PSF": self.blur,
            "PSF layer": self.psf,
            "NA": self.na,
            "Emission (nm)": self.wavelength,
            "Microscope": self.kind,
            "Pinhole": self.pinhole,
            "Immersion": self.immersion,
            "Noise": self.noise,
        }
        for label, field in rows.items():
            self.form.addRow(label, field)
        self.add_model_rows()
        for choice in (self.blur, self.psf, self.kind, self.immersion, self.noise):
            choice.currentIndexChanged.connect(self._fields_changed)
        for changed in (self.na.textChanged, self.wavelength.textChanged, self.pinhole.textChanged):
            changed.connect(self._fields_changed)
        self.blur.currentIndexChanged.connect(self._suggest_psf)
        self.input.layer.changed.connect(self._follow_file)
        self._stated: list[dict[str, Any]] = [{}]
        self._is_mosaic = False
        self._follow_file()

    def _follow_file(self) -> None:
        """Take what the layer's file says of its optics, as the command does."""
        layer = self.input.layer.value()
        header = None if layer is None else header_of(layer)
        self._stated, self._is_mosaic = [{}], bool(header and header.info.mosaic)
        if header:
            channels = dict(zip(header.axes, header.shape, strict=True)).get("C", 1)
            self._stated = stated_optics.of_each_channel(header.info.metadata, channels)
        known = [stated_optics.arguments(each) for each in self._stated]
        if known[0]["na"]:
            self.na.setText(f"{known[0]['na']:g}")
        if all(each["wavelength"] for each in known):
            self.wavelength.setText(" ".join(f"{each['wavelength']:g}" for each in known))
        if mode := self._stated[0].get("mode"):
            if kind := known[0]["kind"]:
                self.kind.setCurrentText(kind.capitalize())
            else:
                self.alert([f"there is no model of the blur in {mode}, so a PSF layer is better"])
        self._fields_changed()

    def _fields_changed(self) -> None:
        computed = self.blur.value() == "optics"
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

    def _optics(self) -> list[Optics]:
        apertures = numbers_in(self.na.text(), "the NA")
        wavelengths = numbers_in(self.wavelength.text(), "the emission")
        if len(apertures) != 1 or not wavelengths:
            raise ValueError("type the objective's NA and the wavelength of the emitted light")
        kind, optics = self.kind.value(), []
        for channel in range(len(wavelengths) if len(wavelengths) > 1 else len(self._stated)):
            known = stated_optics.arguments(self._stated[channel % len(self._stated)], kind)
            typed = {
                "na": apertures[0],
                "wavelength": wavelengths[channel % len(wavelengths)],
                "index": self.immersion.value() or known["index"],
                "pinhole": self.pinhole.value() if kind == "confocal" else None,
            }
            optics.append(Optics(**(known | typed)))
        return optics[:1] if len(wavelengths) == len(set(optics)) == 1 else optics

    def _measured(self, source: Source) -> Source:
        layer = self.psf.layer()
        if layer == self.input.layer.layer():
            raise ValueError("the PSF layer is the image itself; choose another")
        axes, spacing, guessed = geometry_of(layer, self.viewer)
        if guessed and len(axes) == 3 and source.size("Z") > 1:  # however few its slices are
            axes, spacing = "ZYX", spacing_of(layer, "ZYX") or spacing
        return Source(levels_of(layer), axes, spacing)

    def command(self) -> list[str]:
        source, flags = self.input.source(), self.input.flags()
        if self.blur.value() == "layer":
            flags += ["--kernel", self.psf.layer().source.path or "psf.tif"]
        else:
            optics = self._optics()
            flags += ["--na", f"{optics[0].na:g}", "--kind", optics[0].kind]
            flags += ["--wavelength", *(f"{each.wavelength:g}" for each in optics)]
            for name in ("index", "pinhole"):
                if (value := getattr(optics[0], name)) is not None:
                    flags += [f"--{name}", f"{value:g}"]
        if steps := [f"{source.spacing[letter]:g}" for letter in "ZYX" if letter in source.spacing]:
            flags += ["--spacing", *steps]
        if self.noise.value():
            flags += ["--noise", self.noise.value()]
        return ["deblur", "FOLDER", "--out", "deconvolved", *flags, *self.model_flags()]

    def task(self) -> Task:
        layer, source = self.input.layer.layer(), self.input.source()
        if self._is_mosaic:
            raise ValueError("the layer is a raw colour mosaic, which only the command deconvolves")
        measured = self.blur.value() == "layer"
        blur = self._measured(source) if measured else self._optics()
        model, view = self.model.value().value, view_of(layer, self.viewer)
        options = deconvolving.Options(model, self.chosen_strength(), self.noise.value())
        return Task(
            "Deconvolving",
            functools.partial(deconvolving.deconvolved, source, blur, options, view),
            lambda levels: self.add_result(layer, levels, "deconvolved", source.lazy),
            [layer, self.psf.layer()] if measured else [layer],
        )
