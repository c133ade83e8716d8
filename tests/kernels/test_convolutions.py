"""What a GPU or MPS runs where no kernel serves, against the float64 reference."""

import pytest
import torch
from helpers import assert_near, network, operator
from torch.utils._python_dispatch import TorchDispatchMode

import csaol_torch as cs

LAYERS = {
    "layer": (lambda: cs.AnalysisConv(operator((3, 4)), zero_mean=True), (2, 2, 7, 9)),
    "prior": (lambda: cs.AnalysisPrior(operator((3, 2, 3)), potential="log"), (1, 1, 4, 5, 6)),
    "colour": (lambda: network(channels=3), (2, 3, 7, 9)),
    "volume": (lambda: network((3, 3, 3)), (2, 1, 4, 5, 6)),
    "dense": (lambda: cs.FeatureDenoiser(stages=2, filters=12, channels=3), (2, 3, 7, 9)),
}


class Convolutions(TorchDispatchMode):
    """Notes whether each convolution may round to TF32."""

    def __init__(self):
        super().__init__()
        self.allowed = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function is torch.ops.aten._convolution.default:
            self.allowed.append(arguments[-1])
        return function(*arguments, **keywords or {})


def result_of(layer, x):
    if isinstance(layer, cs.AnalysisConv):
        return layer.adjoint(layer(x))
    return layer.grad(x) if isinstance(layer, cs.AnalysisPrior) else layer(x, 0.5)


@pytest.mark.parametrize("kind", LAYERS)
def test_results_and_gradients_in_full_precision(kind):
    layer, x, found = LAYERS[kind][0](), torch.randn(LAYERS[kind][1]), []
    for backend, dtype in (("convolutions", torch.float32), ("reference", torch.float64)):
        with cs.use_backend(backend), Convolutions() as seen:
            result = result_of(layer.to(dtype), x.to(dtype))
        assert bool(seen.allowed) == (backend == "convolutions") and not any(seen.allowed)
        found.append(
            [result, *torch.autograd.grad(result.square().sum(), next(layer.parameters()))]
        )
    for pair in zip(*found, strict=True):
        assert_near(*pair, 1e-4)
