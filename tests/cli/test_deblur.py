"""Where `csaol deblur` gets its blur from."""

import numpy as np
import pytest
import tifffile
import torch
from helpers import assert_near
from scipy import ndimage

import csaol_torch as cs
from csaol_torch.physics.optics import optical_psf
from csaol_torch.restore.tasks.deconvolution import Deconvolution

OBJECTIVE = """<Instrument ID="Instrument:0"><Objective ID="Objective:0" LensNA="0.3"/>
<Objective ID="Objective:1" LensNA="1.1" Immersion="Oil"/></Instrument><Image """


def write(path, values, axes="YX", unit="µm", channels=None, **steps):
    metadata = {"axes": axes, "Channel": channels or {}}
    for axis, step in steps.items():
        metadata |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": unit}
    tifffile.imwrite(path, np.asarray(values, "f4"), ome=True, metadata=metadata)
    return path


def with_objective(path):
    xml = tifffile.tiffcomment(path).replace("<Image ", OBJECTIVE)
    xml = xml.replace("<Pixels ", '<ObjectiveSettings ID="Objective:1"/><Pixels ')
    tifffile.tiffcomment(path, xml.encode())
    return path


@pytest.fixture
def kernels_for(csaol, monkeypatch, tmp_path):
    """Run the command, and return the kernels that reach the solver."""

    def run(source, *flags):
        seen = []
        monkeypatch.setattr(
            Deconvolution,
            "run",
            lambda task, piece, _: seen.extend(task.kernels) or piece.values + 0,
        )
        csaol("deblur", source, "--out", tmp_path / "out.tif", *flags)
        return seen

    return run


def test_the_pixel_size_is_the_file_s_in_its_units_or_the_flag_s(tmp_path, kernels_for):
    wanted, flags = optical_psf(0.8, 520, 0.1), ("--na", 0.8, "--wavelength", 520)
    path = write(tmp_path / "a.tif", np.ones((64, 64)), unit="nm", Y=100, X=100)
    assert_near(kernels_for(path, *flags)[0], wanted)
    assert_near(kernels_for(path, *flags, "--spacing", 0.2)[0], optical_psf(0.8, 520, 0.2))
    tifffile.imwrite(
        path, np.ones((64, 64), "u2"), resolution=(1e5, 1e5), resolutionunit="CENTIMETER"
    )
    assert_near(kernels_for(path, *flags)[0], wanted)


def test_frames_get_a_flat_kernel_and_slices_a_deep_one_that_fits(tmp_path, kernels_for):
    flags = "--na", 0.8, "--wavelength", 520
    path = write(tmp_path / "a.tif", np.ones((5, 20, 64)), "ZYX", Z=0.3, Y=0.1, X=0.1)
    assert_near(kernels_for(path, *flags)[0], optical_psf(0.8, 520, (0.3, 0.1, 0.1), (9, 19, 63)))
    assert kernels_for(path, *flags, "--axes", "TYX")[0].shape == (19, 53)


def test_ome_metadata_needs_no_flag_and_flags_win(tmp_path, kernels_for):
    channels = {
        "EmissionWavelength": [450, 0.6],
        "EmissionWavelengthUnit": ["nm", "µm"],
        "ExcitationWavelength": [405, 561],
        "AcquisitionMode": ["WideField", "LaserScanningConfocalMicroscopy"],
    }
    values, steps = np.ones((2, 2, 14, 96, 96)), {"Z": 0.3, "Y": 0.1, "X": 0.1}
    path = with_objective(write(tmp_path / "a.tif", values, "TCZYX", channels=channels, **steps))
    found, spacing = kernels_for(path), list(steps.values())
    assert len(found) == 2
    assert_near(found[0], optical_psf(1.1, 450, spacing, index=1.515))
    assert_near(found[1], optical_psf(1.1, 600, spacing, None, "confocal", 1.515, excitation=561))
    found = kernels_for(path, "--wavelength", 500, 510, "--kind", "widefield", "--index", 1.4)
    assert_near(found[1], optical_psf(1.1, 510, spacing, index=1.4))


def test_each_channel_is_restored_with_its_own_blur(tmp_path, csaol, photograph):
    clean, kernels = photograph[0, :56, :56], [optical_psf(0.8, n, 0.12) for n in (400, 750)]
    noisy = cs.add_noise(np.stack([ndimage.convolve(clean, kernel) for kernel in kernels]), 1)
    path, out = write(tmp_path / "a.tif", noisy, "CYX", Y=0.12, X=0.12), tmp_path / "b.tif"
    scores = []
    for colours in ((400, 750), (750, 400)):
        printed = csaol("deblur", path, "--na", 0.8, "--wavelength", *colours, "--out", out)
        scores.append(np.array([cs.psnr(each, clean) for each in cs.read_image(out)]))
    assert "widefield, NA 0.8, 750 nm, index 1" in printed.out
    assert (scores[0] > scores[1] + 2).all()


@pytest.mark.parametrize("word", ["resampled", "recentred"])
def test_a_fine_or_cornered_kernel_does_as_well_as_the_matched_one(
    tmp_path, csaol, photograph, word
):
    clean, matched = photograph[0, :64, :64], optical_psf(0.8, 520, 0.1, (21, 21))
    noisy = cs.add_noise(ndimage.convolve(clean, matched), 2)
    path, out = write(tmp_path / "a.tif", noisy, Y=0.1, X=0.1), tmp_path / "b.tif"
    if word == "resampled":
        write(tmp_path / "k.tif", optical_psf(0.8, 520, 0.05, (42, 42)), unit="nm", Y=50, X=50)
    else:
        write(tmp_path / "k.tif", torch.fft.ifftshift(matched))
    (line,) = csaol("deblur", path, "--kernel", tmp_path / "k.tif", "--out", out).err.splitlines()
    assert word in line
    assert cs.psnr(cs.read_image(out)[0], clean) > cs.psnr(cs.deblur(noisy, matched), clean) - 0.3


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("", "give --na and --wavelength, or --kernel"),
        ("--na 0.8 --spacing 0.1", "give --wavelength"),
        ("--na 0.8 --wavelength 520", "give --spacing Z Y X"),
        ("--na 0.8 --wavelength 520 --spacing 0.1", "along Z is unknown"),
        ("--na 1.4 --wavelength 520 --index 1.33", "must be below"),
        ("--na 0.8 --wavelength 0.52", "in nm"),
        ("--na 0.8 --wavelength 520 600 --spacing 1 0.1 0.1", "2 values"),
        ("--na 0.8 --wavelength 520 --spacing 300 100 100", "in µm"),
        ("--na 0.8 --wavelength 520 --spacing 1 0.1 0.1 --pinhole 1", "confocal"),
        ("--na 0.8 --wavelength 520 --kind sted", "widefield or confocal"),
        ("--na 0.8 --kernel a.tif", "--na has no use"),
    ],
)
def test_impossible_options_get_one_line(tmp_path, csaol, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "a.tif", np.ones((5, 20, 20)), "ZYX")
    printed = csaol("deblur", "a.tif", "--out", "out/b.tif", *flags.split(), status=1)
    (line,) = printed.err.splitlines()
    assert cause in line and list(tmp_path.iterdir()) == [path]
