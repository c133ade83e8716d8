"""GeoTIFFs and their sidecars, written and read back by GDAL."""

import numpy as np
import pytest
import rasterio
import tifffile
from helpers import assert_smoother

import csaol_torch as cs

PLACE = rasterio.Affine(2, 0, 99, 0, -2, 201)
AUXILIARY = """<PAMDataset><SRS>EPSG:32632</SRS><GeoTransform>99, 2, 0, 201, 0, -2</GeoTransform>
<PAMRasterBand band="1"><NoDataValue>9</NoDataValue><Scale>0.5</Scale></PAMRasterBand>
</PAMDataset>"""


@pytest.mark.parametrize(
    "dtype, nodata",
    [
        ("float32", -3.4028234663852886e38),
        ("float32", np.nan),
        ("int32", 2**31 - 1),
        ("int16", 32767),
    ],
)
def test_the_holes_of_a_sparse_file_are_missing(tmp_path, stack, denoised, dtype, nodata):
    layout = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    shape = {"width": 48, "height": 48, "count": 1, "dtype": dtype, "transform": PLACE}
    with rasterio.open(path := tmp_path / "a.tif", "w", nodata=nodata, **shape, **layout) as file:
        file.write(stack[:1, :32], window=((0, 32), (0, 48)))
    with rasterio.open(path) as old, rasterio.open(denoised(path)) as new:
        assert np.array_equal(cs.open_image(path).valid(), old.read_masks(1) > 0)
        assert (
            np.array_equal(new.read_masks(1), old.read_masks(1))
            and not new.read_masks(1)[32:].any()
        )
        assert_smoother(new.read(1)[:32], stack[0, :32])


def test_a_nodata_with_few_digits_is_the_least_float(tmp_path):
    values = np.where(np.eye(8), np.finfo("f4").min, np.float32(1))
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-3.40282e+38")])
    assert np.array_equal(cs.open_image(tmp_path / "a.tif").valid(), values == 1)


@pytest.mark.parametrize(
    "name, sidecar",
    [
        ("a.tiff", "a.tiff.aux.xml"),
        ("a.TIF", "a.TIF.aux.xml"),
        ("a.tif", "a.TIF.AUX.XML"),
        ("a.TIF", "a.TFW"),
        ("a.tiff", "a.tiffw"),
    ],
)
def test_a_sidecar_is_found_under_each_of_its_names(tmp_path, stack, name, sidecar):
    stack[0, :3] = 9
    tifffile.imwrite(path := tmp_path / name, stack[0])
    auxiliary = sidecar.lower().endswith("xml")
    (tmp_path / sidecar).write_text(AUXILIARY if auxiliary else "2\n0\n0\n-2\n100\n200\n")
    cs.write_image(out := tmp_path / "out" / "b.tif", image := cs.open_image(path))
    assert list(out.parent.iterdir()) == [out]
    with rasterio.open(out) as new:
        assert new.transform == PLACE and np.array_equal(new.read(1), stack[0])
        if auxiliary:
            assert (new.crs.to_epsg(), new.nodata, new.scales) == (32632, 9, (0.5,))
            assert np.array_equal(image.valid(), stack[0] != 9)


def test_a_mask_beside_the_file_is_used_and_kept(tmp_path, stack):
    shape = {"width": 48, "height": 40, "count": 1, "dtype": "uint16", "transform": PLACE}
    path = tmp_path / "a.tif"
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "w", **shape) as file:
        file.write(stack[:1])
        file.write_mask(valid := stack[0] > 2000)
    assert np.array_equal((image := cs.open_image(path)).valid(), valid) and not valid.all()
    cs.write_image(out := tmp_path / "b.tif", image)
    with rasterio.open(out) as new:
        assert np.array_equal(new.read_masks(1) > 0, valid)
