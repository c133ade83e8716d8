"""Images that get one plan, as the planning sees them, wherever they are stored."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from torch import Tensor

from ...noise import samples
from ...noise.model import NoiseModel
from .arrangement import Arrangement, Region
from .piece import Piece
from .step import Step

_STACK_VALUES, _GLIMPSED = 2**22, 2**10


def middle(size: int, most: int) -> slice:
    start = max(0, size - most) // 2
    return slice(start, min(size, start + most))


@dataclass(frozen=True, eq=False)
class Series:
    """`reader` gives any region (images, *space) of what is `stored` as (images, C, *space).

    `like` has the device and the type that the run will have. `noises` is empty until the noise is
    known, and then has one for all images or one for each. `corrections` are those planned so far.
    """

    reader: Callable[[Region], Piece]
    stored: tuple[int, ...]
    layout: Arrangement
    like: Tensor
    noises: tuple[NoiseModel, ...] = ()
    corrections: tuple[Step, ...] = ()
    # The sample. Python 3.11's `cached_property` has one lock for all series, even while reading.
    kept: list[Piece] = field(default_factory=list, repr=False)
    sample_regions: Sequence[Region] = ()

    def __post_init__(self) -> None:
        if not self.sample_regions:
            object.__setattr__(self, "sample_regions", sample_regions(self.stored))

    @property
    def shape(self) -> tuple[int, ...]:
        """(images, C, *space) after the corrections."""
        return functools.reduce(lambda s, c: c.shape_after(s), self.corrections, self.stored)

    def read(self, region: Region) -> Piece:
        """A region of what is stored, after the corrections. It costs a read each time."""
        return functools.reduce(lambda p, c: c.apply(p), self.corrections, self.reader(region))

    def view(self, region: Region) -> Piece:
        """As `read`, for a region that counts on the canvas which the corrections have left."""
        for correction in reversed(self.corrections):
            region = correction.region_before(region)
        sizes = self.stored[0], *self.stored[2:]
        pairs = zip(region, sizes, strict=True)
        return self.read(tuple(slice(cut.start, min(cut.stop, size)) for cut, size in pairs))

    def planes(self, rows: slice, columns: slice, most: int | None = None) -> Iterator[Tensor]:
        """This part of every picture in order, or of about `most`, in stacks (pictures, C, Y, X).

        What is missing is NaN.
        """
        count, channels, *space = self.shape
        depth = space[0] if len(space) == 3 else 1
        area = channels * (rows.stop - rows.start) * (columns.stop - columns.start)
        height = max(1, min(depth, _STACK_VALUES // area))
        if most and count * depth > most:  # a few stacks, from all over the series
            height = min(height, math.ceil(most / 4))
        starts = list(itertools.product(range(count), range(0, depth, height)))
        stacks = len(starts) if most is None else min(len(starts), math.ceil(most / height))
        for number in range(stacks):
            image, first = starts[(2 * number + 1) * len(starts) // (2 * stacks)]
            slices = [slice(first, min(depth, first + height))] * (len(space) - 2)
            values = self.view((slice(image, image + 1), *slices, rows, columns)).with_nan()
            yield values[0].transpose(0, 1) if slices else values

    def is_real_picture(self, least: int) -> bool:
        """Whether it has real values in rows and columns, and at `least` so many of each."""
        real = not self.like.is_complex()
        return real and self.layout.has_planes and min(self.shape[-2:]) >= least

    @property
    def is_colour(self) -> bool:
        return self.layout.colour and self.shape[1] == 3

    @property
    def time_axis(self) -> int | None:
        """Where the frames of a movie lie along (images, *space); None if this is none."""
        if self.layout.frames:
            return 1 if self.shape[2] > 1 else None
        return 0 if self.shape[0] > 1 and len(self.shape) == 5 else None

    @property
    def sample(self) -> list[Piece]:
        """Those regions, after the corrections. They are read once."""
        if not self.kept:
            self.kept.extend(map(self.read, self.sample_regions))
        return self.kept

    @property
    def sample_is_all(self) -> bool:
        count, _, *sizes = self.stored
        covered = (math.prod(cut.stop - cut.start for cut in each) for each in self.sample_regions)
        return len(self.sample_regions) == count and set(covered) == {math.prod(sizes)}

    def glimpse(self) -> np.ndarray:
        """(C, values): a few from all over the sample, with NaN for those that are missing."""
        found = []
        for piece in self.sample:
            values = piece.with_nan().numpy(force=True)[0]
            places = np.random.default_rng(0).integers(values[0].size, size=_GLIMPSED)
            found.append(values[:, *np.unravel_index(places, values.shape[1:])])
        return np.concatenate(found, 1)

    def informative(self) -> list[int]:
        """The numbers of the sample's pieces that are not blank, or else of the first."""
        if len(self.sample_regions) == 1:
            return [0]
        return samples.informative([piece.with_nan() for piece in self.sample])

    def after(self, correction: Step, lazily: bool = False) -> Self:
        """The series as the next correction, or the fit of the noise, will see it.

        `lazily` leaves the sample to be read again, if it is needed at all.
        """
        return dataclasses.replace(
            self,
            layout=correction.layout_after(self.layout),
            noises=tuple(map(correction.noise_after, self.noises)),
            corrections=(*self.corrections, correction),
            kept=[] if lazily else [correction.apply(piece) for piece in self.kept],
        )


def sample_regions(stored: Sequence[int]) -> list[Region]:
    """Images or parts of them, for (images, C, *space). They are the same however it is stored."""
    count, channels, *sizes = stored
    regions = []
    for image, cuts in samples.parts(count, channels, sizes):
        space = (slice(*cut.indices(size)[:2]) for cut, size in zip(cuts, sizes, strict=True))
        regions.append((slice(image, image + 1), *space))
    return regions
