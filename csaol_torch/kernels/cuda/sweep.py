"""`Ωᵀφ(Ωx)` on whole images: the launch of `rows`, and the folding of its padded result."""

import math

import torch
import triton
from torch import Tensor

from ...core import padding
from ..spec import Stage
from . import borders
from .launch import launch
from .rows import sweep_kernel

_ENOUGH_PROGRAMS = 2048


def stage_forward(x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str) -> Tensor:
    return _run(stage, False, x, x, weights, dilation, mode)[0]


def stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str
) -> tuple[Tensor, Tensor]:
    by_x, sums = _run(stage, True, x, gradient.to(x.dtype), weights, dilation, mode)
    return by_x, sums.sum(0)


def _run(
    stage: Stage,
    backward: bool,
    x: Tensor,
    second: Tensor,
    weights: Tensor,
    dilation: int,
    mode: str,
) -> tuple[Tensor, Tensor]:
    x, second, weights = (tensor.detach().contiguous() for tensor in (x, second, weights))
    if not x.numel():
        return x.clone(), weights.new_zeros(1, len(weights))
    padded, axes, sums = sweep(stage, backward, x, second, None, weights[None], dilation, mode)
    result = torch.empty_like(x)
    borders.fold(padded, axes[0], axes[1], result)
    return result, sums


def sweep(
    stage: Stage,
    backward: bool,
    x: Tensor,
    second: Tensor,
    removed: Tensor | None,
    weights: Tensor,
    dilation: int,
    mode: str,
) -> tuple[Tensor, list[borders.Axis], Tensor]:
    """The padded result, its axes, and each program's sums. With `removed`, it is a step's."""
    count, planes, height, width = x.shape
    own, given = sum(map(math.prod, stage.weight_shapes())), weights.shape[1]
    taps = stage.vertical_taps, stage.horizontal_taps
    rows, columns = borders.axes_of(x, [padding.margins(n, dilation) for n in taps], mode)
    down, across = rows.sources, columns.sources

    lanes = max(32, triton.next_power_of_2(2 * stage.horizontal_taps))
    strips = dilation * math.ceil(len(across) / dilation / (lanes - stage.horizontal_taps + 1))
    # Tall bands repeat less of their neighbours' work, and short ones keep the whole card busy.
    band_rows = min(128, max(16, len(down) * strips * count // _ENOUGH_PROGRAMS))
    bands = dilation * math.ceil(len(down) / dilation / band_rows)
    programs = count * bands * strips
    padded = weights.new_empty(count, planes, len(down), len(across))
    sums = weights.new_zeros(programs, given) if backward else weights
    launch(
        sweep_kernel, (programs,), x, second, x if removed is None else removed, weights, down,
        across, padded, sums, given * (len(weights) > 1), height, width, dilation, band_rows,
        bands, strips, stage.influence, *stage.as_integers(), own, given - own, int(backward),
        lanes, num_warps=lanes // 32,
    )  # fmt: skip
    return padded, [rows, columns], sums
