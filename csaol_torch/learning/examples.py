"""What a reconstructor learns from: crops of clean images, or whole measurements."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.padding import pad
from ..core.tensors import Array, as_batch, as_float, require_finite
from ..data.sources import images_of

_HOLD_OUT_EVERY = 20  # images
_MOST_HELD_OUT = 12
_HELD_OUT_VALUES = 2**17  # of larger crops, fewer are held out, since scoring them takes the time
_FEWEST_TO_SPARE_ONE = 4  # of fewer images, none is held out


def clean_images(
    source: Any, dims: int, channels: int | None, skipped: list[str] | None
) -> Iterator[Tensor]:
    """As `images_of`, but complex arrays stay whole. Each file's image gets these `channels`."""
    for item in source if isinstance(source, list | tuple) else [source]:
        if isinstance(item, Array):
            yield from as_batch(as_float(item).detach().cpu(), dims, "an image")
            continue
        for name, image in images_of(item, dims, skipped):
            require_finite(image, name)
            if channels == 1:
                yield from image.split(1)
            elif channels in (None, len(image)) or len(image) == 1:
                yield image.expand(channels or -1, *image.shape[1:])
            else:
                raise ValueError(f"{name} has {len(image)} channels, but the network {channels}")


def same_channels(images: list[Tensor]) -> list[Tensor]:
    if len({len(image) for image in images}) > 1:
        raise ValueError("the images must all have the same number of channels")
    return images


def measurements(source: Any) -> list[Tensor]:
    """From a batch of them, or a list of single ones."""
    if not isinstance(source, Array | list | tuple):
        raise TypeError(f"measurements must be an array or a list, not {type(source).__name__}")
    items = [as_float(item).detach().cpu() for item in source]
    for item in items:
        require_finite(item, "a measurement")
        if item.shape != items[0].shape:
            raise ValueError(
                f"measurements of shapes {tuple(items[0].shape)} and {tuple(item.shape)} cannot "
                "share a physics"
            )
    return items


class Examples:
    """Batches of `items`. Unless others are `held_out`, the last of every twenty is kept back.

    With a `shape`, a batch has crops of it, flipped at random. Without, it has whole items.
    """

    def __init__(
        self, items: list[Tensor], held_out: list[Tensor] | None, shape: Sequence[int] | None
    ) -> None:
        self.shape = shape
        if shape is not None:
            items = [_at_least(item, shape) for item in items]
        most = min(_MOST_HELD_OUT, max(1, _HELD_OUT_VALUES // math.prod(shape or ())))
        spare = range(len(items) - 1, -1, -_HOLD_OUT_EVERY)[:most]
        if held_out is None and len(items) >= _FEWEST_TO_SPARE_ONE:
            held_out = [items[index] for index in spare]
            items = [item for index, item in enumerate(items) if index not in spare]
        self.items = items
        self.held_out = [
            item if shape is None else self._crop(_at_least(item, shape), [0.5] * len(shape))
            for item in held_out or ()
        ]

    def _crop(self, item: Tensor, shares: Sequence[float]) -> Tensor:
        for axis, (size, share) in enumerate(zip(self.shape or (), shares, strict=True), 1):
            item = item.narrow(axis, int(share * (item.shape[axis] - size + 1)), size)
        return item

    def batch(self, count: int, generator: torch.Generator) -> Tensor:
        chosen = torch.randint(len(self.items), (count,), generator=generator, device="cpu")
        items = [self.items[index] for index in chosen.tolist()]
        if self.shape is None:
            return torch.stack(items)
        draws = torch.rand(count, 2, len(self.shape), generator=generator, device="cpu").tolist()
        crops = []
        for item, (shares, coins) in zip(items, draws, strict=True):
            flipped = [axis for axis, coin in enumerate(coins, 1) if coin < 0.5]
            crops.append(self._crop(item, shares).flip(flipped))
        return torch.stack(crops)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for item in self.items:
            digest.update(item.resolve_conj().contiguous().numpy().data)
        return digest.hexdigest()[:16]


def _at_least(image: Tensor, shape: Sequence[int]) -> Tensor:
    """Mirrored, where it is smaller than a crop."""
    lacking = [max(0, wanted - size) for wanted, size in zip(shape, image.shape[1:], strict=True)]
    return pad(image, [(0, count) for count in lacking], "symmetric") if any(lacking) else image
