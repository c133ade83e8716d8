"""Images that get one plan, as the planning sees them, wherever they are stored."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from torch import Tensor

from ...noise import samples
from ...noise.model import NoiseModel
from .arrangement import Arrangement, Region
from .piece import Piece

if TYPE_CHECKING:
    from .corrections.base import Correction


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
    corrections: tuple["Correction", ...] = ()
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

    def informative(self) -> list[int]:
        """The numbers of the sample's pieces that are not blank, or else of the first."""
        if len(self.sample_regions) == 1:
            return [0]
        return samples.informative([piece.with_nan() for piece in self.sample])

    def after(self, correction: "Correction") -> Self:
        """The series as the next correction, or the fit of the noise, will see it."""
        return dataclasses.replace(
            self,
            layout=correction.layout_after(self.layout),
            noises=tuple(map(correction.noise_after, self.noises)),
            corrections=(*self.corrections, correction),
            kept=[correction.apply(piece) for piece in self.kept],
        )


def sample_regions(stored: Sequence[int]) -> list[Region]:
    """Images or parts of them, for (images, C, *space). They are the same however it is stored."""
    count, channels, *sizes = stored
    regions = []
    for image, cuts in samples.parts(count, channels, sizes):
        space = (slice(*cut.indices(size)[:2]) for cut, size in zip(cuts, sizes, strict=True))
        regions.append((slice(image, image + 1), *space))
    return regions
