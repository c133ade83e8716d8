"""The factor across channels."""

import fidelity_measures as measures
import fidelity_scenes as scenes
import numpy as np
import pytest
from executors import three_ways
from films import gain, step
from skimage import data

import csaol_torch as cs

FACTOR = "factor across channels"


@pytest.fixture
def random():
    return np.random.default_rng(0)


def denoised(noisy, axes="CYX", **options):
    report = cs.denoise_with_report(np.float32(noisy), axes=axes, **options)
    return report.image.numpy(), step(report, FACTOR)


def test_bands_help_each_other_and_the_report_has_their_spectra(random):
    noisy = random.poisson(clean := scenes.spectra(size=64))
    (joint, facts), (apart, nothing) = denoised(noisy), denoised(noisy, joint=False)
    assert gain(joint, noisy, clean) > gain(apart, noisy, clean) + 2 and nothing is None
    assert 2 <= facts["rank"] <= 4 and np.shape(facts["components"]) == (facts["rank"], 12)
    assert np.abs(joint.sum((1, 2)) / noisy.sum((1, 2)) - 1).max() < 1e-3


def test_lifetimes_are_unbiased_and_no_count_is_negative(random):
    result, _ = denoised(noisy := random.poisson(clean := scenes.decays(64, 16)))
    raw, errors = (measures.lifetimes(x) - measures.lifetimes(clean) for x in (noisy, result))
    assert errors.std() < raw.std() / 4 and abs(errors.mean()) < 0.02 and result.min() >= 0


def test_faint_pulses_of_a_multiplier_are_joined(random):
    noisy = random.gamma(4 * random.poisson(clean := scenes.decays() / 10), 1.0).round()
    assert gain(denoised(noisy)[0], noisy, 4 * clean) > 18


def test_a_body_in_one_band_stays_there(random):
    noisy, bodies = random.normal(scenes.spectra(), 5), scenes.bodies(12)
    added = (denoised(noisy + 20 * bodies)[0] - denoised(noisy)[0]) / 20
    for band in range(1, 10):
        contrasts = added[:, bodies[band]].mean(1)
        assert contrasts[band] > 0.85 and np.abs(np.delete(contrasts, band)).max() < 0.05


def test_unrelated_or_few_channels_stay_apart_unless_asked(random):
    stains = np.concatenate([scenes.stains(random, 64), scenes.stains(random, 64)[:2]])
    assert denoised(random.poisson(stains), model="fast")[1] is None
    few = random.poisson(scenes.spectra(3, 48))
    assert denoised(few)[1] is None and denoised(few, joint=True)[1]["rank"] <= 3
    assert denoised(random.poisson(scenes.spectra(6, 48)), model="grey-fast-v3")[1] is None


def test_bands_may_differ_in_their_noise_or_have_none(random):
    sigmas = np.append(np.geomspace(1, 12, 15), 0)
    clean = scenes.spectra(16, 96)
    clean[-1] = 7
    report = cs.denoise_with_report(
        noisy := random.normal(clean, sigmas[:, None, None]), axes="CYX"
    )
    found = report.noises[0].deviation(clean).mean((1, 2)).numpy()
    assert found == pytest.approx(sigmas, rel=0.15) and (report.image[-1] == 7).all()
    assert gain(report.image.numpy(), noisy, clean) > 12


def test_a_texture_of_one_band_is_not_taken_for_noise(random):
    colours = data.coffee()[100:228, 100:228].transpose(2, 0, 1).astype(float)
    own = np.stack([data.gravel(), data.brick(), data.grass()])[:, :128, :128]
    noisy = random.normal(clean := np.concatenate([colours, colours + 0.15 * own]), 2)
    joint, apart = (denoised(noisy, joint=each, model="fast")[0] for each in ("auto", False))
    assert gain(joint, noisy, clean) > gain(apart, noisy, clean) - 0.3


def test_what_a_band_lacks_harms_no_other(random):
    noisy = random.normal(clean := scenes.spectra(size=64), 5)
    holed = noisy.copy()
    holed[3, 10:40, 10:40], holed[:, 50:, :9] = np.nan, np.nan
    result, known = denoised(holed)[0], np.isfinite(holed)
    whole = denoised(noisy)[0]
    assert (np.isfinite(result) == known).all()
    assert gain(result[known], whole[known], clean[known]) > -0.5


def test_the_result_follows_the_units(random):
    noisy = random.normal(scenes.spectra(6, 48), 5)
    result, scaled = (denoised(x, sigma=s)[0] for x, s in ((noisy, 5), (1e-3 * noisy - 2, 5e-3)))
    assert np.abs((scaled + 2) * 1e3 - result).max() < 0.05


def test_the_bands_of_a_volume_are_joined_too(random, volume):
    clean = np.multiply.outer(np.linspace(0.5, 1, 6), volume[0, :10, :24, :24].numpy())
    noisy = random.normal(clean, 10)
    (joint, _), (apart, _) = (
        denoised(noisy, "CZYX", joint=x, model="fast") for x in ("auto", False)
    )
    assert gain(joint, noisy, clean) > gain(apart, noisy, clean) + 2


def test_the_sites_of_a_large_mosaic_help_each_other(random):
    rows = "GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG"
    sites = np.tile([["RGB".index(letter) for letter in row] for row in rows], (48, 48))
    clean = np.take_along_axis(data.astronaut()[:288, 100:388] / 2, sites[..., None], 2)[..., 0]
    noisy, options = random.poisson(clean), {"mosaic": "".join(rows), "model": "fast"}
    joint, apart = (denoised(noisy, "YX", joint=x, **options)[0] for x in ("auto", False))
    assert gain(joint, noisy, clean) > gain(apart, noisy, clean) + 1


@pytest.mark.slow
def test_every_executor_gives_one_result(random, tmp_path):
    clean = np.tile((scenes.spectra() + 20 * scenes.bodies(12))[:, :48], 3)
    report = three_ways(np.float32(random.poisson(clean)), "CYX", tmp_path, tolerance=0.05, tile=90)
    assert step(report, FACTOR)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"joint": "yes"}, "joint must be"),
        ({"joint": True, "sigma": np.ones((3, 40, 40)).cumsum(1)}, "cannot be denoised jointly"),
        ({"joint": True, "model": "rgb-v3"}, "the colours that rgb-v3 takes"),
    ],
)
def test_impossible_options_are_refused(random, options, cause):
    with pytest.raises(ValueError, match=cause):
        cs.denoise(random.random((3, 40, 40)), axes="CYX", **options)
