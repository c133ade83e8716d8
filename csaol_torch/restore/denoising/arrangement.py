"""From named axes to the batches that the denoisers take."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from ...core.axes import checked
from ...core.tensors import require_positive
from ...noise import samples

Spacing = Mapping[str, float] | Sequence[float] | None
_CUBIC = 2.0  # voxels up to this many times as deep as wide are always taken as a volume


@dataclass(frozen=True)
class Arrangement:
    """Which axes count separate `series`, images that share their `noise`, `channels` and `space`.

    The first of three spatial axes is time if `frames`. Unless the volume is `solid`, its slices
    may be too far apart to help each other.
    """

    series: tuple[int, ...]
    shared: tuple[int, ...]
    channels: tuple[int, ...]
    space: tuple[int, ...]
    colour: bool
    frames: bool = False
    solid: bool = True

    @classmethod
    def named(cls, axes: str, shape: Sequence[int], spacing: Spacing = None) -> Self:
        axes, steps = checked(axes, shape), steps_of(axes.upper(), spacing)

        def where(letters: str) -> tuple[int, ...]:
            return tuple(n for letter in letters for n, name in enumerate(axes) if name == letter)

        depth = [axis for axis in where("ZT") if shape[axis] > 1 and "Y" in axes][:1]
        space, frames = [*depth, *sorted(where("YX"))], bool(depth) and axes[depth[0]] == "T"
        known = [steps[axes[axis]] for axis in space if axes[axis] in steps and not frames]
        solid = len(known) == 3 and max(known) <= _CUBIC * min(known)
        if len(known) == 3 and not solid:
            space.insert(0, space.pop(known.index(max(known))))
        channels = where("CS")
        colour = [(axes[axis], shape[axis]) for axis in channels if shape[axis] > 1] == [("S", 3)]
        shared = tuple(axis for axis in where("TZ") if axis not in space)
        return cls(where("P"), shared, channels, tuple(space), colour, frames, solid)

    @classmethod
    def plain(cls, shape: Sequence[int], dims: int) -> Self:
        """For (*spatial), (C, *spatial) or (B, C, *spatial)."""
        if not 0 <= len(shape) - dims <= 2:
            raise ValueError(f"the shape {tuple(shape)} needs axes= to name its axes")
        leading = tuple(range(len(shape) - dims))
        return cls((), leading[:-1], leading[-1:], tuple(range(len(leading), len(shape))), True)

    @property
    def _order(self) -> list[int]:
        return [*self.series, *self.shared, *self.channels, *self.space]

    def sizes(self, shape: Sequence[int]) -> list[int]:
        """(series, images, channels, *space)."""
        groups = self.series, self.shared, self.channels, *([axis] for axis in self.space)
        return [math.prod(shape[axis] for axis in group) for group in groups]

    def arranged(self, values: Tensor) -> Tensor:
        return values.permute(self._order).reshape(self.sizes(values.shape))

    def restored(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        """The inverse of `arranged`."""
        whole = values.reshape([shape[axis] for axis in self._order])
        return whole.permute(np.argsort(self._order).tolist())

    def sample(self, shape: Sequence[int], series: int) -> Iterator[tuple[slice, ...]]:
        """The regions that one series' noise is fitted on."""
        _, count, channels, *sizes = self.sizes(shape)
        for image, cuts in samples.parts(count, channels, sizes):
            region: dict[int, Any] = dict(zip(self.space, cuts, strict=True))
            for group, index in ((self.series, series), (self.shared, image)):
                places = np.unravel_index(index, [shape[axis] for axis in group])
                region |= {a: slice(int(n), int(n) + 1) for a, n in zip(group, places, strict=True)}
            yield tuple(region.get(axis, slice(None)) for axis in range(len(shape)))


def steps_of(axes: str, spacing: Spacing) -> dict[str, float]:
    space = [letter for letter in axes if letter in "ZYX"]
    if isinstance(spacing, Mapping):
        steps = {letter.upper(): float(step) for letter, step in spacing.items()}
    elif spacing is not None and len(spacing) not in (len(space), len(axes)):
        raise ValueError(
            f"spacing has {len(spacing)} steps, but the spatial axes are {''.join(space)}"
        )
    else:
        names = space if spacing is None or len(spacing) == len(space) else axes
        steps = dict(zip(names, map(float, () if spacing is None else spacing), strict=False))
    require_positive(**{f"the spacing of {letter}": step for letter, step in steps.items()})
    return steps
