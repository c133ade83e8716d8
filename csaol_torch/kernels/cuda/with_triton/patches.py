"""A `DenseStage` and its backward pass: blocks of patches go through small matrix products.

Patches are read from the mirrored image, and what they return is added back to the pixels that they
came from. Those additions are atomic, so the last bits of a result may differ from run to run.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...spec import DenseStage, inertia
from .launch import launch

_BLOCK = 16  # pixels; more would outgrow the registers and the shared memory of sm_75
_ENOUGH_PROGRAMS = 1024  # in a launch, over all images
_SMALLEST_PRODUCT = 16  # the least side of a matrix in Triton's `dot`


def step_forward(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: DenseStage,
    dilation: int,
    phase: int = 0,
) -> Tensor:
    weights, y, removed, previous = _plain(stage, weights, y, removed, previous)
    kept, momentum = inertia(weights, stage)
    result = (kept * removed).addcmul_(momentum, previous, value=-1)
    _add(result, y, y, removed, weights, stage, dilation, False)
    return result


def step_backward(
    gradient: Tensor,
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: DenseStage,
    dilation: int,
    phase: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    weights, gradient, y, removed, previous = _plain(stage, weights, gradient, y, removed, previous)
    kept, momentum = inertia(weights, stage)
    by_removed = kept * gradient
    sums = _add(by_removed, gradient, y, removed, weights, stage, dilation, True).sum(1)
    by_inertia = (gradient * removed).sum((2, 3)), -(gradient * previous).sum((2, 3))
    by_weights = torch.cat([sums, *by_inertia], 1).sum_to_size(weights.shape)
    return by_removed, -momentum * gradient, by_weights


def _plain(stage: DenseStage, weights: Tensor, *images: Tensor) -> list[Tensor]:
    stage.require_fitting(images, weights, True)
    return [tensor.detach().float().contiguous() for tensor in (weights, *images)]


def _add(
    result: Tensor,
    gradient: Tensor,
    y: Tensor,
    removed: Tensor,
    weights: Tensor,
    stage: DenseStage,
    dilation: int,
    backward: bool,
) -> Tensor:
    """Add the stage's part to `result`. Backward, return each program's sums for the weights."""
    count, _, height, width = y.shape
    programs = min(math.ceil(height * width / _BLOCK), math.ceil(_ENOUGH_PROGRAMS / max(count, 1)))
    own = weights.shape[1] - 2 * stage.planes
    sums = weights.new_empty(count, programs, own) if backward else weights
    if not count:
        return sums
    shape = stage.filters, stage.planes, stage.taps, stage.other_taps
    sizes = stage.filters, len(stage.places())
    launch(
        patch_kernel, (count * programs,), result, gradient, y, removed, weights, sums,
        weights.shape[1] * (len(weights) > 1), programs, height, width,
        dilation, *shape, *(max(_SMALLEST_PRODUCT, triton.next_power_of_2(n)) for n in sizes),
        int(backward), _BLOCK, num_warps=8, num_stages=1,
    )  # fmt: skip
    return sums


@triton.jit
def _product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Three passes of the tensor cores, which keep single precision."""
    return tl.dot(left, right, input_precision="tf32x3")


@triton.jit
def _mirrored(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The pixel at a position outside the axis, as `padding.sources` has it for "symmetric"."""
    wrapped = tl.where(position < 0, -1 - position, position) % (2 * size)
    return tl.minimum(wrapped, 2 * size - 1 - wrapped)


@triton.jit(do_not_specialize=["apart", "programs", "height", "width", "dilation"])
def patch_kernel(
    result: tl.tensor,
    gradient: tl.tensor,
    y: tl.tensor,
    removed: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    apart: tl.tensor,
    programs: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    dilation: tl.tensor,
    FILTERS: tl.constexpr,
    PLANES: tl.constexpr,
    TAPS: tl.constexpr,
    OTHER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    PLACES: tl.constexpr = TAPS * TAPS + (PLANES - 1) * OTHER * OTHER
    BANK: tl.constexpr = FILTERS * PLACES
    GAINS: tl.constexpr = 2 * BANK + FILTERS * FILTERS
    program, pixels = tl.program_id(0).to(tl.int64), height.to(tl.int64) * width
    image, index, tap = program // programs, tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    weights += image * apart

    # As `DenseStage.places`.
    later = tl.maximum(tap - TAPS * TAPS, 0)
    own, rim = tap < TAPS * TAPS, (TAPS - OTHER) // 2
    start = (image * PLANES + tl.where(own, 0, 1 + later // (OTHER * OTHER))) * pixels
    margin = (TAPS - 1) * dilation // 2
    below = tl.where(own, tap // TAPS, rim + later // OTHER % OTHER) * dilation - margin
    beside = tl.where(own, tap % TAPS, rim + later % OTHER) * dilation - margin

    # Weights that are not there are zeros, so the padded filters and taps add nothing.
    real = index < FILTERS
    bank, in_bank = index[:, None] * PLACES + tap[None, :], real[:, None] & (tap < PLACES)[None, :]
    square = 2 * BANK + index[:, None] * FILTERS + index[None, :]
    in_square = real[:, None] & real[None, :]
    by_analysis, by_mixer = (
        tl.zeros([ROWS, COLUMNS], tl.float32),
        tl.zeros([ROWS, ROWS], tl.float32),
    )
    by_synthesis, by_first = by_analysis, tl.zeros([ROWS], tl.float32)
    by_second = by_first

    # The weights are loaded anew for each block: hoisted, they would not fit the registers.
    for block in tl.range(program % programs, tl.cdiv(pixels, BLOCK), programs, disable_licm=True):
        pixel = block * BLOCK + tl.arange(0, BLOCK)
        there = (tap < PLACES)[:, None] & (pixel < pixels)[None, :]
        row = _mirrored(below[:, None] + (pixel // width).to(tl.int32)[None, :], height)
        column = _mirrored(beside[:, None] + (pixel % width).to(tl.int32)[None, :], width)
        place = start[:, None] + row.to(tl.int64) * width + column
        patch = tl.load(y + place, mask=there, other=0.0)
        patch -= tl.load(removed + place, mask=there, other=0.0)
        analysis = tl.load(weights + bank, mask=in_bank, other=0.0)
        z = _product(analysis, patch)
        mixer = tl.load(weights + square, mask=in_square, other=0.0)
        r = 1 / (1 + _product(mixer, z * z))
        first = tl.load(weights + GAINS + index, mask=real, other=0.0)[:, None]
        second = tl.load(weights + GAINS + FILTERS + index, mask=real, other=0.0)[:, None]
        gain = r * (first + second * r)
        synthesis = tl.load(weights + BANK + bank, mask=in_bank, other=0.0)
        if BACKWARD:
            by_patch = tl.load(gradient + place, mask=there, other=0.0)
            by_gated = _product(synthesis, by_patch)
            by_synthesis += _product(z * gain, tl.trans(by_patch))
            by_gain = by_gated * z * r
            by_first += tl.sum(by_gain, 1)
            by_second += tl.sum(by_gain * r, 1)
            by_energy = -by_gain * r * (first + 2 * second * r)
            by_mixer += _product(by_energy, tl.trans(z * z))
            by_z = by_gated * gain + 2 * z * _product(tl.trans(mixer), by_energy)
            by_analysis += _product(by_z, tl.trans(patch))
            returned = -_product(tl.trans(analysis), by_z)
        else:
            returned = _product(tl.trans(synthesis), z * gain)
        tl.atomic_add(result + place, returned, mask=there, sem="relaxed")

    if BACKWARD:
        sums += program * (GAINS + 2 * FILTERS)
        tl.store(sums + bank, by_analysis, mask=in_bank)
        tl.store(sums + BANK + bank, by_synthesis, mask=in_bank)
        tl.store(sums + square, by_mixer, mask=in_square)
        tl.store(sums + GAINS + index, by_first, mask=real)
        tl.store(sums + GAINS + FILTERS + index, by_second, mask=real)
