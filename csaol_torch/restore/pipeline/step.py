"""A reversible step around a task."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from ...noise.model import NoiseModel
from .arrangement import Arrangement, Region
from .piece import Piece

Inner = Callable[[Piece], Piece]
# The length of the runs of frames that are read whole, or 0; then a margin for each axis of space.
Halo = tuple[int, ...]


class Step:
    """It sees one piece at a time, and must treat a block as it treats the same values in the
    whole. Every method changes nothing unless it is overridden."""

    name: ClassVar[str]
    # True if the step holds nothing that belongs to one image or place, and is wholly undone.
    # Then series with equal steps may run as one batch, and blank blocks are passed over.
    generic: ClassVar[bool] = False

    def apply(self, piece: Piece) -> Piece:
        """The way in. What is planned later, and the fit of the noise, see the series this way."""
        return piece

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        """The way out: from a `result` like `after`, free to overwrite, to one like `before`."""
        return result

    def around(self, piece: Piece, inner: Inner) -> Piece:
        """Both ways. Override this to call the inner steps several times, or not at all."""
        after = self.apply(piece)
        result = inner(after)
        return result.but(values=self.revert(result.values, piece, after))

    def widened(self, halo: Halo) -> Halo:
        """The halo that a block needs outside this step, if it needs `halo` inside."""
        return halo

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """What becomes of the whole series' (images, C, *space)."""
        return shape

    def region_before(self, region: Region) -> Region:
        """What has to be read, for this step to give that region of (images, *space)."""
        return region

    def layout_after(self, layout: Arrangement) -> Arrangement:
        """It may change what the axes mean for later choices, and not their order."""
        return layout

    def noise_after(self, noise: NoiseModel) -> NoiseModel:
        """A noise that the user gave for the stored image, as it is after this step."""
        return noise

    def noise_before(self, noise: NoiseModel) -> NoiseModel:
        """A noise that was fitted after this step, as the report gives it."""
        return noise

    def channel_names(self) -> list[str]:
        """If it makes new channels out of the image's pixels, their names."""
        return []

    def warnings(self) -> list[str]:
        """What the user should know of the decision."""
        return []

    def words(self) -> str:
        """For the printed line; empty if the step is not worth a word."""
        return self.name

    def facts(self) -> dict[str, Any]:
        """JSON values for the report."""
        return {}
