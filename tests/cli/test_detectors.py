"""The flags for movies and detectors."""

import json

import numpy as np
import pytest
import tifffile
import torch
from astropy.io import fits
from films import drift, filmed
from scipy import ndimage

import csaol_torch as cs

LENS = "--na", 0.8, "--wavelength", 520, "--spacing", 0.05


@pytest.fixture
def movie(tmp_path):
    frames = cs.add_noise(filmed(drift(6), (48, 56)) * 4 + 500, 40).numpy().astype(np.uint16)
    tifffile.imwrite(tmp_path / "movie.tif", frames, imagej=True, metadata={"axes": "ZYX"})
    return tmp_path / "movie.tif"


def test_a_movie_saved_as_slices(csaol, movie, tmp_path):
    command = "denoise", movie, "--out", tmp_path / "out.tif", "--quiet"
    assert "--axes TYX" in csaol(*command).err
    printed = csaol(*command, "--axes", "TYX", "--align", "--report", tmp_path / "report")
    assert "alignment (up to 7." in printed.out + printed.err
    steps = json.loads((tmp_path / "report" / "movie.tif.json").read_text())["corrections"]
    assert np.abs(steps[-1]["shifts"] - drift(6)).max() < 0.2
    for flag in ("--no-align", "--align=false"):
        assert "alignment" not in "".join(csaol(*command, "--axes", "TYX", "--sigma", 40, flag))


def test_the_report_has_the_shifts_of_every_position(csaol, tmp_path):
    paths = drift(4), drift(4, (-1, 2))
    np.save(tmp_path / "a.npy", cs.add_noise(np.stack([filmed(p, (48, 48)) for p in paths]), 10))
    flags = "--axes", "PTYX", "--sigma", 10, "--report", tmp_path / "report"
    csaol("denoise", tmp_path / "a.npy", "--out", tmp_path / "b.npy", *flags)
    report = json.loads((tmp_path / "report" / "a.npy.json").read_text())
    for series, path in zip([report, *report["other_series"]], paths, strict=True):
        assert np.abs(series["corrections"][-1]["shifts"] - path).max() < 0.2


@pytest.mark.parametrize("out", ["b.npy", "b.zarr"])
def test_a_fixed_pattern_is_named_or_kept(csaol, tmp_path, out):
    frames = cs.add_noise(filmed(np.zeros((6, 2))), 6) + 7 * torch.randn(64, 72)
    np.save(tmp_path / "a.npy", frames)
    command = "denoise", tmp_path / "a.npy", "--axes", "TYX", "--sigma", 6, "--out", tmp_path / out
    assert "fixed pattern (sigma" in "".join(csaol(*command, "--fixed-pattern"))
    assert "fixed pattern" not in "".join(csaol(*command))


def test_the_fit_of_the_noise_names_stripes(csaol, photograph, tmp_path):
    np.save(tmp_path / "a.npy", cs.add_noise(photograph[0], 5))
    assert "stripes" not in csaol("noise", tmp_path / "a.npy").err
    offsets = 15 * torch.randn(photograph.shape[-1])
    np.save(tmp_path / "a.npy", cs.add_noise(photograph[0], 5) + offsets)
    assert "the columns have stripes" in csaol("noise", tmp_path / "a.npy").err


def test_calibration_stacks(csaol, movie, tmp_path):
    dark = np.random.default_rng(0).integers(90, 110, (48, 56)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "dark.tif", np.stack([dark] * 6))
    tifffile.imwrite(tmp_path / "flat.tif", dark + 1000)
    frames = "--dark", tmp_path / "dark.tif", "--flat", tmp_path / "flat.tif"
    printed = csaol("denoise", movie, "--out", tmp_path / "out.tif", "--sigma", 0, *frames)
    assert "dark and flat frame" in "".join(printed)
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), tifffile.imread(movie) - dark)


def test_a_mosaic_is_kept_in_the_header_and_read_from_it(csaol, photograph, tmp_path):
    raw = photograph[0, :80, :80] * torch.tensor([[1, 0.5], [0.5, 0.2]]).repeat(40, 40)
    tifffile.imwrite(tmp_path / "raw.tif", cs.add_noise(raw, 8).numpy())
    once, twice = tmp_path / "once.tif", tmp_path / "twice.tif"
    csaol("denoise", tmp_path / "raw.tif", "--out", once, "--mosaic", "RGGB", "--strength", 0)
    printed = csaol("denoise", once, "--out", twice, "--report", tmp_path / "report")
    assert "RGGB mosaic" in "".join(printed) and cs.open_image(twice).info.mosaic == "RGGB"
    assert (cs.read_image(twice) - raw).std() < 6
    assert "RGGB mosaic" not in "".join(csaol("denoise", once, "--out", twice, "--mosaic", "none"))
    csaol("noise", once, "--out", tmp_path / "noise.json")
    csaol("denoise", once, "--out", twice, "--noise", tmp_path / "noise.json")


@pytest.fixture
def raw(photograph):
    """A clean mosaic of a picture, and the same behind the lens of `LENS`."""
    filters, scene = np.tile([[1, 0.5], [0.5, 0.2]], (33, 32))[:65], photograph[0, :65, :64].numpy()
    return scene * filters, ndimage.convolve(scene, cs.optical_psf(0.8, 520, 0.05)) * filters


def write_mosaic(path, values):
    header = fits.Header({"BAYERPAT": "RGGB"})
    fits.PrimaryHDU(np.asarray(values, "f4"), header).writeto(path)
    return path


def test_a_mosaic_keeps_its_colours_when_it_is_deblurred(csaol, raw, tmp_path):
    clean, blurred = raw
    path, out = write_mosaic(tmp_path / "a.fits", cs.add_noise(blurred, 0.5)), tmp_path / "b.fits"
    assert "RGGB mosaic" in csaol("deblur", path, "--out", out, *LENS).out
    assert np.std(fits.getdata(out) - clean) < 0.75 * np.std(blurred - clean)


def test_a_hole_in_a_mosaic_is_filled_in_its_colours(csaol, raw, tmp_path):
    clean, hole = raw[1], np.zeros((65, 64), np.uint8)
    hole[30:36, 30:36] = 255
    tifffile.imwrite(tmp_path / "mask.tif", hole)
    path = write_mosaic(tmp_path / "a.fits", np.where(hole, 0, clean))
    csaol("inpaint", path, "--mask", tmp_path / "mask.tif", "--out", tmp_path / "b.fits")
    assert np.allclose(fits.getdata(tmp_path / "b.fits"), clean, rtol=0.15)


@pytest.mark.parametrize("out", ["out.tif", "out.zarr"])
@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--dark", "small.tif"], "small.tif has shape (20, 20)"),
        (["--flat", "absent.tif"], "absent.tif"),
        (["--mosaic", "RGBX"], "mosaic must be"),
        (["--stripes", "all"], "stripes must be"),
        (["--align"], "no axis T"),
        (["--align", "--no-align"], "contradict"),
    ],
)
def test_one_line_and_nothing_written(csaol, movie, tmp_path, monkeypatch, flags, cause, out):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("small.tif", np.ones((20, 20), np.uint16))
    (line,) = csaol("denoise", movie, "--out", out, "--quiet", *flags, status=1).err.splitlines()
    assert cause in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["movie.tif", "small.tif"]
