"""The Triton kernels against the float64 reference, on a GPU or in the interpreter."""

import torch
from helpers import DENSE, assert_near, check_step, stage_weights, tangent, training_problem

import csaol_torch as cs
from csaol_torch.kernels import reference, search
from csaol_torch.kernels.choice import kernels
from csaol_torch.kernels.spec import Stage

STAGES = [
    (Stage("gate", True, 1, 3, 3, 2, 2), (1, 5, 35), 1, "symmetric", torch.float32),
    (Stage("gate", True, 2, 2, 2, 2, 2, True), (1, 3, 5), 2, "reflect", torch.float32),
    (Stage("huber", True, 1, 2, 2, 2, 3), (1, 19, 3), 1, "zeros", torch.float32),
    (Stage("log", False, 1, 2, 3, 2, 2), (2, 2, 7), 1, "circular", torch.float16),
    (Stage("l1", False, 1, 2, 2, 2, 2), (1, 3, 4), 1, "replicate", torch.bfloat16),
]
STEPS = [
    (Stage("gate", True, 1, 2, 2, 2, 3), (2, 1, 3), 1, 1),
    (Stage("gate", True, 2, 2, 2, 2, 2), (2, 2, 5), 1, 2),
    (DENSE, (2, 5, 9), 2, 2),
    (DENSE, (2, 1, 3), 1, 1),
]
SHAPES = [((4, 3), (3, 2)), ((19, 5),), ((3, 2), (2, 2), (2, 2))]
RULES = [search.Rule(), search.Rule(0.05, 0.5, 1e-4, 4, False)]


def stage(device, spec, shape, dilation, mode, dtype):
    x, incoming = torch.randn(2, shape[0], spec.input_planes, *shape[1:]).to(dtype)
    weights, options = stage_weights(spec).float(), (spec, dilation, mode)
    results = [
        (module.stage_forward(*inputs[1:], *options), *module.stage_backward(*inputs, *options))
        for module, inputs in (
            (kernels("cuda"), [t.to(device) for t in (incoming, x, weights)]),
            (reference, [t.double() for t in (incoming, x, weights)]),
        )
    ]
    assert [found.dtype for found in results[0]] == [dtype, dtype, torch.float32]
    for found, wanted in zip(*results, strict=True):
        assert_near(found, wanted, max(2e-5, torch.finfo(found.dtype).eps))


def step(device, *case):
    check_step(kernels("cuda"), *case, device)


def sample(device):
    images = [torch.rand(2, size, size + 1).round() for size in (3, 6, 4)]
    for options in ({}, {"center": False, "normalize": False, "span_channels": True}):
        pool = cs.PatchStream(images, (1, 3), **options).pool
        found = kernels("cuda").sample(pool.to(device), 2**62 + 5, 1000, 9)
        assert_near(found, reference.sample(pool, 2**62 + 5, 1000, 9))


def evaluate(device, shapes):
    objective, point, (batch,) = training_problem(shapes)
    found = kernels("cuda").evaluate(objective, point.to(device), batch.to(device), True).cpu()
    wanted = reference.evaluate(objective, point, batch, True)
    assert_near(found[0], wanted[0])
    assert_near(*(tangent(objective, point, result[1:]) for result in (found, wanted)))


def descend(device, rule, steps):
    objective, start, batches = training_problem(((4, 3),), steps, 9)
    results = []
    for module, where in ((kernels("cuda"), device), (reference, "cpu")):
        point, state = start.to(where, copy=True), torch.from_numpy(search.new_state(3))
        costs = module.descend(objective, rule, point, state, batches.to(where))
        results.append((costs, point, state[2:]))
    assert (results[1][1] - start).norm() > 0.1
    for pair in zip(*results, strict=True):
        assert_near(*pair, 1e-3)
