import dask.array
import numpy as np
import pytest
import torch
from films import drift, filmed, frame_by_frame, step
from scipy import ndimage
from skimage import data
from stand_ins import Blur

import csaol_torch as cs

SIGMA, FACTOR = 15.0, "factor along time"


def compared(clean, **options):
    """The report, and each frame's gain in dB over being denoised alone."""
    noisy = cs.add_noise(clean, SIGMA)
    report = cs.denoise_with_report(noisy, SIGMA, axes="TYX", **options)
    pairs = zip(report.image, frame_by_frame(noisy, SIGMA), clean, strict=True)
    return report, np.array([cs.psnr(a, truth) - cs.psnr(b, truth) for a, b, truth in pairs])


def test_drifting_frames_help_each_other_and_stay_where_they_are():
    report, gains = compared(filmed(drift(10)))
    found = step(report, FACTOR)
    assert gains.min() > 1 and gains.mean() > 3 and not found["local"] and found["axes"] == "YX"
    assert np.abs(found["shifts"] - drift(10)).max() < 0.15
    assert "alignment (up to 13." in str(report.plans[0])


def test_still_frames_are_not_moved():
    report, gains = compared(filmed(np.zeros((8, 2))))
    assert gains.min() > 3 and not np.any(step(report, FACTOR)["shifts"])


def test_frames_without_detail_are_not_moved_and_come_out_flat():
    report, _ = compared(torch.full((8, 48, 48), 100.0))
    assert not np.any(step(report, FACTOR)["shifts"]) and report.image.std() < 0.07 * SIGMA


def test_a_steady_drift_is_found_in_frames_too_faint_to_match():
    report, gains = compared(0.1 * filmed(drift(16), picture=data.gravel()))
    assert np.abs(step(report, FACTOR)["shifts"] - drift(16)).max() < 3 and gains.mean() > 0.2


def test_tissue_that_deforms_is_followed():
    rows, columns = np.indices((96, 96)) / 96 * 2 * np.pi
    fields = [np.stack([np.sin(columns + t), np.cos(rows - t)]) for t in range(8)]
    report, gains = compared(filmed(fields, (96, 96)))
    assert step(report, FACTOR)["local"] and gains.mean() > 1.5


def test_a_cut_and_a_stray_frame_harm_no_frame():
    clean = torch.cat([filmed(drift(5)), filmed(drift(5), picture=data.coins())])
    clean[2] = filmed([(0, 0)], picture=data.gravel())[0]
    report, gains = compared(clean)
    assert step(report, FACTOR)["alone"] == [2]
    assert step(report, FACTOR)["shifts"][2] is None
    assert gains[2] > -1 and np.delete(gains, 2).min() > 1


def test_sharp_frames_with_little_noise_lose_nothing_to_interpolation():
    noisy = cs.add_noise(clean := filmed(drift(8)), 2.0)
    together, alone = cs.denoise(noisy, 2.0, axes="TYX"), frame_by_frame(noisy, 2.0)
    assert cs.psnr(together, clean) > cs.psnr(alone, clean) + 1


def test_what_lasts_one_frame_survives_and_stays_in_it():
    clean = filmed(drift(10))
    spot = torch.zeros_like(clean)
    spot[4, 30:34, 30:34] = 90
    noise = cs.add_noise(clean, SIGMA, seed=1) - clean
    plain, flashed = (cs.denoise(x + noise, SIGMA, axes="TYX") for x in (clean, clean + spot))
    added = (flashed - plain)[:, 28:36, 28:36].sum((1, 2)) / spot.sum()
    assert 0.8 < added[4] < 1.1 and added[[3, 5]].abs().max() < 0.15


def test_channels_move_together():
    clean = torch.stack([filmed(drift(8)), 0.1 * filmed(drift(8), picture=data.coins())], 1)
    noisy = cs.add_noise(clean, SIGMA)
    together, alone = (cs.denoise(noisy, SIGMA, axes=axes) for axes in ("TCYX", "PCYX"))
    assert cs.psnr(together[:, 1], clean[:, 1]) > cs.psnr(alone[:, 1], clean[:, 1]) + 1


def test_a_named_model_takes_frames_as_they_lie_unless_asked():
    clean = filmed(drift(4), (40, 40))
    assert np.abs(compared(clean, model="grey-v3")[1]).max() < 1e-3
    assert compared(clean, model="grey-v3", align=True)[1].min() > 1
    assert step(compared(clean, align=False)[0], FACTOR)["shifts"] == [[0, 0]] * 4


def test_the_result_follows_the_units_and_leaves_holes():
    noisy = cs.add_noise(filmed(drift(5), (48, 48)), SIGMA)
    noisy[:, 10:16, 20:30] = torch.nan
    result = cs.denoise(noisy, SIGMA, axes="TYX")
    scaled = cs.denoise(noisy * 1e-3 + 0.5, SIGMA * 1e-3, axes="TYX")
    assert torch.equal(result.isnan(), noisy.isnan())
    assert ((scaled - 0.5) * 1e3 - result).nan_to_num().abs().max() < 0.02 * SIGMA


def test_progress_runs_through_once():
    shares = []
    noisy = cs.add_noise(filmed(drift(8), (40, 40)), SIGMA)
    cs.denoise(noisy, SIGMA, axes="TYX", progress=lambda done, total: shares.append(done / total))
    assert shares == sorted(shares) and len(set(shares)) > 3 and shares.count(1) <= 2


def test_slices_that_drift_name_the_axes():
    noisy = cs.add_noise(filmed(drift(8), (48, 48)), SIGMA)
    with pytest.warns(cs.NoiseWarning, match="--axes TYX"):
        cs.denoise(noisy, SIGMA, axes="ZYX")


def test_the_slices_of_a_real_volume_get_no_warning():
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(12, 48, 48)), 2)
    noisy = cs.add_noise(torch.from_numpy(blobs / blobs.std() * 50).float(), SIGMA)
    assert not cs.denoise_with_report(noisy, SIGMA, axes="ZYX").notes


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"align": "yes", "axes": "TYX"}, "align must be"),
        ({"align": True, "axes": "ZYX"}, "no axis T"),
        ({"align": True, "axes": "TYX", "model": "volume-v2"}, "a model for pictures"),
        ({"align": True, "axes": "TYX", "sigma": torch.rand(40, 40)}, "differs by frame or by"),
        ({"align": True, "axes": "YTX", "sigma": 0.1}, "under 32 pixels"),
    ],
)
def test_impossible_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        cs.denoise(torch.rand(4, 40, 40), **options)


def volumes(count, size=(16, 48, 48)):
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=np.add(size, 16)), 1.5)
    path = np.arange(count)[:, None] * [0.2, 0.6, -0.4]
    frames = [ndimage.shift(blobs / blobs.std() * 30, shift)[8:-8, 8:-8, 8:-8] for shift in path]
    return torch.from_numpy(np.stack(frames)).float(), path


@pytest.mark.slow
def test_volumes_in_time_are_aligned():
    clean, path = volumes(10)
    noisy = cs.add_noise(clean, SIGMA)
    report = cs.denoise_with_report(noisy, SIGMA, axes="TZYX")
    apart = cs.denoise(noisy, SIGMA, axes="TZYX", align=False)
    assert cs.psnr(report.image, clean) > cs.psnr(apart, clean) + 1.5
    assert np.abs(step(report, FACTOR)["shifts"] - path).max() < 0.25


@pytest.mark.slow
def test_colour_movies_are_aligned():
    colours = [filmed(drift(8), picture=data.astronaut()[..., n]) for n in range(3)]
    clean = torch.stack(colours, -1)
    noisy = cs.add_noise(clean, SIGMA)
    aligned, apart = (cs.denoise(noisy, axes="TYXS", align=each) for each in ("auto", False))
    assert cs.psnr(aligned, clean) > cs.psnr(apart, clean) + 2


@pytest.mark.slow
def test_large_frames_are_registered_by_binned_pixels():
    picture = ndimage.zoom(data.camera(), 2, order=1)
    path = drift(3, (7.5, -11.2))
    report, gains = compared(filmed(path, (800, 800), picture, (100, 100)))
    assert np.abs(step(report, FACTOR)["shifts"] - path).max() < 0.2 and gains.min() > 1


@pytest.mark.slow
def test_a_scene_that_flows_in_place_gains_too():
    speeds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 96, 96)), (0, 4, 4))
    _, gains = compared(
        filmed([(t - 8) * 0.4 * speeds / speeds.std() for t in range(16)], (96, 96))
    )
    assert gains.mean() > 0.2


def long_movie():
    rows, columns = np.indices((32, 120)) / 120 * 2 * np.pi
    fields = [np.stack([np.sin(columns + t), np.cos(rows - t)]) for t in range(62)]
    path = np.array(fields) + drift(62, (0.1, 0.4))[..., None, None]
    noisy = cs.add_noise(filmed(path, (32, 120)), SIGMA)
    noisy += 10 * torch.randn(32, 120) + 8 * torch.randn(62, 32, 1)
    return noisy, "TYX", 34, {"stripes": "rows", "model": Blur(), "align": True}


def long_volumes():
    noisy = cs.add_noise(volumes(11, (8, 32, 100))[0], SIGMA)
    return noisy, "TZYX", 51, {"sigma": SIGMA, "model": Blur(), "align": True}


def raw_movie():
    gains = torch.tensor([[1.0, 0.6], [0.6, 0.3]]).repeat(33, 170)[:65, :339]
    flat, dark = 1 + 0.05 * torch.randn(65, 339), 100 + 5 * torch.randn(65, 339)
    clean = filmed(drift(6), (65, 339), corner=(160, 70)) * gains * flat + dark
    noisy = cs.add_poisson_noise(clean.clamp(min=0), 1.5)
    return noisy, "TYX", 101, {"mosaic": "RGGB", "dark": dark, "flat": flat}


@pytest.mark.slow
@pytest.mark.parametrize("make", [long_movie, long_volumes, raw_movie])
def test_blocks_give_what_the_whole_gives(make, tmp_path):
    noisy, axes, tile, options = make()
    report = cs.denoise_with_report(noisy, axes=axes, **options)
    assert len(step(report, FACTOR)["alone"]) < 3
    lazy = cs.denoise(dask.array.from_array(noisy.numpy(), 20), axes=axes, **options)
    assert np.abs(lazy.compute() - report.image.numpy()).max() < 0.01 * SIGMA

    np.save(tmp_path / "movie.npy", noisy.numpy())
    image = cs.open_image(tmp_path / "movie.npy", axes=axes)
    assert cs.denoise_to_zarr(image, tmp_path / "out.zarr", tile=tile, **options).blocks > 1
    streamed = cs.open_image(tmp_path / "out.zarr").read().reshape(noisy.shape)
    assert (streamed - report.image).abs().max() < 0.01 * SIGMA
