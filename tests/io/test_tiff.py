"""What TIFF files mean survives `csaol denoise`."""

import numpy as np
import ome_types
import pytest
import rasterio
import tifffile
from helpers import assert_smoother
from PIL import Image

import csaol_torch as cs

GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}


def test_imagej_keeps_its_calibration_tables_labels_and_notes(tmp_path, stack, denoised):
    table = np.stack([np.arange(256), np.zeros(256), np.arange(256)]).astype(np.uint8)
    entries = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "HU", "unit": "um", "spacing": 2.5}
    entries |= {"Info": "é = 1", "Labels": list("abcdefgh"), "Ranges": (0.0, 9.0, 1.0, 8.0)}
    metadata = entries | {"axes": "ZCYX", "LUTs": [table, table[::-1]]}
    stored, path = stack.reshape(2, 4, 40, 48).swapaxes(0, 1), tmp_path / "a.tif"
    tifffile.imwrite(path, stored, imagej=True, resolution=(4, 4), metadata=metadata)
    assert cs.open_image(path).spacing == {"Z": 2.5, "Y": 0.25, "X": 0.25}
    with tifffile.TiffFile(denoised(path)) as file:
        assert entries.items() <= file.imagej_metadata.items()
        assert np.array_equal(file.imagej_metadata["LUTs"], metadata["LUTs"])
        assert_smoother(file.asarray(), stored)
    pixels = (
        ome_types.from_tiff(denoised(path, "a.ome.tif", warning="calibration")).images[0].pixels
    )
    assert (pixels.physical_size_z, pixels.physical_size_x, pixels.size_c) == (2.5, 0.25, 2)


@pytest.mark.parametrize("flags", [(), ("--dtype", "float32")])
def test_ome_keeps_its_series_channels_times_and_profile(tmp_path, stack, denoised, flags):
    first = {"axes": "TCYX", "Name": "één", "Channel": {"Name": ["DAPI", "GFP"]}}
    first["Plane"] = {"DeltaT": list(range(8)), "PositionX": [7.0] * 8}
    arrays = stack.reshape(2, 4, 40, 48).swapaxes(0, 1), stack[0, :32]
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(arrays[0], photometric="minisblack", iccprofile=b"profile", metadata=first)
        file.write(arrays[1], metadata={"axes": "YX", "Name": "overview"})
    assert [image.axes for image in cs.open_series(path)] == ["TCYX", "YX"]
    with pytest.raises(ValueError, match="2 series"):
        cs.open_image(path)
    out = denoised(path, None, *flags)
    old, new = (ome_types.from_tiff(p).images for p in (path, out))
    assert [image.name for image in new] == ["één", "overview"]
    assert [channel.name for channel in new[0].pixels.channels] == ["DAPI", "GFP"]
    assert new[0].pixels.planes == old[0].pixels.planes
    with tifffile.TiffFile(out) as file:
        assert file.pages[0].iccprofile == b"profile"
        for series, array in zip(file.series, arrays, strict=True):
            assert_smoother(series.asarray(), array)


def test_positions_of_one_shape_are_no_slices(tmp_path, stack, denoised):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for plane in stack[:2]:
            file.write(plane)
    assert cs.read_image(path).shape == (1, 2, 40, 48)
    with tifffile.TiffFile(denoised(path)) as file:
        for series, plane in zip(file.series, stack[:2], strict=True):
            assert np.abs(series.asarray() - cs.denoise(plane).numpy()).max() <= 0.51
    cs.write_image(again := tmp_path / "b.ome.tif", cs.read_image(path), like=path)
    assert np.array_equal(tifffile.imread(again, series=1), stack[1])


def test_ome_in_several_files_is_written_once_or_refused(tmp_path, stack, csaol, refused):
    data = "".join(
        f'<TiffData FirstZ="{n}" IFD="0" PlaneCount="1"><UUID FileName="{n}.ome.tif">urn:uuid:{n}'
        "</UUID></TiffData>"
        for n in range(3)
    )
    (folder := tmp_path / "set").mkdir()
    for n in range(3):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{n}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            'Type="uint16" SizeX="48" SizeY="40" SizeZ="3" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0"/>{data}</Pixels></Image></OME>'
        )
        tifffile.imwrite(folder / f"{n}.ome.tif", stack[n], description=xml, metadata=None)
    assert "2.ome.tif is part of" in csaol("denoise", folder, "--out", tmp_path / "out").err
    (out,) = (tmp_path / "out").iterdir()
    assert_smoother(tifffile.imread(out), stack[:3])
    (folder / "2.ome.tif").unlink()
    refused(folder / "0.ome.tif", "missing: 2.ome.tif")


def test_missing_strips_are_not_invented(tmp_path, stack, refused):
    tifffile.imwrite(path := tmp_path / "a.tif", stack[0], rowsperstrip=10, compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as file:
        tag = file.pages[0].tags["StripByteCounts"]
        tag.overwrite((*tag.value[:3], 0))
    refused(path, "strips or tiles are missing")


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "jpeg"])
def test_ycbcr_is_the_same_picture(tmp_path, colour, compression):
    picture = Image.fromarray(colour.permute(1, 2, 0).byte().numpy())
    picture.convert("YCbCr").save(path := tmp_path / "a.tif", compression=compression)
    cs.write_image(out := tmp_path / "b.tif", cs.open_image(path))
    assert cs.psnr(np.asarray(Image.open(out)), np.asarray(picture)) > 32


def test_inverted_floats_and_premultiplied_alpha_are_the_same_picture(tmp_path, stack, denoised):
    tifffile.imwrite(path := tmp_path / "a.tif", stack[0].astype("f4"), photometric="miniswhite")
    with tifffile.TiffFile(denoised(path)) as file:
        assert file.pages[0].photometric.name == "MINISWHITE"
        assert_smoother(file.asarray(), stack[0])
    tifffile.imwrite(path, np.full((4, 5, 4), (50, 20, 0, 102), "u1"), extrasamples=["assocalpha"])
    for name in ("b.tif", "b.png"):
        cs.write_image(tmp_path / name, cs.open_image(path))
        assert Image.open(tmp_path / name).convert("RGBA").getpixel((0, 0)) == (125, 50, 0, 102)


def test_a_turned_picture_swaps_its_resolutions_and_a_grey_palette_is_grey(tmp_path):
    shades, indices = np.arange(256)[::-1] * 257, np.arange(20, dtype="u1").reshape(4, 5)
    options = {"resolution": (100, 200), "extratags": [(274, "H", 1, 6, True)]}
    tifffile.imwrite(path := tmp_path / "a.tif", indices, colormap=[shades] * 3, **options)
    cs.write_image(out := tmp_path / "b.tif", cs.read_image(path), like=path)
    with tifffile.TiffFile(out) as file:
        assert file.pages[0].resolution == (200, 100)
        assert np.array_equal(file.asarray(), np.rot90(255 - indices, -1))


@pytest.mark.parametrize("interleave", ["band", "pixel"])
@pytest.mark.parametrize("masked", [False, True])
def test_geotiff_keeps_its_place_its_bands_and_its_holes(
    tmp_path, stack, denoised, interleave, masked
):
    bands, valid = stack[:3].astype("i2"), np.ones((40, 48), bool)
    valid[:, 20:23] = False
    bands[:, ~valid] = np.arange(120) * 50 if masked else -9999
    options = {"nodata": None if masked else -9999, "interleave": interleave, "compress": "lzw"}
    options["endianness"] = "big" if masked else "little"
    with rasterio.open(
        path := tmp_path / "a.tif", "w", "GTiff", 48, 40, 3, dtype="int16", **GRID, **options
    ) as file:
        file.write(bands)
        file.descriptions, file.scales = ("red", "nir", "swir"), (0.1, 0.2, 0.3)
        file.update_tags(SENSOR="ours")
        file.update_tags(1, STATISTICS_MEAN="5")
        if masked:
            file.write_mask(valid)
    image = cs.open_image(path)
    assert "C" in image.axes and image.valid().sum() == 3 * valid.sum()
    with rasterio.open(path) as old, rasterio.open(denoised(path)) as new:
        for name in ("crs", "transform", "nodata", "descriptions", "scales", "dtypes"):
            assert getattr(new, name) == getattr(old, name)
        assert new.tags().items() >= old.tags().items() and not new.tags(1)
        assert np.array_equal(new.read_masks(), old.read_masks())
        assert np.array_equal(new.read()[:, ~valid], bands[:, ~valid])
        assert_smoother(new.read()[:, valid], bands[:, valid])
    denoised(path, "a.npy", warning="the georeference")


def test_a_world_file_moves_into_the_geotiff(tmp_path, stack, denoised):
    tifffile.imwrite(path := tmp_path / "a.tif", stack[0])
    path.with_suffix(".tfw").write_text("30\n0\n0\n-30\n500015\n3999985\n")
    with rasterio.open(denoised(path)) as new:
        assert new.transform == GRID["transform"]
        assert_smoother(new.read(1), stack[0])


def test_no_valid_value_is_rounded_onto_nodata(tmp_path):
    tifffile.imwrite(
        path := tmp_path / "a.tif", np.ones((1, 3), "u1"), extratags=[(42113, "s", 0, "0", True)]
    )
    cs.write_image(out := tmp_path / "b.tif", np.array([[0, 0.3, 99]]), like=path)
    assert tifffile.imread(out).tolist() == [[0, 1, 99]]


@pytest.mark.parametrize("kind", [{"ome": True}, {"ome": True, "bigtiff": True}, {"imagej": True}])
def test_a_file_cut_anywhere_is_refused_or_read_as_it_was(tmp_path, stack, kind):
    values, metadata = stack[:6, :8, :8].reshape(3, 2, 8, 8), {"axes": "TCYX", "Info": "notes"}
    tifffile.imwrite(path := tmp_path / "a.tif", values, metadata=metadata, **kind)
    whole = path.read_bytes()
    for size in range(4, len(whole), 37):
        path.write_bytes(whole[:size])
        try:
            image = cs.open_image(path)
            assert np.array_equal(image.read(), values) and image.axes == "TCYX"
        except ValueError as error:
            assert "a.tif" in str(error)


def test_an_ome_description_that_breaks_off_is_refused(tmp_path, stack, refused):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", stack, metadata={"axes": "TYX"})
    tifffile.tiffcomment(path, tifffile.tiffcomment(path)[:-60])
    refused(path, "OME-XML is truncated")


def test_pages_with_a_grey_palette_keep_their_axis(tmp_path):
    greys = np.tile(np.arange(256, dtype="uint16") * 257, (3, 1))
    tifffile.imwrite(tmp_path / "a.tif", np.ones((5, 8, 9), "uint8"), colormap=greys, metadata=None)
    cs.write_image(tmp_path / "b.tif", image := cs.open_image(tmp_path / "a.tif"))
    assert cs.open_image(tmp_path / "b.tif").axes == image.axes == "ZYX"
