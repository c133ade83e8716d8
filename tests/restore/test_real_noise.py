"""`denoise` with no options, on what sensors and files really give."""

import warnings

import dask.array as da
import numpy as np
import pytest
import torch
from helpers import assert_near, correlated
from scipy import ndimage
from skimage import data, transform

import csaol_torch as cs
from csaol_torch.data import sensors

pytestmark = pytest.mark.filterwarnings("error::csaol_torch.NoiseWarning")


def gain(result, noisy, clean):
    return cs.psnr(result, clean) - cs.psnr(noisy, clean)


def test_on_white_noise_blind_is_as_good_as_a_given_sigma(scene):
    noisy = cs.add_noise(scene, 25)
    assert cs.psnr(cs.denoise(noisy), scene) > cs.psnr(cs.denoise(noisy, 25), scene) - 0.15


def test_correlated_noise_goes_where_a_white_model_leaves_it(scene):
    noisy = correlated(15.0).sample(scene)
    assert gain(cs.denoise(noisy), noisy, scene) > 3.5
    assert gain(cs.denoise(noisy, model="grey-v1"), noisy, scene) < 1.5


@pytest.mark.parametrize("name", ["grass", "gravel"])
def test_correlated_noise_on_a_texture_leaves_it_no_worse(name):
    clean = torch.tensor(getattr(data, name)()[:192, :192]).float()
    noisy = correlated(15.0).sample(clean)
    assert gain(cs.denoise_with_report(noisy).image, noisy, clean) >= 0


def test_a_cameras_jpeg_gets_better():
    picture = data.coffee()[:256, 200:456].transpose(2, 0, 1) / 255
    noisy, clean = (255 * x for x in sensors.camera(picture, 0.03, np.random.default_rng(1)))
    assert gain(cs.denoise(noisy), noisy, clean) > 2


@pytest.mark.parametrize("name", ["grass", "gravel", "brick", "chelsea", "immunohistochemistry"])
def test_a_clean_texture_is_left_nearly_alone(name):
    clean = torch.tensor(np.atleast_3d(getattr(data, name)()[:256, :256])).permute(2, 0, 1)
    assert cs.psnr(cs.denoise_with_report(clean).image, clean) > 36


def test_too_much_smoothing_is_noticed(scene):
    with pytest.warns(cs.NoiseWarning, match="residual holds structure"):
        cs.denoise(cs.add_noise(scene, 8), strength=4)


def test_hot_pixels_move_neither_the_fit_nor_their_neighbours(scene):
    clean = scene[0, :160, :160]
    noisy, places = cs.add_noise(clean, 10), ([20, 77, 140], [31, 90, 0])
    wanted, hot = cs.denoise(noisy), noisy.clone()
    hot[places] = 65535
    report = cs.denoise_with_report(hot)
    for sigma in (report.noises[0].deviation(clean).mean(), cs.estimate_noise(hot)):
        assert sigma == pytest.approx(10, rel=0.1)
    assert report.hot_pixels == 3 + cs.denoise_with_report(noisy).hot_pixels
    assert (report.image[places] == 65535).all()
    assert (report.image - wanted)[hot < 999].abs().max() < 10
    assert cs.psnr(cs.denoise(hot, repair=True), clean) > cs.psnr(wanted, clean) - 0.1


@pytest.mark.parametrize("photons", [False, True])
def test_stars_over_five_decades_keep_their_flux(photons):
    points, fluxes = np.zeros((192, 192)), np.logspace(3, 8, 36)
    points[16::32, 16::32] = np.random.default_rng(0).permutation(fluxes).reshape(6, 6)
    clean = torch.tensor(100 + ndimage.gaussian_filter(points, 2 / 2.355)).float()
    noisy = cs.add_poisson_noise(clean, 1.0) if photons else cs.add_noise(clean, 10)
    result = cs.denoise(noisy)
    assert gain(result, noisy, clean) > (0 if photons else 6)

    def flux(image):
        return (image.double() - 100).view(6, 32, 6, 32)[:, 12:21, :, 12:21].sum((1, 3))

    # The sum of 81 noisy pixels is itself uncertain by 90.
    assert ((flux(result) - flux(clean)).abs() < 0.01 * flux(clean) + 3 * 90).all()


def test_a_background_of_zeros_is_no_evidence_and_stays_zero(volume):
    inside = (np.indices(volume.shape[1:])[1:] - 24).__pow__(2).sum(0) < 19**2
    noisy = cs.add_noise(volume + 60, 20) * torch.from_numpy(inside)
    report = cs.denoise_with_report(noisy, spatial_dims=3)
    assert report.noises[0].deviation(volume + 60).mean() == pytest.approx(20, rel=0.1)
    assert cs.estimate_noise(noisy, spatial_dims=3) == pytest.approx(20, rel=0.1)
    assert not report.image[:, ~inside].any()
    assert gain(*(x[:, inside] for x in (report.image, noisy, volume + 60))) > 7


@pytest.mark.parametrize("hole", [-9999, torch.nan, torch.inf, "masked"])
def test_missing_pixels_affect_nothing_and_come_back(photograph, hole):
    noisy, valid = cs.add_noise(photograph, 10), torch.ones_like(photograph, dtype=torch.bool)
    valid[..., 40:52] = valid[:, 70] = False
    holed = torch.where(valid, noisy, 1e4 * torch.rand_like(noisy) if hole == "masked" else hole)
    result = cs.denoise(holed, mask=valid if hole == "masked" else None)
    assert torch.equal(result[~valid].nan_to_num(), holed[~valid].nan_to_num())
    wanted = cs.psnr(cs.denoise(noisy)[valid], photograph[valid])
    assert cs.psnr(result[valid], photograph[valid]) > wanted - 0.3


def test_inpainting_fills_stripes_of_nan(photograph):
    holed = photograph.clone()
    holed[:, ::9] = torch.nan
    assert cs.psnr(cs.inpaint(holed), photograph) > 35


def test_magnitudes_stay_positive_and_the_rician_floor_can_be_removed(scene):
    clean = scene * (torch.arange(256) > 90)
    noisy = cs.NoiseModel.of("rician", sigma=15.0).sample(clean)
    plain, rician = cs.denoise(noisy), cs.denoise(noisy, noise="rician")
    assert plain.min() >= 0 and rician.min() >= 0
    assert plain[..., :80].mean() > 15 and rician[..., :80].mean() < 5


def test_copies_of_channels_and_slices_do_as_well_as_the_original(photograph, volume):
    grey, stack = cs.add_noise(photograph, 20), cs.add_noise(volume, 20)
    assert_near(cs.denoise(grey.repeat(3, 1, 1)), cs.denoise(grey).repeat(3, 1, 1))
    assert_near(
        cs.denoise(stack.repeat_interleave(2, 1), spatial_dims=3),
        cs.denoise(stack, spatial_dims=3).repeat_interleave(2, 1),
    )


@pytest.mark.parametrize("noise", [None, "poisson-gaussian"])
@pytest.mark.parametrize("model", [None, "grey-v1"])
def test_a_blank_channel_passes_through(colour, noise, model):
    clean = colour * torch.tensor([1, 1, 0]).view(3, 1, 1)
    noisy = cs.add_poisson_noise(clean, 4.0)
    result = cs.denoise(noisy, model=model, noise=noise)
    assert not result[2].any() and gain(result, noisy, clean) > 5


def test_the_rules_for_sigma():
    y, levels = torch.rand(3, 3, 9, 11), np.array([0.3, 0.2, 0.1])
    by_image = cs.denoise(y, levels[::-1])
    assert_near(by_image[2], cs.denoise(y[2], 0.3))
    assert_near(cs.denoise(y, levels[None])[1], cs.denoise(y[1], levels))
    assert_near(cs.denoise(y, 1e-37), y)


def test_a_map_of_sigma_beats_any_single_level(scene):
    sigma = torch.linspace(3, 45, 256).expand(256, 256)
    noisy = scene + sigma * torch.randn_like(scene)
    best = max(cs.psnr(cs.denoise(noisy, level), scene) for level in (25, 32, 39))
    assert cs.psnr(cs.denoise(noisy, sigma), scene) > best + 0.5


@pytest.mark.parametrize("rise", [(1, 25), (25, 1)])
def test_a_level_that_varies_is_mapped_with_no_options(rise):
    clean, sigma = torch.tensor(data.coins()[50:242, :192]).float(), torch.linspace(*rise, 192)
    noisy, quiet = clean + sigma * torch.randn_like(clean), sigma < 6
    result, told = cs.denoise(noisy), cs.denoise(noisy, sigma.expand_as(clean))
    assert gain(*(x[:, quiet] for x in (result, noisy, clean))) > -0.2
    assert cs.psnr(result, clean) > cs.psnr(told, clean) - 0.7


@pytest.mark.parametrize("axes", ["CYX", "SYX"])
def test_a_fitted_map_is_the_same_in_chunks_and_with_holes(axes):
    clean = data.chelsea()[:128, :256].transpose(2, 0, 1).astype(np.float32)
    sigma = np.linspace(2, 25, 256) * np.array([1, 1, axes == "SYX"])[:, None, None] + 1
    noisy = np.random.default_rng(0).normal(clean, sigma).astype(np.float32)
    noisy[:, 40:50, 100:130] = np.nan
    report = cs.denoise_with_report(noisy, axes=axes, model="fast")
    assert report.noises[0].sigma_map is not None
    with warnings.catch_warnings(action="ignore"):
        lazy = cs.denoise(da.from_array(noisy, (3, 128, 100)), axes=axes, model="fast").compute()
    assert np.nanmax(np.abs(lazy - report.image.numpy())) < 0.02 * sigma.max()


@pytest.mark.parametrize("looks", [1, 4])
def test_speckle_goes_and_each_field_keeps_its_mean(looks):
    fields = np.array([[0.03, 0.4], [0.15, 0.08]])
    clean = np.kron(fields, np.ones((80, 80)))
    noisy = clean * np.random.default_rng(0).gamma(looks, 1 / looks, clean.shape)
    result = cs.denoise_with_report(noisy).image.numpy()
    before, after = (
        x.reshape(2, 80, 2, 80)[:, 4:-4, :, 4:-4].mean((1, 3)) for x in (noisy, result)
    )
    assert after == pytest.approx(before, rel=0.03) and gain(result, noisy, clean) > 10


def test_the_streaks_of_a_tomogram_go():
    angles, phantom = (
        np.arange(0, 180, 1.5),
        transform.resize(data.shepp_logan_phantom(), (128, 128)),
    )
    depths = transform.radon(phantom, angles) / 10
    counts = np.random.default_rng(0).poisson(3000 * np.exp(-depths))
    clean, noisy = (transform.iradon(x, angles) for x in (depths, -np.log(counts / 3000)))
    median = gain(ndimage.median_filter(noisy, 3), noisy, clean)
    assert gain(cs.denoise_with_report(noisy).image, noisy, clean) > max(median, 3)


@pytest.mark.parametrize("photons", [0.5, 2])
def test_a_multipliers_pulses_give_their_gain(scene, photons):
    random, clean = np.random.default_rng(0), scene[0].numpy() * photons / scene.mean().item()
    noisy = random.gamma(4 * random.poisson(clean), 1).round()
    told = cs.denoise(noisy, noise=(5.0, 0.0))
    assert gain(cs.denoise(noisy), noisy, 4 * clean) > gain(told, noisy, 4 * clean) - 0.8


def test_noise_that_matches_photons_at_one_brightness_is_no_count(scene):
    law = cs.fit_noise(cs.add_noise(scene, 14.5).round().clamp(0, 255)).laws[0]
    assert law.sigma_at(40) == pytest.approx(14.5, rel=0.15)


def test_faint_light_is_kept(scene):
    clean = scene * 0.3 / scene.mean()
    with warnings.catch_warnings(action="ignore"):
        result = cs.denoise(noisy := cs.add_poisson_noise(clean, 1.0))
    assert result.mean() == pytest.approx(0.3, rel=0.03) and gain(result, noisy, clean) > 12


def test_a_drawing_is_left_alone():
    rings = torch.hypot(torch.arange(150.0)[:, None] + 9, torch.arange(170.0) + 20)
    drawing = (170 * (rings % 24 - 12).abs()).clamp(max=255).round()
    with pytest.warns(cs.NoiseWarning, match="thin lines"):
        assert torch.equal(cs.denoise(drawing), drawing)


def test_pure_colours_on_black_are_not_taken_for_noiseless():
    clean = torch.from_numpy(data.colorwheel()[:300, :300]).float().permute(2, 0, 1)
    noisy = cs.add_poisson_noise(clean, 4.0).clamp(0, 255)
    assert cs.psnr(cs.denoise_with_report(noisy).image, clean) > cs.psnr(noisy, clean) + 10
