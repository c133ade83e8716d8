"""`denoise` with no options, on pictures that look like noise and noise that does not."""

import dask.array as da
import harm
import harm_pictures
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import csaol_torch as cs


@pytest.fixture
def random():
    return np.random.default_rng(0)


def rmse(image, clean):
    return float(np.sqrt(np.mean(np.abs(np.asarray(image) - clean) ** 2)))


def denoised(noisy, **options):
    report = cs.denoise_with_report(noisy.astype(np.float32), **options)
    return report.image.numpy(), " ".join(report.warnings)


def discs(size=128):
    rows, columns = np.indices((size, size)) % 32 - 16
    return np.hypot(rows, columns) < 7


DETECTORS = {
    "counter": lambda counts, random: counts,
    "rounded gain": lambda counts, random: (2.7 * counts).round(),
    "multiplier": lambda counts, random: random.gamma(4 * counts, 2.5).round(),
}


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("background", [0.5, 1.5, 3])
def test_a_dim_background_keeps_its_light(random, detector, background):
    noisy = DETECTORS[detector](random.poisson(background + 30 * discs()), random)
    result, _ = denoised(noisy)
    dim = ~ndimage.binary_dilation(discs())
    assert result[dim].mean() == pytest.approx(noisy[dim].mean(), rel=0.05)
    if detector == "counter" or background > 1:
        assert result[dim].std() < 0.5 * noisy[dim].std()


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("background", [1, 2])
def test_a_dim_background_between_dense_specks_is_no_clipped_noise(random, detector, background):
    specks = ndimage.gaussian_filter(random.normal(size=(128, 128)), 1.2) > 0.13
    noisy = DETECTORS[detector](random.poisson(background * (1 + 25 * specks)), random)
    dim = ~ndimage.binary_dilation(specks, iterations=2)
    assert denoised(noisy)[0][dim].mean() == pytest.approx(noisy[dim].mean(), rel=0.2)


def test_faint_light_is_the_same_in_chunks(random):
    noisy = random.gamma(4 * random.poisson(np.tile(0.7 + 9 * discs(64), (1, 6))), 2.5).round()
    report = cs.denoise_with_report(noisy := noisy.astype(np.float32))
    assert "faint flux" in [step.name for step in report.plans[0].corrections]
    lazy = cs.denoise(da.from_array(noisy, (64, 136))).compute()
    assert np.abs(lazy - report.image.numpy()).max() < 0.01 * 10


@pytest.mark.slow
def test_binned_counts_are_the_same_in_chunks(random):
    noisy = random.poisson(np.tile(0.05 + 0.2 * discs(64), (1, 14))).astype(np.float32)
    report = cs.denoise_with_report(noisy)
    assert "binned by 4" in str(report.plans[0])
    lazy = cs.denoise(da.from_array(noisy, (64, 302))).compute()
    assert np.abs(lazy - report.image.numpy()).max() < 0.01 * 0.3


def test_a_mask_of_zeros_and_ones_is_not_taken_for_photons():
    mask = ndimage.binary_dilation(discs(), iterations=2).astype(float)
    assert rmse(denoised(mask)[0], mask) < 1e-3


def test_channels_of_counts_have_one_answer(csaol, tmp_path, scene, random):
    picture = scene[0, ::2, ::2].numpy() / scene.mean().item()
    counts = random.poisson(np.multiply.outer([0.02, 0.3, 3, 30, 300], picture))
    tifffile.imwrite(path := tmp_path / "a.ome.tif", counts.astype("u2"), metadata={"axes": "CYX"})
    csaol("noise", path, "--out", tmp_path / "noise.json")
    found = cs.NoiseModel.load(tmp_path / "noise.json").laws
    assert [law.photon for law in found] == pytest.approx([1] * 5, rel=0.15)
    assert found == cs.denoise_with_report(cs.open_image(path)).noises[0].laws


@pytest.mark.parametrize("rate", [0.03, 0.15])
def test_frames_of_zeros_and_ones_beat_a_gaussian_filter(scene, random, rate):
    clean = scene[0].numpy() * rate / scene.mean().item()
    noisy = (random.random(clean.shape) < clean).astype(float)
    result, warnings = denoised(noisy)
    assert cs.fit_noise(noisy).laws[0].photon == 1 and not warnings
    filtered = [ndimage.gaussian_filter(noisy, width) for width in (2, 3, 4, 6, 8)]
    assert rmse(result, clean) < min(rmse(image, clean) for image in filtered)


@pytest.mark.parametrize("count", [270, 800])
def test_dense_points_are_kept(random, count):
    clean = np.full((128, 128), 50.0)
    clean.flat[places := random.choice(clean.size, count, replace=False)] += random.uniform(
        20, 200, count
    )
    result, _ = denoised(clean + random.normal(0, 3, clean.shape))
    assert rmse(result, clean) < 3
    assert (result - 50).flat[places].sum() == pytest.approx((clean - 50).sum(), rel=0.02)


@pytest.mark.parametrize("picture", [harm_pictures.dithered, harm_pictures.halftone])
@pytest.mark.parametrize("sigma", [0, 3])
def test_dithering_and_print_are_not_taken_for_noise(random, picture, sigma):
    clean = picture(random)
    result, _ = denoised(noisy := clean + random.normal(0, sigma, clean.shape))
    assert rmse(result, clean) <= 1.02 * rmse(noisy, clean) + 0.1


@pytest.mark.parametrize("levels, sigma", [(8, 10), (4, 25)])
def test_dithering_is_found_under_strong_noise(random, levels, sigma):
    step, matrix = 255 / (levels - 1), np.array([[0.125, 0.625], [0.875, 0.375]])
    clean = step * np.floor(data.coins()[100:228, 100:228] / step + np.tile(matrix, (64, 64)))
    noisy = clean + random.normal(0, sigma, clean.shape)
    assert 0.6 * sigma < cs.fit_noise(noisy).sigmas[0] < 1.15 * sigma
    assert rmse(denoised(noisy)[0], clean) < sigma


@pytest.mark.parametrize("low", [-np.inf, 0])
def test_two_levels_under_noise_are_no_pattern(random, low):
    noise = cs.fit_noise((200 * discs() + random.normal(0, 20, (128, 128))).clip(low).round())
    assert noise.laws[0].sigma_at(200) == pytest.approx(20, rel=0.1) and not noise.doubts


@pytest.mark.parametrize("density", [0.003, 0.03])
@pytest.mark.parametrize("ground, sigma", [(0, 0), (10, 0), (10, 2)])
def test_dots_of_one_height_are_kept(random, density, ground, sigma):
    clean = ground + 120.0 * (random.random((128, 128)) < density)
    assert rmse(denoised(clean + random.normal(0, sigma, clean.shape))[0], clean) < sigma / 2 + 0.01


def test_a_texture_in_eight_bits_is_not_taken_for_photons():
    noisy, clean = list(harm.problems("textures", seed=14))[2]
    assert rmse(denoised(noisy)[0], clean) < 1.05 * rmse(noisy, clean)


def test_a_map_of_labels_is_not_taken_for_photons():
    clean, _ = next(harm.problems("masks", seed=104))
    assert len(np.unique(clean)) > 2 and rmse(denoised(clean)[0], clean) < 1e-3


@pytest.mark.parametrize("rise", [15, 40])
def test_points_on_an_uneven_background_are_not_taken_for_photons(random, rise):
    points = random.uniform(20, 200, (128, 128)) * (random.random((128, 128)) < 0.055)
    clean = 100 + np.linspace(0, rise, 128) + points
    assert rmse(denoised(clean + random.normal(0, 3, clean.shape))[0], clean) < 3


def test_points_that_drown_in_the_noise_get_better(random):
    clean = 50 + random.uniform(20, 200, (128, 128)) * (random.random((128, 128)) < 0.05)
    assert rmse(denoised(clean + random.normal(0, 25, clean.shape))[0], clean) < 20


@pytest.mark.parametrize("size, smooth", [(8, "1"), (12, "L"), (16, "L")])
def test_clean_text_is_left_alone(size, smooth):
    pen = ImageDraw.Draw(page := Image.new("L", (128, 128), 255))
    pen.fontmode, words = smooth, "Sphinx of black quartz, judge my vow. " * 4
    for top in range(0, 128, size):
        pen.text((0, top), words[top // 3 :], 0, ImageFont.load_default(size))
    clean = np.asarray(page).astype(float)
    assert rmse(denoised(clean)[0], clean) < 0.1


@pytest.mark.parametrize("name", ["grass", "gravel"])
@pytest.mark.parametrize("sigma", [1, 3])
def test_faint_noise_on_a_texture_gets_no_worse(random, name, sigma):
    clean = getattr(data, name)()[200:328, 200:328].astype(float)
    result, warnings = denoised(noisy := clean + random.normal(0, sigma, clean.shape))
    assert rmse(result, clean) < 1.02 * rmse(noisy, clean) and "texture" in warnings


def test_grain_alone_is_fitted_but_removed_only_on_request(random):
    grain = 100 + 50 * ndimage.gaussian_filter(random.normal(size=(128, 128)), 0.9)
    result, warnings = denoised(grain)
    assert rmse(result, grain) < 1e-4 and "nothing shows but a grain" in warnings
    assert denoised(grain, noise=cs.fit_noise(grain))[0].std() < 0.3 * grain.std()


def test_what_noise_cannot_explain_is_put_back(photograph):
    def blur(noisy, sigma, spectrum=None):
        return torch.from_numpy(ndimage.gaussian_filter(noisy.numpy(), (0, 0, 3, 3)))

    blur.takes_spectrum, clean = True, photograph[0].numpy()
    noisy = cs.add_noise(clean, 4).numpy()
    assert rmse(denoised(noisy, sigma=4.0, model=blur)[0], clean) > 15
    result, warnings = denoised(noisy, model=blur)
    assert rmse(result, clean) < 4.4 and "was put back" in warnings


def test_a_ramp_of_phase_is_taken_off_a_picture(photograph):
    clean, (rows, columns) = photograph[0].numpy(), np.indices(photograph.shape[1:])
    turned = (clean * np.exp(1j * (0.9 * rows - 0.4 * columns))).astype(np.complex64)
    level = rmse(cs.denoise(cs.add_noise(clean.astype(np.complex64), 20), 20), clean)
    assert rmse(cs.denoise(cs.add_noise(turned, 20), 20), turned) < 1.05 * level


@pytest.mark.slow
def test_ramps_of_phase_cost_nothing(volume, random):
    clean, (rows, columns) = volume[0, :8].numpy(), np.indices((48, 48))
    slopes = random.uniform(-1.2, 1.2, (3, 8, 1, 1))
    turn = np.exp(1j * (slopes[0] * rows + slopes[1] * columns + 3 * slopes[2]))
    noisy = cs.add_noise(clean.astype(np.complex64), 10).numpy()
    level = rmse(cs.denoise(noisy, spatial_dims=3), clean)
    result = cs.denoise(turned := (noisy * turn).astype(np.complex64), spatial_dims=3).numpy()
    assert rmse(result, clean * turn) < 1.1 * level < 8
    lazy = cs.denoise(da.from_array(turned, (8, 48, 24)), spatial_dims=3)
    assert np.abs(lazy.compute() - result).max() < 0.1


@pytest.mark.slow
def test_few_pictures_of_the_benchmark_get_worse():
    *_, (_, count, worse, _, _, _, gain, _) = harm.harm_rows([1])
    assert worse <= 0.02 * count and float(gain) > 5
