"""The stages on the device's own convolutions, for a GPU or MPS where no fused kernel serves."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..core import padding
from . import reference, ridge
from .spec import DenseStage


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


def dense_stage(x: Tensor, weights: Tensor, stage: DenseStage, dilation: int) -> Tensor:
    analysis, synthesis, mixer, gains, _ = stage.unpack(weights)
    widths, spacing = [padding.margins(stage.taps, dilation)] * 2, (dilation, dilation)
    first, second = gains[..., None, None]
    z = _convolve(padding.pad(x, widths, "symmetric"), stage.as_bank(analysis), spacing, False)
    r = 1 / (1 + _convolve(z * z, mixer[..., None, None], (1, 1), False))
    returned = _convolve(z * r * (first + second * r), stage.as_bank(synthesis), spacing, True)
    return padding.pad_adjoint(returned, widths, "symmetric")


_PASSES = reference.Passes(correlate, correlate_adjoint, dense_stage, _convolve)
ridge_product = functools.partial(ridge.product, convolve=_convolve)
stage_forward = functools.partial(reference.stage_forward, passes=_PASSES)
step_forward = functools.partial(reference.step_forward, passes=_PASSES)
