"""MRC, FITS, NIfTI and pictures, read back with each format's own library."""

import sys

import mrcfile
import nibabel
import numpy as np
import ome_types
import pytest
import tifffile
from astropy.io import fits
from helpers import assert_smoother, truncate
from PIL import Image, PngImagePlugin

import csaol_torch as cs


def test_mrc_keeps_its_header(tmp_path, stack, denoised, refused):
    with mrcfile.new(path := tmp_path / "a.mrc", stack) as file:
        file.voxel_size, file.header.origin = (1.5, 1.5, 2.0), (1, 2, 3)
        file.set_extended_header(np.arange(8, dtype="u1"))
        file.header.exttyp = b"CCP4"
        file.add_label("a label")
    assert mrcfile.validate(out := denoised(path))
    with mrcfile.open(out) as file:
        assert file.voxel_size.tolist() == (1.5, 1.5, 2) and file.header.origin.tolist() == (
            1,
            2,
            3,
        )
        assert "a label" in file.get_labels() and file.extended_header.tobytes() == bytes(range(8))
        assert_smoother(file.data, stack)
    pixels = ome_types.from_tiff(denoised(path, "a.tif", warning="MRC header")).images[0].pixels
    assert (pixels.physical_size_z, pixels.physical_size_z_unit.value) == (2, "Å")
    refused(truncate(path), "truncated")


def test_fits_keeps_its_cards_and_leaves_errors_and_tables_alone(
    tmp_path, stack, denoised, refused
):
    holed = stack[1].astype("f4")
    holed[5] = np.nan
    cards = fits.Header({"CTYPE1": "RA---TAN", "CRVAL1": 83.8, "BUNIT": "adu"})
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])])
    units = [fits.PrimaryHDU(stack[0], cards), fits.ImageHDU(holed, name="SCI")]
    units += [fits.ImageHDU(stack[2], name="ERR"), table]
    fits.HDUList(units).writeto(path := tmp_path / "a.fits", checksum=True)
    with fits.open(denoised(path), checksum=True) as new:
        assert all(new[0].header[key] == value for key, value in cards.items())
        assert new[0].data.dtype == np.uint16 and np.isnan(new["SCI"].data[5]).all()
        assert_smoother(new[0].data, stack[0])
        assert_smoother(new["SCI"].data[6:], holed[6:])
        assert np.array_equal(new["ERR"].data, stack[2]) and new[3].data["flux"].tolist() == [1, 2]
    refused(truncate(path, 0.7), "truncated")


def test_scaled_and_compressed_fits_give_physical_values(tmp_path, stack, denoised):
    (unit := fits.PrimaryHDU(stack[0] * 0.01)).scale("int16", bscale=0.01, bzero=5)
    unit.writeto(scaled := tmp_path / "a.fits")
    assert_smoother(fits.getdata(denoised(scaled)), stack[0] * 0.01)
    fits.CompImageHDU(stack[0].astype("i4")).writeto(packed := tmp_path / "b.fits")
    assert_smoother(fits.getdata(denoised(packed)), stack[0])


def test_nifti_with_a_type_of_its_own_holds_the_values_written(tmp_path, stack, denoised):
    image = nibabel.Nifti1Image(stack.reshape(2, 4, 40, 48).T, np.diag([1, 1, 5, 1]))
    image.header.set_slope_inter(0.0006, 0)
    nibabel.save(image, path := tmp_path / "a.nii")
    assert cs.open_image(path).axes == "ZYXT"
    cs.write_image(out := tmp_path / "b.nii", np.ones((2, 48, 40, 4)), like=path, dtype="uint8")
    assert (nibabel.load(out).get_fdata() == 1).all()
    assert_smoother(nibabel.load(denoised(path)).get_fdata().T, image.get_fdata().T * 0.0006)
    with tifffile.TiffFile(denoised(path, "a.tif", warning="affine")) as file:
        assert file.series[0].axes == "TZYX"


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_transparent_shade_stays_transparent(tmp_path, dtype):
    shades = np.arange(20, dtype=dtype).reshape(4, 5)
    Image.fromarray(shades).save(path := tmp_path / "a.png", transparency=7)
    cs.write_image(out := tmp_path / "b.tif", cs.open_image(path))
    assert np.array_equal(tifffile.imread(out)[..., 0], shades)
    assert np.array_equal(tifffile.imread(out)[..., 1] == 0, shades == 7)


def test_pictures_keep_their_tags_and_text(tmp_path, colour, denoised):
    picture, text = (
        Image.fromarray(colour.permute(1, 2, 0).byte().numpy()),
        PngImagePlugin.PngInfo(),
    )
    picture.getexif().update({0x010F: "Maker", 0x0112: 6})
    picture.getexif().get_ifd(0x8769)[0x8827] = 3200
    picture.save(tmp_path / "a.jpg", exif=picture.getexif())
    exif = Image.open(denoised(tmp_path / "a.jpg")).getexif()
    assert (exif[0x010F], exif.get(0x0112), exif.get_ifd(0x8769)[0x8827]) == ("Maker", None, 3200)
    text.add_text("Title", "día 1")
    picture.save(tmp_path / "a.png", pnginfo=text)
    assert Image.open(denoised(tmp_path / "a.png")).text == {"Title": "día 1"}
    denoised(tmp_path / "a.png", "a.bmp", warning="the text")


def test_values_that_a_type_would_destroy_are_not_written_in_silence(tmp_path):
    with pytest.raises(ValueError, match="too large for float16"):
        cs.write_image(tmp_path / "a.tif", np.full((4, 4), 1e6), dtype="float16")
    with pytest.warns(UserWarning, match="loses much of the contrast"):
        cs.write_image(tmp_path / "a.tif", 1e9 + np.eye(4), dtype="float32")


@pytest.mark.parametrize(
    "suffix, module", [("mrc", "mrcfile"), ("dcm", "pydicom"), ("zarr", "zarr")]
)
def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch, refused, suffix, module):
    monkeypatch.setitem(sys.modules, module, None)
    (path := tmp_path / f"a.{suffix}").write_bytes(b"")
    refused(path, "pip install")


@pytest.mark.parametrize("flags, value", [(0, 200), (8, 200), (1, -56), (None, -56)])
def test_mrc_bytes_have_the_sign_that_imod_states(tmp_path, flags, value):
    mrcfile.new(path := tmp_path / "a.mrc", np.full((4, 6, 8), -56, "i1")).close()
    if flags is not None:
        with path.open("r+b") as file:
            file.seek(152)
            file.write(np.array([1146047817, flags], "<i4").tobytes())
    assert ((image := cs.open_image(path)).read() == value).all()
    cs.write_image(out := tmp_path / "b.mrc", image)
    assert (cs.read_image(out) == value).all()
    assert out.read_bytes()[1024:] == path.read_bytes()[1024:]


@pytest.mark.parametrize("axes, name", [("TYX", "b.mrcs"), ("TYX", "b.mrc"), ("ZYX", "b.MRCS")])
def test_frames_become_an_mrc_image_stack(tmp_path, stack, axes, name):
    metadata = {"axes": axes, "unit": "nm"}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(2, 2), metadata=metadata)
    cs.write_image(out := tmp_path / name, cs.open_image(tmp_path / "a.tif"))
    assert mrcfile.validate(out)
    with mrcfile.open(out) as file:
        assert file.is_image_stack() and file.voxel_size.x == 5


@pytest.mark.parametrize(
    "names, science",
    [
        ("SIGNAL SKY", [1, 2]),
        ("EXPOSURE1 EXPOSURE2", [1, 2]),
        ("SEGMAP BKG FLAT SCI", [4]),
        ("FLUX IVAR SCI_ERR EXPMAP EXPOSURE WEIGHTS BKG_SUB", [1, 7]),
    ],
)
def test_fits_extensions_are_told_by_whole_words(tmp_path, names, science):
    units = [fits.ImageHDU(np.zeros((4, 4)), name=name) for name in names.split()]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(path := tmp_path / "a.fits")
    assert [image.info.series for image in cs.open_series(path)] == science


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_packed_fits_stays_packed_and_loses_nothing(tmp_path, stack, dtype):
    science = fits.CompImageHDU(stack[0].astype(dtype), fits.Header({"BUNIT": "adu"}), name="SCI")
    errors = fits.CompImageHDU(stack[1] / np.float32(7), name="ERR")
    fits.HDUList([fits.PrimaryHDU(), science, errors]).writeto(path := tmp_path / "a.fits.fz")
    values = (stack[2] / 3).astype(dtype)
    cs.write_image(out := tmp_path / "b.fits.fz", cs.open_image(path).with_values(values))
    with fits.open(out) as new:
        assert all(isinstance(unit, fits.CompImageHDU) for unit in new[1:])
        assert np.array_equal(new["SCI"].data, values) and new["SCI"].header["BUNIT"] == "adu"
        assert np.array_equal(new["ERR"].data, fits.getdata(path, "ERR"))
    fits.writeto(plain := tmp_path / "c.fits", values, fits.Header({"BUNIT": "adu"}))
    cs.write_image(out, cs.open_image(plain))
    with fits.open(out) as new:
        assert isinstance(new[1], fits.CompImageHDU) and new[1].header["BUNIT"] == "adu"
        assert np.array_equal(new[1].data, values)


def test_a_zipped_map_is_read_and_written_zipped(tmp_path):
    values = np.arange(120, dtype="float32").reshape(4, 5, 6)
    mrcfile.new(tmp_path / "a.map.gz", values, "gzip").close()
    cs.write_image(tmp_path / "b.map.gz", cs.open_image(tmp_path / "a.map.gz"))
    assert (tmp_path / "b.map.gz").read_bytes()[:2] == b"\x1f\x8b"
    assert np.array_equal(mrcfile.read(tmp_path / "b.map.gz"), values)
