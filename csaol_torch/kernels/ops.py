"""The fused kernels as torch operators, with their fake tensors and derivatives."""

from typing import Any

import torch
from torch import Tensor

from ..core import filling
from ..core.tensors import working_dtype
from . import convolutions, reference
from .choice import FUSED, backend_for, confirmed, is_eager, kernels
from .spec import AnyStage, DenseStage, PriorStage, RidgeStage, prior_stage_of

_ARGUMENTS = "str backend, str influence, int[] shape, int dilation, str mode"
_library = torch.library.Library("csaol", "DEF")
_library.define(f"stage(Tensor x, Tensor weights, {_ARGUMENTS}) -> Tensor")
_library.define(
    f"stage_backward(Tensor gradient, Tensor x, Tensor weights, {_ARGUMENTS}) -> (Tensor, Tensor)"
)
_library.define("correlate(Tensor x, Tensor filters, int dilation) -> Tensor")
_library.define("correlate_adjoint(Tensor responses, Tensor filters, int dilation) -> Tensor")
_library.define("correlate_filters(Tensor responses, Tensor x, int taps, int dilation) -> Tensor")
_ops = torch.ops.csaol


def backend_of(operation: str, spec: AnyStage | RidgeStage, x: Tensor, *others: Tensor) -> str:
    """What runs a "stage" or a "step" on these tensors, and its derivative if that is wanted."""
    case = x.dtype, _learns(x, *others), spec.kind, *spec.as_integers()
    backend = backend_for(x, *others)
    if (
        backend == "cuda"
        and isinstance(spec, DenseStage)
        and torch.are_deterministic_algorithms_enabled()
    ):
        backend = "convolutions"  # the dense stage's sums are atomic
    return confirmed(backend, operation, x.device, *case)


def in_plain_torch(backend: str) -> Any:
    """The module of a backend that is not fused. The compiler cannot follow `kernels`."""
    return convolutions if backend == "convolutions" else reference


def stage(x: Tensor, weights: Tensor, spec: PriorStage, dilation: int, mode: str) -> Tensor:
    """`reference.stage_forward` on the best backend, in at least single precision."""
    backend = backend_of("stage", spec, x, weights)
    given = x if backend == "cuda" else x.to(working_dtype(x.dtype))  # a GPU widens as it reads
    if backend in FUSED:
        result = _ops.stage(given, weights, backend, spec.kind, spec.as_integers(), dilation, mode)
    else:
        result = in_plain_torch(backend).stage_forward(given, weights, spec, dilation, mode)
    return result.to(x.dtype)


def stage_product(x: Tensor, v: Tensor, weights: Tensor, spec: RidgeStage, mode: str) -> Tensor:
    """The product of the Jacobian of `stage` at x, which is symmetric, with v."""
    frozen = spec._replace(frozen=True)
    backend = backend_of("stage", frozen, x, v, weights)
    if backend in FUSED and not _learns(x, v, weights):
        shape = frozen.kind, frozen.as_integers()
        return _ops.stage_backward(v, x, weights, backend, *shape, 1, mode)[0]
    return in_plain_torch(backend).ridge_product(x, v, weights, spec, mode)


def _learns(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _stage(x: Tensor, weights: Tensor, backend: str, name: str, shape: Any, *rest: Any) -> Tensor:
    return kernels(backend).stage_forward(x, weights, prior_stage_of(name, shape), *rest)


def _stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, backend: str, name: str, shape: Any, *rest: Any
) -> tuple[Tensor, Tensor]:
    return kernels(backend).stage_backward(gradient, x, weights, prior_stage_of(name, shape), *rest)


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
            prior_stage_of(influence, shape),
            dilation,
            mode,
        )
    else:
        by_x, by_weights = _ops.stage_backward(gradient, x, weights, *ctx.options)
    return by_x.to(x.dtype), by_weights, *[None] * len(ctx.options)


def fresh_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


_library.impl("stage", _stage, "CompositeExplicitAutograd")
_library.impl("stage_backward", _stage_backward, "CompositeExplicitAutograd")
torch.library.register_fake("csaol::stage", lambda x, *_: fresh_like(x))
torch.library.register_fake(
    "csaol::stage_backward", lambda g, x, w, *_: (fresh_like(x), fresh_like(w))
)
torch.library.register_autograd("csaol::stage", _stage_derivative, setup_context=_save)


def fused_on_cpu(*tensors: Tensor) -> bool:
    """Half precision and autocast are left to torch's matrix products."""
    full = tensors[0].dtype in (torch.float32, torch.float64)
    return full and backend_for(*tensors) == "cpu" and not torch.is_autocast_enabled("cpu")


def pooled(batch: Tensor, edge: int) -> Tensor:
    """`filling.pooled` of pictures or volumes, on the best backend."""
    return (kernels("cpu") if _only_evaluated(batch) else filling).pooled(batch, edge)


def with_enlarged(first: Tensor, second: Tensor, step: Tensor, edge: int) -> tuple[Tensor, Tensor]:
    """Two batches of one shape, each plus `filling.enlarged` of `step`."""
    if _only_evaluated(step, first, second):
        return kernels("cpu").with_enlarged(first, second, step, edge)
    step = filling.enlarged(step, edge, first.shape[2:])
    return first + step, second + step


def _only_evaluated(*tensors: Tensor) -> bool:
    """Whether a CPU kernel that has no derivative, and is no torch operator, may take these."""
    return not _learns(*tensors) and is_eager(*tensors) and fused_on_cpu(*tensors)


def _correlations(x: Tensor, filters: Tensor) -> Any:
    if fused_on_cpu(x, filters):
        return _ops
    return in_plain_torch(confirmed(backend_for(x, filters), "correlate", x.device))


def correlate(x: Tensor, filters: Tensor, dilation: int = 1) -> Tensor:
    """`reference.correlate` on the best backend."""
    return _correlations(x, filters).correlate(x, filters, dilation)


def correlate_adjoint(responses: Tensor, filters: Tensor, dilation: int = 1) -> Tensor:
    """`reference.correlate_adjoint` on the best backend."""
    return _correlations(responses, filters).correlate_adjoint(responses, filters, dilation)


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
