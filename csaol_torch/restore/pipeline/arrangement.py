"""From an image's axes to the batches that the denoisers take, and back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from ...core.axes import checked
from ...core.tensors import require_layout, require_positive, shaped

Spacing = Mapping[str, float] | Sequence[float] | None
Region = tuple[slice, ...]
_LEAST_PICTURE, _LEAST_SPECTRUM = 8, 256  # pixels a side; channels
_CUBIC = 2.0  # voxels up to this many times as deep as wide are always taken as a volume


@dataclass(frozen=True)
class Arrangement:
    """Which axes count separate `series`, images with `shared` noise, `channels` and `space`.

    The first of three spatial axes is time if `frames`. Unless the volume is `solid`, its slices
    may be too far apart to help each other. `axes` has their letters, if they have any, and they
    are `guessed` if neither the user nor a file has said them.
    """

    series: tuple[int, ...]
    shared: tuple[int, ...]
    channels: tuple[int, ...]
    space: tuple[int, ...]
    colour: bool
    frames: bool = False
    solid: bool = True
    axes: str = ""
    guessed: bool = False

    @classmethod
    def named(cls, axes: str, shape: Sequence[int], spacing: Spacing = None) -> Self:
        axes, steps = checked(axes, shape), steps_of(axes.upper(), spacing)

        def where(letters: str) -> tuple[int, ...]:
            return tuple(n for letter in letters for n, role in enumerate(roles) if role == letter)

        roles = _roles(axes, shape)
        depth = [axis for axis in where("ZT") if shape[axis] > 1 and "Y" in roles][:1]
        space = [*depth, *sorted(where("YX"))]
        frames = bool(depth) and axes[depth[0]] == "T"
        known = [] if frames else [steps[axes[axis]] for axis in space if axes[axis] in steps]
        solid = len(known) == 3 and max(known) <= _CUBIC * min(known)
        if len(known) == 3 and not solid:  # the coarse axis goes first
            space.insert(0, space.pop(known.index(max(known))))
        channels = where("CS")
        colour = [(axes[axis], shape[axis]) for axis in channels if shape[axis] > 1] == [("S", 3)]
        shared = tuple(axis for axis in where("TZ") if axis not in space)
        return cls(where("P"), shared, channels, tuple(space), colour, frames, solid, axes)

    @classmethod
    def plain(cls, shape: Sequence[int], dims: int) -> Self:
        """For (*spatial), (C, *spatial) or (B, C, *spatial). Each image is a series."""
        require_layout(shape, dims)
        leading = tuple(range(len(shape) - dims))
        space = tuple(range(len(leading), len(shape)))
        return cls(leading[:-1], (), leading[-1:], space, colour=True, guessed=True)

    def by_planes(self) -> Self:
        """With the slices or frames of a stack as separate pictures that share their noise."""
        *depth, _, _ = self.space
        return replace(self, shared=(*self.shared, *depth), space=self.space[-2:], frames=False)

    def is_movie(self, shape: Sequence[int]) -> bool:
        return self.frames or (len(self.space) == 3 and self.sizes(shape)[1] > 1)

    @property
    def has_planes(self) -> bool:
        """Whether the last two axes of space are a detector's rows and columns."""
        letters = {self.axes[axis] for axis in self.space[-2:]} if self.axes else {"Y", "X"}
        return len(self.space) > 1 and letters == {"Y", "X"}

    @property
    def rank(self) -> int:
        return len(self._order)

    @property
    def _order(self) -> list[int]:
        return [*self.series, *self.shared, *self.channels, *self.space]

    def sizes(self, shape: Sequence[int]) -> list[int]:
        """(series, images, channels, *space)."""
        groups = self.series, self.shared, self.channels, *([axis] for axis in self.space)
        return [math.prod(shape[axis] for axis in group) for group in groups]

    def arranged(self, values: Tensor) -> Tensor:
        """As (series, images, channels, *space)."""
        return self.batched(values).reshape(self.sizes(values.shape))

    def batched(self, values: Tensor) -> Tensor:
        """As (B, C, *space), with the images of one series after those of another."""
        series, images, *rest = self.sizes(values.shape)
        ordered = values if self._order == sorted(self._order) else values.permute(self._order)
        return shaped(ordered, [series * images, *rest])

    def restored(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        """The inverse of `arranged` and of `batched`."""
        whole = shaped(values, [shape[axis] for axis in self._order])
        if self._order == sorted(self._order):
            return whole
        return whole.permute(np.argsort(self._order).tolist())

    def stored_region(self, shape: Sequence[int], series: int, region: Region) -> Region:
        """Where a region (images, *space) of a series lies along the image's own axes."""
        images, *cuts = region
        found = dict(zip(self.space, cuts, strict=True))
        for group, first, last in (
            (self.series, series, series),
            (self.shared, images.start, images.stop - 1),
        ):
            sizes = [shape[axis] for axis in group]
            ends = zip(np.unravel_index(first, sizes), np.unravel_index(last, sizes), strict=True)
            for axis, (low, high) in zip(group, ends, strict=True):
                found[axis] = slice(int(low), int(high) + 1)
        return tuple(found.get(axis, slice(0, size)) for axis, size in enumerate(shape))

    def place(self, shape: Sequence[int], starts: Sequence[int]) -> list[int]:
        """The (series, image, channel, *space) of the value at `starts` along the image's axes."""
        place = []
        for group in (self.series, self.shared, self.channels):
            index = 0
            for axis in group:
                index = index * shape[axis] + starts[axis]
            place.append(index)
        return [*place, *(starts[axis] for axis in self.space)]


def _roles(axes: str, shape: Sequence[int]) -> str:
    """What each axis serves as, where Y and X span no picture.

    >>> _roles("TZYX", (5, 40, 1, 40)), _roles("CYX", (2048, 2, 2))
    ('TYZX', 'XZY')
    """
    sizes = dict(zip(axes, shape, strict=True))
    if sizes.get("Y", 1) == 1 < sizes.get("Z", 1):  # the rows of an XZ scan lie along Z
        return axes.translate(str.maketrans("YZ", "ZY"))
    few = sorted(axes) == sorted("CYX") and max(sizes["Y"], sizes["X"]) < _LEAST_PICTURE
    if few and sizes["C"] >= _LEAST_SPECTRUM:  # a few spectra have neighbours only along them
        return axes.translate(str.maketrans("YXC", "ZYX"))
    return axes


def steps_of(axes: str, spacing: Spacing) -> dict[str, float]:
    """The steps by letter, from a mapping, or from a list for the spatial axes or for all."""
    space = [letter for letter in axes if letter in "ZYX"]
    if spacing is None:
        return {}
    if isinstance(spacing, Mapping):
        steps = {letter.upper(): float(step) for letter, step in spacing.items()}
    elif len(spacing) in (len(space), len(axes)):
        names = space if len(spacing) == len(space) else axes
        steps = dict(zip(names, map(float, spacing), strict=True))
    else:
        raise ValueError(
            f"spacing has {len(spacing)} steps, but the spatial axes are {''.join(space)}"
        )
    require_positive(**{f"the spacing of {letter}": step for letter, step in steps.items()})
    return steps
