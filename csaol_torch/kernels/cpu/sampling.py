"""Draw, centre and normalise patches in one pass. See `reference.sample`."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..spec import MIXERS, MOST_ATTEMPTS, RETRY, STRIDE, Pool
from . import compiler, threads
from .simd import Code
from .symbols import Index, Offset, Pointer

_AHEAD = 8  # how many patches ahead the pixels are prefetched
_WIDEST = 16  # values of a patch's row in one vector


class _Arguments(NamedTuple):
    pixels: Any
    layout: Any
    ends: Any
    images: Any
    halvings: Any
    counter: Any  # of the first patch
    patches: Any
    places: Any
    total: Any


def sample(pool: Pool, key: int, first: int, count: int) -> Tensor:
    patches = torch.empty(count, math.prod(pool.patch), dtype=torch.float32, device="cpu")
    images, counter = len(pool.ends), (key + first * STRIDE + 2**63) % 2**64 - 2**63
    arguments = _Arguments(
        pool.pixels.contiguous(), pool.layout.contiguous(), pool.ends.contiguous(), images,
        (images - 1).bit_length(), counter, patches, pool.ends.new_empty(count, 2), count,
    )  # fmt: skip
    routine = compiler.routine(_trace, tuple(pool[3:]), compiler.host(4))
    threads.BoundRoutine(routine, arguments, threads.share_count(50 * patches.numel(), count))()
    return patches


def _trace(code: Code, shape: tuple[tuple[int, ...], bool, bool]) -> None:
    (patch, center, normalize), given = shape, code.arguments(_Arguments)
    places, size = code.integers(given.places), math.prod(patch)
    for share in code.shares():
        first, count = code.bounds(share, given.total)
        for n in code.portion(share, given.total):
            places[2 * n], places[2 * n + 1] = _locate(code, given, patch, n * STRIDE)
        attempts = code.counter(MOST_ATTEMPTS)
        for n in code.portion(share, given.total):
            # The pixels come from all over memory, so ask for them a few patches early.
            later = (n + _AHEAD).at_most(first + count - 1)
            for _, line in _rows(code, given, patch, places[2 * later], places[2 * later + 1]):
                line.prefetch()
                (line + (patch[3] - 1)).prefetch()
            result = code.pointer(given.patches) + n * size
            allowed, attempts[0] = attempts[0], 0
            for attempt in code.loop(allowed):
                place = places[2 * n], places[2 * n + 1]
                origin, total, squares = _moments(code, given, patch, *place)
                with code.when(squares.test(">" if normalize else ">=", 0)):  # NaN is neither
                    mean, attempts[0] = origin + total / size, MOST_ATTEMPTS
                    energy = squares - total * total / size + (0 if center else size * mean * mean)
                    scale = 1 / energy.function("sqrt") if normalize else 1.0
                    for offset, line in _rows(code, given, patch, *place):
                        for column, width in _columns(code, patch[3]):
                            value = (line + column).wide(width)[0].sized(8)
                            value = (value - mean if center else value) * scale
                            (result + (offset + column)).wide(width)[0] = value.sized(4)
                    code.leave()
                again = n * STRIDE + (attempt + 1) * RETRY
                places[2 * n], places[2 * n + 1] = _locate(code, given, patch, again)
            with code.when(attempts[0] <= 0):  # and the share's other patches are not tried
                for offset in code.loop(size):
                    result.wide(1)[offset] = math.nan


def _locate(code: Code, given: _Arguments, patch: tuple[int, ...], step: Index) -> Any:
    """The image, and the index of the first pixel, of the patch that a counter stands for."""
    state, ends, layout = given.counter + step, *map(code.integers, (given.ends, given.layout))
    for shift, mixer in zip((30, 27, 31), (*MIXERS, 1), strict=True):
        state = (state ^ (state >> shift)) * mixer
    place = (state & (2**63 - 1)) % ends[given.images - 1]
    found, span = code.counter(), code.counter(given.images)
    for _ in code.loop(given.halvings):  # a binary search with no branch to mispredict
        half = span[0] // 2
        found[0] += (ends[(found[0] + half - 1).at_least(0)] <= place).choose(half, 0)
        span[0] -= half
    image = found[0]
    stride: Index | int = 1
    place, start = place - (image > 0).choose(ends[(image - 1).at_least(0)], 0), layout[image * 5]
    for axis in reversed(range(4)):
        size = layout[image * 5 + axis + 1]
        room = size - (patch[axis] - 1)
        start, place, stride = start + place % room * stride, place // room, size * stride
    return image, start


def _rows(
    code: Code, given: _Arguments, patch: tuple[int, ...], image: Index, start: Index
) -> Iterator[tuple[Offset, Pointer]]:
    """Each row's offset in the patch, and its pixels."""
    depth, height, width = (code.integers(given.layout)[image * 5 + n] for n in (2, 3, 4))
    for channel in code.loop(patch[0]):
        for layer in code.loop(patch[1]):
            for row in code.loop(patch[2]):
                line = start + ((depth * channel + layer) * height + row) * width
                offset = ((channel * patch[1] + layer) * patch[2] + row) * patch[3]
                yield offset, code.pointer(given.pixels) + line


def _columns(code: Code, count: int) -> Iterator[tuple[Offset, int]]:
    return code.runs(count, _WIDEST, count % _WIDEST or 1)


def _moments(code: Code, given: _Arguments, patch: tuple[int, ...], *place: Index) -> Any:
    """The first pixel, and the sum and squares of the differences from it: zero on a flat patch."""
    origin = code.pointer(given.pixels, 1)[place[1]].sized(8)
    widths = {min(patch[3], _WIDEST), patch[3] % _WIDEST or _WIDEST}
    sums, squares = ({width: code.variable(width, 8) for width in widths} for _ in range(2))
    for _, line in _rows(code, given, patch, *place):
        for column, width in _columns(code, patch[3]):
            difference = (line + column).wide(width)[0].sized(8) - origin
            sums[width][0] += difference
            squares[width][0] += difference * difference
    return origin, *(sum(v[0].total() for v in part.values()) for part in (sums, squares))
