"""Apply a model to a batch of any size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.progress import ProgressCallback, silent
from ..core.solvers import waits_for
from ..core.tensors import as_float, by_parts, narrowed, shaped
from ..nn.network import Network
from ..nn.swamped import locally
from .protocol import Denoiser, traits_of
from .tiling import Tiles, Window, tiles, tiles_for


def apply(
    model: Denoiser,
    batch: Tensor,
    sigma: Tensor,
    *,
    spectrum: Tensor | None = None,
    tile: Tiles | int | None = None,
    on_progress: ProgressCallback = silent,
    init: Tensor | None = None,
    **solver: Any,
) -> Tensor:
    """Denoise `batch` at the levels `sigma`, (B, C, 1, …), in pieces that bound the memory.

    A model with fewer axes than the batch takes it slice by slice. `spectrum` is (B, C, *cells) in
    the model's axes. `init` and `solver` go to a model that is iterative.
    """
    traits = traits_of(model)
    dims, channels = traits.spatial_dims or batch.ndim - 2, traits.channels or batch.shape[1]
    sliced = batch.ndim - 2 > dims
    stacked = batch.movedim(1, -dims - 1).shape if sliced else batch.shape

    def as_items(values: Tensor) -> Tensor:
        """(items, channels, …), where an item is what the model sees at once."""
        last = values.shape[-dims:]
        if sliced:
            values = values[(slice(None), slice(None), *[None] * (batch.ndim - values.ndim))]
            values = values.movedim(1, -dims - 1)
        if values.shape[:-dims] != stacked[:-dims]:
            values = values.expand(*stacked[:-dims], *last)
        return shaped(values, (math.prod(stacked[:-dims]) // channels, channels, *last))

    levels = as_items(sigma)
    # A network takes a level for each channel, so it need not wait to learn that they are equal.
    asks = channels > 1 and not (isinstance(model, Network) and waits_for(levels))
    if asks and not levels.requires_grad and not np.ptp(levels.tolist(), axis=1).any():
        levels = levels[:, :1]
    spectra = None if spectrum is None else as_items(spectrum)
    starts = as_items(init) if init is not None and traits.iterative else None
    work = _Work(model, as_items(batch), levels, spectra, starts, solver)
    if not isinstance(tile, Tiles):
        tile = tiles_for(model, batch.shape, batch, tile, white=spectrum is None)
    result = shaped(work.denoised(tile, on_progress), stacked)
    return result.movedim(-dims - 1, 1) if sliced else result


class _Work(NamedTuple):
    """A model, and for each item what it is called with."""

    model: Any
    items: Tensor
    levels: Tensor
    spectra: Tensor | None
    starts: Tensor | None
    solver: dict[str, Any]

    def denoised(self, tiling: Tiles, on_progress: ProgressCallback) -> Tensor:
        """If a device's memory runs out, the unfinished items start again in smaller pieces."""
        count, _, *shape = self.items.shape
        result, finished = None, 0
        while True:
            try:
                if not finished and tiling.is_whole(count, shape):
                    result = self._owned(self._called(slice(None), None))
                    on_progress(1)
                    return result
                result = torch.empty_like(self.items) if result is None else result
                for done in self._fill(result, finished, tiling, on_progress):
                    finished = done
                return result
            except torch.OutOfMemoryError:
                smaller = tiling.smaller(self.model, count - finished, shape, self.spectra is None)
                if smaller is None:
                    raise
            tiling = smaller

    def _fill(
        self, result: Tensor, start: int, tiling: Tiles, on_progress: ProgressCallback
    ) -> Iterator[int]:
        """Write the items from `start` on, and yield how many are finished."""
        count, _, *shape = self.items.shape
        together = tiling.together(shape)
        cuts = list(tiles(shape, tiling.edge(shape), tiling.halo, traits_of(self.model).alignment))
        for first in range(start, count, together):
            part = slice(first, stop := min(count, first + together))
            for number, (read, keep, write) in enumerate(cuts, 1):
                result[part][write] = self._called(part, read)[keep]
                on_progress((first + (stop - first) * number / len(cuts)) / count)
            yield stop

    def _called(self, part: slice, read: Window | None) -> Tensor:
        def cut(values: Tensor) -> Tensor:
            return values if read is None else values[part][read]

        traits = traits_of(self.model)
        extras = dict(self.solver) if traits.iterative else {}
        if self.spectra is not None:
            own = self.spectra[part]
            extras["spectrum"] = own[0] if len(own) == 1 or (own == own[0]).all() else own
        sigma = narrowed(self.levels, [part])

        def run(noisy: Tensor, *start: Tensor) -> Tensor:
            # A user's function may work in place, and `noisy` may be the user's image.
            given = noisy if traits.reach else noisy.clone()
            begun = dict(zip(["init"], start, strict=False))
            with locally():
                found = self.model(given, sigma, **extras, **begun)
            return _checked(as_float(found), noisy.shape).to(noisy)

        return by_parts(run, cut(self.items), *([] if self.starts is None else [cut(self.starts)]))

    def _owned(self, result: Tensor) -> Tensor:
        """Callers write into the result, so it must be no view of the input or of a constant."""
        places = [each.untyped_storage().data_ptr() for each in (result, self.items)]
        fresh = traits_of(self.model).reach and places[0] != places[1] and result.is_contiguous()
        return result if fresh else result.clone(memory_format=torch.contiguous_format)


def _checked(denoised: Tensor, shape: Sequence[int]) -> Tensor:
    if denoised.shape != shape:
        raise ValueError(f"the model returned the shape {tuple(denoised.shape)} for {tuple(shape)}")
    return denoised
