"""The fused kernels as torch operators, with their fake tensors and derivatives."""

from typing import Any

import torch
from torch import Tensor

from ..core.tensors import working_dtype
from . import reference
from .choice import backend_for, confirmed, kernels
from .spec import DenseStage, Stage, gated

_ARGUMENTS = "str backend, str influence, int[] shape, int dilation, str mode"
_library = torch.library.Library("csaol", "DEF")
_library.define(f"stage(Tensor x, Tensor weights, {_ARGUMENTS}) -> Tensor")
_library.define(
    f"stage_backward(Tensor gradient, Tensor x, Tensor weights, {_ARGUMENTS}) -> (Tensor, Tensor)"
)
_SHAPE = "str backend, int[] shape, int dilation"
_STEP = f"Tensor y, Tensor removed, Tensor previous, Tensor weights, {_SHAPE}"
_library.define(f"step({_STEP}) -> Tensor")
_library.define(f"step_backward(Tensor gradient, {_STEP}) -> (Tensor, Tensor, Tensor)")
_library.define("correlate(Tensor x, Tensor filters, int dilation) -> Tensor")
_library.define("correlate_adjoint(Tensor responses, Tensor filters, int dilation) -> Tensor")
_library.define("correlate_filters(Tensor responses, Tensor x, int taps, int dilation) -> Tensor")
_ops = torch.ops.csaol


def stage(x: Tensor, weights: Tensor, spec: Stage, dilation: int, mode: str) -> Tensor:
    """`reference.stage_forward` on the best backend, in at least single precision."""
    backend = backend_for(x, weights)
    if backend == "cuda":
        backend = confirmed(backend, "stage", x.device, x.dtype, False, *spec)
        if torch.is_grad_enabled() and (x.requires_grad or weights.requires_grad):
            backend = confirmed(backend, "stage", x.device, x.dtype, True, *spec)
    if backend == "cuda":
        return _ops.stage(x, weights, backend, spec[0], spec.as_integers(), dilation, mode)
    wide = x.to(working_dtype(x.dtype))
    if backend == "cpu":
        shape = spec.as_integers()
        return _ops.stage(wide, weights, backend, spec[0], shape, dilation, mode).to(x.dtype)
    return reference.stage_forward(wide, weights, spec, dilation, mode).to(x.dtype)


def _stage(x: Tensor, weights: Tensor, backend: str, name: str, shape: Any, *rest: Any) -> Tensor:
    return kernels(backend).stage_forward(x, weights, Stage.from_integers(name, shape), *rest)


def _stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, backend: str, name: str, shape: Any, *rest: Any
) -> tuple[Tensor, Tensor]:
    return kernels(backend).stage_backward(
        gradient, x, weights, Stage.from_integers(name, shape), *rest
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _stage_derivative(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, weights = ctx.saved_tensors
    _, influence, shape, dilation, mode = ctx.options
    if torch.is_grad_enabled():  # a second derivative may follow, and the fused backward has none
        by_x, by_weights = reference.stage_backward(
            gradient.to(weights),
            x.to(weights),
            weights,
            Stage.from_integers(influence, shape),
            dilation,
            mode,
        )
    else:
        by_x, by_weights = _ops.stage_backward(gradient, x, weights, *ctx.options)
    return by_x.to(x.dtype), by_weights, *[None] * len(ctx.options)


def _like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


_library.impl("stage", _stage, "CompositeExplicitAutograd")
_library.impl("stage_backward", _stage_backward, "CompositeExplicitAutograd")
torch.library.register_fake("csaol::stage", lambda x, *_: _like(x))
torch.library.register_fake("csaol::stage_backward", lambda g, x, w, *_: (_like(x), _like(w)))
torch.library.register_autograd("csaol::stage", _stage_derivative, setup_context=_save)


def fused_on_cpu(*tensors: Tensor) -> bool:
    """Half precision and autocast are left to torch's matrix products."""
    full = tensors[0].dtype in (torch.float32, torch.float64)
    return full and backend_for(*tensors) == "cpu" and not torch.is_autocast_enabled("cpu")


def fuses_step(y: Tensor, weights: Tensor, spec: Stage | DenseStage) -> bool:
    """Whether `step` serves these pictures here and now."""
    if (backend := backend_for(y, weights)) != "cuda" or y.dtype != torch.float32:
        return fused_on_cpu(y, weights)
    backend = confirmed(backend, "step", y.device, False, *spec.as_integers())
    if torch.is_grad_enabled() and (y.requires_grad or weights.requires_grad):
        backend = confirmed(backend, "step", y.device, True, *spec.as_integers())
    return backend == "cuda"


def step(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    spec: Stage | DenseStage,
    dilation: int,
) -> Tensor:
    """`reference.step_forward` for the gate, where `fuses_step` says so."""
    return _ops.step(y, removed, previous, weights, backend_for(y), spec.as_integers(), dilation)


def _on_backend(name: str) -> Any:
    return lambda *a: getattr(kernels(a[-3]), name)(*a[:-3], gated(a[-2]), a[-1])


def _save_step(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _step_derivative(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    saved, (_, shape, dilation), planes = ctx.saved_tensors, ctx.options, gradient.shape[1]
    if torch.is_grad_enabled():
        found = reference.step_backward(gradient, *saved, gated(shape), dilation)
    else:
        found = _ops.step_backward(gradient, *saved, *ctx.options)
    by_y = None
    if ctx.needs_input_grad[0]:
        by_y = saved[3][:, -2 * planes : -planes, None, None] * gradient - found[0]
    return by_y, *found, None, None, None


_library.impl("step", _on_backend("step_forward"), "CompositeExplicitAutograd")
_library.impl("step_backward", _on_backend("step_backward"), "CompositeExplicitAutograd")
torch.library.register_fake("csaol::step", lambda y, *_: _like(y))
torch.library.register_fake("csaol::step_backward", lambda g, y, *a: tuple(map(_like, a[:3])))
torch.library.register_autograd("csaol::step", _step_derivative, setup_context=_save_step)


def correlate(x: Tensor, filters: Tensor, dilation: int = 1) -> Tensor:
    """`reference.correlate` on the best backend."""
    chosen = _ops if fused_on_cpu(x, filters) else reference
    return chosen.correlate(x, filters, dilation)


def correlate_adjoint(responses: Tensor, filters: Tensor, dilation: int = 1) -> Tensor:
    """`reference.correlate_adjoint` on the best backend."""
    chosen = _ops if fused_on_cpu(responses, filters) else reference
    return chosen.correlate_adjoint(responses, filters, dilation)


def _register_correlation(name: str, shape: Any, by_first: Any, by_second: Any) -> None:
    """The correlations are the derivatives of one trilinear form, and so of each other."""

    def derivative(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arguments = (gradient, *ctx.saved_tensors, ctx.options[-1])
        return (
            by_first(*arguments) if ctx.needs_input_grad[0] else None,
            by_second(*arguments) if ctx.needs_input_grad[1] else None,
            *[None] * len(ctx.options),
        )

    _library.impl(name, lambda *arguments: getattr(kernels("cpu"), name)(*arguments), "CPU")
    torch.library.register_fake(f"csaol::{name}", lambda a, *rest: a.new_empty(shape(a, *rest)))
    torch.library.register_autograd(f"csaol::{name}", derivative, setup_context=_save)


_register_correlation(
    "correlate",
    lambda x, f, d: (x.size(0), f.size(0), x.size(1), x.size(2) - (f.size(1) - 1) * d, x.size(3)),
    lambda g, x, f, d: _ops.correlate_adjoint(g, f, d),
    lambda g, x, f, d: _ops.correlate_filters(g, x, f.size(1), d),
)
_register_correlation(
    "correlate_adjoint",
    lambda z, f, d: (z.size(0), z.size(2), z.size(3) + (f.size(1) - 1) * d, z.size(4)),
    lambda g, z, f, d: _ops.correlate(g, f, d),
    lambda g, z, f, d: _ops.correlate_filters(z, g, f.size(1), d),
)
_register_correlation(
    "correlate_filters",
    lambda z, x, taps, d: (z.size(1), taps),
    lambda g, z, x, d: _ops.correlate(x, g, d),
    lambda g, z, x, d: _ops.correlate_adjoint(z, g, d),
)
