"""The parts of the blind fit, one by one."""

import numpy as np
import pytest
import torch
from scipy import fft
from skimage import data

import csaol_torch as cs
from csaol_torch.noise import blocks, doubts, estimator, features, shrinkage
from csaol_torch.noise.bins import Bins
from csaol_torch.noise.clipping import UNCLIPPED
from csaol_torch.noise.families.curve import Curve
from csaol_torch.noise.families.gaussian import Gaussian
from csaol_torch.noise.level_functions import fit_pilot
from csaol_torch.noise.maps import lower_envelope


@pytest.fixture
def random():
    return np.random.default_rng(0)


def surveyed(image):
    tiles = blocks.tiles_of([image], [None])
    return features.survey(tiles, fit_pilot(tiles))


@pytest.mark.parametrize("edge", [blocks.EDGE, blocks.WIDE_EDGE])
def test_blocks_avoid_holes_and_hold_their_cosine_transform(random, edge):
    tiles = 1e6 + random.normal(size=(2, 3, 37, 45))
    tiles[1, :, 20] = np.nan
    found = blocks.Blocks.at(tiles, blocks.places_in(tiles, edge, 50), edge, [UNCLIPPED] * 2)
    cut = np.stack([tiles[:, n, y : y + edge, x : x + edge] for n, y, x in found.places.T], 1)
    means = cut.mean((2, 3), keepdims=True)
    wanted = fft.dctn(cut - means, axes=(2, 3), norm="ortho").reshape(2, 50, -1)
    assert np.abs(found.coefficients * found.units[:, None, None] - wanted).max() < 1e-4
    assert np.abs(found.means - means[..., 0, 0]).max() < 1e-4


def test_the_pilot_follows_the_brightness(scene):
    pilot = fit_pilot(blocks.tiles_of([cs.add_poisson_noise(scene, 4.0, sigma=3.0)], [None]))
    values = np.array([[30.0, 100, 200]])
    assert pilot.variances(values) == pytest.approx(4 * values + 9, rel=0.2)


def test_bins_that_texture_has_raised_do_not_move_the_level():
    variances = np.array([9, 9, 9, 90, 9, 9, 40, 9.0])
    bins = Bins(np.arange(8.0), variances, np.full(8, 50), 0.0)
    assert bins.best(np.ones((1, 8)))[1] == pytest.approx(9, rel=0.03)


def test_no_feature_depends_on_the_unit_or_the_offset(colour):
    noisy = cs.add_noise(colour, 10).double()
    for plain, moved in zip(
        *(surveyed(x).features for x in (noisy, 37 * noisy - 900)), strict=True
    ):
        assert np.abs(plain - moved).mean() < 0.01


def test_an_ensemble_answers_as_each_of_its_networks_would(colour):
    seen = surveyed(cs.add_noise(colour, 10))
    together = estimator.estimate(seen.features, seen.basis)
    shares = torch.from_numpy(seen.basis**2).float()
    last = {name: weight[-1] for name, weight in estimator.shipped().items()}
    alone = estimator.predict(last, estimator.inputs(seen.features, shares), seen.features, shares)
    for all_of_them, one in zip(together, alone, strict=True):
        assert torch.allclose(all_of_them[-1], one, atol=1e-3)


def estimates(levels, harm=-9.0, cause="points"):
    """Of white noise in one component, by as many networks as there are `levels`."""
    level = torch.tensor(levels).view(-1, 1, 1)
    one, causes = torch.ones_like(level), [float(name == cause) for name in estimator.CAUSES]
    return estimator.Estimate(
        spectrum=level.expand(-1, 1, 49),
        level=level,
        white=one,
        shrinkage=0 * level.expand(-1, 1, 2),
        choice=one,
        harm=harm * one,
        varies=-one,
        causes=one * torch.tensor(causes),
        curve=one,
        errors=one,
    )


def test_the_more_the_networks_disagree_the_less_is_removed():
    def removed(gap, cautious=True):
        decision = shrinkage.decided(estimates([-gap, gap]), np.zeros(1), np.inf, cautious)
        return float(decision.spectra.mean())

    levels = [removed(gap) for gap in (0.0, 0.1, 0.2, 0.4, 0.8)]
    assert levels[0] == 1 and (np.diff(levels) < 0).all() and levels[-1] < 0.2
    assert removed(0.8, cautious=False) == 1


def test_a_stain_on_clean_tissue_keeps_its_colour():
    slide = torch.tensor(data.immunohistochemistry()[:256, :256]).permute(2, 0, 1).float()
    result = cs.denoise_with_report(slide).image
    before, after = ((image[2] - image[0]).std() for image in (slide, result))
    assert after > 0.93 * before


@pytest.mark.parametrize("cause", ["texture", "pattern", "points"])
def test_likely_harm_gets_one_warning_with_its_cause(cause):
    assert not shrinkage.decided(
        estimates([0.0, 0.0], -9.0, cause), np.zeros(1), np.inf, True
    ).doubts
    found = shrinkage.decided(estimates([0.0, 0.0], 0.0, cause), np.zeros(1), np.inf, True).doubts
    assert found == (doubts.BY_CAUSE[cause],)


def test_a_warning_names_its_channel(scene):
    tiny = cs.NoiseModel((Gaussian(1.0),), doubts=(doubts.FEW,))
    joined = doubts.joined([cs.fit_noise(cs.add_noise(scene, 10)), tiny])
    assert joined.doubts == (f"in channel 2, {doubts.FEW}",)


@pytest.mark.parametrize("looks", [1, 3, 20])
def test_the_inverse_of_a_curve_has_no_bias_under_speckle(random, looks):
    values = np.geomspace(0.01, 2000, 40)
    law, true = Curve(values, values / looks**0.5), np.array([5.0, 20, 100])
    noisy = true[:, None] * random.gamma(looks, 1 / looks, (3, 10**5))
    means = law.stabilize(torch.from_numpy(noisy)).mean(1)
    assert law.invert(means).numpy() == pytest.approx(true, rel=0.03)


def test_texture_does_not_raise_a_lower_envelope(random):
    sigma = np.linspace(2, 20, 160) * np.ones((120, 1))
    noisy = sigma * random.normal(size=sigma.shape)
    noisy[40:80, 20:90] += random.normal(0, 30, (40, 70))
    found = lower_envelope(cs.NoiseModel((Gaussian(1.0),)), torch.tensor(noisy)[None], None)
    assert np.log(found.numpy() / sigma).std() < 0.12
