"""Take the pictures of the napari page: xvfb-run -s "-screen 0 1600x1200x24" python THIS_FILE"""

import os
import tempfile
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtTest import QTest

from csaol_torch.viewer import samples

IMAGES = Path(__file__).parent / "images"
SIZE, QUALITY = (1180, 820), 70


def opened(sample, name):
    viewer = napari.Viewer()
    viewer.window.resize(*SIZE)
    viewer.open_sample("csaol_torch", sample)
    panel = viewer.window.add_plugin_dock_widget("csaol_torch", name)[1]
    QTest.qWait(500)
    viewer.fit_to_view()
    return viewer, panel


def wait_for(panel):
    QTest.qWait(300)
    while panel.running:
        QTest.qWait(100)
    QTest.qWait(500)


def show_half(viewer, result):
    """Cut the result, so that the source is seen on the left."""
    middle = result.data.shape[1] // 2
    result.data = result.data[:, middle:]
    result.translate = 0, middle * result.scale[1]
    viewer.scene.camera.zoom *= 2
    QTest.qWait(300)


def take(viewer, name):
    pixels = viewer.screenshot(canvas_only=False, flash=False)[..., :3]
    Image.fromarray(pixels).save(IMAGES / f"napari-{name}.webp", quality=QUALITY, method=6)
    viewer.close()


def denoising():
    viewer, panel = opened("nuclei", "Denoise")
    panel.run_button.click()
    wait_for(panel)
    show_half(viewer, viewer.layers["nuclei denoised"])
    take(viewer, "denoise")


def deconvolving():
    viewer, panel = opened("blurred", "Deconvolve")
    panel.na.setText(f"{samples.NA}")
    panel.wavelength.setText(f"{samples.WAVELENGTH}")
    panel.run_button.click()
    wait_for(panel)
    show_half(viewer, viewer.layers["blurred deconvolved"])
    take(viewer, "deconvolve")


def training():
    viewer, panel = opened("movie", "Train")
    panel.minutes.setValue(2)
    panel.run_button.click()
    wait_for(panel)
    take(viewer, "train")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAPARI_CONFIG"] = f"{folder}/settings.yaml"  # not the user's own
        denoising()
        deconvolving()
        training()
