"""The CUDA kernels against the float64 reference, on a GPU or on the host."""

import itertools

import torch
from helpers import (
    DENSE,
    STRIDED,
    assert_near,
    check_step,
    stage_weights,
    tangent,
    training_problem,
)

import csaol_torch as cs
from csaol_torch.core import padding
from csaol_torch.kernels import reference, search
from csaol_torch.kernels.choice import kernels
from csaol_torch.kernels.spec import Stage

STAGES = [
    (Stage("huber", True, 1, 8, 7, 8, 7), torch.float32),
    (Stage("log", False, 1, 2, 3, 3, 2), torch.float16),
    (Stage("log", True, 3, 2, 2, 3, 4, True), torch.float32),
    (Stage("l1", False, 1, 1, 1, 9, 8), torch.bfloat16),
    (Stage("gate", True, 1, 3, 3, 2, 2), torch.float32),
    (Stage("gate", True, 5, 2, 2, 2, 3, True), torch.float32),
]
STEPS = [
    Stage("gate", True, 3, 3, 2, 2, 3),
    Stage("gate", True, 1, 1, 1, 5, 4),
    Stage("gate", True, 2, 2, 2, 3, 3, True, 3),
    Stage("gate", True, 4, 2, 3, 2, 2, True, 2),
    Stage("gate", True, 1, 2, 2, 2, 2, True, 2),
    *STRIDED,
]
# Images, rows and columns, with a dilation.
IMAGES = [((1, 9, 131), 1), ((1, 1, 4), 2), ((2, 23, 9), 3), ((3, 2, 1), 1), ((1, 3, 27), 5)]
SHAPES = [((4, 3), (3, 2)), ((19, 5),), ((3, 2), (2, 2), (2, 2))]
RULES = [search.Rule(), search.Rule(0.05, 0.5, 1e-4, 4, False)]


def stage(device, spec, dtype, modes=padding.MODES, shapes=IMAGES):
    for mode, ((count, *sizes), dilation) in itertools.product(modes, shapes):
        x, incoming = torch.randn(2, count, spec.input_planes, *sizes).to(dtype)
        weights, options = stage_weights(spec).float(), (spec, dilation, mode)
        results = [
            (module.stage_forward(*given[1:], *options), *module.stage_backward(*given, *options))
            for module, given in (
                (kernels("cuda"), [t.to(device) for t in (incoming, x, weights)]),
                (reference, [t.double() for t in (incoming, x, weights)]),
            )
        ]
        assert [found.dtype for found in results[0]] == [dtype, dtype, torch.float32]
        for found, wanted in zip(*results, strict=True):
            # Where every border is a copy of one pixel, zero-mean filters leave only rounding.
            scale = max(1, float(wanted.abs().max()))
            tolerance = max(1e-4, torch.finfo(found.dtype).eps)
            assert (found.cpu() - wanted).abs().max() <= tolerance * scale, (mode, sizes)


def step(device, spec):
    for index, ((count, *sizes), dilation) in enumerate(IMAGES):
        depth = [(4, 1, 2)[index % 3]] if spec.depth_taps else []
        rows = count if index % 2 == 0 else 1
        shape = count, *depth, *sizes
        for phase in (index, 7 - index)[: max(spec.strides)]:
            check_step(kernels("cuda"), spec, shape, dilation, rows, device, phase)
    if max(spec.strides) > 1:
        shape = 2, *[7] * bool(spec.depth_taps), 11, 70
        for dilation, phase in ((2, 0b101), (2, 0b010), (6, 0b111)):
            check_step(kernels("cuda"), spec, shape, dilation, 1, device, phase)


def shipped_step(device, name):
    net = cs.load(name, device=device)
    for spec in {run.spec for run in net.packed_stages(None, torch.float32).runs}:
        step(device, spec)


def dense_step(device, spec=DENSE):
    for case in (((2, 5, 9), 2, 2), ((2, 1, 3), 1, 1)):
        check_step(kernels("cuda"), spec, *case, device)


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
