"""The prior and the networks in deepinv and in onnxruntime."""

import deepinv
import onnxruntime
import pytest
import torch
from deepinv import optim
from helpers import assert_near, operator

import csaol_torch as cs

SOLVERS = ["ADMM", "DRS", "FISTA", "GD", "HQS", "MD", "PDCP", "PGD", "PMD"]


@pytest.mark.parametrize("g_first", [False, True])
@pytest.mark.parametrize("name", SOLVERS)
def test_deepinvs_solvers_take_the_prior_and_the_network(photograph, name, g_first):
    clean = photograph[None, :, 30:62, 40:72] / 255
    noisy, physics = cs.add_noise(clean, 0.1), deepinv.physics.Denoising()
    settings = {"data_fidelity": optim.L2(), "max_iter": 8, "stepsize": 0.5, "g_param": 0.07}
    settings |= {} if name in ("GD", "MD") else {"g_first": g_first}
    prior = cs.AnalysisPrior(cs.load("operator-v1"), potential="huber", scale=0.3)
    needs_gradient = name in ("GD", "MD") or (g_first and name in ("FISTA", "PGD", "PMD"))
    plugged = optim.RED if needs_gradient else optim.PnP
    priors = [(prior, 0.005)] + [(plugged(cs.load("grey-v2")), 1.0)] * (name not in ("PMD", "PDCP"))
    for each, weight in priors:
        with torch.no_grad():
            result = getattr(optim, name)(prior=each, lambda_reg=weight, **settings)(noisy, physics)
        assert cs.psnr(result, clean, peak=1) > cs.psnr(noisy, clean, peak=1) + 1


def test_the_bregman_map_is_a_stationary_point():
    prior, x = (
        cs.AnalysisPrior(cs.load("operator-v1"), potential="huber"),
        1 + torch.rand(1, 1, 12, 12),
    )
    entropy = optim.BurgEntropy()
    u = prior.bregman_prox(x, entropy, gamma=0.002)
    assert_near(entropy.grad(x) - entropy.grad(u), 0.002 * prior.grad(u), 1e-2)


@pytest.mark.parametrize("name", ["grey-v1", "grey-v2"])
def test_a_network_is_called_as_deepinv_calls_its_own(photograph, name):
    net, clean = cs.load(name), photograph[None, :, :48, :48] / 255
    noisy = cs.add_poisson_noise(clean, 0.02)
    assert torch.equal(net(x=noisy, sigma=0.1, physics=None), net(noisy, 0.1))
    result = deepinv.models.AnscombeDenoiser(net)(noisy, 1e-3, 0.02)
    assert cs.psnr(result, clean, peak=1) > cs.psnr(noisy, clean, peak=1) + 4


EXPORTED = {
    "colour": lambda: cs.AdaptiveDenoiser(operator(), stages=2, channels=3, pooling=(2, 1)),
    "volume": lambda: cs.UnrolledDenoiser(operator((3, 3, 3)), stages=1),
    "strided": lambda: cs.AdaptiveDenoiser(
        operator((4, 3)), stages=4, dilations=(2, 2, 1, 1), pooling=(1, 1, 2, 2), strides=(2,)
    ),
    "strided volume": lambda: cs.AdaptiveDenoiser(
        operator((2, 3, 3)), stages=3, dilations=(2, 2, 3), strides=(2,)
    ),
    "features": lambda: cs.FeatureDenoiser(stages=2, filters=8),
}


@pytest.mark.parametrize("kind", EXPORTED)
def test_an_exported_network_takes_any_size(tmp_path, csaol, kind):
    net = EXPORTED[kind]()
    for weight in net.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    cs.save(net, tmp_path / "net")
    csaol("export", tmp_path / "net", "--out", tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    for count, sizes in ((1, (8, 21, 12)), (3, (14, 9, 31))):
        noisy = torch.rand(count, net.channels, *sizes[: net.spatial_dims])
        sigma = torch.rand(count) / 3
        (result,) = session.run(None, {"noisy": noisy.numpy(), "sigma": sigma.numpy()})
        assert_near(result, net(noisy, sigma), 1e-4)


@pytest.mark.parametrize("kind", ["colour", "strided"])
def test_torchs_export_gives_the_networks_result(kind):
    net = EXPORTED[kind]()
    for weight in net.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    given = torch.rand(2, net.channels, 13, 18), torch.tensor([0.1, 0.2])
    assert_near(torch.export.export(net, given).module()(*given), net(*given), 1e-4)
