"""Noisy images with their targets, from folders, lists, datasets and movies."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset

from ..io.folders import image_files, paired_files
from .sources import images_of, items_of

NamedPair = tuple[str, Tensor, Tensor]


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _is_pair(item: Any) -> bool:
    """Two images, and not an image and its label."""
    if not (isinstance(item, list | tuple) and len(item) == 2):
        return False
    arrays = all(isinstance(x, Tensor | np.ndarray) or hasattr(x, "getbands") for x in item)
    return all(map(_is_path, item)) or (arrays and np.shape(item[0]) == np.shape(item[1]))


def holds_pairs(source: Any) -> bool:
    """Whether a list or a dataset has (noisy, target) items. An iterator is not looked into."""
    if _is_path(source) or isinstance(source, Tensor | np.ndarray | Iterator):
        return False
    readable = isinstance(source, Iterable | IterableDataset) or hasattr(source, "__getitem__")
    return readable and _is_pair(next(items_of(source), None))


def pairs_of(source: Any, targets: Any, dims: int) -> Iterator[NamedPair]:
    """Files are paired by name, and anything else in order. Without `targets`, items are pairs."""
    sources = source if isinstance(source, list | tuple) else [source]
    if targets is None:
        items: Iterable[Any] = items_of(source)
    elif _is_path(targets) and all(map(_is_path, sources)):
        named = paired_files(sources, targets)
        spare = sorted(set(image_files(targets)) - set(named.values()))
        if spare and all(map(os.path.isdir, sources)):
            raise ValueError(f"{spare[0]} has no noisy file of its name")
        items = named.items()
    else:
        items = [(source, targets)]
    for first, second in items:
        both = (images_of(each, dims) for each in (first, second))
        for noisy, target in itertools.zip_longest(*both):
            if noisy is None or target is None:
                name = (noisy or target)[0]
                raise ValueError(f"the noisy images and the targets differ in number, at {name}")
            (name, y), (other, x) = noisy, target
            if y.shape != x.shape:
                raise ValueError(
                    f"{name} has shape {tuple(y.shape)}, but its target, {other}, {tuple(x.shape)}"
                )
            yield name, y, x


def frames_of(source: Any, dims: int) -> Iterator[NamedPair]:
    """Each frame of each movie with the next one."""
    for name, movie in images_of(source, dims + 1):
        if movie.shape[1] < 2:
            raise ValueError(f"{name} has only one frame")
        for index, (first, second) in enumerate(itertools.pairwise(movie.unbind(1))):
            yield f"frame {index} of {name}", first, second
