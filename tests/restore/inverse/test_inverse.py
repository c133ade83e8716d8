from types import SimpleNamespace

import pytest
import torch
from helpers import assert_near, correlated
from scipy.signal import convolve, convolve2d
from skimage.restoration import inpaint_biharmonic

import csaol_torch as cs

pytestmark = pytest.mark.filterwarnings("error::csaol_torch.ConvergenceWarning")


@pytest.fixture
def clean(photograph):
    return photograph[0, 20:84, 30:110]


@pytest.mark.parametrize("model, margin", [(None, 1), ("operator-v1", -0.5)])
def test_inpainting_keeps_what_is_known_and_fills_the_rest(clean, model, margin):
    known = torch.rand(clean.shape) < 0.5
    result = cs.inpaint(torch.where(known, clean, torch.nan), known, model=model)
    assert torch.equal(result[known], clean[known])
    assert (
        cs.psnr(result, clean)
        > cs.psnr(inpaint_biharmonic(clean.numpy(), ~known.numpy()), clean) + margin
    )
    assert_near(cs.inpaint(clean / 255 + 1, known, model=model), result / 255 + 1, 1e-3)


@pytest.mark.parametrize("model", [None, "operator-v1"])
@pytest.mark.parametrize("size", [(7, 7), (4, 6)])
def test_deblurring_a_blur_that_does_not_wrap_leaves_no_ringing(clean, model, size):
    kernel = torch.rand(size).triu() ** 2
    blurred = cs.add_noise(convolve2d(clean, kernel / kernel.sum(), "valid"), 1.0).float()
    top, left = (n - 1 - n // 2 for n in size)
    wanted = clean[top : top + blurred.shape[0], left : left + blurred.shape[1]]
    result = cs.deblur(blurred, 3 * kernel, model=model)
    assert cs.psnr(result, wanted) > cs.psnr(blurred, wanted) + 8
    for border in (lambda x: x[[0, 1, -2, -1]], lambda x: x[:, [0, 1, -2, -1]]):
        assert cs.psnr(border(result), border(wanted)) > cs.psnr(border(blurred), border(wanted))


def test_any_physics_at_any_scale_and_exact_data(clean):
    lines = (torch.rand(80) < 0.3) | (torch.fft.fftfreq(80).abs() < 0.08)

    def physics(gain):
        return SimpleNamespace(
            A=lambda x: gain * lines * torch.fft.fft2(x, norm="ortho"),
            A_adjoint=lambda y: gain * torch.fft.ifft2(lines * y, norm="ortho").real,
        )

    y = physics(1).A(clean)
    result = cs.reconstruct(y, physics(1), 0.0)
    assert_near(physics(1).A(result), y)
    assert cs.psnr(result, clean) > cs.psnr(physics(1).A_adjoint(y), clean) + 5
    assert_near(cs.reconstruct(50 * y, physics(50), 0.0), result, 1e-2)


def test_a_regular_pattern_of_gaps_is_filled_as_well_as_by_inpainting(clean):
    known = (torch.arange(64) % 2 == 0)[:, None].expand(clean.shape)
    rows = SimpleNamespace(A=lambda x: x * known, A_adjoint=lambda y: y * known)
    result = cs.reconstruct(clean * known, rows, 0.0)
    assert cs.psnr(result, clean) > cs.psnr(cs.inpaint(clean, known), clean) - 0.5


def test_too_few_iterations_warn_and_a_callback_stops(clean):
    known, seen = torch.rand(clean.shape) < 0.5, []
    with pytest.warns(cs.ConvergenceWarning, match="after 2 iterations"):
        cs.inpaint(clean, known, max_iterations=2)
    cs.inpaint(clean, known, callback=lambda n, _: seen.append(n) or n == 3)
    assert seen == [1, 2, 3]


@pytest.mark.parametrize(
    "function, argument, cause",
    [
        (cs.inpaint, torch.ones(8, 9), r"mask has shape \(8, 9\), but the image \(9, 8\)"),
        (cs.inpaint, torch.zeros(9, 8), "no known pixel"),
        (cs.deblur, torch.ones(3), "kernel has shape"),
        (cs.deblur, torch.ones(11, 3), "no larger than the image"),
        (cs.deblur, torch.tensor([[1.0, -1.0]]), "sums to zero"),
    ],
)
def test_mistakes_are_named(function, argument, cause):
    with pytest.raises(ValueError, match=cause):
        function(torch.rand(9, 8), argument)


def test_strength_smooths_and_init_is_the_start(clean):
    noisy, known = cs.add_noise(clean, 5), torch.rand(clean.shape) < 0.5
    mild, strong = (cs.deblur(noisy, torch.ones(1, 2), 5, strength=s) for s in (1, 3))
    assert strong.diff().abs().mean() < 0.9 * mild.diff().abs().mean()
    near, far = (
        cs.inpaint(clean, known, init=start, callback=lambda *_: torch.tensor(True))
        for start in (clean, 0 * clean)
    )
    assert cs.psnr(near, clean) > cs.psnr(far, clean) + 3


def test_a_volume_is_deblurred(volume):
    clean, kernel = volume[0, :12, :26, :26], torch.rand(3, 3, 3)
    blurred = cs.add_noise(convolve(clean, kernel / kernel.sum(), "valid"), 1.0).float()
    result, wanted = cs.deblur(blurred, kernel, 1.0, spatial_dims=3), clean[1:-1, 1:-1, 1:-1]
    assert cs.psnr(result, wanted) > cs.psnr(blurred, wanted) + 5


def test_the_solvers_take_a_sensors_noise(clean):
    noise, kernel, known = correlated(6.0), torch.eye(5) / 5, torch.rand(clean.shape) < 0.8
    blurred, wanted = noise.sample(convolve2d(clean, kernel, "valid")).float(), clean[2:-2, 2:-2]
    result, white = cs.deblur(blurred, kernel, noise=noise), cs.deblur(blurred, kernel, 1.0)
    assert cs.psnr(result, wanted) > cs.psnr(white, wanted) + 1
    noisy = cs.add_poisson_noise(clean, 4.0)
    filled = cs.inpaint(noisy, known, noise=(4.0, 0.0))
    assert cs.psnr(filled, clean) > cs.psnr(cs.inpaint(noisy, known), clean) + 4
