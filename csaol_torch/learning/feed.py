"""The batches of a `fit`."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.tensors import as_float
from ..data.patches import PatchStream
from ..nn.operator import AnalysisOperator
from .run import device_of

_CHUNK_VALUES = 2**22


class Feed:
    """Batches from any source, as (steps, batch size, taps) on the operator's device."""

    def __init__(self, source: Iterable[Any], op: AnalysisOperator) -> None:
        self.source, self.shape, self.device = source, op.patch_shape, device_of(op)
        self.dtype, self.taken = op.weights[0].dtype, 0
        self.stream = source if type(source) is PatchStream else None
        if self.stream:  # a twin, so that the user's stream keeps its images where they are
            self.resident = copy.copy(self.stream).to(self.device)
        if isinstance(source, Tensor | np.ndarray) and source.ndim <= len(self.shape) + 1:
            self.source = [source]
        self.batches = self._repeated()

    def _repeated(self) -> Iterator[Any]:
        while True:
            before, iterator = self.taken, iter(self.source)
            for batch in iterator:
                self.taken += 1
                yield batch[0] if isinstance(batch, list | tuple) else batch
            if not self.taken:
                raise ValueError("there are no batches to learn from")
            if iterator is self.source or self.taken == before:
                return

    @property
    def position(self) -> int:
        return self.stream.position if self.stream else self.taken

    def seek(self, position: int) -> None:
        if self.stream:
            self.stream.position = position
        while self.position < position and next(self.batches, None) is not None:
            pass

    def settings(self) -> dict[str, Any]:
        return self.stream.settings() if self.stream else {}

    def take(self, most: int) -> Tensor | None:
        if self.stream:
            count = max(
                1, min(most, _CHUNK_VALUES // (self.stream.batch_size * math.prod(self.shape)))
            )
            self.resident.position = self.stream.position
            chunk = self.resident.take(count)
            self.stream.position = self.resident.position
        elif (batch := next(self.batches, None)) is None:
            return None
        else:
            chunk = as_float(batch).detach()[None]
        if chunk.shape[1:][-len(self.shape) :] != self.shape or not chunk.numel():
            raise ValueError(
                f"a batch has shape {tuple(chunk.shape[1:])}, but the operator takes patches of "
                f"shape {self.shape}"
            )
        chunk = chunk.reshape(len(chunk), -1, math.prod(self.shape))
        chunk = torch.cat([chunk.real, chunk.imag], 1) if chunk.is_complex() else chunk
        return chunk.to(self.device, self.dtype)
