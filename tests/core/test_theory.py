"""`theory` and `metrics`."""

import math

import pytest
import torch
from helpers import operator

import csaol_torch as cs


def test_the_bound_is_theorem_9_and_samples_needed_inverts_it():
    for op, constant in ((operator((7, 7)), 16 * math.sqrt(7)), (operator((7, 7), 64), 64 * 7)):
        wanted = 2 * (math.sqrt(2 * math.pi) * constant + 3 * math.sqrt(128 * math.log(20))) / 30
        assert cs.generalization_bound(op, 900, 2, 0.1) == pytest.approx(wanted)
        count = cs.samples_needed(op, 0.5, 2, 0.1)
        bounds = [cs.generalization_bound(op, n, 2, 0.1) for n in (count - 1, count)]
        assert bounds[0] > 0.5 >= bounds[1]


def test_diagnostics_from_the_factors_are_the_matrixs():
    op = operator((3, 4), dtype=torch.float64)
    matrix, signals = op.matrix().detach(), cs.cosparse_signals(op, 50, cosparsity=2, noise=0)
    found = cs.diagnose(op, signals, threshold=1e-7)
    assert found.coherence == pytest.approx((matrix @ matrix.T).triu(1).abs().max())
    assert found.condition_number == pytest.approx(torch.linalg.cond(matrix))
    assert found.cosparsity == 2


def test_recovery_error_matches_one_to_one():
    truth = torch.eye(3)
    assert cs.recovery_error(truth[[0, 0, 2]], truth) == 1
    assert cs.recovery_error(
        torch.tensor([[0, 0, -2], [0.6, 0.8, 0], [1, 0, 0]]), truth
    ) == pytest.approx(0.2)


def test_ssim_falls_with_noise(photograph):
    scores = [cs.ssim(cs.add_noise(photograph, sigma), photograph) for sigma in (0, 5, 50)]
    assert 1 == scores[0] > scores[1] > 0.7 > scores[2]
