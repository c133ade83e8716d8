import dataclasses

import pytest
import torch
from helpers import blurred_spectrum, correlated

import csaol_torch as cs
from csaol_torch.noise.counts import counting_law
from csaol_torch.noise.families.gaussian import Gaussian


def level(noise, clean):
    return noise.deviation(clean).square().mean().sqrt().item()


@pytest.mark.parametrize("sigma", [5, 25])
def test_white_noise_is_found_to_be_white(scene, sigma):
    noise = cs.fit_noise(cs.add_noise(scene, sigma))
    assert noise.white and not noise.doubts
    assert level(noise, scene) == pytest.approx(sigma, rel=0.1)


def test_photons_and_clipping_are_found(scene):
    noise = cs.fit_noise(cs.add_poisson_noise(scene, 4.0, sigma=3.0).clamp(max=230))
    assert noise.laws[0].gain == pytest.approx(4, rel=0.15) and noise.limits[0][1] == 230


@pytest.mark.parametrize("photons", [0.05, 0.3, 1])
def test_sparse_counts_give_their_gain_exactly_and_a_drawing_does_not(scene, photons):
    counts = torch.poisson(scene * photons / scene.mean())
    law = cs.fit_noise(3 * counts + 100).laws[0]
    assert (law.gain, law.zero) == (3, 100)
    assert counting_law((scene > 150).float().numpy()) is None
    assert counting_law((scene // 100).numpy()) is None


def test_correlated_noise_is_found_at_its_whole_level(scene):
    truth = correlated(12.0)
    noise = cs.fit_noise(truth.sample(scene))
    assert level(noise, scene) == pytest.approx(12, rel=0.15)
    assert noise.correlations() == pytest.approx(truth.correlations(), abs=0.1)


def test_a_volumes_noise_may_be_correlated_within_its_slices_alone(volume):
    noise = cs.fit_noise(correlated(12.0).in_dimensions(3).sample(volume), spatial_dims=3)
    depth, *within = noise.correlations()
    assert abs(depth) < 0.2 and min(within) > 0.4


def test_noise_that_channels_share_is_found(colour):
    mixing = torch.cat([torch.full((3, 1), 0.9), 0.19**0.5 * torch.eye(3)], 1)
    noise = cs.fit_noise(cs.NoiseModel((Gaussian(20.0),), mixing=mixing).sample(colour))
    assert noise.covariance()[0, 1] == pytest.approx(0.81, abs=0.1)


def test_several_images_share_one_fit_and_masks_hide_their_parts(scene):
    parts = [cs.add_noise(part, 10, seed=n) for n, part in enumerate(scene.split([100, 156], 2))]
    parts[1][..., 60:] *= 1 + torch.rand(256, 96)
    masks = [None, (torch.arange(156) < 60).expand(256, 156)]
    assert level(cs.fit_noise(parts, masks), scene) == pytest.approx(10, rel=0.1)


def test_a_level_that_changes_over_the_frame_is_mapped(scene):
    sigma = torch.linspace(8, 32, 256).expand(256, 256)
    truth = dataclasses.replace(cs.NoiseModel.of("gaussian", sigma=1.0), sigma_map=sigma)
    found = cs.fit_noise(truth.sample(scene), family="gaussian", varying=True).deviation(scene)
    assert (found / sigma).log().abs().mean() < 0.12


def test_the_fit_is_in_the_images_units(scene):
    noisy = dataclasses.replace(
        cs.NoiseModel.of("poisson-gaussian", gain=2.0, variance=30.0), spectrum=blurred_spectrum()
    ).sample(scene)
    wanted = level(cs.fit_noise(noisy), scene)
    for a, b in ((1e-6, 0), (257, 5000)):
        found = level(cs.fit_noise(a * noisy + b), a * scene + b)
        assert found == pytest.approx(a * wanted, rel=0.01)


def test_one_level_for_photons_is_their_mean_variance(scene):
    noise = cs.fit_noise(cs.add_poisson_noise(scene, 30.0), family="gaussian")
    assert noise.sigmas[0] == pytest.approx((30 * scene.mean().item()) ** 0.5, rel=0.15)


def test_a_tiny_picture_is_doubted():
    assert "too few" in cs.fit_noise(torch.randn(12, 12)).doubts[0]


@pytest.mark.parametrize("dims", [1, 2])
def test_there_is_one_fit_of_photons(scene, dims):
    clean = scene[0] if dims == 2 else torch.linspace(5, 250, 2**15)
    noisy = cs.add_poisson_noise(clean, 4.0, sigma=3.0)
    (law,) = cs.fit_noise(noisy, spatial_dims=dims, family="poisson-gaussian").laws
    assert cs.estimate_poisson_gaussian(noisy, spatial_dims=dims) == (law.gain, law.variance)
    assert law.gain == pytest.approx(4, rel=0.15)
    with pytest.raises(ValueError, match="too small or too flat"):
        cs.estimate_poisson_gaussian(noisy.flatten()[:49].view(7, 7))


def test_chance_in_a_small_picture_is_no_pattern():
    fits = [cs.fit_noise(cs.add_noise(torch.zeros(32, 32), 10, seed=seed)) for seed in range(40)]
    assert sum(bool(fit.doubts) for fit in fits) <= 2
