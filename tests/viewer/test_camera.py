"""The corrections, which the preview, the lazy result and the command must all make."""

import dask.array as da
import numpy as np
import pytest

import csaol_torch as cs


@pytest.fixture
def agrees(user, viewer, commanded):
    def check(panel, values, **options):
        expected = cs.denoise_with_report(values, axes=panel.input.axes.text(), **options).image
        frame = viewer.dims.current_step[-values.ndim : -2]
        panel.preview.click()
        user.waits(lambda: panel.preview_layer)
        np.testing.assert_allclose(panel.preview_layer.data.squeeze(), expected[frame], atol=0.8)
        np.testing.assert_array_equal(user.runs(panel)[0], expected)
        np.testing.assert_allclose(commanded(panel, values), expected, atol=0.01)
        panel.input.layer.value().data = da.from_array(values)
        np.testing.assert_allclose(user.runs(panel)[0], expected, atol=0.8)

    return check


def test_stripes_are_named_and_removed(user, viewer, picture, agrees):
    striped = picture + np.random.default_rng(0).normal(0, 80, (128, 1)).astype(np.float32)
    viewer.add_image(striped)
    user.runs(panel := user.opens("Denoise"))
    assert "“Stripes”" in panel.alerts.text() and "--" not in panel.alerts.text()
    user.chooses(panel.camera.stripes, "Find and remove")
    agrees(panel, striped, stripes="auto")
    assert "stripes in rows" in panel.noise.text()


def test_a_drifting_movie_is_aligned(user, viewer, scene, agrees):
    frames = [scene[0, 40 + n : 104 + n, 70 + 2 * n : 134 + 2 * n] * 8 for n in range(12)]
    movie = cs.add_noise(np.stack(frames), 80).numpy()
    viewer.add_image(movie)
    user.runs(panel := user.opens("Denoise"))
    assert "taken as frames" in panel.noise.text() and "--axes" not in panel.command_line.text()
    user.types(panel.input.axes, "ZYX")
    user.runs(panel)
    assert "type TYX as the axes" in panel.alerts.text()
    user.types(panel.input.axes, "TYX")
    agrees(panel, movie)
    assert "alignment" in panel.noise.text()
    user.chooses(panel.camera.switches["align"], "Never")
    user.runs(panel)
    assert "alignment" not in panel.noise.text() and "--align false" in panel.command_line.text()


def test_a_mosaic(user, viewer, picture, agrees):
    raw = picture * np.tile(np.float32([[0.5, 1], [1, 0.7]]), (64, 72))
    viewer.add_image(raw)
    panel = user.opens("Denoise")
    user.types(panel.camera.mosaic, "RGB")
    user.is_refused(panel, "RGGB")
    user.types(panel.camera.mosaic, "rggb")
    agrees(panel, raw, mosaic="RGGB")
    assert "site 4 (B)" in panel.noise.text()


def test_a_dark_frame(user, viewer, picture, agrees, tmp_path):
    dark = np.random.default_rng(1).normal(100, 30, picture.shape).astype(np.float32)
    np.save(tmp_path / "dark.npy", dark)
    viewer.open(tmp_path / "dark.npy", plugin="napari")
    viewer.add_image(picture + dark)
    panel = user.opens("Denoise")
    user.chooses(panel.camera.dark, "dark")
    agrees(panel, picture + dark, dark=dark)
    viewer.layers["dark"].data = dark[:50]
    user.is_refused(panel, "dark frame")
    viewer.layers.remove("dark")
    assert "--dark" not in panel.command_line.text()
