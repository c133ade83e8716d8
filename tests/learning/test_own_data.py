"""Training on what a lab has: pairs, movies, single noisy images, and images with holes."""

import copy
import dataclasses
import math

import pytest
import tifffile
import torch
from helpers import assert_near, blurred_spectrum, correlated, operator, same_weights
from torch.utils.data import TensorDataset

import csaol_torch as cs
from csaol_torch.learning.best import Best
from csaol_torch.learning.validation import Score, estimated_score

NOISE = dataclasses.replace(
    cs.NoiseModel.of("poisson-gaussian", gain=2.0, variance=100.0), spectrum=blurred_spectrum()
)


def small():
    return cs.AdaptiveDenoiser.from_white(cs.UnrolledDenoiser(operator(), stages=2), coarse=1)


def train(net, source, **options):
    settings = {"crop": 32, "batch_size": 3, "steps": 100, "progress": False}
    return cs.train_denoiser(net, source, **settings | options)


@pytest.mark.parametrize("kind", ["targets", "list", "dataset", "exposures", "frames", "alone"])
def test_a_network_learns_a_labs_noise_and_then_needs_no_options(tmp_path, scene, kind):
    first, second = NOISE.sample(scene), NOISE.sample(scene, seed=1)
    first[:, 100:104] = torch.nan
    source, options = {
        "targets": (first, {"targets": scene}),
        "list": ([(first, scene)], {}),
        "dataset": (TensorDataset(first[None], scene[None]), {}),
        "exposures": ([first], {"targets": [second]}),
        "frames": (torch.cat([first, second]), {"frames": True}),
        "alone": (first, {"noisy": True}),
    }[kind]
    net, noisy = small(), NOISE.sample(clean := scene[0].T, seed=2)
    before = cs.psnr(cs.denoise(noisy, model=net, noise=NOISE), clean)
    train(net, source, **options)
    cs.save(net, path := tmp_path / "net.safetensors")
    report = cs.denoise_with_report(noisy, model=path)
    assert cs.psnr(report.image, clean) > before + 0.4
    assert_near(report.noises[0].deviation(clean).mean(), NOISE.deviation(clean).mean(), 0.2)
    assert net.provenance.get("targets") == {
        "exposures": "noisy",
        "frames": "noisy",
        "alone": None,
    }.get(kind, "clean")
    rescaled = cs.denoise(257 * noisy, model=path) / 257  # its level is fitted again, blind
    assert cs.psnr(rescaled, clean) > cs.psnr(report.image, clean) - 1


def test_images_from_unlike_instruments_do_not_share_a_noise(scene):
    noises, net = [cs.NoiseModel.of("gaussian", sigma=15.0), NOISE], small()

    def scores():
        clean = scene[0].T
        noisy = [noise.sample(clean, seed=2) for noise in noises]
        return torch.tensor([cs.psnr(cs.denoise(y, model=net), clean) for y in noisy])

    before = scores()
    first, second = ([noise.sample(scene, seed=seed) for noise in noises] for seed in (0, 1))
    train(net, first, targets=second)
    assert net.provenance["kinds_of_noise"] == 2 and (scores() > before + 0.2).all()
    with pytest.warns(cs.NoiseWarning, match="for each instrument"):
        train(net, first, noisy=True, steps=1)


def test_an_image_that_is_its_own_target_is_named_and_left_out(scene):
    first, second = NOISE.sample(scene), NOISE.sample(scene, seed=1)
    train(wanted := small(), [first], targets=[second], steps=2)
    with pytest.warns(UserWarning, match="equals its target"):
        train(net := small(), [second, first], targets=[second, second], steps=2)
        with pytest.raises(ValueError, match="differs from its target"):
            train(net, first, targets=first)
    assert same_weights(net, wanted)


def test_files_are_paired_by_name_and_training_starts_from_the_shipped_network(
    tmp_path, scene, csaol
):
    for name, part in zip("ab", scene.chunk(2, 1), strict=True):
        cs.write_image(tmp_path / "noisy" / f"{name}.tif", correlated(10.0).sample(part))
        cs.write_image(tmp_path / "clean" / f"{name}.png", part)
    command = "train-denoiser", tmp_path / "noisy", "--targets", tmp_path / "clean", "--quiet"
    command += "--out", (out := tmp_path / "net.safetensors"), "--crop", 32
    csaol(*command, "--minutes", 0.02)
    facts = cs.load(out).provenance
    assert facts["init"] == "grey-v3" and facts["steps"] < 3000
    assert "neighbours correlate" in csaol("show", out).out
    cs.write_image(tmp_path / "clean" / "b.png", scene[:, :128])
    assert "b.tif and its target differ" in csaol(*command, status=1).err
    (tmp_path / "clean" / "b.png").rename(tmp_path / "clean" / "c.png")
    assert "b.tif has no files of its name" in csaol(*command, status=1).err


def test_the_weights_that_do_best_on_held_out_data_are_kept(photograph):
    net = cs.load("grey-v2")
    with pytest.warns(UserWarning, match="as they were"):
        result = train(
            net, torch.rand(64, 64) * 255, validation=photograph, lr=0.3, crop=16, batch_size=1
        )
    assert result.kept == 0 and same_weights(net, cs.load("grey-v2"))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("normalize", [True, False])
def test_patches_avoid_missing_pixels(photograph, backend, normalize):
    holed = torch.where(torch.rand_like(photograph) < 0.1, torch.nan, photograph)
    with cs.use_backend(backend):
        assert cs.PatchStream(holed, (3, 3), normalize=normalize).take(2).isfinite().all()
    holed[:, ::3] = torch.inf
    with pytest.raises(ValueError, match="hardly a whole patch"):
        cs.PatchStream(holed, (3, 3))


def test_an_operator_and_a_network_learn_from_clean_images_with_holes(photograph):
    holed = photograph.clone()
    holed[:, 40:50] = torch.nan
    learned = cs.learn_denoiser(
        holed, patch_shape=(3, 3), stages=2, steps=100, crop=24, progress=False
    )
    assert learned.result.validation[-1][1] > 3


@pytest.mark.slow
def test_long_exposures_teach_as_well_as_clean_targets_and_keep_the_flux(scene):
    generator = torch.Generator().manual_seed(0)

    def exposed(clean, time):
        read_noise = 2 * torch.randn(clean.shape, generator=generator)
        return 2 * torch.poisson(clean * time, generator) + 100 + read_noise

    parts, unseen = list(scene.chunk(2, 2)), scene[0].T
    short, noisy = [exposed(part, 0.1) for part in parts], exposed(unseen, 0.1)
    long = [exposed(parts[0], 0.4), exposed(parts[1], 2).clamp(max=950)]
    clean, start, results = 0.2 * unseen + 100, small(), []
    for targets in ([0.2 * part + 100 for part in parts], long):
        train(net := copy.deepcopy(start), short, targets=targets, steps=60)
        results.append(cs.denoise(noisy, model=net))
    assert cs.psnr(results[1], clean) > cs.psnr(results[0], clean) - 0.2
    assert results[1].mean() - 100 == pytest.approx(float(clean.mean()) - 100, rel=0.01)


def test_a_movie_reports_the_distance_to_its_frames_and_claims_no_gain(tmp_path, scene, csaol):
    """The second frame has less noise than half the difference, so the rest would be negative."""
    clean = scene[0, :64, :128]
    movie = torch.stack([clean + sigma * torch.randn_like(clean) for sigma in (12, 9)])
    tifffile.imwrite(path := tmp_path / "movie.ome.tif", movie.numpy(), metadata={"axes": "TYX"})
    out = tmp_path / "net.safetensors"
    said = csaol("train-denoiser", path, "--frames", "--steps", 1, "--out", out, "--quiet").out
    assert "cannot be measured" in said and "gained" not in said
    ((_, figure),) = cs.load(out).provenance["validation"]
    assert f"{figure:.2f} dB closer" in said
    assert 10 * math.log10(2) < figure < 10 * math.log10((12**2 + 9**2) / 9**2)


def test_a_negative_risk_estimate_gives_no_figure_and_still_ranks_weights(tmp_path, scene, csaol):
    cs.write_image(path := tmp_path / "noisy.tif", cs.add_noise(scene[:, :64, :128], 10))
    command = "train-denoiser", path, "--noisy", "--sigma", 20, "--steps", 1, "--quiet"
    said = csaol(*command, "--out", tmp_path / "net.safetensors").out
    assert "cannot be measured" in said and "dB" not in said
    risks = iter(torch.tensor([-0.1, -0.3, -0.2]))
    best = Best(small(), lambda: estimated_score([next(risks)], [4096]), "sure")
    assert [best.consider(step) for step in (1, 2, 3)] == [None] * 3 and best.restore(3) == 2


def test_the_best_weights_of_an_earlier_versions_checkpoint_are_scored_again():
    net = torch.nn.Linear(1, 1, bias=False)
    start = net.weight.item()
    best = Best(net, lambda: Score(net.weight.item(), net.weight.item()), "noisy targets")
    best.load({"validation": [[100, 40.0]], "best": [100, 40.0, [torch.full((1, 1), 2.0)]]})
    assert best.scores == [(100, 2.0)] and best.value == 2 and net.weight.item() == start
