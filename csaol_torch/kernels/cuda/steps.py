"""A network's whole step. The fold of `sweep`'s result also adds the momentum's terms."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..spec import DenseStage, Stage
from . import patches, sweep
from .borders import folded
from .launch import launch

_BLOCK = 512


def step_forward(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: Stage | DenseStage,
    dilation: int,
) -> Tensor:
    y, removed, previous, weights = _plain(y, removed, previous, weights)
    if not y.numel():
        return y.clone()
    if isinstance(stage, DenseStage):
        return patches.step_forward(y, removed, previous, weights, stage, dilation)
    return _run(y, y, removed, previous, weights, stage, dilation, False)[0]


def step_backward(
    gradient: Tensor,
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: Stage | DenseStage,
    dilation: int,
) -> tuple[Tensor, Tensor, Tensor]:
    gradient, y, removed, previous, weights = _plain(gradient, y, removed, previous, weights)
    if not y.numel():
        return y.clone(), y.clone(), torch.zeros_like(weights)
    if isinstance(stage, DenseStage):
        found = patches.step_backward(gradient, y, removed, previous, weights, stage, dilation)
    else:
        found = _run(gradient, y, removed, previous, weights, stage, dilation, True)
    return *found[:2], found[2].sum_to_size(weights.shape)


def _plain(*tensors: Tensor) -> list[Tensor]:
    return [tensor.detach().float().contiguous() for tensor in tensors]


def _run(
    gradient: Tensor,
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: Stage,
    dilation: int,
    backward: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and backward the gradient of `previous` and each image's of the weights."""
    count, planes, height, width = y.shape
    padded, (down, across), sums = sweep.sweep(
        stage, backward, y, gradient, removed, weights, dilation, "symmetric"
    )
    result, programs = torch.empty_like(y), height * math.ceil(width / _BLOCK)
    second = torch.empty_like(y) if backward else result
    totals = y.new_empty(count, planes, programs, 2) if backward else result
    launch(
        step_kernel, (count * planes * programs,), padded, gradient, removed, previous,
        weights[:, -2 * planes :], result, second, totals, down.copies, across.copies,
        len(down.copies), len(across.copies), height, width, *padded.shape[2:],
        weights.shape[1] * (len(weights) > 1), planes, int(backward), _BLOCK,
    )  # fmt: skip
    if backward:
        sums = sums.view(count, -1, weights.shape[1]).sum(1)
        sums[:, -2 * planes :] = totals.sum(2).mT.flatten(1)
    return result, second, sums


@triton.jit(
    do_not_specialize=["row_count", "column_count", "height", "width", "rows", "pitch", "apart"]
)
def step_kernel(
    padded: tl.tensor,
    gradient: tl.tensor,
    removed: tl.tensor,
    previous: tl.tensor,
    inertia: tl.tensor,
    result: tl.tensor,
    by_previous: tl.tensor,
    totals: tl.tensor,
    row_copies: tl.tensor,
    column_copies: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    pitch: tl.tensor,
    apart: tl.tensor,
    PLANES: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    copies = row_copies, column_copies, row_count, column_count
    line, column, total = folded(padded, copies, height, width, rows, pitch, BLOCK)
    place, inside = line * width + column, column < width
    inertia += line // height // PLANES * apart + line // height % PLANES
    kept, momentum = tl.load(inertia), tl.load(inertia + PLANES)
    now = tl.load(removed + place, mask=inside, other=0.0)
    before = tl.load(previous + place, mask=inside, other=0.0)
    if BACKWARD:
        incoming = tl.load(gradient + place, mask=inside, other=0.0)
        tl.store(result + place, kept * incoming - total, mask=inside)
        tl.store(by_previous + place, -momentum * incoming, mask=inside)
        totals += 2 * tl.program_id(0).to(tl.int64)
        tl.store(totals, tl.sum(incoming * now))
        tl.store(totals + 1, -tl.sum(incoming * before))
    else:
        tl.store(result + place, total + kept * now - momentum * before, mask=inside)
