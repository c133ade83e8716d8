import numpy as np
import pytest

import csaol_torch as cs


@pytest.fixture
def exposures(photograph):
    return np.stack([cs.add_noise(photograph[0], 20, seed=seed) for seed in range(3)])


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr("csaol_torch.viewer.work.training.STEPS", 12)


def test_a_model_from_two_layers_is_offered_and_saved(
    user, viewer, exposures, few_steps, tmp_path, monkeypatch
):
    viewer.add_image(exposures[1], name="second")
    viewer.add_image(exposures[0], name="first")
    denoising, panel = user.opens("Denoise"), user.opens("Train")
    user.chooses(panel.method, "Two layers")
    assert panel.target.currentText() == "second"
    user.runs(panel)
    assert len(panel.history.losses) == 12 and len(panel.chart.figure.axes) == 2

    path = tmp_path / "my net"
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: (str(path), ""))
    user.clicks(panel.save_button)
    saved = f"{path}.safetensors"
    user.chooses(denoising.model, "Trained on first")
    result, _ = user.runs(denoising)
    np.testing.assert_array_equal(result, cs.denoise(exposures[0], model=saved))
    assert not np.array_equal(result, cs.denoise(exposures[0]))
    assert f"--model '{saved}'" in denoising.command_line.text()
    assert "Trained on first" in user.opens("Deconvolve").model.values

    user.clicks(panel.save_button)
    assert "exists" in panel.alerts.text()
    path = tmp_path / "my net.safetensors" / "inside"
    user.clicks(panel.save_button)
    assert "my net.safetensors" in panel.alerts.text() and "exists;" not in panel.alerts.text()


@pytest.mark.parametrize("axes, flag", [("TYX", "--frames"), ("PYX", "--noisy")])
def test_from_one_layer(user, viewer, exposures, few_steps, commanded, axes, flag):
    viewer.add_image(exposures, axis_labels=tuple(axes))
    user.runs(panel := user.opens("Train"))
    assert "“Trained on exposures” is now a model" in panel.status.text()
    assert flag in panel.command_line.text()
    movie = np.concatenate([exposures, exposures[::-1] + 1])
    assert cs.load(commanded(panel, movie if flag == "--frames" else movie[0]))


def test_both_curves_are_drawn_meanwhile(user, viewer, exposures):
    viewer.add_image(exposures, axis_labels=tuple("TYX"))
    panel = user.opens("Train")
    panel.minutes.setValue(600)
    user.clicks(panel.run_button)
    user.waits(lambda: [len(plot.lines) for plot in panel.chart.figure.axes] == [1, 1])
    assert panel.running
    assert list(panel.chart.figure.axes[1].lines[0].get_ydata()) == [panel.history.shipped_gain]


def test_the_minutes_end_it_and_the_shipped_network_is_compared(user, viewer, exposures):
    viewer.add_image(exposures, axis_labels=tuple("TYX"))
    panel = user.opens("Train")
    panel.minutes.setValue(0.05)
    user.runs(panel)
    assert panel.save_button.isVisible() and panel.chart.isVisible()
    assert "the shipped network" in panel.status.text() or "as they were" in panel.alerts.text()


def test_layers_that_teach_nothing_give_a_message(user, viewer, exposures):
    second = viewer.add_image(exposures[0].copy())
    viewer.add_image(exposures[0])
    panel = user.opens("Train")
    user.chooses(panel.method, "The frames of a movie")
    user.is_refused(panel, "axis T")
    user.chooses(panel.method, "Two layers")
    user.is_refused(panel, "same values")
    second.data = exposures[1, :50]
    user.is_refused(panel, "one shape")
    second.data = exposures[1, ::-1]
    user.is_refused(panel, "scene")
