import pytest
import torch
from helpers import assert_near, correlated
from scipy.signal import convolve

import csaol_torch as cs
from csaol_torch.physics.terms import weighting

PHYSICS = {
    "mask": lambda: (cs.Masking(torch.rand(7, 10) < 0.5), (7, 10)),
    "blur": lambda: (cs.Blur(torch.rand(3, 4).double(), (7, 10)), (9, 13)),
    "blur in 3-D": lambda: (cs.Blur(torch.rand(2, 3, 3).double(), (4, 5, 6)), (5, 7, 8)),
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


def test_a_blur_is_a_true_convolution():
    kernel, x = torch.rand(3, 4).double(), torch.rand(9, 13).double()
    assert_near(cs.Blur(kernel, (7, 10)).A(x), convolve(x, kernel / kernel.sum(), "valid"), 1e-10)


def test_the_weights_of_correlated_noise_are_symmetric_and_whiten_it():
    noise, (a, b) = correlated(3.0), torch.randn(2, 1, 1, 90, 101)
    weigh, sigma = weighting([noise], sample := noise.sample(0 * a))
    assert_near((weigh(a) * b).sum(), (a * weigh(b)).sum(), 1e-4)
    beside = (weigh(sample)[..., 1:] * sample[..., :-1]).mean() / sample.var()
    assert sigma == pytest.approx(3, rel=0.02) and abs(beside) < 0.15
