"""Noise from the differences between frames or bands."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from csaol_torch.noise.differences import Differences, tiles_of
from csaol_torch.noise.series import fit_bands, fit_frames


def differences(stack, one_scene):
    return Differences.of(tiles_of([torch.from_numpy(stack)]), one_scene=one_scene)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("frames", [2, 5, 32])
def test_grain_and_flicker_are_no_noise(random, frames):
    flicker = 1 + 0.05 * (frames > 2) * random.normal(size=(frames, 1, 1))
    clean = np.linspace(10, 200, 128) * random.gamma(8, 1 / 8, (128, 128)) * flicker
    noisy = 3 * random.poisson(clean) + random.normal(100, 4, clean.shape)
    noise, _ = fit_frames([differences(noisy, True)], None, False)
    for photons in (30, 150):
        wanted = (9 * photons + 16) ** 0.5
        assert noise.laws[0].sigma_at(100 + 3 * photons) == pytest.approx(wanted, rel=0.06)
    assert noise.white


def test_correlation_along_the_lines_is_measured(random):
    noise = ndimage.convolve1d(random.normal(size=(16, 64, 96)), [0.8, 0.6], 2)
    found, _ = fit_frames(
        [differences(50 * random.random((64, 96)) + 5 * noise, True)], None, False
    )
    assert found.correlations() == pytest.approx([0, 0.48], abs=0.05)
    assert found.deviation(torch.full((8, 8), 25.0)).mean() == pytest.approx(5, rel=0.05)


def test_what_moves_is_told_from_noise(random):
    noisy = random.normal(0, 1, (16, 64, 64))
    points = 300 * ndimage.gaussian_filter(
        1.0 * (random.random(noisy.shape) < 0.003), (0, 1.5, 1.5)
    )
    still, busy = differences(noisy, True), differences(noisy + points, True)
    _, floor = fit_frames([busy], None, False)
    assert still.bulk(floor.laws[0]) > 0.9 and busy.bulk(floor.laws[0]) < 0.6
    assert floor.laws[0].sigma_at(0) == pytest.approx(1, rel=0.15)


def test_the_bands_of_one_detector_share_a_fit(random):
    amounts = random.gamma(2, 1, (2, 96, 96))  # as fine as the pixels, and so no picture's noise
    clean = np.tensordot(random.uniform(0.2, 20, (16, 2)), amounts, 1)
    noise, sure = fit_bands(differences(random.gamma(4 * random.poisson(clean), 1.0), False), None)
    assert sure and len(set(noise.laws)) == 1 and noise.laws[0].photon == pytest.approx(5, rel=0.1)


def test_tiles_shrink_to_fit_between_holes():
    holed = torch.randn(8, 64, 64)
    holed[3, ::24] = torch.nan
    assert tiles_of([holed]).shape == (8, 4, 16, 16)
    holed[5, ::4] = torch.nan
    assert tiles_of([holed]) is None and tiles_of([torch.randn(40, 6, 6)]) is None
