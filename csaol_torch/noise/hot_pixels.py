"""Find pixels that stand out by far more than noise or a scene would make them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_HOT = 5.0  # in σ
ISOLATION = 2.5  # in units of the neighbours' range
_STRETCH, _MOST_SUSPECTS = 2**20, 2**16


def find(
    batch: Tensor, sigmas: np.ndarray, isolation: float = ISOLATION
) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of a batch's hot pixels, and the medians around them.

    `sigmas` has the level of each channel of each image. The device only names suspects; the few
    values around those decide on the host.
    """
    plane = batch.shape[2:][-2:]
    places, medians = [np.zeros(0, np.int64)], [np.zeros(0)]
    if min(plane) >= 3:
        batch, size = batch.contiguous(), math.prod(batch.shape[2:])
        suspects = _suspects(batch, sigmas)
        suspects = suspects[sigmas[suspects // size] > 0]
        for start in range(0, len(suspects), _MOST_SUSPECTS):
            some = suspects[start : start + _MOST_SUSPECTS]
            around = torch.as_tensor(_neighbourhoods(some, plane), device=batch.device)
            hot, median = _judged(
                batch.view(-1)[around].numpy(force=True), sigmas[some // size], isolation
            )
            places.append(some[hot])
            medians.append(median[hot])
    return np.concatenate(places), np.concatenate(medians)


def find_clusters(batch: Tensor, sigmas: np.ndarray, isolation: float) -> np.ndarray:
    """The flat indices of hot pixels in groups of up to 2 × 2, which no blurred scene has.

    Each stands out from five of its neighbours, and from all that lie two pixels away, by
    `isolation` times the range of them all.
    """
    plane, size = batch.shape[2:][-2:], math.prod(batch.shape[2:])
    if len(plane) < 2 or min(plane) < 5 or math.isinf(isolation):
        return np.zeros(0, np.int64)
    flat, found = batch.reshape(-1, size), [np.zeros(0, np.int64)]
    inner = np.pad(np.ones((3, 3), bool), 1).ravel()
    centre = len(inner) // 2
    for number in np.flatnonzero(sigmas):
        image, sigma = flat[number].view(-1, plane[1]), sigmas[number]
        rises = (image - image.roll(2, 1)).mul_(image - image.roll(-2, 1))
        peaks = rises > (isolation * sigma) ** 2
        peaks[:, :2] = peaks[:, -2:] = True  # the rolls wrap around there
        for some in peaks.view(-1).nonzero()[:, 0].split(_MOST_SUSPECTS):
            places = some.numpy(force=True)
            around = some.new_tensor(_neighbourhoods(places, plane, 2))
            values = image.view(-1)[around].numpy(force=True)
            values *= np.sign(values[:, centre] - np.median(values, 1))[:, None]  # cold ones too
            near = np.sort(values[:, inner], 1)
            ground = np.hstack([near[:, :5], values[:, ~inner]])
            excess = values[:, centre] - ground.max(1)
            found.append(number * size + places[excess > isolation * (np.ptp(ground, 1) + sigma)])
    return np.concatenate(found)


def _suspects(batch: Tensor, sigmas: np.ndarray) -> np.ndarray:
    """The pixels that stand out from both neighbours in their row, or in their column."""
    size, total = math.prod(batch.shape[2:]), batch.numel()
    width = batch.shape[-1] if batch.ndim > 3 else 1
    stretch = _STRETCH if batch.is_cpu else 16 * _STRETCH  # a GPU wants few launches
    # The search leaves out the first value and the last two rows, so they are all suspects.
    found = [np.zeros(1, np.int64), np.arange(total - 2 * width, total)]
    for start in range(0, total - 2 * width, stretch):
        length = min(stretch, total - 2 * width - start)
        met = sigmas[start // size : (start + length + width) // size + 1]
        if not met.any():
            continue
        # Each view has two lines: in the first a step is one value, and in the second one row.
        first = batch.storage_offset() + start
        before, centre, after = (
            batch.as_strided((2, length), (steps * (width - 1), 1), first + steps)
            for steps in range(3)
        )
        rise, least = centre - before, _HOT * met[met > 0].min()
        peaks = rise.mul_(centre - after) > least**2
        line, place = np.divmod(_flat_indices(peaks), length)
        found.append(start + place + np.where(line, width, 1))
    return np.unique(np.concatenate(found))


def _flat_indices(marks: Tensor) -> np.ndarray:
    """On the CPU, NumPy finds a few marks many times as fast as torch does."""
    if marks.is_cpu:
        return np.flatnonzero(marks.numpy())
    return marks.flatten().nonzero()[:, 0].numpy(force=True)


def _neighbourhoods(places: np.ndarray, plane: Sequence[int], reach: int = 1) -> np.ndarray:
    """The flat indices of the values within `reach` of each place.

    The farthest on the other side stand in for those beyond a border.
    """
    around, stride = places[:, None], 1
    for size in reversed(plane):
        steps = np.arange(-reach, reach + 1)
        beside = (places // stride % size)[:, None] + steps
        moves = stride * np.where((beside >= 0) & (beside < size), steps, -reach * np.sign(steps))
        around = (around[:, :, None] + moves[:, None]).reshape(len(places), -1)
        stride *= size
    return around


def _judged(
    values: np.ndarray, sigmas: np.ndarray, isolation: float
) -> tuple[np.ndarray, np.ndarray]:
    """Whether the middle value of each row is hot, and the median of the others."""
    middle = values.shape[1] // 2
    ring = np.sort(np.delete(values, middle, 1), 1)
    # In a picture one more neighbour may be hot. A line of pixels has two, and so is safe.
    spared = 1 if ring.shape[1] > 2 else 0
    low, high = ring[:, spared], ring[:, -1 - spared]
    excess = np.maximum(values[:, middle] - high, low - values[:, middle])
    hot = (excess > _HOT * sigmas) & (excess > isolation * (high - low + sigmas))
    return hot, ring[:, middle - 1 : middle + 1].mean(1)
