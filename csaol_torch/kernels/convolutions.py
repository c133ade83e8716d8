"""The stages on the device's own convolutions, for a GPU or MPS where no fused kernel serves."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..core import multilinear, padding
from . import reference, ridge
from .lattice import Lattice, lattices
from .spec import AnyStage, DenseStage, Stage, inertia


def serves(operation: str, device: torch.device, *case: Any) -> bool:
    return operation in ("stage", "step", "correlate")


def _convolve(x: Tensor, bank: Tensor, dilation: tuple[int, int], transposed: bool) -> Tensor:
    """`conv2d` or its transpose, in full precision whatever torch's flags say.

    By default cuDNN rounds to TF32, which beside a bright edge is a good part of σ. Only this form
    of the call can forbid that without a change to the flags, which all threads share.
    """
    cudnn, allow_tf32 = torch.backends.cudnn, False
    stride, margins, groups = (1, 1), (0, 0), 1
    deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return torch._convolution(
        x, bank, None, stride, margins, dilation, transposed, margins, groups,
        bool(cudnn.benchmark), bool(deterministic), bool(cudnn.enabled), allow_tf32,
    )  # fmt: skip


def correlate(x: Tensor, filters: Tensor, dilation: int) -> Tensor:
    """With the last two axes as one, a step along the first of them is a dilation."""
    inner = x.shape[3]
    z = _convolve(x.flatten(2)[:, None], filters[:, None, None], (1, dilation * inner), False)
    return z.unflatten(3, (z.shape[3] // inner, inner))


def correlate_adjoint(responses: Tensor, filters: Tensor, dilation: int) -> Tensor:
    inner = responses.shape[4]
    x = _convolve(responses.flatten(3), filters[:, None, None], (1, dilation * inner), True)
    return x[:, 0].unflatten(2, (x.shape[3] // inner, inner))


def dense_form(weights: Tensor, spec: DenseStage) -> tuple[Tensor, ...]:
    """Ω and Ψ as (filters, planes, *taps), the energies' mixer, and the gate's two gains."""
    analysis, synthesis, mixing, gains, _ = spec.unpack(weights)
    return spec.as_bank(analysis), spec.as_bank(synthesis), mixing, gains


def separable_form(weights: Tensor, spec: Stage) -> tuple[Tensor, ...]:
    """As `dense_form`."""
    vertical, coefficients, *mixers, _, horizontal = spec.unpack(weights[: spec.own_weights])
    shape = spec.step_shapes()[0]
    to_planes = weights[spec.own_weights :][: math.prod(shape)].view(shape)[: spec.planes]
    factors = [to_planes, vertical, horizontal] if spec.depth_taps else [vertical, horizontal]
    matrix = multilinear.kronecker(factors)
    matrix = matrix - matrix.mean(1, keepdim=True)
    if spec.channels > 1:
        matrix = multilinear.kronecker([to_planes, matrix])
    bank = matrix.view(-1, spec.channels, *(factor.shape[1] for factor in factors))
    mixing = multilinear.kronecker([m if len(m) > 1 else torch.ones_like(m) for m in mixers])
    return bank, bank, mixing * coefficients[2:].T, coefficients[:2]


def _gated(
    x: Tensor, form: Sequence[Tensor], dilation: int, lattices: Sequence[Lattice] = ()
) -> Tensor:
    """Ψᵀφ(Ωx) for pictures, with responses on the `lattices` of the rows and the columns."""
    analysis, synthesis, mixer, gains = form
    widths = [padding.margins(taps, dilation) for taps in analysis.shape[2:]]
    (first, second), spacing = gains[..., None, None], (dilation, dilation)
    z = _convolve(padding.pad(x, widths, "symmetric"), analysis, spacing, False)
    for axis, lattice in enumerate(lattices, 2):
        z = lattice.sampled(z, axis)
    r = 1 / (1 + _convolve(z * z, mixer[..., None, None], (1, 1), False))
    z = z * r * (first + second * r)
    for axis, lattice in enumerate(lattices, 2):
        z = lattice.spread(z, axis, x.shape[axis])
    return padding.pad_adjoint(_convolve(z, synthesis, spacing, True), widths, "symmetric")


def dense_stage(x: Tensor, weights: Tensor, stage: DenseStage, dilation: int) -> Tensor:
    return _gated(x, dense_form(weights, stage), dilation)


_PASSES = reference.Passes(correlate, correlate_adjoint, dense_stage, _convolve)
ridge_product = functools.partial(ridge.product, convolve=_convolve)
stage_forward = functools.partial(reference.stage_forward, passes=_PASSES)


def step_forward(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: AnyStage,
    dilation: int,
    phase: int = 0,
) -> Tensor:
    """An export takes a picture's separable filters as dense ones, in far fewer operations."""
    given = y, removed, previous, weights, stage, dilation, phase
    exported = torch.compiler.is_exporting() and weights.shape[0] == 1
    if not (exported and isinstance(stage, Stage) and not stage.depth_taps):
        return reference.step_forward(*given, passes=_PASSES)
    places = lattices(stage.strides, dilation, phase)[1:]
    step = _gated(y - removed, separable_form(weights[0], stage), dilation, places)
    kept, momentum = inertia(weights, stage)
    return step + kept * removed - momentum * previous
