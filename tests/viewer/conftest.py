"""A real viewer, which finds the panels through the installed manifest."""

import shlex

import napari
import numpy as np
import pytest
from napari.settings import get_settings
from qtpy.QtCore import Qt

import csaol_torch as cs
from csaol_torch.viewer.fields import own_models

PATIENCE_MS = 240_000


@pytest.fixture(scope="session")
def window(qapp, tmp_path_factory):
    get_settings(tmp_path_factory.mktemp("napari") / "settings.yaml")  # not the user's own
    viewer = napari.Viewer()
    viewer.window.resize(1100, 700)
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(window, qtbot, caplog):
    """With `qtbot`, an exception in any slot fails the test."""
    yield window
    window.window.remove_dock_widget("all")
    window.layers.clear()
    window.dims.ndisplay = 2
    own_models.by_name.clear()
    qtbot.wait(10)
    assert not [record for record in caplog.get_records("call") if record.exc_info]


class User:
    """What someone does with a mouse and a keyboard."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot

    def opens(self, name):
        panel = self.viewer.window.add_plugin_dock_widget("csaol_torch", name)[1]
        self.qtbot.wait(50)
        self.viewer.fit_to_view()
        return panel

    def clicks(self, button):
        assert button.isEnabled() and not button.isHidden()
        self.qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    def types(self, field, text):
        field.selectAll()
        self.qtbot.keyClick(field, Qt.Key.Key_Delete)
        self.qtbot.keyClicks(field, text)
        self.qtbot.keyClick(field, Qt.Key.Key_Return)

    def chooses(self, choice, label):
        choice.setCurrentText(label)
        assert choice.currentText() == label

    def waits(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)

    def runs(self, panel):
        """Press the button and wait. Returns the values of the new layers."""
        before = len(self.viewer.layers) - (getattr(panel, "preview_layer", None) is not None)
        self.clicks(panel.run_button)
        self.waits(lambda: not panel.running)
        return [layer.data for layer in self.viewer.layers[before:]]

    def is_refused(self, panel, words):
        assert self.runs(panel) == []
        assert words in panel.alerts.text() and not panel.alerts.isHidden()
        assert "nexpected" not in panel.alerts.text() and panel.run_button.isEnabled()


@pytest.fixture
def user(viewer, qtbot):
    return User(viewer, qtbot)


@pytest.fixture
def picture(photograph):
    """(128, 144) noisy 16-bit counts."""
    return cs.add_noise(photograph[0] * 8 + 1000, 80).numpy().astype(np.uint16)


@pytest.fixture
def commanded(csaol, tmp_path, monkeypatch):
    """Run a panel's command line on a folder that holds these values, and read its result."""
    monkeypatch.chdir(tmp_path)

    def run(panel, values):
        (tmp_path / "FOLDER").mkdir(exist_ok=True)
        np.save("FOLDER/a.npy", values.astype(np.float32))
        program, *arguments = shlex.split(panel.command_line.text())
        assert program == "csaol"
        csaol(*arguments)
        out = tmp_path / arguments[arguments.index("--out") + 1]
        return np.load(out / "a.npy") if out.is_dir() else out

    return run
