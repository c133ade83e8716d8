import warnings
from types import SimpleNamespace

import pytest
import torch
from helpers import assert_near, network, operator, python, same_weights

import csaol_torch as cs
from csaol_torch.models import reconstructor
from csaol_torch.physics.normal import Normal

COLUMNS = (torch.arange(48) % 3 == 0) | ((torch.arange(48) - 24).abs() < 4)


@pytest.fixture(scope="module")
def net():
    return cs.UnrolledReconstructor("fast")


@pytest.fixture(scope="module")
def clean(scene):
    return scene[None, :, 40:88, 90:138]


def measured(physics, clean, sigma):
    y = physics.A(clean)
    return y + sigma * torch.randn_like(y) * (2**0.5 if y.is_complex() else 1)


def scaled(physics, forth, back):
    return SimpleNamespace(
        A=lambda x: forth * physics.A(x), A_adjoint=lambda y: back * physics.A_adjoint(y)
    )


def two_coils():
    ramp = torch.linspace(0.2, 1.4, 48).expand(48, 48)
    return torch.stack([ramp.cos() * (2j * ramp.T).exp(), ramp.sin() + 0j])


@pytest.mark.parametrize(
    "physics",
    [
        cs.Downsampling(2),
        cs.CartesianMRI(COLUMNS, real=True),
        cs.CartesianMRI(COLUMNS, coils=two_coils()),
        cs.Masking(torch.rand(48, 48, generator=torch.Generator().manual_seed(0)) < 0.4),
    ],
    ids=["downsampling", "real", "coils", "mask"],
)
@torch.no_grad()
def test_it_is_useful_untrained(net, clean, physics):
    y = measured(physics, clean, 4.0)
    linear = reconstructor.start_for(Normal(physics, y, 2))
    found = net(y, physics, 4.0)
    assert found.dtype == physics.A_adjoint(y).dtype
    assert cs.psnr(found.real, clean) > cs.psnr(linear.real, clean) + 0.7
    flux = [physics.A_adjoint(each).real.sum() for each in (physics.A(found), y)]
    assert_near(*flux, 0.005)


@torch.no_grad()
def test_neither_units_nor_the_scale_of_the_physics_nor_the_batch_matter(net, clean):
    physics = cs.Downsampling(2)
    y = measured(physics, torch.cat([clean, clean.mT / 10]), 2.0)
    wanted = net(y, physics, 2.0)
    assert_near(net(y / 1000, physics, 0.002) * 1000, wanted, 1e-3)
    assert_near(net(y + 500, physics, 2.0) - 500, wanted, 1e-3)
    assert_near(net(y * 40, scaled(physics, 40, 40), 80.0), wanted, 1e-3)
    assert_near(net(y[1, 0], physics, 2.0), wanted[1, 0], 1e-3)


@pytest.mark.parametrize("value", [0.0, 7.0])
@torch.no_grad()
def test_a_flat_picture_without_noise_stays_flat(net, value):
    found = net(torch.full((12, 12), value), cs.Downsampling(2), 0.0)
    assert (found - value).abs().max() < 1e-3


@pytest.mark.parametrize("dims", [2, 3])
@torch.no_grad()
def test_volumes_are_taken_whole_or_slice_by_slice(volume, dims):
    denoiser = "fast" if dims == 2 else cs.AnalysisPrior(operator((3, 3, 3)), potential="huber")
    net, clean = cs.UnrolledReconstructor(denoiser, 3), volume[None, :, :8]
    y = measured(physics := cs.Downsampling((1, 1, 1)), clean, 20.0)
    assert cs.psnr(net(y, physics, 20.0, spatial_dims=3), clean) > cs.psnr(y, clean) + 1


def test_the_data_step_is_near_the_exact_solution_and_so_is_its_gradient():
    matrix, z = torch.randn(20, 36).double(), torch.randn(1, 1, 6, 6).double().requires_grad_()
    physics = SimpleNamespace(
        A=lambda x: x.flatten(1) @ matrix.T, A_adjoint=lambda y: (y @ matrix).view(-1, 1, 6, 6)
    )
    normal = Normal(physics, torch.randn(1, 20).double(), 2)
    rho = torch.full((1, 1, 1, 1), 0.5).double().requires_grad_()
    system = matrix.T @ matrix / normal.gain.item() + rho[0, 0] * torch.eye(36)
    exact = torch.linalg.solve(system, (normal.right + rho * z).flatten()).view_as(z)
    found, incoming = normal.solver(30)(z, rho), torch.randn_like(z)
    assert_near(found, exact, 0.05)
    gradients = [torch.autograd.grad(x, (z, rho), incoming) for x in (found, exact)]
    for pair in zip(*gradients, strict=True):
        assert_near(*pair, 0.1)


def test_running_the_denoiser_again_backward_changes_no_gradient(clean, monkeypatch):
    net, physics = cs.UnrolledReconstructor(network(), 2), cs.Downsampling(2)
    y = measured(physics, clean, 4.0)

    def gradient():
        found = torch.autograd.grad(net(y, physics, 4.0).square().mean(), list(net.parameters()))
        return torch.cat([each.flatten() for each in found])

    kept = gradient()
    monkeypatch.setattr(reconstructor, "_MOST_KEPT_VALUES", 0)
    assert_near(gradient(), kept)


@pytest.mark.parametrize("denoiser", ["fast", cs.AnalysisPrior(operator(), potential="log")])
@torch.no_grad()
def test_it_is_saved_and_used_like_any_model(tmp_path, clean, denoiser):
    net, physics = cs.UnrolledReconstructor(denoiser, 2), cs.Downsampling(2)
    net.log_shares += 0.1
    cs.save(net, path := tmp_path / "net.safetensors")
    y = measured(physics, clean, 4.0)
    assert same_weights(cs.load(path), net)
    assert torch.equal(cs.reconstruct(y, physics, 4.0, model=path), net(y, physics, 4.0))
    with pytest.raises(ValueError, match="needs a physics"):
        cs.denoise(y, 4.0, model=path)


def test_deblur_and_inpaint_take_it(net, clean):
    kernel = torch.ones(3, 3) / 9
    blurred = cs.add_noise(torch.nn.functional.conv2d(clean, kernel[None, None]), 2.0, seed=0)
    inside = clean[..., 1:-1, 1:-1]
    assert cs.psnr(cs.deblur(blurred, kernel, 2.0, net), inside) > cs.psnr(blurred, inside) + 3
    known = torch.rand(48, 48) < 0.5
    filled = cs.inpaint(clean * known, known, model=net)
    assert torch.equal(filled[..., known], clean[..., known]) and cs.psnr(filled, clean) > 27


def test_a_deepinv_physics_brings_its_own_sigma(net, clean):
    deepinv = pytest.importorskip("deepinv")
    physics = deepinv.physics.Denoising(deepinv.physics.GaussianNoise(20.0))
    with torch.no_grad():
        y = physics(clean)
        assert torch.equal(net(y, physics), net(y, physics, 20.0))


def test_a_slightly_wrong_adjoint_gets_a_warning_and_a_right_one_none(net):
    with pytest.warns(UserWarning, match="not the transpose"):
        net(torch.rand(8, 8), scaled(cs.Downsampling(2), 1, 1.1), 0.1)
    with warnings.catch_warnings(action="error"):
        net(torch.rand(8, 8), cs.Downsampling(2), 0.1)


@pytest.mark.parametrize(
    ("physics", "sigma", "cause"),
    [
        (scaled(cs.Downsampling(2), 1, 4), 0.1, "not the transpose"),
        (scaled(cs.Downsampling(2), 0, 0), 0.1, "gives zero"),
        (cs.CartesianMRI(COLUMNS), 0.1, "mask has shape"),
        (SimpleNamespace(A=torch.clone, A_adjoint=lambda y: y @ torch.eye(5)), 0.1, "do not fit"),
        (SimpleNamespace(A=torch.clone), 0.1, "lacks A_adjoint"),
        (cs.Downsampling(2), None, "give sigma"),
        (cs.Downsampling(2), -1.0, "sigma"),
    ],
)
def test_mistakes_are_named(net, physics, sigma, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        net(torch.rand(1, 1, 8, 8), physics, sigma)


def test_measurements_that_are_not_finite_are_refused(net):
    with pytest.raises(ValueError, match="NaN"):
        net(torch.full((8, 8), torch.nan), cs.Downsampling(2), 0.1)


def test_a_new_process_loads_a_reconstructor_without_naming_its_class(net, tmp_path):
    cs.save(net, path := tmp_path / "net.safetensors")
    program = "import sys, csaol_torch as cs; print(type(cs.load(sys.argv[1])).__name__)"
    assert python("-c", program, path).stdout.strip() == "UnrolledReconstructor"


@pytest.mark.parametrize("physics", [cs.Downsampling(2), cs.CartesianMRI(torch.arange(12) % 3 > 0)])
def test_it_compiles_as_one_graph(physics):
    net = cs.UnrolledReconstructor(network(), 1, data_steps=2)
    y = physics.A(torch.rand(1, 1, 12, 12))
    compiled = torch.compile(net, fullgraph=True, backend="eager")
    assert_near(compiled(y, physics, 0.05), net(y, physics, 0.05), 1e-3)
