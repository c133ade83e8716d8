"""What torch users expect of any layer, for each of ours."""

import copy
import pickle

import pytest
import torch
from helpers import assert_near, network, operator, same_weights
from torch import nn

import csaol_torch as cs


class Gradient(nn.Module):
    def __init__(self):
        super().__init__()
        self.prior = cs.AnalysisPrior(operator(), potential="log")

    def forward(self, x):
        return self.prior.grad(x)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network(stages=1)

    def forward(self, x):
        return self.net(x, 0.5)


LAYERS = {
    "operator": lambda: operator((6, 7), (7, 9)),
    "conv": lambda: cs.AnalysisConv(operator(), zero_mean=True),
    "prior": Gradient,
    "network": Denoiser,
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]()


@pytest.fixture
def x():
    return torch.randn(2, 1, 6, 7, requires_grad=True)


def gradients(function, layer, x):
    found = torch.autograd.grad(
        function(x).square().sum(), [x, *layer.parameters()], materialize_grads=True
    )
    return torch.cat([gradient.flatten() for gradient in found])


def test_a_copy_trains_under_adam_and_leaves_the_original(layer, x):
    trained, kept = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    optimizer, before = torch.optim.Adam(trained.parameters(), 0.02), layer(x).square().sum()
    for _ in range(5):
        optimizer.zero_grad()
        trained(x).square().sum().backward()
        optimizer.step()
    assert trained(x).square().sum() < before and same_weights(layer, kept)
    op = next(m for m in trained.modules() if isinstance(m, cs.AnalysisOperator))
    assert (op.weights[0].norm(dim=1) - 1).abs().max() > 1e-4  # Adam lets the stored rows drift
    assert_near(op.matrix().norm(dim=1), torch.ones(op.filter_count))
    kept.load_state_dict(trained.state_dict())
    assert torch.equal(kept(x), trained(x))


def test_other_devices_and_types(layer, x):
    wanted = layer(x)
    with torch.autocast("cpu"):
        assert_near(layer(x), wanted, 0.05)
    assert_near(copy.deepcopy(layer).bfloat16()(x.bfloat16()), wanted, 0.1)
    assert layer(x[:0]).shape == wanted[:0].shape
    result = layer.to("meta", torch.float64)(x.to("meta", torch.float64))
    assert (result.device.type, result.dtype, result.shape) == ("meta", torch.float64, wanted.shape)


def test_building_on_the_meta_device():
    with torch.device("meta"):
        net = cs.UnrolledDenoiser(cs.AnalysisOperator((3, 3)), stages=2)
    net.to_empty(device="cpu").load_state_dict(network().state_dict())
    assert same_weights(net, network())


def test_compile_and_export(layer, x):
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_near(gradients(compiled, layer, x), gradients(layer, layer, x), 1e-4)
    exported = torch.export.export(layer, (x.detach(),))
    assert "torch.ops.csaol" not in exported.graph_module.code  # so that ONNX can take it
    assert_near(exported.module()(x), layer(x))


def test_double_backward_and_function_transforms(layer, x):
    direction = torch.randn_like(x)
    with cs.use_backend("reference"):
        wanted = torch.autograd.functional.jvp(layer, x, direction)[1]
    assert wanted.any()
    assert_near(torch.autograd.functional.jvp(layer, x, direction)[1], wanted, 1e-4)
    assert_near(torch.func.jvp(layer, (x,), (direction,))[1], wanted, 1e-4)
    assert_near(torch.func.vmap(layer)(x[:, None])[:, 0], layer(x))


def test_two_backward_passes_give_the_gradients_of_a_fresh_layer(layer, x):
    fresh = copy.deepcopy(layer)
    gradients(layer, layer, 2 * x)
    assert torch.equal(gradients(layer, layer, x), gradients(fresh, fresh, x))
