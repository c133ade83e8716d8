"""`Ωᵀφ(Ωx)` on whole images, alone or as a network's step: the launch of `bands`."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...core import padding
from ..lattice import lattices
from ..memory import new_empty
from ..spec import AnyStage, PriorStage, Stage
from . import bands, compiler, threads
from .patches import PatchRow
from .ridges import RidgeRow
from .rows import Row
from .simd import Machine

_FEWEST_ROWS = 16  # for a thread; fewer would mostly repeat the neighbours' halo


def stage_forward(
    x: Tensor, weights: Tensor, stage: PriorStage, dilation: int, mode: str
) -> Tensor:
    return _run(_alone(stage, False), x, x, x, x, weights[None], dilation, mode)[0]


def stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, stage: PriorStage, dilation: int, mode: str
) -> tuple[Tensor, Tensor]:
    by_x, _, sums = _run(_alone(stage, True), gradient, x, x, x, weights[None], dilation, mode)
    return by_x, sums.sum((0, 1))


def _alone(stage: PriorStage, backward: bool) -> bands.AnyRow:
    return Row(stage, backward, False) if isinstance(stage, Stage) else RidgeRow(stage, backward)


def step_forward(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: AnyStage,
    dilation: int,
    phase: int = 0,
) -> Tensor:
    row = _stepping(stage, False)
    return _run(row, y, y, removed, previous, weights, dilation, "symmetric", phase)[0]


def step_backward(
    gradient: Tensor,
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: AnyStage,
    dilation: int,
    phase: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    row = _stepping(stage, True)
    by_removed, by_previous, sums = _run(
        row, gradient, y, removed, previous, weights, dilation, "symmetric", phase
    )
    return by_removed, by_previous, sums.sum(1 if len(weights) > 1 else (0, 1)).view_as(weights)


def _stepping(stage: AnyStage, backward: bool) -> bands.AnyRow:
    return Row(stage, backward, True) if isinstance(stage, Stage) else PatchRow(stage, backward)


def _padded_axis(size: int, taps: int, dilation: int, mode: str) -> Tensor:
    before, after = padding.margins(taps, dilation)
    return padding.sources(torch.arange(-before, size + after, device="cpu"), size, mode)


class _Plan(NamedTuple):
    """How images of one shape are swept. `sizes` are some of `bands.Arguments`."""

    routine: compiler.Routine
    weights: int
    shares: int
    cuts: int
    sheets: int  # the planes of all bands
    spills: int
    memory: int
    down: Tensor
    across: Tensor
    deep: Tensor
    sizes: tuple[int, ...]


@functools.lru_cache(maxsize=256)
def _plan(
    row: bands.AnyRow, shape: torch.Size, machine: Machine, dilation: int, mode: str, _: int
) -> _Plan:
    """For a number of threads."""
    stage, (count, channels, *depth, height, width) = row.stage, shape
    slices = math.prod(depth)
    deep = _padded_axis(slices, stage.depth_taps or 1, dilation, mode)
    down = _padded_axis(height, stage.vertical_taps, dilation, mode)
    across = _padded_axis(width, stage.horizontal_taps, dilation, mode)
    shares = threads.share_count(
        shape.numel() * row.products, count * math.ceil(height / _FEWEST_ROWS)
    )
    cuts = min(height, shares // math.gcd(count, shares))
    sheets = count * cuts * channels * slices
    pixels = machine.block * stage.strides[2]  # that a block of responses stands for
    blocks = math.ceil(width / pixels)
    strip = math.ceil(blocks / math.ceil(blocks / row.widest_strip(machine))) * pixels
    pitch = strip + math.ceil((len(across) - width) / machine.block) * machine.block
    return _Plan(
        compiler.routine(bands.trace, row, machine), row.given_weights, shares, cuts,
        sheets, sheets * (len(down) - height) * width,
        shares * sum(bands.thread_memory(row, machine, pitch, strip)),
        down, across, deep, (count, cuts, slices, height, width, strip, pitch, dilation),
    )  # fmt: skip


def _run(
    row: bands.AnyRow,
    gradient: Tensor,
    x: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    dilation: int,
    mode: str,
    phase: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the gradient of `previous`, and that of the weights for each image and band."""
    shape, count = x.shape, x.shape[0]
    x, gradient, removed, previous, weights = (
        (tensor if tensor.dtype == x.dtype else tensor.to(x.dtype)).contiguous()
        for tensor in (x, gradient, removed, previous, weights)
    )
    row.stage.require_fitting([x, gradient, removed, previous], weights, row.stepping)
    result = new_empty(x, shape)
    second = new_empty(x, shape) if row.backward and row.stepping else result
    if not x.numel():
        return result, second, x.new_zeros(count, 1, row.given_weights)
    plan = _plan(row, shape, compiler.host(x.itemsize), dilation, mode, torch.get_num_threads())
    sums = x.new_empty(count, plan.cuts, plan.weights) if row.backward else result
    begun = x.new_empty(plan.sheets, dtype=torch.int64)
    along = lattices(row.stage.strides, dilation, phase)
    arguments = bands.Arguments(
        x, gradient, removed, previous, weights, plan.weights * (weights.shape[0] > 1),
        result, second, sums, x.new_empty(plan.spills), begun, plan.down, plan.across,
        plan.deep, x.new_empty(plan.memory), *plan.sizes, *along.as_integers(),
    )  # fmt: skip
    threads.BoundRoutine(plan.routine, arguments, plan.shares)()
    return result, second, sums
