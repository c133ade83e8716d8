import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near, operator, same_weights
from torch import nn
from torch.utils.checkpoint import checkpoint

import csaol_torch as cs

GRIDS = [(2, 1), (1, 2), (2, 2), ((3, 1), (1, 3))]


@pytest.mark.parametrize(("stride", "dilation"), GRIDS)
@pytest.mark.parametrize("zero_mean", [False, True])
def test_stride_and_dilation_are_those_of_a_dense_convolution(stride, dilation, zero_mean):
    op, x = operator((3, 4), dtype=torch.float64), torch.randn(2, 1, 17, 22).double()
    options = {"stride": stride, "dilation": dilation}
    matrix = op.matrix() - zero_mean * op.matrix().mean(1, keepdim=True)
    found = cs.AnalysisConv(op, padding="valid", zero_mean=zero_mean, **options)(x)
    assert_near(found, F.conv2d(x, matrix.view(-1, 1, 3, 4), **options), 1e-12)


@pytest.mark.parametrize(("stride", "dilation"), GRIDS)
@pytest.mark.parametrize("mode", ["reflect", "zeros", "circular"])
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_the_adjoint_is_exact_at_every_size(stride, dilation, mode, padding):
    op = operator((3, 4), dtype=torch.float64)
    conv = cs.AnalysisConv(op, stride=stride, dilation=dilation, padding=padding, padding_mode=mode)
    for size in 13, 14, 15:
        x = torch.randn(2, 2, size, size + 1).double()
        z = torch.randn_like(responses := conv(x))
        assert_near((x * conv.adjoint(z, x.shape)).sum(), (responses * z).sum(), 1e-11)


def test_a_stride_keeps_every_other_response_of_a_volume():
    op, x = operator((3, 3, 3)), torch.randn(1, 1, 6, 8, 10)
    conv = cs.AnalysisConv(op, stride=2)
    assert_near(conv(x), cs.AnalysisConv(op)(x)[..., ::2, ::2, ::2])
    assert conv.adjoint(conv(x)).shape == x.shape
    with pytest.raises(ValueError, match="give no responses"):
        conv.adjoint(conv(x), (6, 8, 12))


@pytest.mark.parametrize("option", [{"stride": 0}, {"stride": 1.5}, {"dilation": (1, 2, 3)}])
def test_a_bad_grid_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        cs.AnalysisConv(operator(), **option)


@pytest.mark.parametrize("potential", ["huber", "log"])
@pytest.mark.parametrize("each", [False, True])
def test_a_learnable_scale_has_the_gradient_that_autograd_gives(potential, each):
    def prior_of(dtype):
        op = operator(dtype=torch.float64).to(dtype)
        scale = torch.linspace(0.5, 2, op.filter_count) if each else torch.tensor(0.7)
        return cs.AnalysisPrior(op, potential=potential, scale=nn.Parameter(scale.to(dtype)))

    fused, plain = prior_of(torch.float32), prior_of(torch.float64)
    x, incoming = torch.randn(2, 2, 1, 13, 19).double()
    (wanted,) = torch.autograd.grad(plain(x.requires_grad_()).sum(), x, create_graph=True)
    found = fused.grad(x.detach().float())
    assert_near(found, wanted)
    wanted.backward(incoming), found.backward(incoming.float())
    assert_near(fused.scale.grad, plain.scale.grad, 1e-4)


def test_a_potential_of_ones_own_does_what_the_built_in_one_does():
    op, x = operator(), torch.randn(2, 1, 13, 19)
    own = cs.AnalysisPrior(op, potential=lambda z: torch.log1p(z**2), scale=2.0)
    built_in = cs.AnalysisPrior(op, potential="log", scale=2.0)
    assert_near(own(x), built_in(x))
    assert_near(own.grad(x), built_in.grad(x))
    assert_near(own.prox(x, gamma=0.05), built_in.prox(x, gamma=0.05), 2e-3)


def test_the_weights_of_a_potential_are_trained_but_not_saved(tmp_path):
    prior = cs.AnalysisPrior(operator(), potential=nn.PReLU())
    prior.grad(torch.randn(1, 1, 9, 9)).square().sum().backward()
    assert prior.potential.weight.grad != 0
    with pytest.raises(ValueError, match="potential of your own"):
        cs.save(prior, tmp_path / "prior.safetensors")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "layer",
    [
        cs.AnalysisConv(operator(), stride=2, dilation=(1, 2), padding="valid"),
        cs.AnalysisPrior(operator(), potential="log", scale=3.0, padding_mode="zeros"),
        cs.AnalysisPrior(operator(), potential="huber", scale=nn.Parameter(torch.tensor(0.3))),
    ],
)
def test_priors_and_layers_are_saved(tmp_path, layer):
    cs.save(layer, tmp_path / "layer.safetensors")
    loaded, x = cs.load(tmp_path / "layer.safetensors"), torch.randn(1, 1, 12, 12)
    assert same_weights(loaded, layer) and torch.equal(loaded(x), layer(x))
    assert len(list(loaded.parameters())) == len(list(layer.parameters()))


@pytest.mark.parametrize("padding", [0, 2, (1, 3)])
def test_a_number_of_pixels_pads_as_conv2d_does(padding):
    conv, x = cs.AnalysisConv(operator((3, 2)), padding=padding), torch.randn(2, 9, 8)
    conv.padding_mode, filters = "zeros", conv.op.matrix().view(-1, 1, *conv.kernel_size)
    wanted = torch.nn.functional.conv2d(x[:, None], filters, padding=padding).flatten(0, 1)
    assert_near(z := conv(x), wanted)
    assert len(z) == 2 * conv.out_channels
    assert_near((conv.adjoint(z) * x).sum(), z.square().sum())


def test_a_causal_layer_never_looks_ahead():
    conv = cs.AnalysisConv(operator((4,)), padding="causal", dilation=2)
    x = torch.randn(1, 1, 20)
    changed = torch.cat([x[..., :3], -x[..., 3:]], 2)
    assert conv(x).shape[2] == 20 and torch.equal(conv(x)[..., :3], conv(changed)[..., :3])
    assert (conv(x) != conv(changed))[..., 3].all()


@pytest.mark.parametrize("name", ["grey-v2", "operator-v1", "ridge-v1"])
@torch.no_grad()
def test_a_global_phase_only_turns_the_result(photograph, name):
    y = photograph[None, :, :40, :40] + 30 * torch.randn(1, 1, 40, 40, dtype=torch.complex64)
    mri, turn = cs.CartesianMRI(torch.arange(40) % 3 > 0), torch.tensor(0.8j).exp()
    calls = [lambda y: cs.denoise(y, 21, name), lambda y: cs.reconstruct(mri(y), mri, 21, name)]
    calls += [lambda y: cs.load(name)(y, 21)] * (name == "grey-v2")
    for call in calls:
        assert_near(call(y * turn), call(y) * turn, 3e-3)


def test_complex_filters_are_refused():
    with pytest.raises(ValueError, match="must be real"):
        cs.AnalysisOperator.from_factors([torch.randn(4, 3, dtype=torch.complex64)])


def test_a_potential_of_ones_own_runs_under_a_checkpoint():
    prior = cs.AnalysisPrior(operator(), potential=lambda z: (1 + z * z).sqrt(), scale=0.05)
    x = torch.rand(1, 1, 9, 8, requires_grad=True)
    results = prior.grad(x), checkpoint(prior.grad, x, use_reentrant=False)
    assert_near(*(torch.autograd.grad(each.square().sum(), x)[0] for each in results))


@pytest.mark.parametrize("sigma", [4, 10, 40])
@torch.no_grad()
def test_a_swamped_image_is_near_a_wiener_filter_that_knows_its_spectrum(scene, sigma):
    clean = (scene[None, :, ::2, ::2] / 255).expand(8, -1, -1, -1)
    noisy, power = cs.add_noise(clean, sigma), torch.fft.fft2(clean, norm="ortho").abs().square()
    rings = torch.hypot(*torch.meshgrid(2 * [torch.fft.fftfreq(128) * 128], indexing="ij")).long()
    power = (rings.flatten().bincount(power[0].flatten()) / rings.flatten().bincount())[rings]
    gains = torch.where(rings > 0, power / (power + sigma**2), 1)
    wiener = torch.fft.ifft2(torch.fft.fft2(noisy) * gains).real
    found = cs.load("grey-v2")(noisy, sigma)
    assert (found - clean).norm() < 1.15 * (wiener - clean).norm()
    assert_near(found.mean((2, 3)), noisy.mean((2, 3)), 1e-3)
