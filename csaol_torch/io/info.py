"""What a file's header says, and the way between its layout and (C, *spatial)."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

SPATIAL = "ZYX"


@dataclass(frozen=True)
class ImageInfo:
    """An image file's header.

    `axes` has a letter for each axis of `stored_shape`: Z, Y and X are spatial, S holds a pixel's
    samples (with alpha last), and any other letter counts as channels. `metadata` is what a file of
    the same `format` inherits when it is written `like` this one.
    """

    path: Path
    format: str
    dtype: np.dtype[Any]
    stored_shape: tuple[int, ...]
    axes: str
    has_alpha: bool = False
    orientation: int = 1
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def _order(self) -> list[int]:
        """The stored axes in reading order: channels, then samples, then space."""
        rank = [2 if letter in SPATIAL else int(letter == "S") for letter in self.axes]
        return sorted(range(len(rank)), key=rank.__getitem__)

    @property
    def spatial_dims(self) -> int:
        return sum(letter in SPATIAL for letter in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what `read_image` returns: (C, *spatial), upright and without alpha."""
        sizes = [
            self.stored_shape[a] - (self.has_alpha and self.axes[a] == "S") for a in self._order
        ]
        spatial = sizes[-self.spatial_dims :]
        if self.orientation > 4:
            spatial[-2:] = spatial[-1], spatial[-2]
        return math.prod(sizes[: -self.spatial_dims]), *spatial

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def nodata(self) -> float | None:
        """The value that the file declares as missing, if any."""
        return self.metadata.get("nodata")

    def unpack(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored array as upright colour and alpha, each (C, *spatial)."""
        array = stored.reshape(self.stored_shape).transpose(self._order)
        if self.orientation > 4:
            array = array.swapaxes(-1, -2)
        flips = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-1,), 7: (-2, -1), 8: (-2,)}
        array = np.flip(array, flips.get(self.orientation, ()))
        if not self.has_alpha:
            return array.reshape(self.shape), None
        colour, alpha = np.split(array, [-1], axis=-self.spatial_dims - 1)
        return colour.reshape(self.shape), alpha.reshape(-1, *self.shape[1:])

    def pack(self, colour: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
        """The inverse of `unpack`, except that the result stays upright."""
        leading = [self.stored_shape[axis] for axis in self._order[: -self.spatial_dims]]
        if alpha is None:
            array = colour.reshape(*leading, *colour.shape[1:])
        else:
            parts = [part.reshape(*leading[:-1], -1, *colour.shape[1:]) for part in (colour, alpha)]
            array = np.concatenate(parts, axis=len(leading) - 1)
        return array.transpose(np.argsort(self._order))
