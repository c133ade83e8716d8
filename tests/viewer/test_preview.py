import numpy as np
import pytest

import csaol_torch as cs

SAME = 0.8  # 0.01 σ, as for tiles


def previewed(user, panel, other_than=None):
    user.waits(lambda: panel.preview_layer and panel.preview_layer.data is not other_than)
    return panel.preview_layer.data


def region_of(preview, source):
    corner = np.round(source.world_to_data(preview.data_to_world([0] * source.ndim))).astype(int)
    return tuple(
        slice(start, start + n) for start, n in zip(corner, preview.data.shape, strict=False)
    )


def test_it_follows_the_view_the_strength_and_the_model(user, viewer, picture):
    source = viewer.add_image(picture, scale=(2, 2), translate=(30, -10))
    panel = user.opens("Denoise")
    panel.preview.click()
    shown = previewed(user, panel)
    np.testing.assert_allclose(shown, cs.denoise(picture), atol=SAME)

    viewer.scene.camera.zoom *= 4
    shown = previewed(user, panel, shown)
    region = region_of(panel.preview_layer, source)
    assert shown.size < picture.size / 4
    for cut, size in zip(region, picture.shape, strict=True):
        assert cut.start + cut.stop == pytest.approx(size, abs=2)
    np.testing.assert_allclose(shown, cs.denoise(picture)[region], atol=SAME)

    panel.strength.setValue(1.5)
    shown = previewed(user, panel, shown)
    np.testing.assert_allclose(shown, cs.denoise(picture, strength=1.5)[region], atol=SAME)
    user.chooses(panel.model, "Fast")
    expected = cs.denoise(picture, model="fast", strength=1.5)[region]
    np.testing.assert_allclose(previewed(user, panel, shown), expected, atol=SAME)

    assert list(panel.input.layer.values) == [source.name]
    user.runs(panel)
    assert [layer.name for layer in viewer.layers[1:]] == ["picture denoised", "picture residual"]


@pytest.mark.parametrize("axes", ["TYX", "ZYX"])
def test_it_follows_the_slider(user, viewer, stack, axes):
    source = viewer.add_image(stack, axis_labels=tuple(axes))
    panel, shown, expected = user.opens("Denoise"), None, cs.denoise(stack, axes=axes)
    panel.preview.click()
    for index in (1, 6):
        viewer.dims.set_current_step(0, index)
        shown = previewed(user, panel, shown)
        assert region_of(panel.preview_layer, source)[0] == slice(index, index + 1)
        np.testing.assert_allclose(shown[0], expected[index], atol=SAME)
    viewer.dims.ndisplay = 3
    np.testing.assert_allclose(previewed(user, panel, shown), expected, atol=SAME)


def test_it_ends_with_its_source_or_with_itself(user, viewer, picture, qtbot):
    source, panel = viewer.add_image(picture), user.opens("Denoise")
    for doomed, left in ((lambda: panel.preview_layer, [source]), (lambda: source, [])):
        panel.preview.click()
        previewed(user, panel)
        viewer.layers.remove(doomed())
        qtbot.wait(300)
        assert list(viewer.layers) == left and not panel.preview.isChecked()
