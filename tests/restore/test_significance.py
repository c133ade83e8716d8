"""The test of a residual."""

import fidelity_scenes as scenes
import numpy as np
import pytest
import torch
from scipy import ndimage

import csaol_torch as cs
from csaol_torch.core.cells import Cells
from csaol_torch.core.cosines import spectrum_of
from csaol_torch.restore.significance import Significance

WHITE = cs.NoiseModel.of("gaussian", sigma=1.0)


def found_in(residual, noise=WHITE, variance=1.0, photon=0.0):
    test = Significance.under(noise, 2, photon)
    found = test.of_means(residual, torch.full_like(residual, variance), (0, 0))
    return torch.zeros_like(residual) if found is None else found


def test_next_to_nothing_is_found_in_noise():
    smeared = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 1)
    smeared = torch.from_numpy(smeared / smeared.std()).float()
    spectrum = spectrum_of(smeared.double(), 2)[None]
    counts = torch.poisson(torch.full((256, 256), 0.05)) - 0.05
    assert found_in(torch.randn(256, 256)).square().mean() < 1e-4
    assert found_in(smeared, cs.NoiseModel(WHITE.laws, spectrum)).square().mean() < 1e-3
    assert found_in(counts, variance=0.05, photon=1.0).square().mean() < 0.05 / 200


@pytest.mark.parametrize("width, height", [(1.3, 4), (3, -1.8), (5, 1.2)])
def test_a_blob_of_any_width_is_found_with_its_height(width, height):
    blobs = torch.from_numpy(scenes.blobs([(32, 32), (32, 96), (96, 33), (97, 97)], 128, width))
    blobs = height * blobs.sum(0).float()
    found = found_in(blobs + torch.randn(128, 128))
    assert 0.75 < (found * blobs).sum() / blobs.square().sum() < 1.15


@pytest.mark.parametrize(
    "origin, sizes", [((0, 0), (16, 32)), ((5, 13), (21, 3)), ((7, 1), (1, 50))]
)
def test_gathering_is_the_adjoint_of_spreading(origin, sizes):
    cells, pixels = Cells((8, 4), origin, sizes), torch.randn(2, *sizes).double()
    values = torch.randn_like(cells.sums(pixels))
    assert (cells.spread(values) * pixels).sum() == pytest.approx(
        float((values * cells.gathered(pixels)).sum())
    )


def test_small_sources_of_few_photons_keep_their_flux():
    clean, inside = scenes.discs()
    noisy = np.random.default_rng(0).poisson(clean).astype(np.float32)
    result = cs.denoise(noisy).numpy()
    assert result[inside].mean() > 0.85 * noisy[inside].mean() and result.min() >= 0
