"""These need a card. A kernel that fails its first-use check fails here, with no fallback."""

import copy

import pytest
import torch
from helpers import assert_near, network, operator
from kernels import cuda_cases as cases

import csaol_torch as cs

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error:the CUDA kernel"),
]


@pytest.mark.parametrize("case", cases.STAGES, ids=str)
def test_stage(case):
    cases.stage("cuda", *case)


@pytest.mark.parametrize("case", cases.STEPS, ids=str)
def test_step(case):
    cases.step("cuda", *case)


def test_training_kernels_and_their_graph():
    cases.sample("cuda")
    for shapes in cases.SHAPES:
        cases.evaluate("cuda", shapes)
    for rule in cases.RULES:
        cases.descend("cuda", rule, 19)


def test_layers_in_float32_with_the_default_tf32_flags():
    op, x = cs.load("operator-v1"), torch.randn(2, 3, 131, 77)
    on_card, exact = copy.deepcopy(op).cuda(), op.double()
    assert cs.backend_for(x.cuda()) == "cuda"
    assert_near(cs.AnalysisConv(on_card)(x.cuda()), cs.AnalysisConv(exact)(x.double()))
    with torch.no_grad():
        priors = [cs.AnalysisPrior(bank, potential="huber") for bank in (on_card, exact)]
        assert_near(priors[0].grad(x.cuda()), priors[1].grad(x.double()))


@torch.no_grad()
def test_cuda_graphs_replay_the_prior():
    prior, x = cs.AnalysisPrior(operator().cuda(), potential="log"), torch.randn(4, 1, 1, 33, 47)
    wanted = [prior.grad(image) for image in x.cuda()]
    compiled = torch.compile(prior.grad, mode="reduce-overhead", fullgraph=True)
    for image, result in zip(x.cuda(), wanted, strict=True):
        assert_near(compiled(image), result)


def test_a_network_trains_and_denoises_as_on_the_cpu(photograph):
    nets, options = (network(), network().cuda()), {"steps": 3, "crop": 24, "progress": False}
    assert_near(*(cs.train_denoiser(net, photograph, **options).losses for net in nets), 1e-3)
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
