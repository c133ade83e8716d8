import dataclasses

import pytest
import torch
from helpers import assert_near, blurred_spectrum

import csaol_torch as cs
from csaol_torch.core import cosines
from csaol_torch.noise.families.gaussian import Gaussian
from csaol_torch.noise.family import families

LAWS = {
    "gaussian": {"sigma": 7.0},
    "poisson-gaussian": {"gain": 3.0, "variance": 4.0},
    "curve": {"values": (0.0, 100.0, 200.0), "sigmas": (2.0, 6.0, 3.0)},
    "rician": {"sigma": 7.0},
}


@pytest.mark.parametrize("family", sorted(families()))
@pytest.mark.parametrize("level", [12.0, 60.0, 170.0])
def test_stabilised_noise_is_even_and_its_mean_inverts_to_the_truth(family, level):
    noise = cs.NoiseModel.of(family, **LAWS[family])
    stable = noise.stabilize(noise.sample(torch.full((300, 300), level)))
    # No transform evens out noise that is as large as the value itself.
    assert stable.std() == pytest.approx(1, abs=0.4 if level < 20 else 0.05)
    assert noise.invert(stable.mean().view(1, 1)) == pytest.approx(level, abs=0.25)


def test_the_bias_of_clipping_is_taken_off():
    noise = dataclasses.replace(cs.NoiseModel.of("gaussian", sigma=20.0), limits=((0, 255),))
    noisy = noise.sample(torch.tensor([8.0, 250.0]).expand(50_000, 2))
    assert noisy.min() == 0 and noisy.max() == 255 and noisy[:, 0].mean() > 12
    means = noise.stabilize(noisy).mean(0, keepdim=True)
    assert noise.invert(means)[0].tolist() == pytest.approx([8, 250], abs=0.5)


@pytest.mark.parametrize("dims", [2, 3])
def test_samples_have_the_spectrum_and_the_covariance(dims):
    mixing = torch.tensor([[1.0, 0], [0.8, 0.6]])
    noise = cs.NoiseModel((Gaussian(1.0),), blurred_spectrum(dims), mixing, spatial_dims=dims)
    sample = noise.sample(torch.zeros(2, *{2: (256, 256), 3: (96, 64, 64)}[dims]))
    assert_near(sample.flatten(1).cov(), noise.covariance(), 0.05)
    assert_near(cosines.spectrum_of(sample, dims).mean(0), noise.spectrum[0], 0.25)
    beside = (sample[..., 1:] * sample[..., :-1]).mean() / sample.var()
    assert noise.correlations()[-1] == pytest.approx(beside.item(), abs=0.04) and beside > 0.4


def test_a_saved_model_is_the_same_and_a_foreign_file_is_named(tmp_path):
    noise = dataclasses.replace(
        cs.NoiseModel.of("curve", **LAWS["curve"]),
        spectrum=blurred_spectrum(),
        limits=((0, float("inf")),),
        sigma_map=torch.rand(9, 8),
    )
    noise.save(path := tmp_path / "noise.json")
    clean, loaded = 200 * torch.rand(9, 8), cs.NoiseModel.load(path)
    assert str(loaded) == str(noise) and "clipped at 0" in str(noise)
    assert_near(loaded.sample(clean), noise.sample(clean))
    path.write_text("[1]")
    with pytest.raises(ValueError, match="noise.json is not a noise model"):
        cs.NoiseModel.load(path)
