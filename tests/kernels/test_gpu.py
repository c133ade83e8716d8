"""These need a GPU. A kernel that fails its first-use check fails here, with no fallback."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import STRIDED_MODELS, assert_near, network, operator
from kernels import cuda_cases as cases

import csaol_torch as cs

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error:the CUDA kernel"),
]


@pytest.mark.parametrize("case", cases.STAGES, ids=str)
def test_stage(case):
    cases.stage("cuda", *case)


@pytest.mark.parametrize("stage", cases.STEPS, ids=str)
def test_step(stage):
    cases.step("cuda", stage)


@pytest.mark.parametrize(
    "name", ["grey-v2", "rgb-v2", "volume-v2", "grey-large-v2", *STRIDED_MODELS]
)
def test_a_shipped_networks_step(name):
    cases.shipped_step("cuda", name)


@torch.no_grad()
@pytest.mark.parametrize("name", ["grey-v1", "grey-v3", "rgb-v4", "volume-v2", "grey-large-v2"])
def test_a_graph_captures_a_network_and_follows_its_weights(name):
    net = cs.load(name, device="cuda")
    y = torch.randn(2, net.channels, *[24] * net.spatial_dims, device="cuda")
    spectrum = 2 * torch.rand(net.channels, *[7] * net.spatial_dims, device="cuda")
    net(y, 0.5, spectrum)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = net(y, 0.5, spectrum)
    y.normal_()
    next(net.parameters()).mul_(1.01)
    graph.replay()
    assert_near(result, net(y, 0.5, spectrum), 1e-4)


@torch.no_grad()
def test_side_streams_and_new_threads_on_every_gpu():
    y = torch.randn(1, 1, 200, 300)

    def denoised(gpu):
        with torch.cuda.stream(torch.cuda.Stream(gpu)):
            return cs.load("grey-v2", device=f"cuda:{gpu}")(y.to(gpu), 0.5).detach().cpu()

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(denoised, [*range(torch.cuda.device_count())] * 4):
            assert_near(found, cs.load("grey-v2")(y, 0.5), 1e-4)


def test_training_kernels_and_their_graph():
    cases.sample("cuda")
    for shapes in cases.SHAPES:
        cases.evaluate("cuda", shapes)
    for rule in cases.RULES:
        cases.descend("cuda", rule, 19)


def test_layers_in_float32_with_the_default_tf32_flags():
    op, x = cs.load("operator-v1"), torch.randn(2, 3, 131, 77)
    on_gpu, exact = copy.deepcopy(op).cuda(), op.double()
    assert cs.backend_for(x.cuda()) == "cuda"
    assert_near(cs.AnalysisConv(on_gpu)(x.cuda()), cs.AnalysisConv(exact)(x.double()))
    with torch.no_grad():
        priors = [cs.AnalysisPrior(bank, potential="huber") for bank in (on_gpu, exact)]
        assert_near(priors[0].grad(x.cuda()), priors[1].grad(x.double()))


@torch.no_grad()
def test_cuda_graphs_replay_the_prior():
    prior, x = cs.AnalysisPrior(operator().cuda(), potential="log"), torch.randn(4, 1, 1, 33, 47)
    wanted = [prior.grad(image) for image in x.cuda()]
    compiled = torch.compile(prior.grad, mode="reduce-overhead", fullgraph=True)
    for image, result in zip(x.cuda(), wanted, strict=True):
        assert_near(compiled(image), result)


def test_a_network_trains_and_denoises_as_on_the_cpu(photograph):
    nets, options = (network(), network().cuda()), {"steps": 120, "crop": 24, "progress": False}
    gains = [cs.train_denoiser(net, photograph, **options).validation[-1][1] for net in nets]
    assert gains[1] == pytest.approx(gains[0], abs=0.5)  # a GPU draws noise of its own
    noisy = cs.add_noise(photograph, 25)
    for name in ("grey-v1", "grey-v2", "grey-large-v2"):
        result = cs.denoise(noisy.cuda(), 25, name)
        assert result.is_cuda
        assert_near(result, cs.denoise(noisy, 25, name), 1e-4)


def test_fit_reaches_the_cpus_cost(photograph):
    results = [
        cs.fit(operator((7, 7)).to(device), cs.PatchStream(photograph), progress=False)
        for device in ("cpu", "cuda")
    ]
    assert (results[1].backend, results[1].stop_reason) == ("cuda", "converged")
    assert_near(*(sum(result.costs[-300:]) for result in results), 1e-2)


def test_dictionaries():
    samples = torch.randn(20_000, 6) ** 3
    atoms = cs.learn_dictionary(samples.cuda(), 6)
    assert atoms.is_cuda and cs.recovery_error(atoms, torch.eye(6)) < 0.05
    for options in ({"sparsity": 2}, {"penalty": 0.5}):
        found = cs.sparse_code(samples[:99].cuda(), atoms, **options)
        assert_near(found, cs.sparse_code(samples[:99], atoms.cpu(), **options), 1e-3)


@torch.no_grad()
def test_indices_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of free GPU memory")
    prior = cs.AnalysisPrior(operator().cuda(), potential="log")
    x = torch.randn(2050, 1, 1024, 1024, dtype=torch.float16, device="cuda")
    assert_near(prior.grad(x)[-1:], prior.grad(x[-1:]), 1e-3)
