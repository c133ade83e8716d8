"""The ridge prior behind each task."""

from types import SimpleNamespace

import deepinv
import pytest
import torch
from helpers import assert_near

import csaol_torch as cs

RIDGE = "ridge-v1"


@pytest.fixture
def clean(photograph):
    return photograph[None, :, 30:78, 40:88]


def test_it_denoises_pictures_colours_and_slices_and_in_tiles(photograph, colour, volume):
    for clean, options in (colour[:, :40, :40], {}), (volume[0, :2], {"axes": "ZYX"}):
        noisy = cs.add_noise(clean, 20)
        assert cs.psnr(cs.denoise(noisy, 20, RIDGE, **options), clean) > cs.psnr(noisy, clean) + 5
    noisy = cs.add_noise(photograph[:, :30], 20)
    whole = cs.denoise(noisy, 20, RIDGE)
    assert (cs.denoise(noisy, 20, RIDGE, tile=72) - whole).abs().max() < 0.5
    assert_near(whole.mean(), noisy.mean())


def test_it_fits_a_sensors_noise(photograph):
    noisy = cs.add_poisson_noise(photograph, 3.0)
    assert cs.psnr(cs.denoise(noisy, model=RIDGE), photograph) > cs.psnr(noisy, photograph) + 5


def test_it_deblurs_inpaints_and_upscales_better_than_the_l1_prior(clean):
    blur, known = cs.Blur(kernel := torch.ones(5, 5) / 25, (44, 44)), torch.rand(48, 48) < 0.4
    blurred, small = cs.add_noise(blur(clean), 3), cs.add_noise(cs.Downsampling(2)(clean), 3)
    tasks = [
        (lambda model: cs.deblur(blurred, kernel, 3, model), clean[..., 2:-2, 2:-2]),
        (lambda model: cs.inpaint(clean * known, known, 0, model), clean),
        (lambda model: cs.upscale(small, 2, sigma=3, model=model), clean),
    ]
    for task, wanted in tasks:
        assert cs.psnr(task(RIDGE), wanted) > cs.psnr(task("operator-v1"), wanted)


def test_counts_are_deconvolved_with_their_flux(clean):
    blurred = cs.Blur(kernel := torch.ones(5, 5) / 25, (44, 44))(clean / 8)
    found, wanted = cs.deblur(torch.poisson(blurred), kernel, model=RIDGE, noise=(1, 0)), clean / 8
    assert found.min() >= 0 and abs(found.mean() / blurred.mean() - 1) < 0.02
    wanted = wanted[..., 2:-2, 2:-2]
    assert (found - wanted).norm() < 1.1 * (blurred - wanted).norm()


def test_more_iterations_change_nothing(clean):
    lines = torch.arange(48)
    mri = cs.CartesianMRI(((lines - 24).abs() < 4) | (lines % 5 == 0), real=True)
    counts, more = [], []
    y = mri(cs.add_noise(clean, 2))
    usual = cs.reconstruct(y, mri, 2, RIDGE, callback=lambda n, _: counts.append(n))
    long = cs.reconstruct(y, mri, 2, RIDGE, tolerance=1e-5, callback=lambda n, _: more.append(n))
    assert len(more) > len(counts) + 20
    assert abs(cs.psnr(usual, clean) - cs.psnr(long, clean)) < 0.05


def test_a_physics_that_is_not_linear_is_refused(clean):
    bent = SimpleNamespace(A=lambda x: x + x.square() / 100, A_adjoint=torch.clone)
    with pytest.raises(ValueError, match="linear"):
        cs.reconstruct(bent.A(clean), bent, 1.0)


def test_a_deepinv_physics_states_its_own_noise(clean):
    physics = deepinv.physics.Denoising(deepinv.physics.GaussianNoise(0.05))
    y = physics(clean / 255)
    assert_near(cs.reconstruct(y, physics, model=RIDGE), cs.reconstruct(y, physics, 0.05, RIDGE))
