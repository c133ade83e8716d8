"""Channels and slices that only repeat others. Their noise is repeated too, and cannot average."""

from typing import NamedTuple, Self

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
        if channels and len(image) > 1:
            sums = image.flatten(1)[:, :: image[0].numel() // 64 + 1].nan_to_num().sum(1).tolist()
            sources = [
                next((b for b in range(a) if sums[a] == sums[b] and _equal(image[a], image[b])), a)
                for a in range(len(image))
            ]
            originals, places = torch.tensor(sources, device=image.device).unique(
                return_inverse=True
            )
            if len(originals) < len(image):
                axes[0] = originals, places
        for axis in range(1, image.ndim if image.ndim > 2 else 0):
            if (new := _new_slices(image.movedim(axis, 0))) is not None:
                axes[axis] = new.nonzero()[:, 0], new.cumsum(0) - 1
        return cls(axes)

    def reduced(self, image: Tensor) -> Tensor:
        for axis, (originals, _) in self.axes.items():
            image = image.index_select(axis, originals)
        return image

    def expanded(self, image: Tensor) -> Tensor:
        for axis, (_, places) in self.axes.items():
            image = image.index_select(axis, places)
        return image


def _equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.nan_to_num(), second.nan_to_num())


def _new_slices(stack: Tensor) -> Tensor | None:
    """Which slices differ from the one before, if enough others are copies that are not flat."""
    sparse = stack[(slice(None), *(slice(None, None, n // 12 + 1) for n in stack.shape[1:]))]
    sparse = sparse.flatten(1).nan_to_num()
    varied = (sparse != sparse[:, :1]).any(1)
    likely = (sparse[1:] == sparse[:-1]).all(1) & varied[1:]
    if int(likely.sum()) < max(1, _REPEATED_SHARE * int(varied.sum())):
        return None
    new = torch.ones_like(varied)
    for index in likely.nonzero()[:, 0].tolist():
        new[index + 1] = not _equal(stack[index], stack[index + 1])
    # A picture with one distinct row is a drawing, and has no noise to repeat.
    enough = new.sum() > 1 or stack.ndim > 3
    return new if enough and (~new).sum() >= _REPEATED_SHARE * varied.sum() else None
