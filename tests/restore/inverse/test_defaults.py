"""With no option given, the solvers are right on what a sensor really records."""

import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from blurs import blurred, gain, gaussian
from scipy import ndimage
from skimage import data, transform

import csaol_torch as cs

PSF = gaussian(1.5, 1.5)


@pytest.fixture(scope="module")
def clean(scene):
    return 4 * scene[0, 30:142, 70:182] + 100


def correlated(shape, width=0.8, sigma=30):
    noise = torch.from_numpy(ndimage.gaussian_filter(torch.randn(shape).numpy(), width))
    return noise * (sigma / noise.std())


def recorded(clean, kind):
    smooth, white = blurred(clean, PSF), torch.randn(clean.shape)
    if kind == "resampled":
        return smooth + 40 * F.avg_pool2d(torch.randn(1, 113, 113), 2, 1)[0]
    if kind == "photons":
        return 8 * torch.poisson(smooth / 8)
    return smooth + (correlated(clean.shape) if kind == "correlated" else 10 * white)


@pytest.mark.parametrize("kind", ["white", "photons", "correlated", "resampled"])
def test_any_noise_is_fitted(clean, kind):
    given = recorded(clean, kind)
    told = cs.deblur(given, PSF, float((given - blurred(clean, PSF)).std()))
    assert gain(cs.deblur(given, PSF), given, clean) > max(1.5, gain(told, given, clean) - 0.15)


def test_scattered_gaps_do_not_hide_that_noise_is_correlated(clean):
    given, known = recorded(clean, "correlated"), torch.rand(clean.shape) > 0.05
    assert gain(cs.deblur(given, PSF, mask=known), cs.deblur(given, PSF), clean, known) > -0.5


@pytest.fixture(scope="module")
def whole(clean):
    torch.manual_seed(1)
    return (given := recorded(clean, "white")), cs.deblur(given, PSF)


@pytest.mark.parametrize("fill", [0.0, 4095.0, torch.nan])
def test_fill_is_no_data_and_comes_back_as_it_was(clean, whole, fill):
    given, best = whole
    rows, columns = torch.meshgrid(*map(torch.arange, clean.shape), indexing="ij")
    known = columns > 0.3 * rows + 10
    result = cs.deblur(holed := torch.where(known, given, fill), PSF)
    assert gain(result, best, clean, known) > -0.5
    torch.testing.assert_close(result[~known], holed[~known], equal_nan=True)


def test_black_under_alpha_is_no_data(tmp_path, csaol, clean, whole):
    given, best = whole
    known = torch.rand(clean.shape) > 0.02
    layers = torch.stack([given * known, 65535.0 * known], -1).round().numpy().astype("u2")
    tifffile.imwrite(
        tmp_path / "a.tif", layers, photometric="minisblack", extrasamples=["unassalpha"]
    )
    np.save(tmp_path / "psf.npy", PSF)
    csaol(
        "deblur", tmp_path / "a.tif", "--kernel", tmp_path / "psf.npy", "--out", tmp_path / "b.tif"
    )
    result, alpha = np.moveaxis(tifffile.imread(tmp_path / "b.tif").astype("f4"), -1, 0)
    assert gain(result, best, clean, known) > -0.5 and (alpha == layers[..., 1]).all()


@pytest.mark.parametrize(
    ("rows", "columns", "value"), [(1, 1, 4e3), (1, 1, 0), (1, 2, 4e3), (2, 2, 4e3)]
)
def test_hot_and_dead_pixels_are_replaced(clean, whole, rows, columns, value):
    given, best = whole
    given = given.clone()
    for row, column in np.ndindex(rows, columns):
        given[row::23, 5 + column :: 29] = value
    assert gain(cs.deblur(given, PSF), best, clean) > -1


def test_clusters_of_hot_pixels_do_not_mislead_the_fit(clean):
    given = recorded(clean, "correlated")
    best = cs.deblur(given, PSF)
    for row, column in np.ndindex(2, 2):
        given[row::31, column::37] += 9000
    assert gain(cs.deblur(given, PSF), best, clean) > -0.5


def stars(width, heights, offset=0.0):
    """On a background of 200, every 24 pixels."""
    image = torch.full((48, 24 * len(heights)), 200.0)
    rows, columns = torch.meshgrid(*map(torch.arange, image.shape), indexing="ij")
    for number, height in enumerate(heights):
        distance = (rows - 24 - offset) ** 2 + (columns - 12 - 24 * number - offset) ** 2
        image += height * torch.exp(-distance / (2 * width**2))
    return image


@pytest.mark.parametrize(("width", "offset"), [(0.6, 0.0), (0.6, 0.5), (1.5, 0.5)])
def test_a_star_is_no_hot_pixel_and_gets_no_moat(width, offset):
    true = stars(width, [2e3, 1e4, 5e4], offset)
    result = cs.deblur(torch.poisson(true), gaussian(width, width))
    assert result.min() > 200 - 3 * 200**0.5
    for found, wanted in zip(result[12:36].split(24, 1), true[12:36].split(24, 1), strict=True):
        assert 0.9 < (found - 200).sum() / (wanted - 200).sum() < 1.1


@pytest.mark.parametrize("rate", [0.002, 0.02, 0.2])
def test_rare_photons_keep_their_flux(rate):
    counts = torch.poisson(torch.full((128, 128), rate))
    given = (counts * (2 + 5 * torch.rand(counts.shape))).round()
    assert 0.95 < cs.deblur(given, gaussian(0.6, 0.6)).sum() / given.sum() < 1.05


def test_a_saturated_star_becomes_a_peak_and_no_ring():
    true = stars(2.0, [3e3, 2e4])
    result = cs.deblur(torch.poisson(true).clamp(max=4095), gaussian(2, 2, size=17))[:, 24:]
    assert result[24, 12] > 0.9 * result.max()
    assert (result - 200).sum() > 0.75 * (true[:, 24:] - 200).sum()


def test_clipped_noise_is_a_bound_and_lifts_nothing(clean):
    dim = (clean - 400).clamp(min=0) / 4
    given = (blurred(dim, PSF) + 15 * torch.randn(dim.shape)).clamp(min=0)
    dark = blurred(dim, gaussian(3, 3, size=15)) == 0
    assert cs.deblur(given, PSF)[dark].mean() < 0.5 * given[dark].mean()


def test_unnamed_channels_are_colour_only_if_they_vary_together(colour):
    stains = torch.from_numpy(
        np.stack([data.camera(), data.brick(), data.moon()])[:, 100:196, 180:276]
    )
    demosaiced = stains + 15 * torch.randn(stains.shape[1:])
    for image, axes in ((stains.float(), "CYX"), (colour, "SYX"), (demosaiced, "SYX")):
        noisy = cs.add_noise(image, 15.0)
        assert torch.equal(cs.denoise(noisy, 15.0), cs.denoise(noisy, 15.0, axes=axes))


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e200, "f8"), (1e-200, "f8"), (1e19, "f4"), (60, "f2")]
)
@pytest.mark.parametrize("task", ["denoise", "deblur", "inpaint", "upscale"])
@pytest.mark.slow
def test_any_unit_gives_the_scaled_result(whole, task, scale, dtype):
    given = whole[0][:32, :40].numpy().astype("f8")
    given = given * (1090 / given.max())
    extra = {"deblur": [PSF], "inpaint": [np.indices(given.shape).sum(0) % 3 > 0]}.get(task, [])
    found, wanted = (
        getattr(cs, task)(values, *extra, model="fast")
        for values in ((given * scale).astype(dtype), given)
    )
    assert (found.double() / scale - wanted).std() < 1


@pytest.mark.parametrize("texture", [data.gravel, data.grass])
def test_upscaled_texture_is_not_below_cubic_interpolation(texture):
    clean = torch.from_numpy(texture()[100:228, 100:228]).float()
    small = F.avg_pool2d(clean[None], 2)[0]
    cubic = transform.resize(small.numpy(), clean.shape, 3, "edge", preserve_range=True)
    assert gain(cs.upscale(small, 2), cubic, clean) > 0
