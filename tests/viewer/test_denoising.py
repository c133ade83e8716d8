import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt

import csaol_torch as cs


def test_a_picture_gives_the_librarys_result_in_the_same_place(user, viewer, picture):
    place = {"scale": (0.2, 0.3), "translate": (5, -7), "rotate": 20, "units": "µm"}
    look = {"contrast_limits": (900, 2500), "colormap": "magma", "gamma": 0.8}
    source = viewer.add_image(picture.copy(), name="cells <b>", **place, **look)
    panel = user.opens("Denoise")
    result, residual = user.runs(panel)
    np.testing.assert_array_equal(result, cs.denoise(picture))
    np.testing.assert_array_equal(residual, picture - result)
    np.testing.assert_array_equal(source.data, picture)
    denoised, removed = viewer.layers["cells <b> denoised"], viewer.layers["cells <b> residual"]
    for layer in (denoised, removed):
        np.testing.assert_allclose(layer.data_to_world((9, 4)), source.data_to_world((9, 4)))
        assert layer.units == source.units
    assert (denoised.contrast_limits, denoised.gamma) == ([900, 2500], 0.8)
    assert denoised.colormap.name == "magma" and removed.contrast_limits == [-800, 800]
    assert denoised.visible and not removed.visible


def test_the_panel_tells_the_noise_and_draws_it(user, viewer, picture):
    viewer.add_image(picture)
    user.runs(panel := user.opens("Denoise"))
    report = cs.denoise_with_report(picture)
    sigma = report.noises[0].laws[0].sigma
    assert f"±{sigma:.0f} at every brightness" in panel.noise.text()
    assert report.model in panel.noise.text() and panel.alerts.isHidden()
    np.testing.assert_allclose(panel.chart.figure.axes[0].lines[0].get_ydata(), sigma, rtol=1e-5)


def test_a_warning_appears_on_every_run(user, viewer, picture):
    viewer.add_image(picture)
    panel = user.opens("Denoise")
    panel.strength.setValue(3)
    assert (expected := cs.denoise_with_report(picture, strength=3).warnings)
    for _ in range(2):
        user.runs(panel)
        assert all(message[1:30] in panel.alerts.text() for message in expected)


@pytest.mark.parametrize("alpha", [False, True])
def test_colour(user, viewer, colour, alpha):
    rgb = cs.add_noise(colour, 15).clamp(0, 255).permute(1, 2, 0).numpy().astype(np.uint8)
    viewer.add_image(np.dstack([rgb, rgb[..., :1] | 255]) if alpha else rgb, rgb=True)
    result, _ = user.runs(panel := user.opens("Denoise"))
    np.testing.assert_array_equal(result, cs.denoise(rgb, axes="YXS"))
    assert viewer.layers[1].rgb and "Noise in blue" in panel.noise.text()


def test_five_axes_and_the_command_for_them(user, viewer, stack, commanded):
    values = np.stack([np.stack([stack, stack[:, ::-1] // 2], 1)] * 2)
    values[1] = values[1, ..., ::-1]
    viewer.add_image(values, axis_labels=tuple("tzcyx"), scale=(1, 0.4, 1, 0.25, 0.25))
    panel = user.opens("Denoise")
    assert (panel.input.axes.text(), panel.input.spacing.text()) == ("TZCYX", "0.4 0.25 0.25")
    panel.strength.setValue(1.2)
    result, _ = user.runs(panel)
    expected = cs.denoise(values, axes="TZCYX", spacing=(0.4, 0.25, 0.25), strength=1.2)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_allclose(commanded(panel, values), result, atol=0.01)


def test_guessed_axes_can_be_corrected(user, viewer, stack):
    viewer.add_image(stack)
    panel = user.opens("Denoise")
    assert panel.input.axes.text() == "ZYX" and "guess" in panel.input.meaning.text()
    user.types(panel.input.axes, "tyx")
    assert panel.input.meaning.text() == "8 frames, 40 × 48 pixels"
    user.chooses(panel.model, "Fast")
    result, _ = user.runs(panel)
    np.testing.assert_array_equal(result, cs.denoise(stack, axes="TYX", model="fast"))
    assert panel.command_line.text().endswith("--axes TYX --model fast")


def test_a_files_header_gives_what_napari_drops(user, viewer, stack, tmp_path):
    header = {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "TYX", "unit": "um"}}
    tifffile.imwrite(tmp_path / "movie.tif", stack, **header)
    viewer.open(tmp_path / "movie.tif", plugin="napari")
    fields = user.opens("Denoise").input
    assert (fields.axes.text(), fields.spacing.text()) == ("TYX", "0.25 0.25")


def test_holding_the_button_shows_the_original(user, viewer, picture, qtbot):
    viewer.add_image(picture, blending="additive")
    user.runs(panel := user.opens("Denoise"))
    qtbot.mousePress(panel.flick_button, Qt.MouseButton.LeftButton)
    assert [layer.visible for layer in viewer.layers] == [True, False, False]
    qtbot.mouseRelease(panel.flick_button, Qt.MouseButton.LeftButton)
    assert [layer.visible for layer in viewer.layers] == [False, True, False]


def test_bad_input_gives_a_message(user, viewer, picture, tmp_path, monkeypatch):
    viewer.add_image(picture)
    panel = user.opens("Denoise")
    for axes, words in (("ZYX", "shape"), ("QX", "letter Q"), ("", "shape"), ("XX", "twice")):
        user.types(panel.input.axes, axes)
        user.is_refused(panel, words)
    user.types(panel.input.axes, "YX")
    for steps, words in (("0,5", "numbers"), ("-1", "spacing"), ("1 2 3", "3"), ("nan", "spacing")):
        user.types(panel.input.spacing, steps)
        user.is_refused(panel, words)
    user.types(panel.input.spacing, "")
    (file := tmp_path / "broken.safetensors").write_text("no model")
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getOpenFileName", lambda *_: (str(file), ""))
    panel.model.setCurrentText("From a file…")
    user.is_refused(panel, "broken.safetensors")
    user.chooses(panel.model, "Standard")
    assert len(user.runs(panel)) == 2 and panel.alerts.isHidden()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "values, words", [(np.full((32, 32), np.nan), "NaN"), (np.eye(32, dtype=bool), "bool")]
)
def test_a_layer_without_intensities_gives_a_message(user, viewer, values, words):
    viewer.add_image(values)
    user.is_refused(user.opens("Denoise"), words)


@pytest.mark.parametrize("shape", [(32, 32), (2, 3), (1, 40, 1, 40)])
def test_a_flat_layer_comes_back(user, viewer, shape):
    viewer.add_image(values := np.full(shape, 7.0))
    np.testing.assert_allclose(user.runs(user.opens("Denoise"))[0], values)
