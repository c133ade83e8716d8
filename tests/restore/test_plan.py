"""One plan, in memory, on Dask and streamed."""

import dataclasses
import json

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
from executors import three_ways
from helpers import assert_near, correlated
from stand_ins import Blur

import csaol_torch as cs
from csaol_torch.models import model_choice
from csaol_torch.models.defaults import AND, SUITED
from csaol_torch.models.files import shipped_models
from csaol_torch.noise import hot_pixels, samples
from csaol_torch.restore.corrections.base import Correction
from csaol_torch.restore.pipeline import planning
from csaol_torch.restore.tasks import denoising


@pytest.fixture
def noisy(scene):
    return cs.add_noise(scene[0, 100:148, 60:130] + 50, 10)


def test_each_correction_gives_the_same_on_every_way(tmp_path, noisy):
    noisy[7, 9], noisy[30, 40] = 500, -1
    rows = torch.arange(48).repeat_interleave(torch.arange(48) % 3 + 1)
    values = torch.stack([noisy, noisy.flip(1), noisy])[:, rows]
    # A hole's stand-in is a blend of its surroundings, on a grid that moves with the block.
    options = {"noise": (1.0, 20.0), "nodata": -1, "tolerance": 0.1}
    report = three_ways(values, "CYX", tmp_path, None, Blur(), **options)
    assert "corrections: repeated channels and slices, variance-" in str(report.plans[0])
    assert report.hot_pixels == 2 and report.image.max() == 500
    assert torch.equal(report.image == -1, values == -1)


@pytest.mark.filterwarnings("ignore::csaol_torch.NoiseWarning")
def test_each_series_has_its_own_fit_on_every_way(tmp_path, noisy):
    values = torch.stack([noisy, cs.add_noise(noisy, 30, seed=1)])
    first, second = three_ways(values, "PYX", tmp_path, None, Blur(), noise="gaussian").noises
    assert second.laws[0].sigma > 2 * first.laws[0].sigma
    lazy = cs.denoise(da.from_array(values[:, None].numpy(), 30), model=Blur())
    assert_near(lazy.compute(), cs.denoise(values[:, None], model=Blur()))


def test_sigma_may_differ_by_time_and_channel_on_every_way(tmp_path, noisy):
    values = noisy[:24] + torch.randn(2, 5, 24, 70)
    three_ways(values, "TCYX", tmp_path, np.arange(5.0, 10), Blur())
    by_time = np.reshape([5.0, 9.0], (2, 1, 1, 1))
    three_ways(values[:, :2], "TZYX", tmp_path, by_time, Blur())


@dataclasses.dataclass(frozen=True, eq=False)
class Offsets(Correction):
    """Takes off each column's mean, and shows the model its neighbour from far to the right."""

    means: torch.Tensor
    name = "offsets"

    @classmethod
    def planned(cls, request, series):
        count, _, *sizes = series.stored
        return cls(series.read(tuple(slice(0, n) for n in (count, *sizes))).values.mean((0, 1, 2)))

    def apply(self, piece):
        values = piece.values - self.means[piece.region[-1]]
        return piece.but(values=values + torch.nn.functional.pad(values, [-15, 15]))

    def widened(self, halo):
        return *halo[:-1], halo[-1] + 15


def test_a_new_correction_knows_where_its_block_lies(tmp_path, noisy, monkeypatch):
    monkeypatch.setattr(denoising, "BEFORE_THE_FIT", (Offsets,))
    report = three_ways(noisy, "YX", tmp_path, 10, Blur())
    assert abs(report.image.mean()) < 3 and "corrections: offsets" in str(report.plans[0])


def test_a_dask_array_is_planned_once(noisy, monkeypatch):
    seen, corrected = [], planning.corrected
    monkeypatch.setattr(planning, "corrected", lambda *a: seen.append(a) or corrected(*a))
    cs.denoise(da.from_array(noisy.numpy(), 24), 10, Blur()).compute()
    assert len(seen) == 1


def test_repeats_are_found_in_a_series_that_is_only_sampled(tmp_path, noisy, monkeypatch):
    values = noisy.repeat_interleave(2, 1)
    wanted = cs.denoise(values, 10, Blur())
    monkeypatch.setattr(samples, "parts", lambda *_: [(0, (slice(8, 40), slice(31, 63)))])
    assert_near(three_ways(values, "YX", tmp_path, 10, Blur()).image, wanted)


def test_hot_pixels_are_those_of_the_definition():
    batch, sigmas = torch.randn(2, 2, 9, 11), np.array([1, 0, 1, 3.0])
    batch[:, :, 0, 0] = batch[:, :, 4, 5] = batch[:, :, 4, 6] = batch[:, :, 8, 3] = 20
    batch[:, :, 2, 9] = -30
    windows = torch.nn.functional.pad(batch, [1] * 4, "reflect").unfold(2, 3, 1).unfold(3, 3, 1)
    ring = windows.flatten(4)[..., [0, 1, 2, 3, 5, 6, 7, 8]].double().sort(4).values
    low, high, sigma = ring[..., 1], ring[..., 6], torch.tensor(sigmas).view(2, 2, 1, 1)
    excess = torch.maximum(batch - high, low - batch)
    wanted = (excess > 5 * sigma) & (excess > 2.5 * (high - low + sigma)) & (sigma > 0)
    places, medians = hot_pixels.find(batch, sigmas)
    assert places.tolist() == wanted.flatten().nonzero()[:, 0].tolist() and len(places) > 10
    assert_near(medians, ring[wanted][:, 3:5].mean(1))


def test_the_best_colour_model_depends_on_the_noise(colour):
    white = cs.denoise_with_report(colour, 10, "best")
    camera = cs.denoise_with_report(colour, model="best", noise=correlated(10.0))
    assert (white.model, camera.model) == ("rgb-large-v3", "rgb-v3")


def test_the_table_names_shipped_models_and_a_speed_picks_from_it(noisy, tmp_path, csaol):
    names = {part for row in SUITED.values() for name in row.values() for part in name.split(AND)}
    assert names <= set(shipped_models())
    for speed in (None, "fast", "best"):
        report = cs.denoise_with_report(noisy, 10, speed)
        assert report.model == SUITED["grey"][speed]
        assert torch.equal(report.image, cs.denoise(noisy, 10, report.model))
    cs.write_image(path := tmp_path / "a.tif", noisy)
    printed = csaol("denoise", path, "--out", tmp_path / "b.tif", "--sigma", 10, "--model", "best")
    assert f"model: {SUITED['grey']['best']}" in printed.out
    assert "condition" not in csaol("show", "grey-large-v2").out
    assert "condition" in csaol("show", "grey-v2").out


@pytest.mark.parametrize("axes", ["CYX", "TYX", "SYX"])
def test_the_commands_agree_on_a_files_noise(tmp_path, noisy, csaol, axes):
    planes = [noisy, cs.add_noise(noisy, 20, seed=1), noisy if axes == "SYX" else 2 * noisy.flip(0)]
    tifffile.imwrite(path := tmp_path / "a.tif", np.stack(planes), photometric="minisblack")
    fitted = json.loads(csaol("noise", path, "--axes", axes, "--json").out)
    report = cs.denoise_with_report(cs.open_image(path, axes=axes), model=Blur())
    assert fitted == json.loads(json.dumps(report.noises[0].to_dict()))


def test_progress_rises_to_its_total_and_can_cancel(noisy):
    heard = []
    cs.denoise(noisy.repeat(2, 1, 1, 1), 10, Blur(), tile=20, progress=lambda *p: heard.append(p))
    assert heard == sorted(heard) and len(set(heard)) > 10
    assert heard[0] == (0, 2 * noisy.numel()) and heard[-1] == (2 * noisy.numel(),) * 2

    def cancel(done, total):
        if done:
            raise InterruptedError

    before = noisy.clone()
    with pytest.raises(InterruptedError):
        cs.denoise(noisy, 10, Blur(), tile=20, progress=cancel)
    assert torch.equal(noisy, before) and torch.is_grad_enabled()


def test_pieces_shrink_when_the_memory_runs_out(noisy):
    batch = noisy + torch.randn(5, 1, 48, 70)
    for most in (2 * noisy.numel(), 900):
        assert_near(cs.denoise(batch, 10, Blur(most)), cs.denoise(batch, 10, Blur()))
    with pytest.raises(torch.OutOfMemoryError):
        cs.denoise(batch, 10, Blur(50))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_large_integers_keep_their_last_digits(noisy, dtype):
    counts = noisy.round().numpy().astype(dtype)
    assert_near(cs.denoise(counts + 10**9, 10, Blur()) - 10**9, cs.denoise(counts, 10, Blur()))


def test_a_shipped_model_is_converted_once_and_a_users_own_never_kept():
    double, own = torch.zeros(1, 1, 4, 4).double(), cs.load("grey-v2")
    assert model_choice.placed(None, double) is model_choice.placed(None, double)
    assert model_choice.placed(own, double) is not model_choice.placed(own, double)
    assert next(model_choice.placed(None, double.float()).parameters()).dtype == torch.float32
