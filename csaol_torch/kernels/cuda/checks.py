"""Which cases the kernels cover, and the test of each against the reference on its first use."""

import functools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...core import oblique
from .. import reference, search
from ..spec import MOST_CUDA_DENSE, MOST_CUDA_PRODUCTS, DenseStage, Objective, Pool, Stage, gated
from . import objective as objectives
from . import sampling, steps, sweep, training

# Beyond these sizes the registers and the shared memory run out, and compiling takes minutes.
_LARGEST_FACTOR, _MOST_TAPS = 64, 256
_TOLERANCE = 1e-3
Pairs = Iterator[tuple[Tensor, Tensor]]


@functools.cache
def serves(operation: str, device: torch.device, *case: Any) -> bool:
    """Whether the kernel for an operation covers `case`, and is right on `device`.

    One that fails or differs is reported once, with a warning.
    """
    checks: dict[str, Any] = {
        "stage": _stage,
        "step": _step,
        "sample": _sample,
        "descend": _descend,
    }
    pairs = checks[operation](device, *case)
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            errors = [(a.cpu() - b).norm() / b.norm().clamp(min=1e-30) for a, b in pairs]
        if not errors or (worst := float(torch.stack(errors).max())) < _TOLERANCE:
            return bool(errors)
        problem = f"differs from the reference by {worst:.1e}"
    except Exception as error:  # compilers and drivers raise every type
        problem = f"failed ({type(error).__name__}: {str(error).strip()[-200:]})"
    warnings.warn(
        f"the CUDA kernel for {operation} {problem}; plain torch takes its place, and is slower",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def _random(*shape: int) -> Tensor:
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


def _fits(stage: Stage | DenseStage) -> bool:
    if isinstance(stage, DenseStage):
        what, most = "the filters, or their taps,", MOST_CUDA_DENSE
        size = max(stage.filters, len(stage.places()))
    else:
        what, most = "the filters times their longer side", MOST_CUDA_PRODUCTS
        size = math.prod(stage.responses) * max(stage.vertical_taps, stage.horizontal_taps)
    if size > most:
        warnings.warn(
            f"{what} are {size}, and the CUDA kernel takes {most}; plain torch takes its place, "
            "which is slower and stores them",
            RuntimeWarning,
            stacklevel=4,
        )
    return size <= most


def _weights(stage: Stage | DenseStage) -> Tensor:
    """The outer two matrices have unit rows, and no gate's energy can be negative."""
    first, *parameters, last = (_random(*size) for size in stage.weight_shapes())
    pieces = [oblique.normalize(first), *(p.abs() for p in parameters), oblique.normalize(last)]
    return torch.cat([piece.flatten() for piece in pieces]).float()


def _step(device: torch.device, backward: bool, *shape: int) -> Pairs:
    if not _fits(stage := gated(shape)):
        return
    added = [_random(*size).flatten().float() for size in stage.step_shapes()]
    images = _random(3 + backward, 1, stage.planes, 7, 37).float()
    given = [*images, torch.cat([_weights(stage), *added])[None]]
    name = "step_backward" if backward else "step_forward"
    found = getattr(steps, name)(*(t.to(device) for t in given), stage, 1)
    wanted = getattr(reference, name)(*(t.double() for t in given), stage, 1)
    yield from zip(found, wanted, strict=True)


def _stage(device: torch.device, dtype: torch.dtype, backward: bool, *shape: Any) -> Pairs:
    stage = Stage(*shape)
    if not _fits(stage):
        return
    weights = _weights(stage)
    x, gradient = _random(2, 1, stage.input_planes, 19, 37).to(dtype)
    given = [tensor.to(device) for tensor in (gradient, x, weights)]
    exact, options = [t.double() for t in (gradient, x, weights)], (stage, 1, "reflect")
    if backward:
        found, wanted = (
            m.stage_backward(*t, *options) for m, t in ((sweep, given), (reference, exact))
        )
    else:
        found = (sweep.stage_forward(given[1], given[2], *options),)
        wanted = (reference.stage_forward(exact[1], exact[2], *options),)
    for first, second in zip(found, wanted, strict=True):
        # A difference within the rounding of half precision is none.
        close = (first.cpu() - second).abs() <= torch.finfo(first.dtype).eps * second.abs()
        yield torch.where(close, second, first.cpu()), second


def _sample(device: torch.device, patch: tuple[int, int, int, int], *options: bool) -> Pairs:
    sizes = [[taps + extra for taps in patch] for extra in (0, 1)]
    first, second = map(math.prod, sizes)
    layout = torch.tensor([[0, *sizes[0]], [first, *sizes[1]]], device="cpu")
    pool = Pool(
        _random(first + second).float(), layout, layout.new_tensor([1, 17]), patch, *options
    )
    yield sampling.sample(pool.to(device), 2**62, 0, 8), reference.sample(pool, 2**62, 0, 8)


def _descend(device: torch.device, objective: Objective) -> Pairs:
    taps = math.prod(columns for _, columns in objective.shapes)
    if max(map(max, objective.shapes)) > _LARGEST_FACTOR or taps > _MOST_TAPS:
        return
    point = torch.cat([oblique.normalize(_random(*shape)).flatten() for shape in objective.shapes])
    batches = oblique.normalize(_random(1, 40, taps)).float().expand(training.GRAPH_STEPS, -1, -1)
    wanted = reference.evaluate(objective, point, batches[0], True)
    found = objectives.evaluate(objective, point.to(device), batches[0].to(device), True)
    yield found[:1], wanted[:1]
    for factor, *gradients in zip(
        *map(objective.unpack, (point, found[1:].cpu(), wanted[1:])), strict=True
    ):
        yield oblique.project(factor, gradients[0]), oblique.project(factor, gradients[1])
    # Short steps on one batch all pass, so that rounding cannot tip a decision.
    rule, moves = search.Rule(lr=1e-3 / float(wanted[1:].norm())), []
    for module, where in ((training, device), (reference, point.device)):
        moved, state = point.to(where, copy=True), torch.from_numpy(search.new_state(4))
        module.descend(objective, rule, moved, state, batches.to(where))
        moves.append(moved.cpu() - point)
    yield moves[0], moves[1]
