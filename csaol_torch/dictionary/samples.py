"""Samples from an array of any size or from a stream, a checked batch at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.tensors import as_float, require_finite, require_positive
from ..data.patches import PatchStream

_BATCH_VALUES = 2**20
_PILOT = 20_000  # samples for a first estimate of the mean and the covariance
_PATCHES = 200_000  # drawn from an endless stream


class Rows:
    """An (N, n) array, which may be memory-mapped, or an iterable of batches that is read once."""

    def __init__(self, source: Any, device: torch.device | str | None, most: int | None) -> None:
        require_positive(max_samples=1 if most is None else most)
        self.stream: Iterator[Tensor] = iter(())
        if not isinstance(source, Tensor | np.ndarray):
            endless = most is None and isinstance(source, PatchStream)
            self.stream = _batches(source, _PATCHES if endless else most)
            first: list[Tensor] = []
            while sum(map(len, first)) < _PILOT and (batch := next(self.stream, None)) is not None:
                first.append(batch)
            source = torch.cat(first) if first else torch.empty(0, 1)
        if source.ndim != 2 or not source.shape[1]:
            raise ValueError(
                f"samples must have the shape (count, size), not {tuple(source.shape)}"
            )
        self.held, self.size = source[:most], source.shape[1]
        example = as_float(source[:0])
        if example.is_complex():
            raise ValueError(
                "the samples are complex; join their real and imaginary parts in a row"
            )
        self.dtype, self.device = example.dtype, torch.device(device or example.device)

    def __len__(self) -> int:
        """How many are at hand; a long stream has more."""
        return len(self.held)

    def _ready(self, rows: Any) -> Tensor:
        rows = as_float(rows).detach().to(self.device)
        require_finite(rows, "a batch of the samples")
        return rows

    def pilot(self) -> Tensor:
        return self._ready(self.held[:: math.ceil(len(self) / _PILOT)])

    def __iter__(self) -> Iterator[Tensor]:
        step = max(1, _BATCH_VALUES // self.size)
        parts = (self.held[start : start + step] for start in range(0, len(self), step))
        return map(self._ready, itertools.chain(parts, self.stream))

    def keep_all(self) -> None:
        """Check every sample, and hold on to the rest of a stream."""
        if rest := list(self.stream):
            self.held = torch.cat([self.held, *rest])
        for _ in self:
            pass

    def random(self, count: int, generator: torch.Generator) -> Tensor:
        chosen = torch.randint(len(self), (count,), generator=generator, device="cpu")
        return self._ready(self.held[chosen if isinstance(self.held, Tensor) else chosen.numpy()])


def _batches(source: Iterable[Any], most: int | None) -> Iterator[Tensor]:
    count = size = 0
    for item in source:
        batch = as_float(item[0] if isinstance(item, list | tuple) else item)
        size = size or math.prod(batch.shape[1:])
        if batch.ndim < 2 or math.prod(batch.shape[1:]) != size:
            raise ValueError(
                f"every batch must be (count, …) with samples of one size, not {tuple(batch.shape)}"
            )
        yield batch.flatten(1)[: None if most is None else most - count]
        if most is not None and (count := count + len(batch)) >= most:
            return
