import pytest
import torch
from helpers import same_weights, small_ridge_prior

import csaol_torch as cs

BRIEF = {"sigma": 20, "crop": 24, "progress": False}


def test_training_helps_on_another_picture(scene, colour):
    def score():
        return cs.psnr(cs.denoise(noisy, 20, prior), colour[1])

    prior, noisy = small_ridge_prior().float(), cs.add_noise(colour[1], 20)
    before = score()
    assert cs.train_prior(prior, scene, steps=30, **BRIEF).steps == 30
    assert score() > before + 0.3


def test_a_stopped_run_resumes_to_the_same_weights(scene, tmp_path):
    whole, halted, resumed = (small_ridge_prior().float() for _ in range(3))
    kept = {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0, "steps": 4, **BRIEF}
    cs.train_prior(whole, scene, steps=4, **BRIEF)
    cs.train_prior(halted, scene, callback=lambda step, _: step == 2, **kept)
    cs.train_prior(resumed, scene, resume=True, **kept)
    assert same_weights(whole, resumed) and not same_weights(whole, halted)


def test_the_command_goes_on_from_the_shipped_prior(csaol, folder, tmp_path):
    out = tmp_path / "prior.safetensors"
    csaol("train-prior", folder, "--out", out, "--steps", 2, "--crop", 16, "--init", "ridge-v1")
    trained, shipped = cs.load(out), cs.load("ridge-v1")
    assert not same_weights(trained, shipped)
    assert torch.allclose(trained.potentials, shipped.potentials, atol=0.1)
    assert "RidgePrior" in csaol("show", out).out


def test_only_a_ridge_prior_is_taken(scene):
    with pytest.raises(TypeError, match="RidgePrior"):
        cs.train_prior(cs.load("grey-v1"), scene)
