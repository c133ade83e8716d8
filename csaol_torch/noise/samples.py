"""The parts of a large image that its noise is fitted on, wherever the image is stored."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

_WHOLE = 2**24  # images of up to this many values in all are not cut into parts
_MOST_VALUES = 2**25  # in all the parts of larger ones
_MOST_PARTS = 32
_EDGES = {1: (2**16,), 2: (256, 256), 3: (32, 96, 96)}


def parts(
    count: int, channels: int, sizes: Sequence[int]
) -> Iterator[tuple[int, tuple[slice, ...]]]:
    """For `count` images that share their noise: an image's number, and a region of it."""
    if count * channels * math.prod(sizes) <= _WHOLE:
        for index in range(0, count, math.ceil(count / _MOST_PARTS)):
            yield index, (slice(None),) * len(sizes)
        return
    edges = np.minimum(_EDGES[len(sizes)], sizes)
    number = int(np.clip(_MOST_VALUES // (channels * edges.prod()), 4, _MOST_PARTS))
    random = np.random.default_rng(0)
    # Along each axis, every stretch gets one part.
    shares = np.stack([random.permutation(number) + 0.5 for _ in range(len(sizes) + 1)], 1) / number
    for first, *others in shares:
        starts = (np.array(others) * (sizes - edges + 1)).astype(int)
        yield int(first * count), tuple(map(slice, starts.tolist(), (starts + edges).tolist()))


def of(image: Tensor) -> list[Tensor]:
    """The parts of one (C, *spatial) image, which is its own only part unless it is large."""
    regions = parts(1, len(image), image.shape[1:])
    return [image[slice(None), *region] for _, region in regions]


def informative(images: Sequence[Tensor]) -> list[int]:
    """The parts that are not blank, or else the first."""

    def varies(image: Tensor) -> bool:
        values = image.real[image.isfinite()]
        return bool(len(values) and values.max() > values.min())

    return [n for n, image in enumerate(images) if len(images) > 1 and varies(image)] or [0]
