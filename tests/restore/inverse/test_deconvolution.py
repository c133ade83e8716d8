import numpy as np
import pytest
import torch
from blurs import blurred, gaussian
from helpers import assert_near, network
from skimage.restoration import richardson_lucy

import csaol_torch as cs
from csaol_torch.restore.inverse import splitting


@pytest.mark.parametrize("peak", [10, 300])
def test_photon_counts_beat_richardson_lucy_at_its_best(scene, peak):
    clean, kernel = scene[0, 20:148, 60:188] * peak / 255, gaussian(1.5, 1.5)
    counts = torch.poisson(blurred(clean, kernel))
    padded = np.pad(counts, 16, "reflect")
    best = max(
        cs.psnr(richardson_lucy(padded, kernel, n, clip=False)[16:-16, 16:-16], clean, peak=peak)
        for n in (1, 2, 3, 5, 8, 12, 20)
    )
    result = cs.deblur(counts, kernel, noise="poisson-gaussian")
    assert result.min() >= 0 and cs.psnr(result, clean, peak=peak) > best + 0.7


@pytest.mark.parametrize("options", [{}, {"noise": "poisson-gaussian"}, {"noise": (1.0, 4.0)}])
@pytest.mark.parametrize("dims", [2, 3])
def test_bright_beads_keep_their_flux_and_nothing_is_negative(options, dims):
    edge = {2: 64, 3: 20}[dims]
    clean, kernel = torch.full([edge] * dims, 10.0), gaussian(*[1.5] * dims, size=9)
    clean[(edge // 2,) * dims] += 2e5
    counts = cs.add_poisson_noise(blurred(clean, kernel), 1.0, sigma=2.0)
    result = cs.deblur(counts, kernel, tolerance=0.05, **options)
    assert result.min() >= 0 and result.max() > 2 * counts.max()
    around = result[(slice(edge // 2 - 7, edge // 2 + 8),) * dims]
    assert (around - 10).sum().item() == pytest.approx(2e5, rel=0.02)


def test_a_measured_kernel_loses_its_offset_and_others_stay(photograph, recwarn):
    clean, kernel = photograph[0, :64, :64], gaussian(1.5, 1.5, size=21)
    noisy = cs.add_noise(blurred(clean, kernel), 2)
    wanted = cs.psnr(cs.deblur(noisy, kernel), clean)
    for plain in (torch.ones(9, 9), gaussian(3, 3, size=7), torch.eye(9)):
        cs.deblur(noisy, plain, callback=lambda *_: True)
    assert not recwarn
    with pytest.warns(UserWarning, match="an offset of"):
        result = cs.deblur(noisy, cs.add_noise(kernel * 3e4 + 100, 3))
    assert cs.psnr(result, clean) > wanted - 0.3


def test_kernels_that_are_flat_deep_or_tiny(tmp_path, volume, csaol):
    clean, flat = volume[0, :5, :32, :32], gaussian(1, 1, size=5)
    noisy = cs.add_noise(blurred(clean, flat[None]), 1)
    assert cs.psnr(cs.deblur(noisy, flat, spatial_dims=3), clean) > cs.psnr(noisy, clean) + 2
    deep = gaussian(1, 1, 1, size=9)
    noisy = cs.add_noise(blurred(clean, deep), 1)
    assert cs.psnr(cs.deblur(noisy, deep), clean) > cs.psnr(noisy, clean) + 1
    np.save(tmp_path / "a.npy", noisy)
    np.save(tmp_path / "k.npy", tiny := deep[3:6, 3:6, 3:6])
    csaol("deblur", tmp_path / "a.npy", "--kernel", tmp_path / "k.npy", "--out", tmp_path / "b.npy")
    assert_near(np.load(tmp_path / "b.npy"), cs.deblur(noisy, tiny))


@pytest.mark.parametrize("scale", [1e16, 1e-26])
def test_the_solvers_work_in_any_units(photograph, scale):
    noisy, known = cs.add_noise(photograph[0, :32, :40], 3), torch.rand(32, 40) < 0.6
    for solve in (
        lambda y: cs.inpaint(y, known),
        lambda y: cs.deblur(y, torch.ones(3, 3), tolerance=0.05),
    ):
        assert_near(solve(noisy * scale) / scale, solve(noisy), 1e-2)


def test_tiles_leave_no_seams(scene):
    clean, kernel = scene[0, 60:108], gaussian(1.5, 1.5)
    counts, known = torch.poisson(blurred(clean, kernel)), torch.rand(clean.shape) < 0.5
    for solve in (
        lambda **tile: cs.deblur(counts, kernel, noise=(1.0, 0.0), **tile),
        lambda **tile: cs.inpaint(clean, known, **tile),
    ):
        assert cs.psnr(solve(tile=128), solve()) > 45


def test_a_coarse_sensors_counts_are_reconstructed(photograph):
    clean, physics = photograph[0, :64, :64] / 4, cs.Downsampling(2)
    counts = torch.poisson(physics.A(clean))
    result = cs.reconstruct(counts, physics, noise=(1.0, 0.0))
    assert result.min() >= 0
    assert cs.psnr(result, clean) > cs.psnr(4 * physics.A_adjoint(counts), clean) + 2


def test_gradients_pass_through_a_reconstruction(photograph):
    net, physics = network(dtype=torch.float64), cs.CartesianMRI(torch.rand(16) < 0.6, real=True)
    clean = photograph[0, 40:52, 40:56].double()

    def loss():
        options = {"max_iterations": 3, "init": clean.flip(0), "differentiable": True}
        return (
            (cs.reconstruct(physics.A(clean), physics, 5.0, net, **options) - clean).square().mean()
        )

    loss().backward()
    weight, values = net.stages[0].gains, []
    for step in (1e-5, -2e-5):
        weight.data += step
        values.append(loss().item())
    assert weight.grad.sum().item() == pytest.approx((values[0] - values[1]) / 2e-5, rel=1e-3)
    assert not cs.reconstruct(
        physics.A(clean), physics, 5.0, net, callback=lambda *_: True
    ).requires_grad


def test_a_volume_takes_few_steps_and_denoises_little_beyond_its_frame(volume):
    clean, kernel = volume[0, :12, :32, :32], gaussian(1.5, 1.2, 1.2)
    counts, net, shapes = torch.poisson(blurred(clean, kernel)), cs.load("volume-v2"), []
    net.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape[2:]))
    result = cs.deblur(counts, kernel, model=net, noise=(1.0, 0.0))
    assert len(shapes) <= 6 and set(shapes) == {(16, 36, 36)}
    padded = np.pad(counts, 8, "symmetric")
    stops = [richardson_lucy(padded, kernel, n, clip=False)[8:-8, 8:-8, 8:-8] for n in (2, 5, 12)]
    assert cs.psnr(result, clean) > max(cs.psnr(each, clean) for each in stops) + 0.1
    assert result.sum().item() == pytest.approx(clean.sum().item(), rel=0.01)


@pytest.mark.parametrize(("model", "quick_steps"), [(None, 4), ("best", 0), ("volume-v2", 0)])
def test_the_fast_network_takes_early_steps_unless_a_model_is_chosen(
    monkeypatch, model, quick_steps
):
    stages, apply = [], splitting.apply

    def counted(net, *given, **options):
        stages.append(len(net.spacings))
        return apply(net, *given, **options)

    monkeypatch.setattr(splitting, "apply", counted)
    counts = torch.poisson(torch.full((12, 16, 16), 30.0))
    cs.deblur(counts, gaussian(1, 1, 1, size=5), noise=(1.0, 0.0), model=model)
    fast, default = (len(cs.load(name).spacings) for name in ("volume-fast-v4", "volume-v2"))
    assert stages == [fast] * quick_steps + [default] * (5 - quick_steps)


@pytest.mark.parametrize("options", [{"noise": (1.0, 0.0)}, {"sigma": 2.0}])
def test_a_dim_even_volume_grows_no_stripes(options):
    counts = torch.poisson(torch.full((24, 40, 28), 4.0))
    result = cs.deblur(counts, gaussian(2, 1.2, 1.2), **options)
    assert (result - 4).std() < 0.12
