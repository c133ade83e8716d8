import pytest
import torch
from helpers import correlated, network, operator, same_weights

import csaol_torch as cs
from csaol_torch.learning.stein import unbiased_risk


def train(net, source, **options):
    return cs.train_denoiser(net, source, **{"crop": 24, "progress": False} | options)


@pytest.mark.parametrize("noisy", [False, True])
def test_training_improves_a_network_on_an_unseen_picture(photograph, colour, noisy):
    net, clean = cs.UnrolledDenoiser(operator(), stages=2), colour[1]
    before = cs.psnr(cs.denoise(cs.add_noise(clean, 25), 25, net), clean)
    source = cs.add_noise(photograph, 25, seed=1) if noisy else photograph
    result = train(net, source, steps=120, noisy=noisy, sigma=None if noisy else 25)
    assert cs.psnr(cs.denoise(cs.add_noise(clean, 25), 25, net), clean) > max(26.5, before + 2)
    assert result.validation[-1][0] == 120 and result.validation[-1][1] > 4


@torch.no_grad()
def test_steins_estimate_is_the_true_error(photograph):
    net, clean = cs.load("grey-v1"), photograph.expand(8, 1, -1, -1) / 25
    noisy = cs.add_noise(clean, 1.0)
    estimate = unbiased_risk(net, noisy, torch.Generator().manual_seed(1))
    assert estimate == pytest.approx((net(noisy, 1.0) - clean).square().mean().item(), abs=0.015)


@pytest.mark.parametrize("patch, channels", [((3, 3), 3), ((3, 3, 3), 1)])
def test_resuming_gives_the_unbroken_result(tmp_path, patch, channels):
    source = torch.rand(channels, *[20] * len(patch)).cumsum(-1)
    whole, broken, resumed = (network(patch, stages=1, channels=channels) for _ in range(3))
    options = {"steps": 56, "crop": 8, "checkpoint": tmp_path / "c"}
    wanted = train(whole, source, **options)
    train(broken, source, checkpoint_seconds=0, callback=lambda step, _: step == 3, **options)
    assert train(resumed, source, resume=True, **options).losses == wanted.losses
    assert same_weights(whole, resumed) and not same_weights(whole, broken)


def test_each_validation_is_told_as_it_comes(photograph):
    reported = []
    options = {"init": "grey-v1", "steps": 100, "crop": 16, "batch_size": 1, "progress": False}
    result = cs.learn_denoiser(
        photograph, on_validation=lambda *pair: reported.append(pair), **options
    ).result
    assert [step for step, _ in reported] == [0, 100] and reported[1:] == result.validation


def test_mistakes_are_named(photograph):
    for source, options, cause in (
        (photograph, {"sigma": (30, 10)}, "low to high"),
        (photograph, {"noise": "poisson-gaussian"}, "set noisy"),
        (torch.ones(40, 40), {}, "flat"),
        (torch.ones(40, 40).cumsum(0), {"noisy": True, "noise": "gaussian"}, "shows no noise"),
    ):
        with pytest.raises(ValueError, match=cause):
            train(network(), source, steps=1, **options)


def test_training_on_a_cameras_counts_alone_scores_the_given_validation(photograph, colour):
    net, noise = cs.UnrolledDenoiser(operator(), stages=2), {"noise": (6.0, 4.0)}
    counts, held_out = (cs.add_poisson_noise(x, 6.0, sigma=2.0) for x in (photograph, colour[1]))
    before = cs.psnr(cs.denoise(held_out, model=net, **noise), colour[1])
    result = train(net, counts, steps=100, noisy=True, validation=held_out, **noise)
    after = cs.psnr(cs.denoise(held_out, model=net, **noise), colour[1])
    assert after > before + 2
    assert result.validation[-1][1] == pytest.approx(after - cs.psnr(held_out, colour[1]), abs=1.2)


@pytest.mark.parametrize("noise", [correlated(20.0), "sensors"], ids=["model", "sensors"])
def test_training_for_correlated_noise_removes_it(photograph, colour, noise):
    net = cs.AdaptiveDenoiser.from_white(cs.UnrolledDenoiser(operator(), stages=2), coarse=1)
    noisy = correlated(20.0).sample(colour[1])
    before = cs.psnr(cs.denoise(noisy, model=net, noise=correlated(20.0)), colour[1])
    train(net, photograph, steps=80, noise=noise, batch_size=3)
    assert cs.psnr(cs.denoise(noisy, model=net, noise=correlated(20.0)), colour[1]) > before + 1
