"""Integer files keep every band's flux."""

import numpy as np
import pytest
import tifffile

import csaol_torch as cs
from csaol_torch.io.values import cast, ruined_by

UINT8 = np.dtype("u1")


def bright(*shape):
    return np.random.default_rng(0).uniform(20, 200, shape).astype("f4")


def image_of(path, values, axes, **options):
    tifffile.imwrite(path, np.zeros(values.shape, "u1"), metadata={"axes": axes}, **options)
    return cs.open_image(path).with_values(values)


@pytest.mark.parametrize(
    "axes, shape, faint",
    [
        ("CYX", (5, 32, 32), np.s_[3]),
        ("TYX", (5, 32, 32), np.s_[3]),
        ("TCYX", (5, 2, 32, 32), np.s_[3, 1]),
        ("TZCYX", (2, 5, 2, 32, 32), np.s_[1, :, 0]),
        ("YXS", (32, 32, 3), np.s_[..., 2]),
    ],
)
@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_one_faint_band_keeps_its_flux(tmp_path, recwarn, axes, shape, faint, kind):
    values = bright(*shape)
    values[faint] /= 2000
    image = image_of(tmp_path / "a.tif", values, axes, **{kind: True})
    for dtype, wanted in ((None, np.float32), ("uint8", np.uint8)):
        cs.write_image(tmp_path / "b.tif", image, dtype=dtype)
        written = cs.open_image(tmp_path / "b.tif")
        assert written.info.dtype == wanted and written.axes == axes
        assert abs(written.read().numpy()[faint].sum() - values[faint].sum()) <= 0.51
    assert "is float32" in str(recwarn[0].message)
    rest = np.ones(shape, bool)
    rest[faint] = False
    assert np.array_equal(written.read().numpy()[rest], np.rint(values[rest]))


def test_a_faint_series_makes_the_whole_file_float(tmp_path):
    image = image_of(tmp_path / "a.tif", bright(32, 32), "YX")
    with pytest.warns(UserWarning, match="is float32"):
        cs.write_image(tmp_path / "b.ome.tif", [image, image.with_values(image.read() / 900)])
    assert {each.info.dtype.name for each in cs.open_series(tmp_path / "b.ome.tif")} == {"float32"}


def test_a_png_keeps_the_flux_where_it_was(tmp_path):
    values = bright(1, 64, 48) / 500 * (np.arange(48) < 20)
    values[0, ::7, ::5] = 3
    with pytest.warns(UserWarning, match="contrast"):
        cs.write_image(tmp_path / "a.png", values * (values < 3))
        stored = cast(values, UINT8, tmp_path)
    assert np.array_equal(stored[values % 1 == 0], values[values % 1 == 0])
    assert np.abs((stored - values).reshape(8, 8, 6, 8).sum((1, 3))).max() < 1
    assert cs.read_image(tmp_path / "a.png").sum() == pytest.approx(values[values < 3].sum(), abs=1)


@pytest.mark.filterwarnings("ignore:rounding")
def test_an_undershoot_adds_no_flux(tmp_path):
    values = np.random.default_rng(0).normal(0.03, 0.05, (1, 64, 64))
    assert cast(values, UINT8, tmp_path).sum() == pytest.approx(values.sum(), abs=0.51)


def test_a_peak_ruins_and_an_overshoot_does_not():
    values = bright(1, 64, 64)
    values[0, :20] = np.random.default_rng(0).normal(255, 5, (20, 64))
    assert not ruined_by(values, "uint8", [0])
    values[0, 40, 40] = 600
    assert ruined_by(values, "uint8", [0]) and not ruined_by(values, "uint16", [0])


def test_what_loses_nothing_is_not_ruined():
    values = np.stack([bright(32, 32), np.zeros((32, 32)), 5 + bright(32, 32) * 1e-8])
    values[0, :9], values[0, 9] = -9999, np.nan
    assert not ruined_by(values, "uint8", [0], nodata=-9999)
    assert not ruined_by(values / 900, "float32", [0])
