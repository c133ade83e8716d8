"""What the formats that another library reads have in common.

Such a format only lists a file's `Recording`s. An `Adapter` makes headers and values of them.
"""

import itertools
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.extras import Unsupported
from .info import ImageInfo, folded
from .units import in_one_unit

Region = tuple[slice, ...]
Steps = Mapping[str, tuple[float, str | None]]
SETTINGS = "the instrument's other settings"
_LONGEST_DETAIL = 80  # characters of a library's message


@dataclass(frozen=True)
class Recording:
    """One series, with its `axes` in the library's order and `Image.axes`' letters.

    `read` takes a slice with a start and a stop for each axis, and opens the file anew. `steps` has
    each axis's step and unit. The other fields are as in `ImageInfo`.
    """

    dtype: Any
    axes: str
    shape: tuple[int, ...]
    read: Callable[[Region], np.ndarray]
    steps: Steps = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    lost: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    guessed: bool = False
    mosaic: str | None = None


class Arranged:
    """A recording as an array that ends in Y, X and any samples, and is read as it is sliced.

    Other axes of length 1 are left out. A scan along X and Z alone gets a Y of length 1.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording, letters, sizes = recording, recording.axes, recording.shape
        if "X" not in letters or not all(sizes):
            raise ValueError(f"it holds no image, but values of shape {sizes}")
        self.order = sorted(range(len(sizes)), key=lambda axis: "YXS".find(letters[axis]))
        self.sources: list[int | None] = [
            a for a in self.order if sizes[a] > 1 or letters[a] in "YX"
        ]
        if "Y" not in letters:
            self.sources.insert(self.sources.index(letters.index("X")), None)
        self.shape = tuple(1 if axis is None else sizes[axis] for axis in self.sources)
        self.axes = _once_each("".join("Y" if a is None else letters[a] for a in self.sources))
        self.dtype, self.ndim = np.dtype(recording.dtype).newbyteorder("="), len(self.shape)

    def __getitem__(self, region: Region) -> np.ndarray:
        cuts = [*region, *[slice(None)] * (self.ndim - len(region))]
        wanted = [range(size)[cut] for size, cut in zip(self.shape, cuts, strict=True)]
        if not all(wanted):
            return np.empty([*map(len, wanted)], self.dtype)
        spans = {a: slice(r[0], r[-1] + 1) for a, r in zip(self.sources, wanted, strict=True)}
        own = tuple(spans.get(axis, slice(0, 1)) for axis in range(len(self.order)))
        values = np.asarray(self.recording.read(own), self.dtype).transpose(self.order)
        values = values.reshape([r[-1] + 1 - r[0] for r in wanted])
        return values[tuple(slice(None, None, r.step) for r in wanted)]

    def restored(self, values: np.ndarray) -> np.ndarray:
        """Values of this shape, in the recording's own."""
        ordered = values.reshape([self.recording.shape[axis] for axis in self.order])
        return ordered.transpose(np.argsort(self.order))


def _once_each(axes: str) -> str:
    """Of two axes with one meaning, as detectors and their time bins, the outer counts images.

    >>> _once_each("TCCYX")
    'TPCYX'
    """
    return "".join(
        "P" if letter in axes[place + 1 :] else letter for place, letter in enumerate(axes)
    )


@dataclass(frozen=True)
class Adapter:
    """The reading half of the format `name`."""

    name: str
    recordings: Callable[[Path], Sequence[Recording]]

    def series(self, path: Path) -> list[ImageInfo]:
        try:
            found = self.recordings(path)
        except (Unsupported, MemoryError, PermissionError):
            raise
        except Exception as error:  # the libraries tell where they stumbled, but not why
            kind, detail = path.suffix[1:].upper(), textwrap.shorten(str(error), _LONGEST_DETAIL)
            raise ValueError(f"it is truncated, damaged or no {kind} file ({detail})") from error
        if not found:
            raise ValueError("it holds no image")
        return [self._header(path, each, n if found[1:] else None) for n, each in enumerate(found)]

    def header(self, path: Path) -> ImageInfo:
        first, *others = self.series(path)
        if others:
            raise ValueError(f"it holds {1 + len(others)} series; see open_series")
        return first

    def opened(self, info: ImageInfo) -> Arranged:
        return Arranged(self.recordings(info.path)[info.series or 0])

    def decode(self, info: ImageInfo) -> np.ndarray:
        return self.opened(info)[()]

    def _header(self, path: Path, recording: Recording, number: int | None) -> ImageInfo:
        array = Arranged(recording)
        present = {a: step for a, step in recording.steps.items() if a in array.axes}
        spacing, unit = in_one_unit(present)
        return ImageInfo(
            path, self.name, array.dtype, array.shape, folded(array.axes, array.shape),
            metadata=recording.metadata, named=array.axes, guessed=recording.guessed,
            spacing=spacing, unit=unit, series=number, kept=recording.kept, lost=recording.lost,
            mosaic=recording.mosaic,
        )  # fmt: skip


def indices(region: Region) -> Iterable[tuple[int, ...]]:
    return itertools.product(*(range(cut.start, cut.stop) for cut in region))


def gathered(planes: Iterable[np.ndarray], region: Region) -> np.ndarray:
    """The array of a `region`, from its planes in the order of `indices`, copied one by one."""
    shape, parts = [cut.stop - cut.start for cut in region], iter(planes)
    first = next(parts)
    rows = np.empty((np.prod(shape) // first.size, *first.shape), first.dtype)
    for row, plane in zip(rows, itertools.chain([first], parts), strict=True):
        row[...] = plane
    return rows.reshape(shape)


def step_of(coordinates: Sequence[float] | np.ndarray) -> float:
    """The mean distance between them, or 0 if there is only one."""
    return abs(float(coordinates[-1] - coordinates[0])) / max(1, len(coordinates) - 1)


def bin_names(values: Iterable[float], unit: str) -> dict[str, list[str]]:
    """The metadata that keep a spectrum's calibration in any format: as its channels' names."""
    return {"channel_names": [f"{value:.8g} {unit}".strip() for value in values]}
