"""The innermost call of a plan."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import Tensor

from ...core.progress import ProgressCallback
from ...models.protocol import Denoiser
from .piece import Piece
from .step import Halo


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """What the `model` does to a piece, once the corrections have prepared it."""

    model: Denoiser = field(repr=False)

    keeps_blanks: ClassVar[bool] = True  # whether a block of one value comes back as it is

    @abstractmethod
    def run(self, piece: Piece, on_progress: ProgressCallback) -> Tensor:
        """The restored values. A block must give what the whole series gives there."""

    @abstractmethod
    def halo(self) -> Halo:
        """What a block needs around it for that."""

    def joined(self, others: Sequence[Self], images: int) -> Self:
        """One task for its series and the others', which have so many `images` and its `facts`."""
        return self

    def predicted(self, result: Piece) -> Tensor:
        """What the detector would record of a result, but for its noise."""
        return result.values

    def words(self) -> list[str]:
        """For the printed line."""
        return []

    def facts(self) -> dict[str, Any]:
        """JSON values for the report."""
        return {}
