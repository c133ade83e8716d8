"""Turn folders, lists, tensors and datasets into images, and keep a bounded share of them."""

import contextlib
import heapq
import itertools
import math
import os
import random
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset

from ..core.tensors import as_batch, as_float, require_finite
from ..io.images import image_files, image_info, read_image
from ..io.named import open_image

_PIECE_VALUES = 2**20


def images_of(
    source: Any, spatial_dims: int, skipped: list[str] | None = None, name: str = "the source"
) -> Iterator[tuple[str, Tensor]]:
    """Each image of `source` as (C, *spatial) float32 on the CPU, with a name for messages.

    What is missing is NaN. If `skipped` is a list, a file that cannot be used is reported there
    instead of raising.
    """
    if isinstance(source, str | os.PathLike):
        for path in image_files(source):
            try:
                image = read_image(path, finite=False)
                if (
                    (info := image_info(path)).nodata is not None
                    or "mask" in info.metadata
                    or info.has_alpha
                ):
                    named = open_image(path)
                    image = torch.where(named.flattened(named.valid()), image, torch.nan)
                if not image.isfinite().any():
                    require_finite(image, str(path))
                if image.ndim - 1 < spatial_dims:
                    raise ValueError(f"{path} has {image.ndim - 1} axes, not {spatial_dims}")
            except (ValueError, OSError) as error:
                if skipped is None:
                    raise
                skipped.append(str(error))
                continue
            # For a filter with fewer axes, each slice or row is an image.
            stack = image.movedim(0, -spatial_dims - 1)
            yield from images_of(
                stack.reshape(-1, *stack.shape[-spatial_dims - 1 :]), spatial_dims, name=str(path)
            )
    elif isinstance(source, Image.Image):
        grey = source.mode in ("1", "L", "LA", "F") or source.mode.startswith("I")
        pixels = np.atleast_3d(np.asarray(source.convert("F" if grey else "RGB")))
        yield from images_of(pixels.transpose(2, 0, 1), spatial_dims, name=name)
    elif isinstance(source, Tensor | np.ndarray):
        batch = as_batch(as_float(source).detach().cpu(), spatial_dims, name, finite=False)
        if not batch.sum().isfinite():
            batch = torch.where(batch.isfinite(), batch, torch.nan)
        for image in torch.cat([batch.real, batch.imag]) if batch.is_complex() else batch:
            yield name, image.float()
    elif isinstance(source, list | tuple):
        for index, item in enumerate(source):
            yield from images_of(item, spatial_dims, skipped, f"image {index}")
    elif isinstance(source, Iterable) or hasattr(source, "__getitem__"):
        for index, item in enumerate(items_of(source)):
            image = item[0] if isinstance(item, list | tuple) else item  # (image, label)
            yield from images_of(image, spatial_dims, skipped, f"image {index}")
    else:
        raise TypeError(
            f"{name} must be a path, tensor, list or dataset, not {type(source).__name__}"
        )


def items_of(source: Any) -> Iterator[Any]:
    indexed = hasattr(source, "__len__") and not isinstance(source, IterableDataset | Iterable)
    return map(source.__getitem__, range(len(source))) if indexed else iter(source)


def in_colour(source: Any) -> bool:
    """Whether `source` names files, and all that can be read say that they are in colour."""
    items, found = source if isinstance(source, list | tuple) else [source], set()
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    for file in itertools.chain.from_iterable(map(image_files, paths)):
        with contextlib.suppress(ValueError, OSError):
            found.add("S" in (info := image_info(file)).named and info.channels == 3)
    return found == {True}


def spatial_dims_of(source: Any) -> int:
    """The fewest spatial axes that a readable file of `source` has, or 2 if it names no files."""
    items = source if isinstance(source, list | tuple) else [source]
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    found, problems = set(), []
    for file in itertools.chain.from_iterable(map(image_files, paths)):
        try:
            found.add(image_info(file).spatial_dims)
        except (ValueError, OSError) as problem:
            problems.append(problem)
    if problems and not found:
        raise problems[0]
    return min(found - {1}, default=1) if found else 2


def pieces_of(image: Tensor, patch: Sequence[int]) -> Iterator[Tensor]:
    """Views of a large image that overlap just enough to hold each of its patches once."""
    edge = math.ceil(_PIECE_VALUES ** (1 / len(patch)))
    cuts = [
        [slice(start, start + edge + taps - 1) for start in range(0, size - taps + 1, edge)]
        for size, taps in zip(image.shape[1:], patch, strict=True)
    ]
    for cut in itertools.product(*cuts):
        yield image[(slice(None), *cut)]


def bounded_share(pieces: Iterable[Tensor], most_bytes: float, seed: int) -> list[Tensor]:
    """Copies of all the pieces in order or, if they exceed `most_bytes`, of a random share."""
    lottery = random.Random(seed)
    kept: list[tuple[float, int, Tensor]] = []
    size, seen, cutoff = 0, 0, 0.0
    for index, piece in enumerate(pieces):
        seen += piece.nbytes
        if (ticket := lottery.random()) < cutoff:
            continue
        heapq.heappush(kept, (ticket, index, piece.clone(memory_format=torch.contiguous_format)))
        size += piece.nbytes
        while size > most_bytes and len(kept) > 1:
            cutoff, _, dropped = heapq.heappop(kept)
            size -= dropped.nbytes
    if size < seen:
        warnings.warn(
            f"the images take {seen / 2**20:,.0f} MiB, so a random {size / seen:.0%} of them is "
            "used; raise max_bytes to use more",
            stacklevel=2,
        )
    return [piece for _, _, piece in sorted(kept, key=lambda entry: entry[1])]
