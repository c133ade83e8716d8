import numpy as np
import pytest
import torch
from helpers import assert_near

import csaol_torch as cs
from csaol_torch.physics import psf
from csaol_torch.physics.optics import optical_psf


def gaussian(width, *shape):
    places = np.ix_(*(np.arange(size) - size // 2 for size in shape))
    kernel = torch.tensor(np.exp(-sum(x**2 for x in places) / (2 * width**2))).float()
    return kernel / kernel.sum()


def shake(seed):
    """A smooth random path around its own middle, as measured camera shakes are."""
    path = np.random.default_rng(seed).normal(size=(300, 2)).cumsum(0).cumsum(0)
    path -= path.mean(0)
    counts = np.histogram2d(*(path * 8 / abs(path).max()).T, 19, [(-9.5, 9.5)] * 2)[0]
    return torch.tensor(counts).float()


@pytest.mark.parametrize(
    "kernel",
    [gaussian(2, 11, 11), gaussian(2.5, 12, 11), gaussian(2, 4, 9, 10), gaussian(1.5, 9),
     optical_psf(0.8, 520, (0.3, 0.1, 0.1), (12, 33, 32))],
)  # fmt: skip
def test_a_kernel_centred_at_its_corner_is_recentred(kernel):
    for axes in (None, tuple(range(kernel.ndim))[-2:]):
        with pytest.warns(UserWarning, match="recentred"):
            assert torch.equal(psf.cleaned(torch.fft.ifftshift(kernel, axes)), kernel)


def test_other_blurs_are_neither_moved_nor_warned_of(recwarn):
    radii = torch.hypot(*torch.meshgrid(*[torch.arange(-7.0, 8)] * 2, indexing="ij"))
    ring, vibration = ((radii - 7).abs() < 0.8).float(), torch.tensor([[4, 2, 1.5, 1, 1.5, 2, 4]])
    ghost = torch.diag(torch.tensor([1.0, 0, 0, 0, 0, 0, 1]))
    for kernel in (ring, vibration, ghost, torch.eye(9), torch.ones(6, 6), *map(shake, range(20))):
        psf.warn_if_off_centre(kept := psf.cleaned(kernel))
        assert torch.equal(psf.stacked([kept, kernel])[0], kernel)
    assert not recwarn


@pytest.mark.parametrize(
    "kernel, shifts",
    [
        (gaussian(2, 31, 31), (5, 0)),
        (gaussian(4, 41, 41), (-2, 3)),
        (optical_psf(0.8, 520, (0.3, 0.1, 0.1), (21, 33, 33)), (3, 0, 0)),
    ],
)
def test_a_kernel_some_pixels_off_is_warned_of(kernel, shifts):
    moved = kernel.roll(shifts, tuple(range(kernel.ndim)))
    with pytest.warns(UserWarning, match="off its centre"):
        options = {"spatial_dims": kernel.ndim, "callback": lambda *_: True}
        cs.deblur(torch.rand(kernel.shape), moved, 0.1, lambda x, _: x, **options)


@pytest.mark.parametrize("factor, size", [(2, 33), (2, 32), (1.3, 25), (0.5, 9)])
def test_resampling_gives_the_kernel_of_the_other_pixels(factor, size):
    result = psf.resampled(gaussian(2 * factor, size, size), [factor] * 2)
    assert_near(result, gaussian(2, *result.shape), 0.04)


def test_an_even_kernel_centred_between_its_pixels_stays_symmetric():
    result = psf.resampled(gaussian(4, 33, 33).unfold(0, 2, 1).mean(2), [2, 2])
    assert_near(result, result.flip(0))


def test_each_channel_may_have_a_kernel_of_its_own():
    kernels, scene = [gaussian(1, 4, 5), torch.rand(7, 6)], torch.rand(1, 2, 16, 15)
    both = cs.Blur(psf.stacked(kernels), (10, 10), per_channel=True)
    for channel, kernel in enumerate(kernels):
        alone = cs.Blur(kernel, (10, 10))
        pairs = zip(both.margins, alone.margins, strict=True)
        seen = [slice(a - b, a + 10 + after) for (a, _), (b, after) in pairs]
        assert_near(both.A(scene)[0, channel], alone.A(scene[0, channel][tuple(seen)]))


@pytest.mark.parametrize("spacing", [(0.2, 0.08, 0.08), (0.5, 0.022, 0.022), (2, 0.3, 0.3)])
def test_no_crop_of_an_exact_psf_has_an_offset(spacing, recwarn):
    whole, rng = optical_psf(1.4, 520, spacing, (33, 49, 49)), np.random.default_rng(0)
    for halves in [(16, 24, 24), (10, 15, 15), *rng.integers(0, [17, 25, 25], (60, 3))]:
        cuts = [slice(n // 2 - h, n // 2 + h + 1) for n, h in zip(whole.shape, halves, strict=True)]
        for crop in (whole[tuple(cuts)], whole[16][tuple(cuts[1:])]):
            assert psf.cleaned(crop).sum() > 0.999 * crop.sum()
    assert not recwarn


@pytest.mark.parametrize("shape", [(21, 31, 31), (41, 49, 49), (33, 33)])
@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("padding", [0, 3])
def test_a_measured_psf_loses_its_offset_once_and_keeps_its_haze(shape, noise, padding, recwarn):
    exact = optical_psf(1.4, 520, (0.2, 0.08, 0.08)[-len(shape) :], shape)
    exact *= 2000 / exact.max()
    measured = exact + torch.tensor(np.random.default_rng(0).normal(100, noise, shape)).float()
    with pytest.warns(UserWarning, match="an offset of (100|99)"):
        kernel = psf.cleaned(torch.nn.functional.pad(measured, [padding] * 4))
    assert torch.equal(psf.cleaned(kernel), kernel) and not recwarn
    kernel, exact = psf.stacked([kernel, exact]).numpy()
    assert kernel.min() >= 0 and kernel.sum() == pytest.approx(exact.sum(), rel=0.06)
    if len(shape) == 3:
        assert kernel[:3].sum() == pytest.approx(exact[:3].sum(), rel=0.1)
