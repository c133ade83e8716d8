"""Time the napari panel against the library: xvfb-run -a python benchmarks/napari_panel.py"""

import argparse
import os
import statistics
import tempfile
import time

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QTimer

import csaol_torch as cs
from csaol_torch.viewer import samples

MOST_RATIO = 1.5


def wait_until(condition):
    """Run the interface. Returns the longest time for which it did not answer."""
    loop, ticks = QEventLoop(), [time.perf_counter()]

    def tick():
        ticks.append(time.perf_counter())
        if condition():
            loop.quit()

    timer = QTimer(interval=5, timeout=tick)
    timer.start()
    loop.exec()
    timer.stop()
    return np.diff(ticks).max()


def rest(seconds):
    end = time.perf_counter() + seconds
    wait_until(lambda: time.perf_counter() > end)


def preview(viewer, panel, repeats):
    """From a move of the slider until the layer has its new values."""
    values = viewer.open_sample("csaol_torch", "nuclei")[0].data
    rest(0.5)
    viewer.fit_to_view()
    panel.preview.click()
    wait_until(lambda: panel.preview_layer is not None)
    assert panel.preview_layer.data.shape == values.shape == (512, 512)
    rows = []
    for repeat in range(repeats):
        strength = 0.9 if repeat % 2 else 1.1
        rest(0.3)
        began = time.perf_counter()
        expected = cs.denoise(values, strength=strength)
        between, shown = time.perf_counter(), panel.preview_layer.data
        panel.strength.setValue(strength)
        pause = wait_until(lambda shown=shown: panel.preview_layer.data is not shown)
        rows.append((between - began, time.perf_counter() - between, pause))
        np.testing.assert_allclose(panel.preview_layer.data, expected, atol=0.01)
    library, own, pause = map(statistics.median, zip(*rows, strict=True))
    print(f"preview of 512×512: {own:.2f} s, {own / library:.2f} times denoise's {library:.2f} s")
    print(f"longest pause of the interface during a preview: {1000 * pause:.0f} ms")
    panel.preview.click()
    return own / library


def cancelling(viewer, panel):
    viewer.layers.clear()
    viewer.add_image(np.tile(samples.movie()[0][0], (4, 2, 2)), scale=(0.2, 0.15, 0.15))
    for seconds in (0.5, 2, 4):
        panel.run_button.click()
        rest(seconds)
        assert panel.running
        began = time.perf_counter()
        panel.cancel_button.click()
        wait_until(lambda: not panel.running)
        print(f"Cancel after {seconds} s of 64×512×512: {time.perf_counter() - began:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAPARI_CONFIG"] = f"{folder}/settings.yaml"  # not the user's own
        viewer = napari.Viewer()
        panel = viewer.window.add_plugin_dock_widget("csaol_torch", "Denoise")[1]
        rest(0.5)
        ratio = preview(viewer, panel, repeats)
        cancelling(viewer, panel)
        viewer.close()
    return int(ratio > MOST_RATIO)


if __name__ == "__main__":
    raise SystemExit(main())
