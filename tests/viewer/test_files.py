"""The reader and the writer, and what the panels share about a layer."""

from pathlib import Path

import npe2
import numpy as np
import ome_types
import pytest
import tifffile
from helpers import ROOT
from makers import write_czi, write_hspy

import csaol_torch as cs
from csaol_torch.io.formats import suffixes, written_in_place_of
from csaol_torch.viewer.work.training import History

STEPS = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "TimeIncrement": 1.5}


@pytest.fixture
def movie(tmp_path, stack):
    metadata = {"axes": "TYX", "Name": "緑", **STEPS}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata=metadata)
    return tmp_path / "a.ome.tif"


def save(viewer, layer, path):
    viewer.layers.selection.active = layer
    assert viewer.layers.save(str(path), selected=True, plugin="csaol_torch") == [str(path)]
    return cs.open_image(path)


def test_the_manifest_lists_every_format():
    found = npe2.PluginManifest.from_file(ROOT / "csaol_torch/viewer/napari.yaml").contributions
    assert {pattern[1:] for pattern in found.readers[0].filename_patterns} == set(suffixes())
    writable = {each for each in suffixes() if not written_in_place_of(Path(f"a{each}"))}
    assert set(found.writers[0].filename_extensions) == writable | {".ome.tif"}


@pytest.mark.parametrize("name", ["b.ome.tif", "b.zarr", "b.h5"])
@pytest.mark.filterwarnings("ignore:.*carry over")
def test_a_result_is_saved_with_the_axes_and_scale_of_its_file(user, viewer, movie, stack, name):
    (layer,) = viewer.open(movie, plugin="csaol_torch")
    assert layer.axis_labels == tuple("TYX") and tuple(layer.scale) == (1.5, 0.2, 0.2)
    assert layer.data.dtype == stack.dtype and np.array_equal(layer.data, stack)
    result, _ = user.runs(user.opens("Denoise"))
    saved = save(viewer, viewer.layers[1], movie.with_name(name))
    assert saved.axes == "TYX" and saved.spacing == pytest.approx({"T": 1.5, "Y": 0.2, "X": 0.2})
    assert np.array_equal(saved.read(), result)
    assert name != "b.ome.tif" or ome_types.from_tiff(saved.info.path).images[0].name == "緑"
    (again,) = viewer.open(saved.info.path, plugin="csaol_torch")
    assert np.array_equal(again.data, result)


def test_a_layer_of_no_file_and_a_changed_scale_are_saved(viewer, movie, stack, tmp_path):
    layer = viewer.add_image(stack, axis_labels=tuple("zyx"), scale=(900, 300, 300), units="nm")
    saved = save(viewer, layer, tmp_path / "b.ome.tif")
    assert (saved.axes, saved.info.dtype) == ("ZYX", stack.dtype)
    assert saved.info.micrometres == pytest.approx({"Z": 0.9, "Y": 0.3, "X": 0.3})
    (layer,) = viewer.open(movie, plugin="csaol_torch")
    layer.scale = 1.5, 0.4, 0.4
    with pytest.warns(UserWarning, match="OME metadata"):
        assert save(viewer, layer, tmp_path / "c.ome.tif").spacing["X"] == pytest.approx(0.4)


def test_series_colours_and_spectra_open_and_are_saved(viewer, stack, colour, tmp_path):
    write_czi(tmp_path / "a.czi", [stack.reshape(2, 4, 40, 48)] * 2)
    layers = viewer.open(tmp_path / "a.czi", plugin="csaol_torch")
    assert [layer.axis_labels for layer in layers] == 2 * [tuple("CZYX")]
    with pytest.warns(UserWarning, match="settings"):
        viewer.layers.save(str(tmp_path / "both.ome.tif"), plugin="csaol_torch")
    assert [each.axes for each in cs.open_series(tmp_path / "both.ome.tif")] == 2 * ["CZYX"]
    viewer.layers.clear()
    cs.write_image(tmp_path / "a.png", colour)
    write_hspy(tmp_path / "a.hspy", stack.transpose(1, 2, 0))
    for name in ("a.png", "a.hspy"):
        (layer,) = viewer.open(tmp_path / name, plugin="csaol_torch")
        saved = save(viewer, layer, tmp_path / name.replace("a.", "b."))
        assert layer.rgb == (name == "a.png") and np.array_equal(saved.read(), layer.data)
        viewer.layers.clear()


def test_the_panels_follow_the_selection_and_share_what_is_typed(user, viewer, stack):
    first, second = viewer.add_image(stack, name="first"), viewer.add_image(stack, name="second")
    panels = [user.opens(name) for name in ("Train", "Deconvolve", "Denoise")]
    viewer.layers.selection.active = first
    user.types(panels[2].input.axes, "TYX")
    user.types(panels[2].input.spacing, "0.3")
    user.runs(panels[2])
    for layer, axes in (first, "TYX"), (second, "ZYX"), (viewer.layers["first denoised"], "TYX"):
        if layer is not first:
            viewer.layers.selection.active = layer
        for panel in panels:
            assert panel.input.layer.value() is layer and panel.input.axes.text() == axes
            assert panel.input.spacing.text() == ("0.3" if axes == "TYX" else "")


@pytest.mark.parametrize(
    "kind, text, stated",
    [("Known σ", "60", {"sigma": 60}), ("Known gain", "3 9", {"noise": (3, 9)})],
)
def test_the_noise_can_be_stated(user, viewer, picture, commanded, monkeypatch, kind, text, stated):
    monkeypatch.setattr("csaol_torch.viewer.work.training.STEPS", 2)
    viewer.add_image(picture)
    training, panel = user.opens("Train"), user.opens("Denoise")
    for each in (training, panel):
        user.chooses(each.stated_noise.kind, kind)
    user.is_refused(panel, "“Noise”, type")
    for each in (training, panel):
        user.types(each.stated_noise.text, text)
    result, _ = user.runs(panel)
    np.testing.assert_array_equal(result, cs.denoise(picture, **stated))
    np.testing.assert_allclose(commanded(panel, picture), result, atol=0.01)
    user.runs(training)
    assert "is now a model" in training.status.text()


def test_a_warning_names_its_channel_and_a_field(user, viewer, picture):
    values = np.stack([picture, 500 * (picture > 1800)])
    viewer.add_image(values, axis_labels=tuple("CYX"))
    user.runs(panel := user.opens("Denoise"))
    assert "channel 2" in panel.alerts.text() and "under “Noise”" in panel.alerts.text()


def test_the_training_plot_covers_an_overrun(user):
    chart = user.opens("Train").chart
    chart.plot(History([(9.0, 1.0)], [(12.0, 3.0)]), 3)
    assert chart.figure.axes[0].get_xlim()[1] >= 12
