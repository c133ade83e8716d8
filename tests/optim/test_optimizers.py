import copy
import io

import pytest
import torch
from helpers import assert_near, assert_unit_rows, operator, same_weights
from torch import nn

import csaol_torch as cs
from csaol_torch.core import oblique
from csaol_torch.optim.whitened import WhitenedAdam

LOSS = cs.CosparseLoss()


def batches(count, dtype=torch.float32):
    return oblique.normalize(torch.randn(count, 20, 9).cumsum(2)).unflatten(2, (3, 3)).to(dtype)


def step(optimizer, function):
    def closure():
        optimizer.zero_grad()
        (cost := function()).backward()
        return cost

    return optimizer.step(closure, value=function)


def algorithm_1(factors, data, lr, window):
    """As the paper prints it, with the window as a list. Also counts the failed searches."""
    history, failures = [], 0
    for batch in data:
        op = cs.AnalysisOperator.from_factors(factors)
        cost = LOSS(op, batch)
        slopes, kept = torch.autograd.grad(cost, list(op.weights)), cost.item()
        old, norm = history[-window:] or [kept], sum(g.square().sum() for g in slopes)
        for a in (lr * 0.9**k for k in range(8)):
            moved = [oblique.exponential(f, -a * g) for f, g in zip(factors, slopes, strict=True)]
            value = LOSS(cs.AnalysisOperator.from_factors(moved), batch).item()
            new = [*history, value][-window:]
            if sum(new) / len(new) <= sum(old) / len(old) - a * 1e-4 * norm:
                factors, kept = moved, value
                break
        else:
            failures += 1
        history.append(kept)
    return factors, failures


def test_sgd_is_algorithm_1():
    op, data = operator(dtype=torch.float64), batches(30, torch.float64)
    wanted, failures = algorithm_1([f.detach() for f in op.factors], data, 0.05, 4)
    optimizer = cs.RiemannianSGD(op.parameters(), 0.05, window=4, max_trials=8)
    for batch in data:
        step(optimizer, lambda batch=batch: LOSS(op, batch))
    assert 0 < failures < 30
    assert_near(torch.cat(op.factors), torch.cat(wanted), 1e-7)


@pytest.mark.parametrize("make", [lambda p: cs.RiemannianSGD(p, window=3), cs.RiemannianCG])
def test_five_steps_a_save_and_five_more_are_ten(make):
    data, whole, broken = batches(10), operator(), operator()
    for op in (whole, broken):
        optimizer = make(op.parameters())
        for index, batch in enumerate(data):
            if index == 5 and op is broken:
                torch.save(optimizer.state_dict(), file := io.BytesIO())
                optimizer = make(op.parameters())
                optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
            step(optimizer, lambda op=op, batch=batch: LOSS(op, batch))
    assert same_weights(whole, broken) and not same_weights(whole, operator())


def test_a_step_under_autocast_and_one_without_a_closure():
    op, (batch,) = operator(), batches(1)
    optimizer = cs.RiemannianSGD(op.parameters(), 1e-3)
    with torch.autocast("cpu"):
        before = step(optimizer, lambda: LOSS(op, batch))
    optimizer.zero_grad()
    (middle := LOSS(op, batch)).backward()
    optimizer.step()
    assert before > middle > LOSS(op, batch)
    assert_unit_rows(op)


def test_drifted_row_lengths_do_not_change_the_step():
    op, (batch,) = operator(dtype=torch.float64), batches(1, torch.float64)
    drifted = copy.deepcopy(op)
    drifted.weights[0].data *= 7
    for bank in (op, drifted):
        step(cs.RiemannianSGD(bank.parameters()), lambda bank=bank: LOSS(bank, batch))
    assert_near(drifted.weights[0], op.weights[0], 1e-12)


def test_param_groups_keep_other_layers_off_the_manifold():
    model, (batch,) = nn.Sequential(operator(), nn.Linear(4, 2)), batches(1)
    with pytest.raises(ValueError, match="param_groups"):
        cs.RiemannianSGD(model.parameters())
    before = model[1].weight.detach().clone()
    step(cs.RiemannianSGD(cs.param_groups(model)), lambda: model(batch).square().mean())
    assert_near(model[1].weight, before - 1e-2 * model[1].weight.grad)


def test_conjugate_gradient_finds_the_smallest_eigenvector():
    values, weight = torch.logspace(0, 2, 20).double(), nn.Parameter(torch.randn(3, 20).double())
    optimizer = cs.RiemannianCG([weight], tolerance=1e-5)
    for _ in range(200):  # steepest descent needs thousands
        step(optimizer, lambda: (weight.square() * values).sum())
    assert optimizer.converged
    assert_near(weight[:, 0].abs(), torch.ones(3), 1e-6)


def test_the_stopping_rule_is_equation_13():
    costs = 100 + 50 * 0.9 ** torch.arange(400).double()
    means = costs.cumsum(0) / torch.arange(1, 401)
    averages = means.unfold(0, 10, 1).mean(1)
    wanted = [False] * 9 + ((means[9:] - averages).abs() / averages < 1e-3).tolist()
    assert list(map(cs.RelativeVariation(window=10, threshold=1e-3), costs)) == wanted
    assert any(wanted)


def test_whitened_adam_steps_evenly_where_adam_follows_the_strongest_gradients():
    matrix = torch.linalg.qr(torch.randn(6, 6))[0] * torch.logspace(0, -2, 6)
    conditions = []
    for make in (torch.optim.Adam, WhitenedAdam):
        x, places = nn.Parameter(torch.ones(6)), []
        optimizer = make([x], lr=0.01)
        for _ in range(1200):
            x.grad = matrix @ torch.randn(6)
            optimizer.step()
            places.append(x.detach().clone())
        conditions.append(torch.linalg.cond(torch.stack(places[800:]).diff(dim=0)))
    assert conditions[0] > 30 and conditions[1] < 5


@pytest.mark.parametrize("kind", [cs.RiemannianSGD, cs.RiemannianCG])
def test_a_closure_alone_takes_the_same_steps(kind):
    """Lightning's closure computes the cost before it clears the gradients, and detaches it."""
    ops, loss, batch = [operator(), operator()], cs.CosparseLoss(), torch.randn(50, 3, 3).cumsum(1)
    usual, wrapped = (kind(op.parameters()) for op in ops)

    def closure():
        cost = loss(ops[1], batch)
        wrapped.zero_grad()
        cost.backward()
        return cost.detach()

    for _ in range(5):
        step(usual, lambda: loss(ops[0], batch))
        wrapped.step(closure=closure)
    assert_near(ops[1].matrix(), ops[0].matrix())
    assert loss(ops[1], batch) < loss(operator(), batch)
