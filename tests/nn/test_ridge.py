"""The ridge prior's bounds, its value and its proximal map."""

import deepinv
import pytest
import torch
from deepinv import optim
from helpers import assert_near, same_weights, small_ridge_prior

import csaol_torch as cs


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("contrast", [0, 0.3, 3])
def test_the_bounds_hold_whatever_the_weights(seed, contrast):
    prior, x = small_ridge_prior(seed, spread=1), contrast * torch.randn(1, 1, 9, 10).double()
    with torch.no_grad():
        hessian = prior.hessian_product(
            x.expand(90, -1, -1, -1), torch.eye(90).view(90, 1, 9, 10), 1
        )
        assert prior(x, 1) >= 0
    assert_near(hessian.flatten(1), hessian.flatten(1).T, 1e-9)
    least, most = torch.linalg.eigvalsh(hessian.flatten(1)).aminmax()
    assert least >= -prior.weak_convexity and most <= prior.lipschitz
    assert contrast or most > prior.lipschitz / 2


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_the_gradient_and_the_hessian_are_those_of_the_value(dtype):
    prior, sigma = small_ridge_prior(), torch.tensor([0.3, 1.0])
    x, v = torch.randn(2, 2, 1, 12, 11, dtype=dtype)
    along = (prior.grad(x, sigma).conj() * v).real.flatten(1).sum(1)
    assert_near((prior(x + 1e-6 * v, sigma) - prior(x - 1e-6 * v, sigma)) / 2e-6, along)
    change = (prior.grad(x + 1e-7 * v, sigma) - prior.grad(x - 1e-7 * v, sigma)) / 2e-7
    assert_near(prior.hessian_product(x, v, sigma), change)


def test_prox_has_one_minimiser_and_takes_a_weight_for_each_pixel():
    prior, y = small_ridge_prior(), torch.randn(1, 1, 14, 15).double()
    weight = 1 + 3 * torch.rand(14, 15).double()
    with torch.no_grad():
        starts = y, 5 * torch.randn_like(y)
        first, second = (prior.prox(y, 1, weight=weight, tolerance=1e-6, init=x) for x in starts)
        assert_near(first, second, 1e-4)
        assert_near(prior.grad(first, 1), weight * (y - first), 1e-4)


def test_what_prox_keeps_for_its_derivative_does_not_grow_with_the_iterations():
    def kept(tolerance):
        sizes, counted = [], []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            prior.prox(y, 1, tolerance=tolerance, callback=lambda n, _: counted.append(n))
        return sum(sizes), len(counted)

    prior, y = small_ridge_prior(), torch.randn(1, 1, 14, 15).double()
    (few_values, few), (many_values, many) = kept(0.1), kept(1e-6)
    assert many > 2 * few and many_values == few_values > 0


def test_it_is_saved_whole(tmp_path):
    cs.save(prior := small_ridge_prior(), tmp_path / "prior")
    loaded = cs.load(tmp_path / "prior")
    assert type(loaded) is cs.RidgePrior and same_weights(loaded, prior)
    assert loaded.arguments() == prior.arguments()


def test_filters_without_a_centre_are_refused():
    with pytest.raises(ValueError, match="odd length"):
        cs.RidgePrior(cs.AnalysisOperator((4, 3)))


@pytest.fixture
def problem(photograph):
    clean = photograph[None, :, 30:62, 40:72] / 255
    return clean, cs.add_noise(clean, 0.1), deepinv.physics.Denoising()


@pytest.mark.parametrize(
    "name, step, count", [("GD", 1 / 51, 220), ("FISTA", 1, 2), ("ADMM", 1, 8), ("PGD", 0.5, 8)]
)
@torch.no_grad()
def test_deepinvs_solvers_find_the_proximal_point(problem, name, step, count):
    (_, noisy, physics), prior = problem, cs.load("ridge-v1")
    solver = getattr(optim, name)(
        data_fidelity=optim.L2(), prior=prior, g_param=0.1, stepsize=step, max_iter=count
    )
    wanted = prior.prox(noisy, 0.1)
    assert (solver(noisy, physics) - wanted).norm() < 0.1 * (noisy - wanted).norm()


@torch.no_grad()
def test_deepinvs_langevin_sampler_takes_it(problem):
    (clean, noisy, physics), prior = problem, cs.load("ridge-v1")
    sampler = deepinv.sampling.sampling_builder(
        "ULA", optim.L2(sigma=0.1), prior, max_iter=400, thinning=2,
        params_algo={"step_size": 0.01 / 51, "alpha": 100.0, "sigma": 0.1},
    )  # fmt: skip
    mean, variance = sampler.sample(noisy, physics)
    assert cs.psnr(mean, clean, peak=1) > cs.psnr(noisy, clean, peak=1) + 1.5
    assert 0.01 < variance.mean().sqrt() < 0.1
