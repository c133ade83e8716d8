import pytest
import torch

import csaol_torch as cs

SITES = [(..., slice(row, None, 2), slice(column, None, 2)) for row in (0, 1) for column in (0, 1)]


@pytest.fixture
def raw(colour):
    mosaic = colour[1].clone()
    mosaic[SITES[0]], mosaic[SITES[3]] = colour[0][SITES[0]], 0.5 * colour[2][SITES[3]]
    return mosaic


def test_a_mosaic_is_its_four_planes(raw):
    noisy = cs.add_noise(raw, 25.0)
    result = cs.denoise(noisy, mosaic="rggb")
    for site in SITES:
        assert (result[site] - cs.denoise(noisy[site])).abs().max() < 0.05


@pytest.mark.parametrize("pattern", ["GRBG", "RRGGRRGGGGBBGGBB"])
def test_cut_squares_are_denoised_too(pattern):
    edge = 2 if pattern == "GRBG" else 4
    clean = 200 * torch.rand(edge, edge).repeat(48, 52)[:93, :101]
    noisy = cs.add_noise(clean, 12.0)
    errors = cs.denoise(noisy, 12.0, mosaic=pattern) - clean
    assert max(errors.std(), errors[-1].std(), errors[:, -1].std()) < 4


def test_a_flat_keeps_the_balance_of_the_colours(raw):
    flat = torch.tensor([[500.0, 900], [900, 300]]).repeat(48, 52)
    assert torch.allclose(cs.denoise(raw, 0.0, mosaic="RGGB", flat=flat), raw, atol=0.01)


def test_its_fitted_noise_serves_again(raw):
    noisy = cs.add_noise(raw, 12.0)
    (noise,) = cs.denoise_with_report(noisy, mosaic="RGGB").noises
    assert cs.psnr(cs.denoise(noisy, noise=noise, mosaic="RGGB"), raw) > cs.psnr(noisy, raw) + 2


def test_a_colour_picture_is_no_mosaic(colour):
    with pytest.raises(ValueError, match="3 channels"):
        cs.denoise(colour, mosaic="RGGB")
