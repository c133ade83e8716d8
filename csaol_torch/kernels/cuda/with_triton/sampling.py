"""Draw, centre and normalise patches on the device, one in each program. See `reference.sample`."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...spec import MIXERS, MOST_ATTEMPTS, RETRY, STRIDE, Pool
from .launch import launch

_STRIDE, _RETRY, _MOST_ATTEMPTS = (
    tl.constexpr(STRIDE),
    tl.constexpr(RETRY),
    tl.constexpr(MOST_ATTEMPTS),
)
_FIRST_MIXER, _SECOND_MIXER = tl.constexpr(MIXERS[0]), tl.constexpr(MIXERS[1])


def sample(pool: Pool, key: int, first: int, count: int) -> Tensor:
    size = math.prod(pool.patch)
    patches = torch.empty(count, size, dtype=torch.float32, device=pool.pixels.device)
    counter = (key + first * STRIDE + 2**63) % 2**64 - 2**63
    block = min(1024, max(32, triton.next_power_of_2(size)))
    launch(
        sample_kernel, (count,), patches, pool.pixels, pool.layout, pool.ends, len(pool.ends),
        counter, *pool.patch, pool.center, pool.normalize, block, num_warps=max(1, block // 256),
    )  # fmt: skip
    return patches


@triton.jit
def _shifted(state: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return state ^ ((state >> BITS) & ((1 << (64 - BITS)) - 1))


@triton.jit
def _locate(ends: tl.tensor, images: tl.tensor, counter: tl.tensor) -> tl.tuple:
    """The image that a counter stands for, and the place of the patch among that image's."""
    state = _shifted(_shifted(_shifted(counter, 30) * _FIRST_MIXER, 27) * _SECOND_MIXER, 31)
    place = (state & ((1 << 63) - 1)) % tl.load(ends + images - 1)
    image, span = images * 0, images
    while span > 1:
        image += tl.where(tl.load(ends + image + span // 2 - 1) <= place, span // 2, 0)
        span -= span // 2
    return image, place - tl.load(ends + image - 1, mask=image > 0, other=0)


@triton.jit
def _offsets(entry: tl.tensor, place: tl.tensor, tap: tl.tensor, PATCH: tl.tuple) -> tl.tensor:
    """Where the taps of a patch lie in the pool, given its image's row of the layout."""
    offset, stride = tl.load(entry) + tap * 0, place * 0 + 1
    for axis in tl.static_range(3, -1, -1):
        size = tl.load(entry + 1 + axis)
        room = size - PATCH[axis] + 1
        offset += (place % room + tap % PATCH[axis]) * stride
        place, tap, stride = place // room, tap // PATCH[axis], stride * size
    return offset


@triton.jit(do_not_specialize=["images", "counter"])
def sample_kernel(
    patches: tl.tensor,
    pixels: tl.tensor,
    layout: tl.tensor,
    ends: tl.tensor,
    images: tl.tensor,
    counter: tl.tensor,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CENTER: tl.constexpr,
    NORMALIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    SIZE: tl.constexpr = CHANNELS * DEPTH * HEIGHT * WIDTH
    index, lane, patch = (
        tl.program_id(0).to(tl.int64),
        tl.arange(0, BLOCK),
        (CHANNELS, DEPTH, HEIGHT, WIDTH),
    )
    origin = tl.zeros([], tl.float64)
    total, squares, attempt, entry, place = origin, origin, index * 0, layout, index
    while (squares != squares) & (attempt < _MOST_ATTEMPTS) | (squares == 0) & (
        attempt < (_MOST_ATTEMPTS if NORMALIZE else 1)
    ):
        total, squares = tl.zeros([], tl.float64), tl.zeros([], tl.float64)
        image, place = _locate(ends, images, counter + index * _STRIDE + attempt * _RETRY)
        entry, attempt = layout + 5 * image, attempt + 1
        origin = tl.load(pixels + _offsets(entry, place, index * 0, patch)).to(tl.float64)
        # Differences from the first pixel are exactly zero on a flat patch.
        for start in range(0, SIZE, BLOCK):
            tap = start + lane
            values = tl.load(
                pixels + _offsets(entry, place, tap, patch), mask=tap < SIZE, other=0.0
            )
            differences = tl.where(tap < SIZE, values.to(tl.float64) - origin, 0.0)
            total += tl.sum(differences)
            squares += tl.sum(differences * differences)
    mean = origin + total / SIZE
    energy = squares - total * total / SIZE + (0 if CENTER else SIZE * mean * mean)
    for start in range(0, SIZE, BLOCK):
        tap = start + lane
        values = tl.load(pixels + _offsets(entry, place, tap, patch), mask=tap < SIZE, other=0.0)
        result = values.to(tl.float64) - (mean if CENTER else 0)
        if NORMALIZE:
            result = tl.where(squares > 0, result / tl.sqrt(energy), float("nan"))
        tl.store(patches + index * SIZE + tap, result.to(tl.float32), mask=tap < SIZE)
