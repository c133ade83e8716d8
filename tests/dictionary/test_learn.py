import numpy as np
import pytest
import torch
from helpers import assert_near
from synthetic import mixtures, noisy_tensor, share_found

import csaol_torch as cs
from csaol_torch.dictionary.cumulant import fourth_cumulant, whitening

pytestmark = pytest.mark.filterwarnings("error::csaol_torch.SpectralGapWarning")


@pytest.mark.parametrize(
    "method, problem", [("moments", (11, 20, 3)), ("moments", (8, 8, 5)), ("sos", (8, 8, 2))]
)
def test_fourth_moments_find_every_atom_from_an_array_or_a_stream(method, problem):
    truth, samples = mixtures(*problem, 60_000, 0, noise=0.02)
    for source in (samples, iter(samples.split(7001))):
        assert share_found(cs.learn_dictionary(source, len(truth), method=method), truth) == 1


def test_the_cumulant_is_its_definition():
    half = torch.randn(500, 9).double() ** 3 @ torch.randn(9, 9).double()
    samples = torch.cat([half, half])
    pairs, halves, colouring, _ = fourth_cumulant([samples], whitening(samples))
    lifted = pairs.lift((samples - samples.mean(0)) @ colouring.inverse())
    assert_near(halves.mean(0), lifted.T @ lifted / 1000 - pairs.gaussian(), 1e-4)


@pytest.mark.parametrize("init", [None, "moments", "truth"])
def test_alternating_finds_sparse_atoms(init):
    truth, samples = mixtures(20, 24, 2, 8000, 0, noise=0.02)
    start = truth + 0.1 * torch.randn_like(truth) if init == "truth" else init
    atoms = cs.learn_dictionary(samples, 24, method="alternating", init=start, steps=200)
    assert share_found(atoms, truth) > 0.9


@pytest.mark.parametrize("method", ["moments", "sos"])
def test_no_gap_gives_a_warning_and_no_noise(method):
    for samples in (
        torch.randn(20_000, 4),
        mixtures(6, 6, 2, 20_000, 0)[1],
    ):  # both have no kurtosis
        with pytest.warns(cs.SpectralGapWarning, match="no spectral gap"):
            assert not len(cs.learn_dictionary(samples, samples.shape[1], method=method))


def test_asking_for_too_many_atoms_gives_the_real_ones():
    truth, samples = mixtures(12, 16, 2, 60_000, 0, noise=0.02)
    with pytest.warns(cs.SpectralGapWarning):
        atoms = cs.learn_dictionary(samples, 19)
    assert len(atoms) == 16 and share_found(atoms, truth) == 1


def test_sos_decomposes_a_tensor_under_noise_larger_than_its_signal():
    truth, tensor = noisy_tensor(12, 1.2, 0)
    assert share_found(cs.decompose_tensor(tensor, 12, method="sos").components, truth, 0.95) > 0.9


@pytest.mark.parametrize(
    "samples, options, cause",
    [
        (torch.full((500, 4), torch.nan), {}, "NaN"),
        (torch.randn(5, 4), {}, "too few samples"),
        (torch.randn(500, 3), {}, "at most 3 atoms"),
        (np.broadcast_to(np.float32(0), (10**6, 400)), {}, "at most 100 .* GiB"),
        (torch.randn(500, 40), {"method": "sos"}, "at most 32 .* MiB"),
        (torch.randn(500, 4), {"method": "ksvd"}, "ksvd"),
    ],
)
def test_mistakes_are_named(samples, options, cause):
    with pytest.raises(ValueError, match=cause):
        cs.learn_dictionary(samples, 4, **options)
