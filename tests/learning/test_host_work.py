"""What a call costs the host. On a GPU each operation is a launch, and each read a wait."""

import itertools
import threading

import pytest
import torch
from helpers import assert_near, network, operator, same_weights
from torch.utils._python_dispatch import TorchDispatchMode

import csaol_torch as cs
from csaol_torch.core.solvers import Pace, conjugate_gradient
from csaol_torch.learning import mixture
from csaol_torch.learning.losses import Losses
from csaol_torch.nn.gates import Layout
from csaol_torch.restore.tasks import deconvolution


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.names.append(function.__name__.split(".")[0])
        return function(*arguments, **keywords or {})


@pytest.fixture
def resizing_as_on_a_gpu(monkeypatch):
    """Only the CPU has kernels of its own for the way to a pooled stage and back."""
    monkeypatch.setattr("csaol_torch.kernels.ops._only_evaluated", lambda *_: False)


@pytest.mark.parametrize("noise", [None, "sensors"])
def test_a_training_step_makes_few_operations_and_reads_nothing_back(
    photograph, monkeypatch, noise
):
    ends, add = [], Losses.add
    monkeypatch.setattr(Losses, "add", lambda *given: (add(*given), ends.append(len(seen.names))))
    with Operations() as seen:
        cs.train_denoiser(
            cs.load("grey-v2"), photograph, steps=4, crop=16, noise=noise, progress=False
        )
    white_step = seen.names[ends[2] : ends[3]]
    assert "steps_backward" in white_step and (noise or len(white_step) <= 200)
    reads = {"_local_scalar_dense", "equal", "nonzero"}
    # The sensors' crops, which stay on the host, are searched for holes: once in each step.
    assert sum(name in reads for name in seen.names[ends[0] : ends[3]]) == (3 if noise else 0)


@pytest.mark.usefixtures("resizing_as_on_a_gpu")
@pytest.mark.parametrize("shape", [(64, 64), (3, 64, 64), (1, 3, 512, 512)])
def test_denoising_at_a_given_level_makes_few_operations(shape):
    noisy = cs.add_noise(torch.zeros(shape), 25.0)
    cs.denoise(noisy, 25.0)
    with Operations() as seen:
        cs.denoise(noisy, 25.0)
    assert "steps" in seen.names and len(seen.names) <= 100


def test_workers_draw_the_sensors_noise_with_the_same_bits(photograph, monkeypatch):
    nets, threads, drawn = [], set(), mixture._drawn
    monkeypatch.setattr(
        mixture, "_drawn", lambda *given: (threads.add(threading.get_ident()), drawn(*given))[1]
    )
    for workers in (0, 2):
        monkeypatch.setattr(mixture, "workers_for", lambda _, workers=workers: workers)
        nets.append(cs.AdaptiveDenoiser(operator(), stages=2))
        cs.train_denoiser(nets[-1], photograph, steps=6, crop=16, noise="sensors", progress=False)
    assert same_weights(*nets) and len(threads) > 1


def test_a_loss_that_is_not_finite_is_named_and_spoils_no_weight(photograph):
    net = network()
    net.register_forward_hook(lambda module, given, result: result * torch.inf)
    with pytest.raises(ValueError, match="not finite"):
        cs.train_denoiser(net, photograph, steps=3, crop=16, progress=False)
    assert same_weights(net, network())


@torch.no_grad()
def test_packed_weights_are_reused_until_anything_changes(monkeypatch):
    packs, pack = [], Layout.pack
    monkeypatch.setattr(Layout, "pack", lambda *given: (packs.append(1), pack(*given))[1])
    net, y = cs.AdaptiveDenoiser(operator(), stages=2), torch.randn(1, 1, 9, 9)
    spectrum = 2 * torch.rand(1, 7, 7)
    first = net(y, 1.0, spectrum)
    assert torch.equal(net(y, 1.0, spectrum.clone()), first) and len(packs) == 1
    for changed in (net.base.data, net.modes.data, net.reader[0].data, spectrum):
        before = net(y, 1.0, spectrum)
        changed += 0.1 * torch.rand_like(changed)
        assert not torch.equal(net(y, 1.0, spectrum), before)
    assert len(packs) == 5
    assert_near(net(y.double(), 1.0, spectrum), net(y, 1.0, spectrum))


@pytest.mark.usefixtures("resizing_as_on_a_gpu")
@pytest.mark.parametrize("name", ["grey-v1", "grey-v3", "rgb-v4", "volume-v2", "grey-large-v2"])
@torch.no_grad()
def test_a_second_forward_pass_does_only_what_a_graph_can_capture(monkeypatch, name):
    """As in a capture, the weights are packed anew. Nothing is read, or made from host data."""
    monkeypatch.setattr("csaol_torch.nn.reuse.is_eager", lambda *_: False)
    net = cs.load(name)
    y = torch.randn(1, net.channels, *[4] * net.spatial_dims)
    spectrum = torch.ones(net.channels, *[7] * net.spatial_dims)
    net(y, 0.5, spectrum)
    with Operations() as seen:
        net(y, 0.5, spectrum)
    assert not {"_local_scalar_dense", "equal", "lift_fresh", "arange", "_to_copy"} & {*seen.names}


@pytest.mark.parametrize("picture, counts", [("photograph", 0), ("photograph", 1), ("colour", 0)])
def test_deblurring_rarely_waits_for_a_gpu_and_gives_the_same_bits(
    request, monkeypatch, picture, counts
):
    kernel, clean = torch.ones(5, 5), request.getfixturevalue(picture)[:, :64, :64]
    blurred = cs.Blur(kernel, (60, 60)).A(clean)
    y = torch.poisson(blurred) if counts else cs.add_noise(blurred, 2)
    wanted, reads, solve = cs.deblur(y, kernel), [], deconvolution.solve
    for module in ("core.solvers", "models.applying"):
        monkeypatch.setattr(f"csaol_torch.{module}.waits_for", lambda _: True)

    def watched(*given):
        with Operations() as seen:
            result = solve(*given)
        reads.extend(name for name in seen.names if name in ("_local_scalar_dense", "equal"))
        return result

    monkeypatch.setattr(deconvolution, "solve", watched)
    assert torch.equal(cs.deblur(y, kernel), wanted)
    assert 0 < len(reads) <= (4 if counts else 32)


def test_conjugate_gradients_end_alike_however_rarely_they_ask(monkeypatch):
    scales, right = torch.rand(3, 40).double() + 0.1, torch.randn(3, 40).double()

    def solved(most, pace=None):
        options = {"max_iterations": most, "tolerance": 1e-3, "pace": pace}
        return conjugate_gradient(scales.mul, right, 0 * right, **options)

    wanted = {most: solved(most) for most in (0, 4, 50)}
    assert [each.converged for each in wanted.values()] == [False, False, True]
    monkeypatch.setattr("csaol_torch.core.solvers.waits_for", lambda _: True)
    for (most, solution), needed in itertools.product(wanted.items(), (0, 5, 99)):
        found = solved(most, pace := Pace(needed))
        assert torch.equal(found.value, solution.value) and found[1:] == solution[1:]
        assert pace.needed == solution.iterations
