import numpy as np
import pytest
import torch
from helpers import assert_near, operator, same_weights
from torch.utils.data import DataLoader

import csaol_torch as cs


def fit(op, batches, **options):
    return cs.fit(op, batches, progress=False, **options)


@pytest.fixture
def stream(photograph):
    return lambda: cs.PatchStream(photograph, (3, 3), batch_size=50)


def test_the_defaults_recover_a_known_operator():
    truth, op = cs.load("operator-v1"), operator((7, 7))
    result = fit(op, cs.cosparse_signals(truth, 30_000).split(500))
    assert (result.stop_reason, result.backend) == ("converged", "cpu")
    assert cs.recovery_error(op, truth) < 0.2


@pytest.mark.parametrize(
    "make", [lambda _: None, cs.RiemannianSGD, lambda p: torch.optim.Adam(p, 0.02), cs.RiemannianCG]
)
def test_fused_and_plain_torch_take_the_same_steps(stream, make):
    ops, batch = [operator(), operator()], stream().take(1)
    for op, backend in zip(ops, ("cpu", "reference"), strict=True):
        with cs.use_backend(backend):
            result = fit(op, batch, optimizer=make(op.parameters()), max_steps=6)
        assert result.backend == backend and result.costs[-1] < result.costs[0]
    assert_near(ops[0].matrix(), ops[1].matrix(), 1e-3)


def test_any_loss_trains(stream):
    op, goal = operator(), operator(seed=1).matrix().detach()
    result = fit(
        op, stream(), loss=lambda op, _: (op.matrix() - goal).square().sum(), max_steps=100
    )
    assert result.costs[-1] < 1e-3 * result.costs[0]


def test_each_reason_to_stop(stream):
    batches = stream().take(4)
    for source, options, wanted in (
        (iter(batches), {}, (4, "exhausted")),
        (DataLoader(batches), {"max_steps": 9}, (9, "max_steps")),
        (stream(), {"callback": lambda step, _: step == 3}, (3, "callback")),
        (stream(), {"callback": lambda step, _: torch.tensor(step) > 1}, (2, "callback")),
        (stream(), {"callback": lambda step, _: np.int64(step) > 1}, (2, "callback")),
        (stream(), {"stop": cs.RelativeVariation(window=5, threshold=9)}, (5, "stop_rule")),
    ):
        result = fit(operator(), source, **options)
        assert (result.steps, result.stop_reason) == wanted and len(result.costs) == result.steps


@pytest.mark.parametrize("make", [lambda _: None, cs.RiemannianSGD, torch.optim.Adam])
def test_resuming_gives_the_unbroken_result(stream, tmp_path, make):
    def run(steps, **options):
        op = operator()
        return op, fit(op, stream(), optimizer=make(op.parameters()), max_steps=steps, **options)

    steps, saving = 20 if make is torch.optim.Adam else 2000, {"checkpoint": tmp_path / "c"}
    run(steps * 7 // 10, checkpoint_seconds=0, **saving)
    (whole, wanted), (resumed, found) = run(steps), run(steps, resume=True, **saving)
    assert same_weights(whole, resumed) and found.costs == wanted.costs
    with pytest.raises(ValueError, match="cannot resume.*loss"):
        run(steps, resume=True, loss=cs.CosparseLoss(nu=3), **saving)


def test_bad_batches_are_named_and_spoil_nothing():
    op = operator()
    for batches, cause in (
        ([torch.full((5, 3, 3), torch.nan)], "NaN"),
        ([torch.ones(5, 4, 3)], r"\(5, 4, 3\)"),
        ([], "no batches"),
    ):
        with pytest.raises(ValueError, match=cause):
            fit(op, batches)
    assert_near(op.matrix(), operator().matrix())
