import math
import multiprocessing
import os

import pytest
import torch
from helpers import (
    IN_BLOCKS,
    STRIDED,
    STRIDED_MODELS,
    assert_near,
    check_step,
    operator,
    stage_weights,
    tangent,
    training_problem,
)

import csaol_torch as cs
from csaol_torch.core import filling, padding
from csaol_torch.kernels import cpu, reference, search
from csaol_torch.kernels.cpu import compiler
from csaol_torch.kernels.cpu.simd import Machine
from csaol_torch.kernels.spec import Objective, Stage

STAGES = [
    Stage("huber", True, 1, 8, 7, 8, 7),
    Stage("log", False, 1, 3, 4, 5, 2),
    Stage("gate", True, 1, 4, 3, 4, 3),
    Stage("gate", True, 3, 4, 3, 4, 3),
    Stage("gate", True, 4, 4, 3, 4, 3, True),
]
SHAPES = [((8, 7), (8, 7)), ((4, 3), (4, 3)), ((11, 9),), ((3, 2), (4, 3), (2, 2))]


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def check_stage(stage, shape, dilation, mode):
    x, incoming = torch.randn(2, shape[0], stage.input_planes, *shape[1:]).double()
    weights, options = stage_weights(stage), (stage, dilation, mode)
    wanted = reference.stage_forward(x, weights, *options)
    assert_near(cpu.stage_forward(x.float(), weights.float(), *options), wanted)
    if stage.influence != "huber":  # rounding can put a response on the other side of its kink
        found = cpu.stage_backward(incoming.float(), x.float(), weights.float(), *options)
        for pair in zip(
            found, reference.stage_backward(incoming, x, weights, *options), strict=True
        ):
            assert_near(*pair, 1e-4)


@pytest.mark.parametrize("stage", STAGES, ids=str)
@pytest.mark.parametrize("mode", padding.MODES)
def test_stage_on_odd_shapes(stage, mode):
    for shape, dilation in (((2, 13, 37), 1), ((1, 1, 4), 2), ((1, 9, 67), 3), ((3, 2, 5), 1)):
        check_stage(stage, shape, dilation, mode)


@pytest.mark.parametrize("count", [1, 3])
def test_stage_across_threads_and_strips_keeps_the_thread_count(threads, count):
    threads(count)
    check_stage(STAGES[0], (1, 35, 1201), 2, "reflect")
    check_stage(STAGES[2], (2, 201, 331), 1, "symmetric")
    assert torch.get_num_threads() == count
    assert cpu.threads.share_count(1e12, 100) == count


SHIPPED_DENSE = [IN_BLOCKS._replace(filters=36), IN_BLOCKS._replace(filters=48, planes=5)]


@pytest.mark.parametrize("stage", [*STAGES[2:4], IN_BLOCKS, *SHIPPED_DENSE], ids=str)
def test_a_networks_whole_step(threads, stage):
    threads(3)
    for case in (((2, 13, 37), 1, 2), ((3, 1, 4), 2, 1), ((2, 45, 1201), 3, 2)):
        check_step(cpu, stage, *case)


@pytest.mark.parametrize("planes, depth_taps", [(4, 3), (2, 4)])
def test_a_volumes_whole_step(threads, planes, depth_taps):
    threads(3)
    stage = STAGES[4]._replace(planes=planes, depth_taps=depth_taps)
    for case in (((2, 5, 13, 37), 1, 2), ((3, 1, 1, 4), 2, 1), ((1, 9, 50, 131), 3, 1)):
        check_step(cpu, stage, *case)


def check_strided_step(stage, wide):
    cases = ((2, 13, 37), 1, 2), ((3, 1, 3), 2, 1), ((1, 2, 1), 1, 1), ((1, 19, 70), 6, 1)
    cases += ((1, 50, wide), 3, 1), ((2, 35, 131), 2, 2)
    for index, ((count, *sizes), dilation, rows) in enumerate(cases):
        depth = [(5, 1, 2, 9, 3, 7)[index]] if stage.depth_taps else []
        for phase in (index, 7 - index):
            check_step(cpu, stage, (count, *depth, *sizes), dilation, rows, phase=phase)


@pytest.mark.parametrize("stage", STRIDED, ids=str)
def test_a_strided_step_at_every_offset_across_threads_and_strips(threads, monkeypatch, stage):
    threads(3)
    monkeypatch.setattr(cpu.threads, "share_count", lambda _, most: min(3, most))
    monkeypatch.setattr(cpu.rows, "_RING_BYTES", 1)
    check_strided_step(stage, 203)
    cpu.sweep._plan.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("name", STRIDED_MODELS)
def test_a_shipped_networks_strided_step(threads, name):
    threads(3)
    stage = cs.load(name).spec._replace(stride=2)
    check_strided_step(stage, 201 if stage.depth_taps else 1201)


@pytest.mark.parametrize("stage", STRIDED, ids=str)
@pytest.mark.parametrize("dilation", [1, 2, 3])
def test_the_phases_of_a_stride_add_up_to_the_whole_stage(stage, dilation):
    y = torch.randn(1, stage.channels, *[9] * bool(stage.depth_taps), 11, 14).double()
    added = torch.randn(sum(rows * columns for rows, columns in stage.step_shapes()))
    given = y, 0 * y, 0 * y, torch.cat([stage_weights(stage), added])[None]
    parts = [reference.step_forward(*given, stage, dilation, phase) for phase in range(8)]
    whole = reference.step_forward(*given, stage._replace(stride=1), dilation)
    assert_near(sum(parts) * math.prod(stage.strides) / 8, whole, 1e-12)
    assert not torch.allclose(parts[0], parts[1])


@pytest.mark.parametrize("edge", [2, 3, 4])
def test_the_way_to_a_pooled_stage_and_back(threads, edge):
    threads(3)
    for shape in (
        (2, 3, 13, 37),
        (1, 1, 1, 2),
        (1, 2, 5, 1, 70),
        (1, 1, 9, 7, 3),
        (1, 3, 300, 512),
    ):
        first, second = torch.randn(2, *shape).double()
        assert_near(cpu.pooled(first.float(), edge), small := filling.pooled(first, edge))
        found = cpu.with_enlarged(first.float(), second.float(), small.float(), edge)
        large = filling.enlarged(small, edge, first.shape[2:])
        assert_near(torch.stack(found), torch.stack([first, second]) + large)


@pytest.mark.parametrize("unit", [(16, 16), (32, 16), (16, 32)], ids=["SSE", "AVX2", "NEON"])
def test_narrow_vector_units_give_the_same_results(monkeypatch, unit):
    monkeypatch.setattr(compiler, "host", lambda itemsize: Machine(itemsize, *unit))
    check_step(cpu, STAGES[3], (1, 9, 21), 1, 1)
    check_step(cpu, IN_BLOCKS, (1, 9, 21), 1, 1)
    check_step(cpu, STRIDED[0], (1, 9, 43), 2, 1, phase=1)
    test_cost_and_gradient(SHAPES[1], 7 + unit[0])
    x, filters = torch.randn(2, 3, 19, 7), torch.randn(5, 3)
    assert_near(z := cpu.correlate(x, filters, 2), reference.correlate(x, filters, 2))
    assert_near(cpu.correlate_adjoint(z, filters, 2), reference.correlate_adjoint(z, filters, 2))


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("batch_size", [1, 1037])
def test_cost_and_gradient(shapes, batch_size):
    objective, point, (batch,) = training_problem(shapes, 1, batch_size)
    found, wanted = (m.evaluate(objective, point, batch, True) for m in (cpu, reference))
    assert_near(found[0], wanted[0], 1e-6)
    assert_near(cpu.evaluate(objective, point, batch, False), wanted[:1], 1e-6)
    assert_near(*(tangent(objective, point, result[1:]) for result in (found, wanted)))
    for weights in ((0.0, 1.0, 0.0), (0.0, 0.0, 1.0)):  # the data would hide an error in these
        alone = Objective(shapes, *weights)
        found, wanted = (m.evaluate(alone, point, batch, True) for m in (cpu, reference))
        assert_near(found[0], wanted[0], 1e-9)
        assert_near(cpu.evaluate(alone, point, batch, False), wanted[:1], 1e-9)
        assert_near(*(tangent(alone, point, result[1:]) for result in (found, wanted)), 1e-9)


def test_the_cost_of_large_values_does_not_overflow():
    objective, point, (batch,) = training_problem(SHAPES[0])
    assert_near(*(m.evaluate(objective, point, 1e9 * batch, False) for m in (cpu, reference)))


@pytest.mark.parametrize("rule", [search.Rule(), search.Rule(0.02, 0.9, 1e-4, 40, False)])
def test_steps_make_the_references_decisions(rule):
    objective, start, batches = training_problem(SHAPES[1], 12)
    results = []
    for module in (cpu, reference):
        point, state = start.clone(), torch.from_numpy(search.new_state(5))
        results.append((module.descend(objective, rule, point, state, batches), point, state[2:]))
    assert (results[1][1] - start).norm() > 0.1
    for pair in zip(*results, strict=True):
        assert_near(*pair, 1e-3)


def test_rows_stay_unit_under_the_papers_large_kappa():
    objective, point, batches = training_problem(SHAPES[0], 1500, weights=(500.0, 6500.0, 1e-4))
    state = torch.from_numpy(search.new_state(2000))
    cpu.descend(objective, search.Rule(2e-3, 0.9, 1e-4, 40, False), point, state, batches)
    assert_near(point.reshape(16, 7).norm(dim=1), torch.ones(16), 1e-12)


@pytest.mark.parametrize("patch", [(5,), (37,), (3, 4), (2, 3, 2)])
@pytest.mark.parametrize("center, normalize", [(True, True), (False, True), (False, False)])
def test_sampler(patch, center, normalize):
    images = [torch.rand(2, *[size] * len(patch)).round() for size in (patch[0] + 2, 40)]
    pool = cs.PatchStream(images, patch, center=center, normalize=normalize).pool
    assert_near(*(module.sample(pool, 2**62 + 5, 1000, 301) for module in (cpu, reference)))


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kernels_run_in_forked_workers_after_the_parent(threads):
    prior, x = cs.AnalysisPrior(operator((7, 7)), potential="huber"), torch.randn(1, 1, 200, 200)

    def spread():
        return float(prior.grad(x).detach().numpy().std())

    threads(2)
    wanted, context = spread(), multiprocessing.get_context("fork")
    queue = context.Queue()
    worker = context.Process(target=lambda: queue.put(spread()), daemon=True)
    worker.start()
    assert queue.get(timeout=30) == pytest.approx(wanted)
    worker.join()


def test_the_choice_of_backend_can_be_seen_and_forced():
    x = torch.ones(1, 1, 4, 4)
    assert (cs.backend_for(x), cs.backend_for(x.to("meta"))) == ("cpu", "reference")
    with cs.use_backend("cuda"), pytest.raises(ValueError, match="cuda backend cannot serve"):
        cs.AnalysisPrior(operator()).grad(x)
    with pytest.raises(ValueError, match="one of auto"), cs.use_backend("fast"):
        pass
