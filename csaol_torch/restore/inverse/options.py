"""What the inverse solvers are given beside the data: the user's options, and the prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from torch import Tensor

from ...core.progress import ProgressCallback
from ...core.solvers import Callback, Map
from ...core.tensors import require_positive
from ...models.protocol import Denoiser
from ...models.tiling import Window


@dataclass(frozen=True)
class SolverOptions:
    """`tile` is the denoiser's. What is None is left to the solver."""

    strength: float = 1.0
    max_iterations: int | None = None
    tolerance: float | None = None
    callback: Callback | None = None
    tile: int | None = None
    on_progress: ProgressCallback | None = None

    def __post_init__(self) -> None:
        limits = {"max_iterations": self.max_iterations, "tolerance": self.tolerance}
        require_positive(strength=self.strength)
        require_positive(**{name: value for name, value in limits.items() if value is not None})

    def showing(self, shown: Map) -> Self:
        """With a callback that sees `shown` of each iterate."""
        if (callback := self.callback) is None:
            return self
        return replace(self, callback=lambda n, z: callback(n, shown(z)))


class Prior(NamedTuple):
    """The `model`, for images with the standard deviation `spread` and no value below `least`.

    Only the window `within` is denoised and watched, and the rest is merely smoothed. It starts at
    `origin` in the whole image. `quick` is the model for the schedule's quick steps. If the number
    of steps is fixed, the last level is `held` for so many more. A complex image is denoised along
    its `phase` and across it.
    """

    model: Denoiser
    spread: Tensor
    least: Tensor | None = None
    within: Window | None = None
    origin: Sequence[int] = (0, 0, 0)
    quick: Denoiser | None = None
    held: Tensor | int = 0
    phase: Tensor | None = None
