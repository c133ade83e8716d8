"""What a file's header says, and the way between its layout and (C, *spatial)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .units import LENGTHS

SPATIAL = "ZYX"
# By EXIF orientation: the axes to mirror, after those above 4 have swapped rows and columns.
FLIPS = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-1,), 7: (-2, -1), 8: (-2,)}


def folded(named: str, shape: Sequence[int]) -> str:
    """`ImageInfo.axes` for named axes. Time takes the place of a missing Z.

    >>> folded("TCYXS", (5, 2, 9, 9, 3))
    'ZCYXS'
    """
    deep = [a for a in "ZT" if a in named and shape[named.index(a)] > 1][:1]
    return "".join(a if a in "YXS" else "Z" if a in deep else "C" for a in named)


@dataclass(frozen=True)
class ImageInfo:
    """An image file's header.

    `axes` has a letter for each axis of `stored_shape`, as `read_image` folds them: Z, Y and X are
    spatial, S holds a pixel's samples (with alpha last), and any other letter counts as channels.
    `named` says what they mean, as `Image.axes` does; `guessed` is True if the file does not say.
    `spacing` has the known steps by those names, in `unit`, and T's in seconds.
    `mosaic` names a raw sensor's colour filters, such as "RGGB": the letters of their repeating
    square, row by row, from the first value of the array as it is read.

    `metadata` is what a file of the same `format` inherits when it is written `like` this one.
    `kept` names the parts of it that no other format takes, and `lost` what no new file does.
    `series` is the image's number in a file of several, and `members` are the files it spans.
    """

    path: Path
    format: str
    dtype: np.dtype[Any]
    stored_shape: tuple[int, ...]
    axes: str
    has_alpha: bool = False
    orientation: int = 1
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)
    named: str = ""
    guessed: bool = False
    spacing: dict[str, float] = field(default_factory=dict)
    unit: str | None = None
    series: int | None = None
    kept: tuple[str, ...] = field(default=(), repr=False)
    lost: tuple[str, ...] = field(default=(), repr=False)
    members: tuple[Path, ...] = field(default=(), repr=False)
    mosaic: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "named", self.named or self.axes)

    def upright(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """Sizes along the stored axes, once the picture has been turned."""
        axes = self.axes.translate(str.maketrans("YX", "XY")) if self.orientation > 4 else self.axes
        turned = dict(zip(axes, sizes, strict=True))
        return tuple(turned[a] if a in "YX" else n for a, n in zip(self.axes, sizes, strict=True))

    @property
    def sizes(self) -> tuple[int, ...]:
        """`stored_shape`, upright and without alpha."""
        pairs = zip(self.axes, self.upright(self.stored_shape), strict=True)
        return tuple(size - (self.has_alpha and axis == "S") for axis, size in pairs)

    def reading_axes(self) -> tuple[list[tuple[str, str, int]], list[tuple[str, str, int]]]:
        """The letter, name and size of each axis that `read_image` folds, and of each it keeps."""
        found = [(self.axes[a], self.named[a], self.sizes[a]) for a in self.order]
        leading = [("C", name, size) for _, name, size in found[: -self.spatial_dims] if size > 1]
        return leading, found[-self.spatial_dims :]

    @property
    def scaled(self) -> bool:
        """Whether the stored values are multiplied or shifted as they are read."""
        return self.metadata.get("scaling", (1, 0)) != (1, 0)

    @property
    def order(self) -> list[int]:
        """The stored axes in reading order: channels, then samples, then space."""
        rank = [2 if letter in SPATIAL else int(letter == "S") for letter in self.axes]
        return sorted(range(len(rank)), key=rank.__getitem__)

    @property
    def spatial_dims(self) -> int:
        return sum(letter in SPATIAL for letter in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what `read_image` returns: (C, *spatial), upright and without alpha."""
        sizes = [self.sizes[axis] for axis in self.order]
        return math.prod(sizes[: -self.spatial_dims]), *sizes[-self.spatial_dims :]

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def nodata(self) -> float | None:
        """The value that the file declares as missing, if any."""
        return self.metadata.get("nodata")

    @property
    def micrometres(self) -> dict[str, float]:
        """The steps in space whose unit is known, in µm."""
        if self.unit is None:
            return self.metadata.get("pixel_size", {})
        return {a: step * LENGTHS[self.unit][1] for a, step in self.spacing.items() if a in SPATIAL}

    def unpack(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored array as upright colour and alpha, each (C, *spatial)."""
        array = stored.reshape(self.stored_shape).transpose(self.order)
        if self.orientation > 4:
            array = array.swapaxes(-1, -2)
        array = np.flip(array, FLIPS.get(self.orientation, ()))
        if not self.has_alpha:
            return array.reshape(self.shape), None
        colour, alpha = np.split(array, [-1], axis=-self.spatial_dims - 1)
        return colour.reshape(self.shape), alpha.reshape(-1, *self.shape[1:])

    def pack(self, colour: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
        """The inverse of `unpack`, except that the result stays upright."""
        leading = [self.stored_shape[axis] for axis in self.order[: -self.spatial_dims]]
        if alpha is None:
            array = colour.reshape(*leading, *colour.shape[1:])
        else:
            parts = [part.reshape(*leading[:-1], -1, *colour.shape[1:]) for part in (colour, alpha)]
            array = np.concatenate(parts, axis=len(leading) - 1)
        return array.transpose(np.argsort(self.order))
