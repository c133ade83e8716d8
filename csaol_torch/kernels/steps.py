"""A run of a network's steps as one torch operator.

A call through the dispatcher and autograd costs the host several times what a launch does, so the
loop over the stages, and the one back through them, lie inside the operator.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import reference
from .choice import FUSED, kernels
from .ops import backend_of, fresh_like, in_plain_torch
from .spec import AnyStage, inertia, stage_of

_SHAPE = "str backend, str kind, int[] shape, int[] dilations, int[] phases"
_library = torch.library.Library("csaol", "FRAGMENT")
_library.define(
    f"steps(Tensor y, Tensor removed, Tensor previous, Tensor weights, {_SHAPE}, bool keep)"
    " -> Tensor[]"
)
_library.define(
    "steps_backward(Tensor last, Tensor? before, Tensor y, Tensor[] history, Tensor weights, "
    f"{_SHAPE}, bool of_y) -> Tensor[]"
)
_ops = torch.ops.csaol


def steps(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    spec: AnyStage,
    dilations: Sequence[int],
    phases: Sequence[int],
) -> tuple[Tensor, Tensor]:
    """`removed` and `previous` after a `reference.step_forward` for each dilation and phase.

    `weights` is (stages, images or 1, weights).
    """
    given = y, removed, previous, weights
    backend = backend_of("step", spec, *given)
    if backend in FUSED:
        keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
        shape = spec.kind, spec.as_integers(), list(dilations), list(phases)
        found = _ops.steps(*given, backend, *shape, keep)
    else:
        step = in_plain_torch(backend).step_forward
        found = iterates(step, *given, spec, dilations, phases, False)
    return found[-1], found[-2] if len(found) > 1 else removed


def iterates(
    step: Callable[..., Tensor],
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Any,
    spec: AnyStage,
    dilations: Sequence[int],
    phases: Sequence[int],
    keep: bool,
) -> list[Tensor]:
    """What is removed after each step, if `keep`, and else after the last two."""
    found: list[Tensor] = []
    for index, lattice in enumerate(zip(dilations, phases, strict=True)):
        removed, previous = step(y, removed, previous, weights[index], spec, *lattice), removed
        found = [*(found if keep else found[-1:]), removed]
    return found


def _forward(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    backend: str,
    kind: str,
    shape: list[int],
    dilations: list[int],
    phases: list[int],
    keep: bool,
) -> list[Tensor]:
    step, spec = kernels(backend).step_forward, stage_of(kind, shape)
    return iterates(step, y, removed, previous, weights.unbind(), spec, dilations, phases, keep)


def _backward(
    last: Tensor,
    before: Tensor | None,
    y: Tensor,
    history: list[Tensor],
    weights: Tensor,
    backend: str,
    kind: str,
    shape: list[int],
    dilations: list[int],
    phases: list[int],
    of_y: bool,
) -> list[Tensor]:
    """From the gradients of the last two iterates to those of the first two, the weights and y.

    `history` starts with the first step's `previous` and `removed`.
    """
    step_backward, spec = kernels(backend).step_backward, stage_of(kind, shape)
    by_y, by_weights = torch.zeros_like(y, memory_format=torch.contiguous_format) if of_y else y, []
    for index, stage in reversed(list(enumerate(weights.unbind()))):
        previous, removed = history[index : index + 2]
        by_removed, by_previous, by_stage = step_backward(
            last, y, removed, previous, stage, spec, dilations[index], phases[index]
        )
        if of_y:  # the stage sees y − removed, and `removed` also stands in the kept term
            by_y.addcmul_(inertia(stage, spec)[0], last).sub_(by_removed)
        last, before = by_removed if before is None else by_removed.add_(before), by_previous
        by_weights.append(by_stage)
    assert before is not None
    return [last, before, torch.stack(by_weights[::-1]), *([by_y] if of_y else [])]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    y, removed, previous, weights, *ctx.options, _ = inputs
    ctx.save_for_backward(y, weights, previous, removed, *output[:-1])
    ctx.mark_non_differentiable(*output[:-2])
    ctx.set_materialize_grads(False)


def _derivative(ctx: Any, gradients: list[Tensor | None]) -> tuple[Tensor | None, ...]:
    y, weights, *history = ctx.saved_tensors
    last, before = gradients[-1], gradients[-2] if len(gradients) > 1 else None
    last = torch.zeros_like(y) if last is None else last
    if torch.is_grad_enabled():  # a second derivative may follow, and the fused backward has none
        found = _plain_backward(last, before, y, history, weights, *ctx.options[1:])
    else:
        of_y = ctx.needs_input_grad[0]
        found = _ops.steps_backward(last, before, y, history, weights, *ctx.options, of_y)
    by_removed, by_previous, by_weights, *by_y = found
    return by_y[0] if by_y else None, by_removed, by_previous, by_weights, *[None] * 6


def _plain_backward(
    last: Tensor,
    before: Tensor | None,
    y: Tensor,
    history: list[Tensor],
    weights: Tensor,
    kind: str,
    shape: list[int],
    dilations: list[int],
    phases: list[int],
) -> Sequence[Tensor]:
    gradients = [last] if before is None else [before, last]

    def forward(removed: Tensor, previous: Tensor, weights: Tensor, y: Tensor) -> list[Tensor]:
        given = y, removed, previous, weights, stage_of(kind, shape), dilations, phases
        return iterates(reference.step_forward, *given, False)[-len(gradients) :]

    return torch.func.vjp(forward, history[1], history[0], weights, y)[1](gradients)


def _fake_forward(y: Tensor, *arguments: Any) -> list[Tensor]:
    *_, dilations, _, keep = arguments
    return [fresh_like(y) for _ in (dilations if keep else dilations[-2:])]


def _fake_backward(last: Tensor, before: Any, y: Tensor, *arguments: Any) -> list[Tensor]:
    _, weights, *_, of_y = arguments
    return [fresh_like(like) for like in (y, y, weights, *[y] * of_y)]


_library.impl("steps", _forward, "CompositeExplicitAutograd")
_library.impl("steps_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("csaol::steps", _fake_forward)
torch.library.register_fake("csaol::steps_backward", _fake_backward)
torch.library.register_autograd("csaol::steps", _derivative, setup_context=_save)
