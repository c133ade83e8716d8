"""Training on what a lab has: pairs, movies, single noisy images, and images with holes."""

import dataclasses

import pytest
import torch
from helpers import assert_near, blurred_spectrum, correlated, operator, same_weights
from torch.utils.data import TensorDataset

import csaol_torch as cs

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
    assert facts["init"] == "grey-v2" and facts["steps"] < 3000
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
