"""Draw, centre and normalise patches in one pass. See `reference.sample`."""

import math

import numba
import numpy as np
import torch
from torch import Tensor

from ..spec import MIXERS, MOST_ATTEMPTS, RETRY, STRIDE, Pool
from . import threads
from .simd import prefetch

_AHEAD = 8


def sample(pool: Pool, key: int, first: int, count: int) -> Tensor:
    patches = np.empty((count, math.prod(pool.patch)), np.float32)
    arrays = pool.pixels.numpy(), pool.layout.numpy(), pool.ends.numpy()
    shares = threads.share_count(50 * patches.size, count)

    def share(index: int) -> None:
        start, stop = count * index // shares, count * (index + 1) // shares
        _sample(*arrays, *pool[3:], key, first + start, patches[start:stop])

    threads.run(share, shares)
    return torch.from_numpy(patches)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _locate(
    layout: np.ndarray, ends: np.ndarray, patch: tuple[int, ...], counter: int
) -> tuple[int, int]:
    """The image, and the index of the first pixel, of the patch that a counter stands for."""
    unsigned = np.uint64
    state = unsigned(counter)
    state = (state ^ (state >> unsigned(30))) * unsigned(MIXERS[0])
    state = (state ^ (state >> unsigned(27))) * unsigned(MIXERS[1])
    place = ((state ^ (state >> unsigned(31))) & unsigned(2**63 - 1)) % unsigned(ends[-1])
    image, span = 0, len(ends)
    while span > 1:  # a binary search with no branch to mispredict
        image += span // 2 * (unsigned(ends[image + span // 2 - 1]) <= place)
        span -= span // 2
    place -= unsigned(ends[image - 1] if image else 0)
    start, stride = layout[image, 0], 1
    for axis in range(3, -1, -1):
        room = unsigned(layout[image, axis + 1] - patch[axis] + 1)
        if room > 1:
            start += np.int64(place % room) * stride
            place //= room
        stride *= layout[image, axis + 1]
    return image, start


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _sample(
    pixels: np.ndarray,
    layout: np.ndarray,
    ends: np.ndarray,
    patch: tuple[int, int, int, int],
    center: bool,
    normalize: bool,
    key: int,
    first: int,
    patches: np.ndarray,
) -> None:
    count, size = patches.shape
    unsigned, places = np.uint64, np.empty((count, 2), np.int64)
    for n in range(count):
        places[n, 0], places[n, 1] = _locate(layout, ends, patch, key + (first + n) * STRIDE)
    for n in range(count):
        # The pixels come from all over memory, so ask for them a few patches early.
        image, start = places[min(n + _AHEAD, count - 1)]
        for row in range(patch[2]):
            address = np.int64(pixels.ctypes.data) + 4 * (start + row * layout[image, 4])
            prefetch(address)
            prefetch(address + 4 * (patch[3] - 1))
        image, start = places[n]
        values = patches[n]
        for attempt in range(1, MOST_ATTEMPTS + 1):
            depth, height, width = layout[image, 2], layout[image, 3], layout[image, 4]
            filled = 0
            for channel in range(patch[0]):
                for layer in range(patch[1]):
                    for row in range(patch[2]):
                        line = start + ((channel * depth + layer) * height + row) * width
                        for column in range(patch[3]):
                            values[unsigned(filled + column)] = pixels[unsigned(line + column)]
                        filled += patch[3]
            # Differences from the first pixel are exactly zero on a flat patch.
            origin, total, squares = np.float64(values[0]), 0.0, 0.0
            for k in range(size):
                difference = values[k] - origin
                total += difference
                squares += difference * difference
            if squares > 0 or (squares == 0 and not normalize):  # NaN is neither
                break
            image, start = _locate(
                layout, ends, patch, key + (first + n) * STRIDE + attempt * RETRY
            )
        else:
            patches[n:] = np.nan
            return
        mean = origin + total / size
        energy = squares - total * total / size + (0 if center else size * mean * mean)
        offset, scale = mean if center else 0.0, 1 / math.sqrt(energy) if normalize else 1.0
        for k in range(size):
            values[k] = (values[k] - offset) * scale
