"""The factor along time: what a movie's events and a still specimen keep."""

import json

import fidelity_measures as measures
import fidelity_scenes as scenes
import numpy as np
import pytest
import tifffile
import torch
import zarr
from executors import three_ways
from films import gain, step
from scipy import ndimage

import csaol_torch as cs
from csaol_torch.restore.pipeline.plan import Plan
from csaol_torch.restore.series import time_factor
from csaol_torch.restore.series.low_rank import Whitening, components_of
from csaol_torch.restore.series.traces import denoised_traces


@pytest.fixture
def random():
    return np.random.default_rng(0)


def denoised(noisy, axes="TYX", **options):
    return cs.denoise(np.float32(noisy), axes=axes, **options).numpy()


@pytest.mark.parametrize("decay", [8.0, 0.01])
def test_onsets_and_spikes_keep_their_height(random, decay):
    clean, cells, fired = scenes.calcium(random, frames=96, decay=decay, rise=1)
    result = denoised(noisy := random.poisson(clean))
    kept = measures.onsets(result, cells, fired) / measures.onsets(noisy, cells, fired)
    assert 0.9 < kept < 1.05 and gain(result, noisy, clean) > 18


def test_a_step_and_a_flash_stay_in_their_frames(random):
    (ground, spots), times = scenes.spots(2), np.arange(32)[:, None, None]
    flashes = np.roll(scenes.spots(4)[1], 10, 0)
    clean = ground + spots * (times >= 12) + flashes * (times == 20)
    draws = [random.poisson(clean) for _ in range(4)]  # one alone strays by as much as is allowed
    noisy, result = np.mean(draws, 0), np.mean([denoised(each) for each in draws], 0)
    before, after = (measures.heights(x - ground, spots) for x in (noisy, result))
    assert np.abs(after - before)[[10, 11]].max() < 0.08 and after[12] > 0.85 * before[12]
    flash = measures.heights(result - ground, flashes)
    assert flash[20] > 0.8 and np.abs(flash[[19, 21]]).max() < 0.1


def test_each_frame_keeps_a_flux_that_no_tile_can_see(random):
    flicker = 1 + 0.02 * random.normal(size=(24, 1, 1))
    noisy = random.poisson(scenes.tissue(64) / 20 * flicker)
    assert np.abs(denoised(noisy).sum((1, 2)) / noisy.sum((1, 2)) - 1).max() < 1e-3


def grain(random):
    clean = 100 + 12 * random.normal(size=(64, 64))
    return clean, random.normal(clean, 10, (24, 64, 64))


def speckle(random):
    field = ndimage.gaussian_filter(random.normal(size=(2, 64, 64)), (0, 0.7, 0.7))
    clean = 1500 * np.square(field).sum(0)
    return clean, random.poisson(clean, (24, 64, 64))


def smeared_noise(random):
    noise = ndimage.gaussian_filter(random.normal(size=(24, 64, 64)), (0, 1.5, 1.5))
    return (clean := 5 * scenes.tissue(64)), clean + 8 * noise / noise.std()


def anatomy(random):
    clean = 100 + 60 * ndimage.gaussian_filter(random.normal(size=(6, 24, 24)), 0.5)
    return clean, random.normal(clean, 2, (20, 6, 24, 24))


@pytest.mark.parametrize("make", [grain, speckle, smeared_noise, anatomy])
def test_a_still_specimen_is_told_from_its_noise(random, make):
    clean, noisy = make(random)
    assert gain(denoised(noisy, "TZYX" if noisy.ndim == 4 else "TYX"), noisy, clean) > 10


@pytest.mark.parametrize("photons", [0.02, 0.2])
def test_sparse_pulses_of_a_multiplier_are_noise(random, photons):
    clean = photons * scenes.tissue(64) / 30
    noisy = random.gamma(4 * random.poisson(clean, (48, 64, 64)), 1.0).round()
    result = denoised(noisy)
    assert gain(result, noisy, 4 * clean) > 18 and abs(result.mean() / noisy.mean() - 1) < 0.01


def test_empty_frames_get_no_negative_of_the_specimen(random):
    clean, noisy = grain(random)
    noisy[:2] += 100 - clean
    assert abs(np.corrcoef(denoised(noisy)[0].ravel(), clean.ravel())[0, 1]) < 0.2


def test_particles_are_no_worse_than_frame_by_frame(random):
    noisy = random.poisson(clean := scenes.particles(random, 4, frames=8))
    assert gain(denoised(noisy), noisy, clean) > gain(denoised(noisy, "PYX"), noisy, clean) - 0.1


def test_hot_pixels_and_holes_come_back_or_are_repaired(random):
    noisy = random.normal(clean := 5 * scenes.tissue(48), 5, (12, 48, 48))
    noisy[:, 20, 20] += 5000
    noisy[3, 30, 9], noisy[5, :8], noisy[:, 40:, 40:] = 3000, np.nan, np.nan
    kept, repaired = denoised(noisy), denoised(noisy, repair=True)
    assert (kept[:, 20, 20] == np.float32(noisy[:, 20, 20])).all() and kept[3, 30, 9] == 3000
    assert (np.isnan(kept) == np.isnan(noisy)).all()
    assert np.nanmax(np.abs(repaired - clean)) < 25 and np.nanstd(repaired - clean) < 1.5


def test_a_sigma_that_is_too_low_does_not_fill_the_rank(random):
    noisy = random.normal(clean := 5 * scenes.tissue(48), 10, (64, 48, 48))
    assert gain(denoised(noisy, sigma=8.5), noisy, clean) > 17


def test_less_strength_removes_less(random):
    noisy = random.normal(5 * scenes.tissue(48), 10, (12, 48, 48))
    removed = [(noisy - denoised(noisy, strength=each)).std() for each in (0.05, 0.5, 1)]
    assert removed == sorted(removed) and removed[0] < 1.5 and removed[1] < 0.8 * removed[2]


def test_magnitudes_lose_their_floor_on_request(random):
    clean = np.broadcast_to(60.0 * (np.arange(48) > 24), (16, 48, 48)).copy()
    noisy = cs.NoiseModel.of("rician", sigma=10.0).sample(clean)
    result = denoised(noisy, sigma=10.0, noise="rician")
    assert result[..., :20].mean() < 4 and abs(result[..., 28:].mean() - 60) < 0.3


@pytest.mark.parametrize("moving", [False, True])
def test_unnamed_pages_of_one_scene_are_frames(random, tmp_path, moving):
    clean, _, _ = scenes.calcium(random, frames=12, jitter=3 * moving)
    tifffile.imwrite(tmp_path / "a.tif", noisy := random.poisson(clean).astype("u2"))
    report = cs.denoise_with_report(cs.open_image(tmp_path / "a.tif"))
    assert report.image.axes == "ZYX" and "taken as frames" in str(report.plans[0])
    assert np.abs(report.image.read().numpy() - denoised(noisy)).max() < 1e-3


def test_unnamed_slices_of_a_volume_stay_slices(random, tmp_path):
    blobs = 300 * ndimage.gaussian_filter(random.normal(size=(12, 48, 48)), (3, 2, 2))
    tifffile.imwrite(tmp_path / "a.tif", np.float32(random.normal(blobs, 2)))
    assert "volume" in cs.denoise_with_report(cs.open_image(tmp_path / "a.tif"), None, "fast").model


def test_the_report_has_the_rank_and_the_traces(random, csaol, tmp_path):
    trace = np.sin(np.arange(40) / 3)
    clean = 50 + 20 * trace[:, None, None] * scenes.blobs([(24, 24)], 48, 4)
    np.save(tmp_path / "a.npy", np.float32(random.normal(clean, 3)))
    flags = "--axes", "TYX", "--out", tmp_path / "b.npy", "--report", tmp_path
    assert "factor along time (rank 1" in "".join(csaol("denoise", tmp_path / "a.npy", *flags))
    facts = json.loads((tmp_path / "a.npy.json").read_text())["corrections"][-1]
    assert facts["rank"] == 1 and abs(np.corrcoef(facts["components"][0], trace)[0, 1]) > 0.99
    assert (tmp_path / "a.npy.components.png").exists()


@pytest.mark.parametrize("frames, tile", [(9, (1, 5, 7)), (100, (1, 24, 24)), (70, (3, 2, 16, 9))])
def test_the_components_are_those_of_a_full_svd(frames, tile):
    """Without a network, and with events in every frame, the result is the truncated SVD's."""
    courses, shapes = torch.randn(2, frames, 3).sign(), 30 * torch.randn(2, 3, *tile)
    tiles = (courses @ shapes.flatten(2)).unflatten(2, tile) + torch.randn(2, frames, *tile)
    tiles -= tiles.mean(1, keepdim=True)
    white = cs.NoiseModel.of("gaussian", sigma=1.0)
    found = components_of(tiles, Whitening.of(white, tile, tiles), lambda shapes: shapes)
    left, values, right = torch.linalg.svd(tiles.flatten(2).double(), full_matrices=False)
    wanted = left[..., :3] * values[:, None, :3] @ right[:, :3]
    assert (found.frames().flatten(2) - wanted).square().mean().sqrt() < 0.5


def test_traces_are_damped_only_between_events():
    clean = torch.zeros(50, 1, 200)
    clean[..., 50], clean[..., 120:] = 8, 8
    result, left = denoised_traces(noisy := clean + torch.randn_like(clean))
    events = [49, 50, 51, 119, 120]
    assert (result - noisy)[..., events].abs().mean() < 0.02
    assert (
        left.mean().item() == pytest.approx(float((result - clean).var()), abs=0.08)
        and left.mean() < 0.7
    )


@pytest.mark.parametrize("shards, times", [(None, 3), ((16, 32, 32), 6)])
def test_a_streamed_block_holds_one_run(random, tmp_path, monkeypatch, shards, times):
    monkeypatch.setattr(time_factor, "_LONGEST_RUN", 24)
    lengths, run = [], Plan.run
    monkeypatch.setattr(
        Plan,
        "run",
        lambda plan, piece, *rest: lengths.append(piece.values.shape[2]) or run(plan, piece, *rest),
    )
    noisy = np.float32(random.normal(100, 5, (60, 32, 32)))
    zarr.create_array(tmp_path / "a.zarr", data=noisy, chunks=(8, 32, 32), shards=shards)
    cs.denoise_to_zarr(cs.open_image(tmp_path / "a.zarr", axes="TYX"), tmp_path / "b.zarr", 5.0)
    assert lengths == [20] * times
    streamed = cs.open_image(tmp_path / "b.zarr").read().numpy()
    assert np.abs(streamed - denoised(noisy, sigma=5.0)).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["still", "shaking", "repeated", "bands", "pages"])
def test_every_executor_gives_one_result(random, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(time_factor, "_LONGEST_RUN", 24)
    clean, _, _ = scenes.calcium(random, frames=40, jitter=kind == "shaking")
    clean = np.tile(clean[:, :36], 3)
    if kind == "bands":
        clean = clean[:, None] * np.linspace(0.5, 1.5, 5)[:, None, None]
    noisy = np.float32(random.poisson(clean)).repeat(1 + (kind == "repeated"), 0)
    axes = {"bands": "TCYX", "pages": None}.get(kind, "TYX")
    if axes is None:
        np.save(tmp_path / "a.npy", noisy)
        report = cs.denoise_with_report(image := cs.open_image(tmp_path / "a.npy", axes=None))
        assert cs.denoise_to_zarr(image, tmp_path / "b.zarr", tile=100).blocks > 3
        assert (cs.open_image(tmp_path / "b.zarr").read() - report.image.read()).abs().max() < 0.04
    else:
        report = three_ways(noisy, axes, tmp_path, tolerance=0.04, tile=72)
    assert step(report, "factor along time")["run"] == 20
