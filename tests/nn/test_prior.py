import pytest
import torch
from helpers import assert_near, dense_responses, network, operator

import csaol_torch as cs
from csaol_torch.kernels import filtering

POTENTIALS = {
    "l1": torch.abs,
    "huber": lambda z: torch.where(z.abs() < 0.7, z**2 / 1.4, z.abs() - 0.35),
    "log": lambda z: torch.log(1 + z**2 / 0.49),
}


@pytest.mark.parametrize(
    "potential, patch, filters",
    [(name, (3, 3), filters) for name in POTENTIALS for filters in (None, 11)]
    + [("log", (4,), None), ("log", (2, 3, 3), (2, 4, 4))],
)
def test_value_and_gradient_follow_the_formula(potential, patch, filters, monkeypatch):
    monkeypatch.setattr(filtering, "_SLAB_VALUES", 2000)
    op, x = (
        operator(patch, filters),
        torch.randn(2, 2, *(7, 9, 5)[: len(patch)], requires_grad=True),
    )
    prior = cs.AnalysisPrior(op, potential=potential, scale=0.7)
    wanted = POTENTIALS[potential](dense_responses(op, x, zero_mean=True)).flatten(1).sum(1)
    assert_near(prior(x), wanted)
    assert_near(prior.grad(x), torch.autograd.grad(wanted.sum(), x)[0])


@pytest.mark.parametrize("potential", ["huber", "log"])
def test_smooth_prox_is_stationary(potential):
    prior, x = cs.AnalysisPrior(operator(), potential=potential), torch.randn(2, 1, 9, 8)
    gamma = torch.tensor([0.02, 0.1])
    u = prior.prox(x, gamma=gamma)
    assert_near(gamma[:, None, None, None] * prior.grad(u), x - u, 5e-3)


@torch.no_grad()
def test_l1_prox_matches_the_solution_of_the_dual_problem():
    op, x = operator(), torch.randn(1, 1, 6, 5).double()
    matrix = dense_responses(op, torch.eye(30).reshape(30, 1, 6, 5), zero_mean=True).flatten(1)
    step, y = 1 / torch.linalg.matrix_norm(matrix, 2) ** 2, x.flatten()
    dual = ahead = torch.zeros(matrix.shape[1]).double()
    for n in range(1500):
        dual, before = (ahead + step * (y - matrix @ ahead) @ matrix).clamp(-0.05, 0.05), dual
        ahead = dual + n / (n + 3) * (dual - before)
    found = cs.AnalysisPrior(op).prox(x.float(), gamma=0.05)
    assert_near(y - found.flatten(), matrix @ dual, 5e-3)


def test_prox_is_differentiable_in_the_image_and_the_filters():
    prior, x = cs.AnalysisPrior(operator(), potential="log"), torch.randn(1, 1, 6, 5)
    leaves, probe = [x.requires_grad_(), prior.op.weights[0]], torch.randn(1, 1, 6, 5)

    def value():
        return (prior.prox(x, gamma=0.05, tolerance=1e-4) * probe).sum()

    for leaf, gradient in zip(leaves, torch.autograd.grad(value(), leaves), strict=True):
        with torch.no_grad():
            leaf += (shift := 0.01 * gradient / gradient.norm())
            above = value()
            leaf -= 2 * shift
            assert_near((above - value()) / 0.02, gradient.norm(), 0.02)
            leaf += shift


def test_prox_warns_when_it_stops_short():
    with pytest.warns(cs.ConvergenceWarning, match="after 2 iterations"):
        cs.AnalysisPrior(operator()).prox(torch.randn(1, 1, 6, 5), max_iterations=2)


@pytest.mark.parametrize("patch, channels", [((3, 3), 1), ((3, 3), 3), ((3, 3, 3), 1)])
def test_network_matches_float64_and_is_equivariant(patch, channels):
    net, y = network(patch, channels=channels), torch.randn(2, 3, *(7, 9, 6)[: len(patch)])
    exact, sigma = network(patch, channels=channels).double(), torch.tensor([0.3, 1.1])
    with cs.use_backend("reference"):
        (wanted := exact(y.double(), sigma)).square().sum().backward()
    (found := net(y, sigma)).square().sum().backward()
    assert_near(found, wanted)
    slopes = [[p.grad.flatten() for p in m.parameters() if p.numel() > 1] for m in (net, exact)]
    assert_near(*map(torch.cat, slopes), 1e-4)
    assert_near(net(40 * y + 1000, 40 * sigma), 40 * found + 1000)
    assert torch.equal(net(y, 0.0), y)


def test_network_copies_its_operator_and_the_prior_shares_it():
    op = operator()
    assert cs.AnalysisPrior(op).op is op
    assert op.weights[0].data_ptr() != cs.UnrolledDenoiser(op).operators[0].weights[0].data_ptr()
    with pytest.raises(ValueError, match="separable"):
        cs.UnrolledDenoiser(operator(filters=11))


@pytest.mark.parametrize("shape", [(2, 1, 41, 13), (5, 2, 5, 6)])
def test_a_dense_bank_in_bands_equals_the_separable_one(monkeypatch, shape):
    monkeypatch.setattr("csaol_torch.kernels.filtering._BAND_VALUES", 3000)
    op, x = operator((4, 3), dtype=torch.float64), torch.randn(shape, dtype=torch.float64)
    dense = cs.AnalysisOperator.from_factors([op.matrix()], patch_shape=(4, 3))
    assert_near(*(cs.AnalysisPrior(bank, potential="log").grad(x) for bank in (dense, op)), 1e-10)


@pytest.mark.parametrize("potential", ["huber", "log"])
@pytest.mark.parametrize("patch, filters", [((3, 3), None), ((3, 3, 3), None), ((3, 3), 11)])
@pytest.mark.parametrize("each", [False, True])
def test_a_scale_is_learned_for_all_filters_or_for_each(potential, patch, filters, each):
    op = operator(patch, filters, torch.float64)
    scale = torch.nn.Parameter(0.5 + torch.rand(op.filters if each else (), dtype=torch.float64))
    prior = cs.AnalysisPrior(op, potential=potential, scale=scale)
    x = torch.randn(2, 2, *[5] * len(patch), dtype=torch.float64, requires_grad=True)
    (wanted,) = torch.autograd.grad(prior(x).sum(), x, create_graph=True)
    assert_near(found := prior.grad(x), wanted, 1e-10)
    by_scale = [torch.autograd.grad(g.square().sum(), scale)[0] for g in (found, wanted)]
    assert by_scale[1].all() and any(scale is weight for weight in prior.parameters())
    assert_near(*by_scale, 1e-10)


def test_a_scale_that_does_not_fit_is_named():
    for scale, cause in ((torch.ones(3), "each of the 16"), (-torch.ones(16), "positive")):
        with pytest.raises(ValueError, match=cause):
            cs.AnalysisPrior(operator(), scale=scale)


@pytest.mark.parametrize(
    "scale", [0.3, torch.tensor(0.3), torch.nn.Parameter(torch.rand(4, 4) + 1)]
)
def test_priors_and_layers_are_saved(tmp_path, scale):
    x, options = torch.randn(1, 1, 6, 7), {"padding_mode": "circular", "zero_mean": False}
    prior = cs.AnalysisPrior(operator(), potential="log", scale=scale, **options)
    for layer in (prior, cs.AnalysisConv(operator(), padding="valid", **options)):
        cs.save(layer, tmp_path / "layer")
        again = cs.load(tmp_path / "layer")
        assert repr(again) == repr(layer) and torch.equal(again(x), layer(x))
        assert len(list(again.parameters())) == len(list(layer.parameters()))
    assert (prior(prior.prox(x, gamma=0.01)) < prior(x)).all()
