"""Every public differentiable call against central differences, in each of its inputs."""

import functools
from types import SimpleNamespace

import pytest
import torch
from helpers import correlated, network, operator, small_ridge_prior

import csaol_torch as cs

EDGE, STEP, TOLERANCE = 16, 1e-5, 0.02


def check(call, model, **inputs):
    """Along a random direction in each input, and one in all of the model's weights."""
    inputs = {name: value.clone().requires_grad_() for name, value in inputs.items()}
    groups = {name: [value] for name, value in inputs.items()} | {"weights": [*model.parameters()]}
    result = call(**inputs)
    probe = torch.randn_like(result)
    (result * probe).real.sum().backward()
    for name, tensors in groups.items():
        directions = [torch.randn_like(tensor) for tensor in tensors]
        pairs = [*zip(tensors, directions, strict=True)]
        found = sum((t.grad.conj() * d).real.sum() for t, d in pairs if t.grad is not None)
        values = []
        for step in (STEP, -2 * STEP, STEP):
            for tensor, direction in pairs:
                tensor.data += step * direction
            if len(values) < 2:
                values.append((call(**inputs).detach() * probe).real.sum())
        wanted = (values[0] - values[1]) / (2 * STEP)
        assert abs(found - wanted) < TOLERANCE * abs(wanted), (name, found, wanted)


def number(value):
    return torch.tensor(value, dtype=torch.float64)


@pytest.fixture
def clean(photograph):
    return photograph[None, :, 40 : 40 + EDGE, 50 : 50 + EDGE].double() / 255


@pytest.fixture(params=[torch.float64, torch.complex128], ids=["real", "complex"])
def noisy(request, clean):
    return clean + 0.1 * torch.randn(clean.shape, dtype=request.param)


def huber_prior():
    scale = torch.nn.Parameter(number(0.1))
    return cs.AnalysisPrior(operator(dtype=torch.float64), potential="huber", scale=scale)


def test_the_layers(clean):
    op = operator(dtype=torch.float64)
    conv = cs.AnalysisConv(op, padding="causal", zero_mean=True)
    check(lambda x: conv.adjoint(conv(x).tanh()), op, x=clean)
    op.zero_grad()
    check(lambda patches: cs.CosparseLoss()(op, patches), op, patches=torch.randn(9, 3, 3).double())


@pytest.mark.parametrize("method", ["value", "grad"])
def test_the_priors(noisy, method):
    check(getattr(prior := huber_prior(), method), prior, x=noisy)
    check(getattr(prior := small_ridge_prior(), method), prior, x=noisy, sigma=number(0.1))


@pytest.mark.parametrize("make", [huber_prior, small_ridge_prior])
def test_the_proximal_maps(noisy, make):
    def call(x, gamma, weight, sigma=None):
        return prior.prox(x, sigma, gamma=gamma, weight=weight, tolerance=1e-9)

    prior, weight = make(), 1 + torch.rand(EDGE, EDGE).double()
    levels = {"gamma": number(0.8), "sigma": number(0.1)}
    levels = levels if make is small_ridge_prior else {"gamma": number(0.02)}
    check(call, prior, x=noisy, weight=weight, **levels)


@pytest.mark.parametrize(
    "make",
    [
        lambda: network(dtype=torch.float64),
        lambda: cs.AdaptiveDenoiser(operator(), stages=2, pooling=(2, 1)).double(),
        lambda: cs.FeatureDenoiser(stages=2, filters=8).double(),
    ],
    ids=["unrolled", "adaptive", "features"],
)
def test_the_networks(noisy, make):
    check(net := make(), net, noisy=noisy, sigma=number(0.1))


def test_a_network_on_a_swamped_image(clean):
    net, slope = cs.load("grey-fast-v4").double(), torch.linspace(0, 0.7, EDGE)
    check(net, net, noisy=slope + torch.randn_like(clean), sigma=number(1.0))


def blur(width):
    profile = torch.exp(-(torch.arange(-2, 3) ** 2) / (2 * width**2))
    return cs.Blur(torch.outer(profile, profile), (EDGE - 4, EDGE - 4))


def soft_mri(width):
    distances = (torch.arange(EDGE) - EDGE // 2).abs()
    return cs.CartesianMRI(torch.sigmoid(3 * width - distances))


def any_object(width):
    gains = torch.sigmoid(width * torch.linspace(-2, 2, EDGE))
    return SimpleNamespace(A=gains.mul, A_adjoint=gains.mul)


def plug_and_play():
    net = network(dtype=torch.float64)
    return net, functools.partial(cs.reconstruct, model=net, differentiable=True, max_iterations=3)


def ridge():
    prior = small_ridge_prior()
    return prior, functools.partial(
        cs.reconstruct, model=prior, differentiable=True, tolerance=1e-7
    )


def reconstructor():
    return 2 * [cs.UnrolledReconstructor(network(), 2).double()]


@pytest.mark.parametrize("physics_of", [blur, soft_mri, any_object])
@pytest.mark.parametrize("make", [reconstructor, plug_and_play, ridge])
def test_the_reconstructions(clean, make, physics_of):
    (model, solve), y = make(), physics_of(number(1.0)).A(clean)
    given = {"y": y + 0.03 * torch.randn_like(y), "width": number(1.2), "sigma": number(0.03)}
    check(lambda y, width, sigma: solve(y, physics_of(width), sigma), model, **given)


def test_a_reconstruction_under_a_noise_model(clean):
    def call(y, width):
        return solve(y, blur(width), noise=correlated(0.03))

    (model, solve), y = plug_and_play(), blur(number(1.0)).A(clean)
    check(call, model, y=y + 0.03 * torch.randn_like(y), width=number(1.2))


@pytest.mark.parametrize("make", [network, lambda: small_ridge_prior().float()])
def test_a_model_of_another_type_gets_its_gradient(clean, make):
    def gradients(model):
        y = cs.Downsampling(2).A(clean)
        found = cs.reconstruct(y, cs.Downsampling(2), 0.02, model, differentiable=True)
        return torch.autograd.grad((found - clean).square().sum(), [*model.parameters()][0])[0]

    single, double = gradients(make()), gradients(make().double())
    assert single.dtype == torch.float32 and (single - double).norm() < 1e-3 * double.norm()
