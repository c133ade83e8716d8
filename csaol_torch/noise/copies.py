"""Channels and slices that only repeat others. Their noise is repeated too, and cannot average."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_REPEATED_SHARE = 0.25


class Copies(NamedTuple):
    """For each axis of (C, *spatial) with repeats: the originals, and each position's original."""

    axes: dict[int, tuple[Tensor, Tensor]]

    @classmethod
    def of(cls, image: Tensor, channels: bool = True) -> Self:
        """Equal channels anywhere, as in grey stored as RGB, and runs of equal slices."""
        axes = {}
        values = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
        if channels and len(image) > 1:
            sums = _sparse(values, 0).sum(1)
            sources = [
                next((b for b in range(a) if sums[a] == sums[b] and _equal(image[a], image[b])), a)
                for a in range(len(image))
            ]
            if len(set(sources)) < len(image):
                axes[0] = torch.tensor(sources, device=image.device).unique(return_inverse=True)
        for axis in range(1, image.ndim if image.ndim > 2 else 0):
            if (new := _new_slices(image, axis, _sparse(values, axis))) is not None:
                axes[axis] = new.nonzero()[:, 0], new.cumsum(0) - 1
        return cls(axes)

    def reduced(self, image: Tensor) -> Tensor:
        for axis, (originals, _) in self.axes.items():
            image = image.index_select(axis, originals)
        return image


def _equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.nan_to_num(), second.nan_to_num())


def _sparse(image: np.ndarray, whole: int) -> np.ndarray:
    """About a dozen values along each axis but `whole`, as (positions along that, values)."""
    cuts = [slice(None, None, size // 12 + 1) for size in image.shape]
    cuts[whole] = slice(None)
    values = image[tuple(cuts)].swapaxes(whole, 0).reshape(image.shape[whole], -1)
    return np.where(np.isfinite(values), values, 0)


def _new_slices(image: Tensor, axis: int, sparse: np.ndarray) -> Tensor | None:
    """Which slices differ from the one before, if enough others are copies that are not flat."""
    varied = (sparse != sparse[:, :1]).any(1)
    likely = (sparse[1:] == sparse[:-1]).all(1) & varied[1:]
    if likely.sum() < max(1, _REPEATED_SHARE * varied.sum()):
        return None
    stack, new = image.movedim(axis, 0), np.ones_like(varied)
    for index in np.flatnonzero(likely).tolist():
        new[index + 1] = not _equal(stack[index], stack[index + 1])
    # A picture with one distinct row is a drawing, and has no noise to repeat.
    enough = new.sum() > 1 or stack.ndim > 3
    if not enough or (~new).sum() < _REPEATED_SHARE * varied.sum():
        return None
    return torch.from_numpy(new).to(image.device)
