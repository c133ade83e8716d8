import shlex

import dask.array as da
import numpy as np
import pytest
import tifffile
from scipy import signal

import csaol_torch as cs

PSF = cs.optical_psf(1.0, 520, 0.1, (15, 15)).numpy()


@pytest.fixture
def blurred(photograph):
    sharp = photograph[0, :78, :86].numpy()
    return cs.add_noise(signal.fftconvolve(sharp, PSF, "valid").astype(np.float32), 2).numpy()


def with_optics(user, na="1.0", wavelength="520"):
    panel = user.opens("Deconvolve")
    user.types(panel.na, na)
    user.types(panel.wavelength, wavelength)
    return panel


def test_from_the_optics_as_the_library_and_the_command(user, viewer, blurred, commanded):
    viewer.add_image(blurred, scale=(100, 100), units="nm", translate=(3, 4))
    (result,) = user.runs(panel := with_optics(user))
    np.testing.assert_array_equal(result, cs.deblur(blurred, cs.optical_psf(1.0, 520, 0.1)))
    np.testing.assert_allclose(commanded(panel, blurred), result, atol=0.01)
    assert list(viewer.layers[1].translate) == [3, 4]


def test_from_a_layer(user, viewer, blurred):
    viewer.add_image(blurred)
    panel = user.opens("Deconvolve")
    user.chooses(panel.blur, "From a layer")
    user.is_refused(panel, "the image itself")
    viewer.add_image(PSF, name="bead")
    user.chooses(panel.psf, "bead")
    np.testing.assert_array_equal(user.runs(panel)[0], cs.deblur(blurred, PSF))


def test_a_psf_of_finer_pixels_is_resampled(user, viewer, blurred):
    viewer.add_image(cs.optical_psf(1.0, 520, 0.05, (29, 29)).numpy(), scale=(0.05, 0.05))
    viewer.add_image(blurred, scale=(0.1, 0.1))
    panel = user.opens("Deconvolve")
    user.chooses(panel.blur, "From a layer")
    (result,) = user.runs(panel)
    assert "resampled" in panel.alerts.text()
    matched = cs.deblur(blurred, PSF).numpy()
    assert (result - matched).std() < 0.2 * (blurred - matched).std()


def test_each_channel_of_a_lazy_layer_has_its_wavelength(user, viewer, blurred):
    values = np.stack([blurred, blurred[::-1]])
    viewer.add_image(da.from_array(values), scale=(1, 0.1, 0.1))
    (result,) = user.runs(with_optics(user, wavelength="520 600"))
    assert isinstance(result, da.Array)
    wanted = cs.deblur(values[1], cs.optical_psf(1.0, 600, 0.1))
    np.testing.assert_allclose(result[1], wanted, atol=0.2)


def test_a_confocal_volume(user, viewer, stack):
    viewer.add_image(stack, scale=(0.4, 0.1, 0.1))
    panel = with_optics(user, na="1.4")
    user.chooses(panel.kind, "Confocal")
    kernel = cs.optical_psf(1.4, 520, (0.4, 0.1, 0.1), kind="confocal", pinhole=1.0)
    np.testing.assert_allclose(user.runs(panel)[0], cs.deblur(stack, kernel), atol=0.01)


def test_a_files_optics_are_taken_as_by_the_command(user, viewer, blurred, csaol, tmp_path):
    light = {"EmissionWavelength": [520, 610], "ExcitationWavelength": [488, 561]}
    light["AcquisitionMode"] = ["SpinningDiskConfocal"] * 2
    metadata = {"axes": "CYX", "Channel": light, "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1}
    path, out = tmp_path / "a.ome.tif", tmp_path / "b.ome.tif"
    tifffile.imwrite(path, np.stack([blurred, blurred[::-1]]), metadata=metadata)
    lens = '<Instrument ID="I"><Objective ID="O" LensNA="1.1" Immersion="Oil"/></Instrument><Image '
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("<Image ", lens).encode())
    panel = user.opens("Deconvolve")
    viewer.open(path, plugin="napari")
    assert (panel.na.text(), panel.wavelength.text()) == ("1.1", "520 610")
    assert panel.kind.value() == "confocal"
    (result,) = user.runs(panel)
    csaol("deblur", path, "--out", out, *shlex.split(panel.command_line.text())[5:])
    red = cs.optical_psf(1.1, 610, 0.1, None, "confocal", 1.515, excitation=561, pinhole=1)
    np.testing.assert_array_equal(result[1], cs.deblur(blurred[::-1].copy(), red))
    np.testing.assert_allclose(tifffile.imread(out), result, atol=1e-3)


def test_a_raw_mosaic_is_deconvolved_site_by_site(user, viewer, blurred, tmp_path):
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, bytes([0, 1, 1, 2]))]
    tifffile.imwrite(tmp_path / "raw.tif", blurred, photometric="cfa", extratags=pattern)
    viewer.open(tmp_path / "raw.tif", plugin="napari")
    user.types((panel := with_optics(user)).input.spacing, "0.1")
    wanted = cs.deblur(blurred, {"na": 1.0, "wavelength": 520}, spacing=(0.1, 0.1), mosaic="RGGB")
    np.testing.assert_allclose(user.runs(panel)[0], wanted, atol=1e-3)


def test_bad_optics_give_a_message(user, viewer, blurred):
    viewer.add_image(blurred)
    panel = user.opens("Deconvolve")
    user.is_refused(panel, "Type the objective's NA")
    for na, wavelength, words in (
        ("1.0", "520", "pixel size"),
        ("1.7", "520", "index"),
        ("high", "520", "numbers"),
        ("1.0", "0.52", "in nm"),
    ):
        user.types(panel.na, na)
        user.types(panel.wavelength, wavelength)
        user.is_refused(panel, words)
    user.types(panel.input.spacing, "0.1")
    user.types(panel.wavelength, "520 600")
    user.is_refused(panel, "2 wavelengths")
    viewer.add_image(np.zeros((5, 5)))
    user.chooses(panel.blur, "From a layer")
    user.is_refused(panel, "kernel")
