import pytest
import torch
from helpers import assert_near, correlated
from scipy.signal import convolve

import csaol_torch as cs
from csaol_torch.physics.bounded import NonNegative, PoissonGaussian
from csaol_torch.physics.likelihood import Measurements, weighting

PHYSICS = {
    "mask": lambda: (cs.Masking(torch.rand(7, 10) < 0.5), (7, 10)),
    "blur": lambda: (cs.Blur(torch.rand(3, 4).double(), (7, 10)), (9, 13)),
    "blur in 3-D": lambda: (cs.Blur(torch.rand(2, 3, 3).double(), (4, 5, 6)), (5, 7, 8)),
    "downsampling": lambda: (cs.Downsampling((2, 3)), (6, 9)),
    "downsampling in 3-D": lambda: (cs.Downsampling(2, spatial_dims=3), (2, 6, 4)),
}


@pytest.mark.parametrize("name", PHYSICS)
def test_the_adjoint_is_exact_and_the_proximal_step_is_stationary(name):
    physics, shape = PHYSICS[name]()
    x, z = torch.randn(2, 2, 1, *shape, dtype=torch.float64)
    y, rho = torch.randn_like(physics.A(x)), torch.full((2, 1, *[1] * len(shape)), 0.5)
    assert_near((physics.A(x) * y).sum(), (x * physics.A_adjoint(y)).sum(), 1e-10)

    def slope(u):
        return (physics.A_adjoint(physics.A(u) - y) + rho * (u - z)).norm()

    assert slope(physics.data_term(y).prox(z, rho)) < 0.03 * slope(z)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("coils", [0, 3])
def test_the_adjoint_of_mri_is_exact(real, centered, coils):
    maps = torch.randn(coils, 7, 9, dtype=torch.complex128) if coils else None
    mri = cs.CartesianMRI(torch.rand(9) < 0.5, coils=maps, centered=centered, real=real)
    x = torch.randn(2, 7, 9, dtype=torch.float64 if real else torch.complex128)
    y = torch.randn_like(mri.A(x))
    assert_near((mri.A(x).conj() * y).sum().real, (x.conj() * mri.A_adjoint(y)).sum().real, 1e-10)


def test_the_proximal_steps_for_light_are_stationary_within_their_bounds():
    blur, rho = cs.Blur(torch.rand(3, 3).double(), (7, 10)), torch.full((1, 1, 1, 1), 0.5)
    z = 9 * torch.randn(1, 1, 9, 12, dtype=torch.float64)
    y = 2 * torch.poisson(blur.A(z.clamp(min=0)) / 2)
    counts = PoissonGaussian(
        blur.A, blur.A_adjoint, Measurements(y), *y.new_tensor([2.0, 3.0]), iterations=500
    )
    for term, pull in (
        (counts, lambda mean: (y + 1.5).mean() * (mean - y) / (mean + 1.5)),
        (NonNegative(blur.data_term(y), iterations=500), lambda mean: mean - y),
    ):
        x = term.prox(z, rho)
        slope = blur.A_adjoint(pull(blur.A(x))) + rho * (x - z)
        assert (x == 0).any()
        assert_near((x - slope).clamp(min=0), x, 1e-5)


def test_a_blur_is_a_true_convolution():
    kernel, x = torch.rand(3, 4).double(), torch.rand(9, 13).double()
    assert_near(cs.Blur(kernel, (7, 10)).A(x), convolve(x, kernel / kernel.sum(), "valid"), 1e-10)


def test_the_weights_of_correlated_noise_are_symmetric_and_whiten_it():
    noise, (a, b) = correlated(3.0), torch.randn(2, 1, 1, 90, 101)
    weigh, sigma = weighting([noise], sample := noise.sample(0 * a))
    assert_near((weigh(a) * b).sum(), (a * weigh(b)).sum(), 1e-4)
    beside = (weigh(sample)[..., 1:] * sample[..., :-1]).mean() / sample.var()
    assert sigma == pytest.approx(3, rel=0.02) and abs(beside) < 0.15


def test_a_physics_is_a_module_with_what_is_learnable_as_its_parameters():
    mask, coils = torch.nn.Parameter(torch.rand(6)), torch.randn(2, 5, 6, dtype=torch.complex64)
    mri, x = cs.CartesianMRI(mask, coils=coils).to(torch.float64), torch.randn(5, 6).double()
    assert [*mri.parameters()] == [mask] and mri.coils.dtype == torch.complex128
    assert_near(mri(x), cs.CartesianMRI(torch.ones(6), coils=coils).A(x) * mask)
    assert_near(mri.normal(x), mri.A_adjoint(mri.A(x)))
    assert mri.to("meta").coils.is_meta


def test_a_learnable_kernel_is_read_at_each_call():
    kernel, x = torch.nn.Parameter(torch.rand(3, 3)), torch.rand(1, 1, 8, 9)
    blur = cs.Blur(kernel, (6, 7))
    for _ in range(2):
        blur(x).square().sum().backward()
        torch.optim.SGD(blur.parameters(), 0.01).step()
    assert kernel.grad.any()
    assert_near(blur(x), cs.Blur(kernel.detach().clone(), (6, 7))(x))
