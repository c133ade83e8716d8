import struct
import zlib

import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import csaol_torch as cs
from csaol_torch.io.folders import image_files


def values(shape, dtype):
    low, high = (-100, 100) if np.dtype(dtype).kind in "if" else (0, np.iinfo(dtype).max)
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


def copied(path, suffix=None):
    """Read a file and write it again like itself."""
    out = path.with_name(f"copy{suffix or ''.join(path.suffixes)}")
    cs.write_image(out, cs.read_image(path), like=path)
    return out


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_its_depth_and_alpha(tmp_path, dtype, samples):
    stored, path = values((5, 7, samples), dtype), tmp_path / "a.PNG"
    path.write_bytes(imagecodecs.png_encode(stored))
    assert np.array_equal(cs.read_image(path), stored.transpose(2, 0, 1)[: 1 if samples < 3 else 3])
    for out in (copied(path), copied(path, ".tif")):
        assert np.array_equal(np.atleast_3d(imagecodecs.imread(out)), stored)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">u2", "i2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiff_stacks_at_every_depth(tmp_path, dtype, compression):
    stored, path = values((6, 5, 7), dtype), tmp_path / "a.tif"
    tifffile.imwrite(path, stored, compression=compression)
    assert np.array_equal(cs.read_image(path), stored[None])
    assert cs.image_info(path).spatial_dims == 3
    again = tifffile.imread(copied(path))
    assert np.array_equal(again, stored) and again.dtype == stored.dtype.newbyteorder("=")


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_hyperstacks_keep_their_axes_and_voxel_size(tmp_path, kind):
    stored, path = values((6, 2, 5, 7), "u2"), tmp_path / "a.tif"
    size = {"spacing": 2.5, "unit": "um"} if kind == "imagej" else {"PhysicalSizeZ": 2.5}
    metadata = {"axes": "ZCYX", **size}
    tifffile.imwrite(path, stored, resolution=(4, 4), metadata=metadata, **{kind: True})
    assert np.array_equal(cs.read_image(path), stored.swapaxes(0, 1))
    with tifffile.TiffFile(copied(path)) as file:
        assert file.series[0].axes == "ZCYX" and np.array_equal(file.asarray(), stored)
        assert "2.5" in file.pages[0].description and file.pages[0].resolution == (4, 4)


def test_a_stack_of_three_pages_is_no_colour_picture(tmp_path):
    first, *others = map(Image.fromarray, stored := values((3, 5, 7), "u1"))
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert np.array_equal(cs.read_image(copied(tmp_path / "a.tif")), stored[None])


@pytest.mark.parametrize(
    "mode, name", [("P", "a.png"), ("P", "a.tif"), ("CMYK", "a.jpg"), ("RGB", "a.bmp")]
)
def test_other_colour_modes_give_rgb(tmp_path, mode, name):
    Image.fromarray(values((8, 9, 3), "u1")).convert(mode).save(tmp_path / name)
    with Image.open(tmp_path / name) as picture:
        assert np.array_equal(
            cs.read_image(tmp_path / name).permute(1, 2, 0), picture.convert("RGB")
        )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_rotated_pictures_come_upright(tmp_path, orientation, name):
    picture = Image.fromarray(np.kron(values((2, 3), "u1"), np.ones((8, 8), "u1")))
    (exif := picture.getexif())[0x0112] = orientation
    picture.save(tmp_path / name, exif=exif, **({"quality": 100} if "jpg" in name else {}))
    for path in (tmp_path / name, copied(tmp_path / name)):
        assert np.allclose(cs.read_image(path)[0], ImageOps.exif_transpose(picture), atol=2)


@pytest.mark.parametrize(
    "stored, read",
    [
        ((9, 7), (1, 9, 7)),
        ((9, 7, 3), (3, 9, 7)),
        ((2, 9, 7), (2, 9, 7)),
        ((6, 9, 7), (1, 6, 9, 7)),
    ],
)
def test_npy_axes(tmp_path, stored, read):
    np.save(path := tmp_path / "a.npy", array := values(stored, "f8"))
    assert cs.read_image(path).shape == read
    assert np.array_equal(np.load(copied(path)), array)


def test_nifti_keeps_its_geometry_and_scaling(tmp_path):
    stored, affine = values((5, 6, 7, 2), "i2"), np.diag([0.5, -2, 3, 1])[[1, 0, 2, 3]]
    image = nibabel.Nifti1Image(stored, affine)
    image.header.set_slope_inter(0.25, 10)
    nibabel.save(image, path := tmp_path / "a.nii.gz")
    assert np.array_equal(cs.read_image(path), np.moveaxis(stored * 0.25 + 10, 3, 0))
    again = nibabel.load(copied(path))
    assert np.array_equal(again.affine, affine) and again.get_data_dtype() == np.int16
    assert np.array_equal(again.get_fdata(), stored * 0.25 + 10)


def test_integers_are_rounded_and_clipped_with_a_count(tmp_path):
    with pytest.warns(UserWarning, match="2 values were clipped"):
        cs.write_image(tmp_path / "a.png", torch.tensor([[-3, 1.6, 255.4, 300]]))
    assert cs.read_image(tmp_path / "a.png").flatten().tolist() == [0, 2, 255, 255]


@pytest.mark.parametrize(
    "name", ["a.png", "a.jpg", "a.tif", "stack.tif", "a.npy", "a.nii", "a.nii.gz"]
)
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_file_is_named(tmp_path, name, share):
    shape = (1, 6, 40, 50) if "stack" in name else (1, 40, 50)
    cs.write_image(path := tmp_path / name, values(shape, "u1"))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        cs.read_image(path)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    cs.write_image(path := tmp_path / "a.png", torch.zeros(4, 4))
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ValueError, match="37.3 GiB"):
        cs.read_image(path)


def test_what_cannot_be_written_leaves_the_old_file(tmp_path):
    cs.write_image(path := tmp_path / "a.png", torch.ones(4, 4))
    for image, cause in (
        (torch.full((4, 4), torch.nan), "NaN"),
        (torch.ones(5, 4, 4), "cannot hold"),
    ):
        with pytest.raises(ValueError, match=cause):
            cs.write_image(path, image)
    assert cs.read_image(path).eq(1).all() and list(tmp_path.iterdir()) == [path]


def test_folders_skip_stray_and_hidden_files(tmp_path):
    for name in ("notes.txt", "._a.png", "Thumbs.db"):
        (tmp_path / name).write_text("x")
    with pytest.raises(ValueError, match="has no images"):
        image_files(tmp_path)
    cs.write_image(path := tmp_path / "día 1" / "é.TIF", torch.ones(4, 4))
    assert image_files(tmp_path) == [path]
