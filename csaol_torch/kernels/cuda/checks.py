"""Which cases the kernels cover, and the test of each against the reference on its first use."""

import functools
import importlib.util
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...core import oblique
from .. import reference, search
from ..choice import kernels
from ..spec import AnyStage, DenseStage, Objective, Pool, stage_of

# Beyond these sizes the registers and the shared memory run out, and compiling takes minutes.
_MOST_PRODUCTS = 1400  # a separable stage's filters on one plane, times their longer side
_MOST_PLANES = 8  # of a separable stage
_MOST_DENSE = 64  # a dense stage's filters, and the taps of each
_LARGEST_FACTOR = 64  # rows or taps in a factor of the operator that `fit` learns
_MOST_TAPS = 256  # of that operator
_TOLERANCE = 1e-3
Pairs = Iterator[tuple[Tensor, Tensor]]


@functools.cache
def serves(operation: str, device: torch.device, *case: Any) -> bool:
    """Whether the kernel for an operation covers `case`, and is right on `device`.

    A stage that goes to plain torch is reported once, with a warning, and so is any kernel that
    fails or differs.
    """
    if operation not in _CHECKS or "ridge" in case:
        return False
    problem = obstacle(operation, device, *case)
    by_design = operation in ("sample", "descend") and _unsuited(operation, device, *case)
    if problem and not by_design:
        warnings.warn(
            f"the CUDA kernel for {operation} {problem}; slower plain torch takes its place",
            RuntimeWarning,
            stacklevel=2,
        )
    return problem is None


def obstacle(operation: str, device: torch.device, *case: Any) -> str | None:
    """Why a kernel does not serve, as the end of a sentence; None if it does.

    The case of a stage or a step is its dtype, whether it is differentiated, its kind and sizes.
    """
    if problem := _unsuited(operation, device, *case):
        return problem
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("kernels are built on first use; call once before capturing a graph")
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            pairs = _CHECKS[operation](device, *case)
            errors = [(a.cpu() - b).norm() / b.norm().clamp(min=1e-30) for a, b in pairs]
    except torch.OutOfMemoryError:
        raise  # it says nothing about the kernel, and must not be remembered
    except Exception as error:  # compilers and drivers raise every type
        return f"failed ({type(error).__name__}: {str(error).strip()[-200:]})"
    worst = float(torch.stack(errors).max())
    return None if worst < _TOLERANCE else f"differs from the reference by {worst:.1e}"


def _unsuited(operation: str, device: torch.device, *case: Any) -> str | None:
    """What rules a kernel out without a try."""
    limits, needs_triton = {}, True
    if operation == "descend":
        shapes = case[0].shapes
        limits["rows or taps in a factor"] = max(map(max, shapes)), _LARGEST_FACTOR
        limits["taps"] = math.prod(columns for _, columns in shapes), _MOST_TAPS
    elif operation != "sample":
        _, _, kind, *shape = case
        if isinstance(stage := stage_of(kind, shape), DenseStage):
            limits["dense filters, or taps of each"] = max(stage.weight_shapes()[0]), _MOST_DENSE
        else:
            planes, down, across = stage.responses
            products = down * across * max(stage.vertical_taps, stage.horizontal_taps)
            limits["for a plane's filters times their longer side"] = products, _MOST_PRODUCTS
            limits["planes"], needs_triton = (planes, _MOST_PLANES), False
    for what, (size, most) in limits.items():
        if size > most:
            return f"takes {most} {what}, not {size}"
    if needs_triton and importlib.util.find_spec("triton") is None:
        return "needs Triton, which is not installed"
    if needs_triton and device.type == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        return "is Triton's, which runs on the host only with TRITON_INTERPRET=1"
    return None


def _random(*shape: int) -> Tensor:
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


def _weights(stage: AnyStage) -> Tensor:
    """The outer two matrices have unit rows, and no gate's energy can be negative."""
    first, *parameters, last = (_random(*size) for size in stage.weight_shapes())
    pieces = [oblique.normalize(first), *(p.abs() for p in parameters), oblique.normalize(last)]
    return torch.cat([piece.flatten() for piece in pieces]).float()


def _compared(name: str, device: torch.device, tensors: list[Tensor], *options: Any) -> Pairs:
    found = getattr(kernels("cuda"), name)(*(t.to(device) for t in tensors), *options)
    wanted = getattr(reference, name)(*(t.double() for t in tensors), *options)
    pairs = [(found, wanted)] if isinstance(found, Tensor) else zip(found, wanted, strict=True)
    for first, second in pairs:
        # A difference within the rounding of half precision is none.
        close = (first.cpu() - second).abs() <= torch.finfo(first.dtype).eps * second.abs()
        yield torch.where(close, second, first.cpu()), second


def _step(device: torch.device, _: torch.dtype, backward: bool, kind: str, *shape: int) -> Pairs:
    stage = stage_of(kind, shape)
    sizes = (3, 7, 37) if stage.depth_taps else (7, 37)
    gradient, *images = _random(4, 1, stage.channels, *sizes).float()
    added = [_random(*size).flatten().float() for size in stage.step_shapes()]
    given = [*images, torch.cat([_weights(stage), *added])[None]]
    yield from _compared("step_forward", device, given, stage, 1)
    if backward:
        yield from _compared("step_backward", device, [gradient, *given], stage, 1)


def _stage(
    device: torch.device, dtype: torch.dtype, backward: bool, kind: str, *shape: int
) -> Pairs:
    stage = stage_of(kind, shape)
    x, gradient = _random(2, 1, stage.input_planes, 19, 37).to(dtype)
    given, options = [x, _weights(stage)], (stage, 1, "reflect")
    yield from _compared("stage_forward", device, given, *options)
    if backward:
        yield from _compared("stage_backward", device, [gradient, *given], *options)


def _sample(device: torch.device, patch: tuple[int, int, int, int], *options: bool) -> Pairs:
    sizes = [[taps + extra for taps in patch] for extra in (0, 1)]
    first, second = map(math.prod, sizes)
    layout = torch.tensor([[0, *sizes[0]], [first, *sizes[1]]], device="cpu")
    pool = Pool(
        _random(first + second).float(), layout, layout.new_tensor([1, 17]), patch, *options
    )
    yield kernels("cuda").sample(pool.to(device), 2**62, 0, 8), reference.sample(pool, 2**62, 0, 8)


def _descend(device: torch.device, objective: Objective) -> Pairs:
    from .with_triton import training

    taps = math.prod(columns for _, columns in objective.shapes)
    point = torch.cat([oblique.normalize(_random(*shape)).flatten() for shape in objective.shapes])
    batches = oblique.normalize(_random(1, 40, taps)).float().expand(training.GRAPH_STEPS, -1, -1)
    wanted = reference.evaluate(objective, point, batches[0], True)
    found = kernels("cuda").evaluate(objective, point.to(device), batches[0].to(device), True)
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


_CHECKS: dict[str, Any] = {"stage": _stage, "step": _step, "sample": _sample, "descend": _descend}
