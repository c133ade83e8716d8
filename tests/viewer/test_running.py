"""What all panels do: start, answer meanwhile, and stop."""

import threading

import numpy as np
import pytest
import torch

from csaol_torch.viewer.fields import own_models

PANELS = "Denoise", "Deconvolve", "Train"


class Endless:
    """A model that computes until it is stopped."""

    def __init__(self):
        self.began, self.ended, self.thread = threading.Event(), threading.Event(), None

    def __call__(self, x, sigma):
        self.thread = threading.current_thread()
        self.began.set()
        try:
            while not self.ended.wait(0.001):
                torch.add(x, 1)
        finally:
            self.ended.set()


@pytest.fixture(params=PANELS)
def busy(request, user, viewer, picture):
    """A panel in the middle of work that would not end by itself."""
    viewer.add_image(picture, scale=(0.1, 0.1))
    panel, model = user.opens(request.param), Endless()
    if request.param == "Train":
        panel.minutes.setValue(600)
    else:
        own_models.add("endless", model, "endless")
        user.chooses(panel.model, "endless")
    if request.param == "Deconvolve":
        user.types(panel.na, "1.2")
        user.types(panel.wavelength, "520")
    user.clicks(panel.run_button)
    user.waits(lambda: panel.history.losses if request.param == "Train" else model.began.is_set())
    assert model.thread is not threading.main_thread()
    assert panel.bar.isVisible() and not panel.run_button.isEnabled()
    yield panel
    model.ended.set()
    panel.cancel()


def test_cancel_stops_the_work_and_adds_nothing(user, viewer, busy):
    models = list(own_models.by_name)
    user.clicks(busy.cancel_button)
    user.waits(lambda: not busy.running)
    assert busy.status.text() == "Cancelled." and busy.alerts.isHidden()
    assert len(viewer.layers) == 1 and list(own_models.by_name) == models
    assert busy.run_button.isEnabled() and not busy.cancel_button.isEnabled()


def test_removing_the_layer_stops_the_work(user, viewer, busy):
    viewer.layers.remove("picture")
    user.waits(lambda: not busy.running)
    assert "“picture” was removed" in busy.status.text() and not viewer.layers


def test_closing_the_panel_stops_the_work(user, viewer, busy):
    future = busy.running.future
    viewer.window.remove_dock_widget(busy)
    user.waits(future.done)
    viewer.add_image(np.eye(8))
    assert len(viewer.layers) == 2


@pytest.mark.parametrize("name", PANELS)
def test_an_empty_viewer(user, viewer, picture, name):
    panel = user.opens(name)
    user.is_refused(panel, "no image layer")
    viewer.add_labels(np.eye(8, dtype=int))
    user.is_refused(panel, "no image layer")
    viewer.add_image(picture).name = "renamed"
    assert list(panel.input.layer.values) == ["renamed"] and panel.input.axes.text() == "YX"


def test_the_bar_moves(user, viewer, picture):
    viewer.add_image(np.stack([picture, picture]), axis_labels=tuple("PYX"))
    panel, go_on, calls = user.opens("Denoise"), threading.Event(), []

    def pausing(x, sigma):
        calls.append(x)
        if len(calls) > 1:
            go_on.wait(60)
        return x

    viewer.layers[0].data = np.tile(viewer.layers[0].data, (1, 8, 8))  # too large for one call
    own_models.add("pausing", pausing, "pausing")
    user.chooses(panel.model, "pausing")
    user.clicks(panel.run_button)
    user.waits(lambda: panel.bar.text() == "50%")
    go_on.set()
    user.waits(lambda: not panel.running)
    assert len(viewer.layers) == 3
