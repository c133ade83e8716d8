"""`Ωᵀφ(Ωx)` on whole images: the launch of `rows`, and the folding of its padded result."""

import functools
import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core import padding
from ..spec import Stage
from .launch import launch
from .rows import sweep_kernel

_ENOUGH_PROGRAMS, _FOLD_BLOCK = 2048, 512


def stage_forward(x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str) -> Tensor:
    return _run(stage, False, x, x, weights, dilation, mode)[0]


def stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str
) -> tuple[Tensor, Tensor]:
    by_x, sums = _run(stage, True, x, gradient.to(x.dtype), weights, dilation, mode)
    return by_x, sums.sum(0)


@functools.lru_cache(maxsize=256)
def _axis(
    size: int, taps: int, dilation: int, mode: str, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The source of each padded position, and as (copies, size) the positions of each source."""
    before, after = padding.margins(taps, dilation)
    sources = padding.sources(torch.arange(-before, size + after, device="cpu"), size, mode)
    ordered, positions = sources.sort(stable=True)
    copy = torch.arange(len(ordered), device="cpu") - torch.searchsorted(ordered, ordered)
    real = ordered >= 0
    copies = sources.new_full((int(copy[real].max()) + 1, size), -1)
    copies[copy[real], ordered[real]] = positions[real]
    return sources.to(device, torch.int32), copies.to(device, torch.int32)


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
    count, planes, height, width = x.shape
    if not x.numel():
        return x.clone(), weights.new_zeros(1, len(weights))
    down, row_copies = _axis(height, stage.vertical_taps, dilation, mode, x.device)
    across, column_copies = _axis(width, stage.horizontal_taps, dilation, mode, x.device)

    lanes = max(32, triton.next_power_of_2(2 * stage.horizontal_taps))
    strips = dilation * math.ceil(len(across) / dilation / (lanes - stage.horizontal_taps + 1))
    # Tall bands repeat less of their neighbours' work, and short ones keep the whole card busy.
    band_rows = min(128, max(16, len(down) * strips * count // _ENOUGH_PROGRAMS))
    bands = dilation * math.ceil(len(down) / dilation / band_rows)
    programs = count * bands * strips
    padded = weights.new_empty(count, planes, len(down), len(across))
    sums = weights.new_zeros(programs, len(weights)) if backward else weights
    launch(
        sweep_kernel, (programs,), x, second, weights, down, across, padded, sums,
        height, width, dilation, band_rows, bands, strips,
        stage.influence, *map(int, stage[1:]), len(weights), int(backward), lanes,
        num_warps=lanes // 32,
    )  # fmt: skip
    result = torch.empty_like(x)
    launch(
        fold_kernel, (count * planes * height * math.ceil(width / _FOLD_BLOCK),),
        padded, result, row_copies, column_copies, len(row_copies), len(column_copies),
        height, width, len(down), len(across), _FOLD_BLOCK,
    )  # fmt: skip
    return result, sums


@triton.jit(do_not_specialize=["row_count", "column_count", "height", "width", "rows", "pitch"])
def fold_kernel(
    padded: tl.tensor,
    result: tl.tensor,
    row_copies: tl.tensor,
    column_copies: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    pitch: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """`padding.pad_adjoint`: each pixel gathers all the padded positions that it was copied to."""
    blocks = tl.cdiv(width, BLOCK)
    line = (tl.program_id(0) // blocks).to(tl.int64)
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row_copy in range(row_count):
        row = tl.load(row_copies + row_copy * height + line % height)
        for copy in range(tl.where(row >= 0, column_count, 0)):
            source = tl.load(column_copies + copy * width + column, mask=column < width, other=-1)
            start = (line // height * rows + row) * pitch
            total += tl.load(padded + start + source, mask=source >= 0, other=0.0)
    tl.store(result + line * width + column, total.to(result.dtype.element_ty), mask=column < width)
