"""Everything that is decided about one series, and the running of it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...core.progress import ProgressCallback, silent, subinterval
from ...noise.model import NoiseModel
from .arrangement import Arrangement
from .piece import Piece
from .residuals import Residual, residual_of
from .step import Halo, Inner, Step
from .task import Task


@dataclass(frozen=True, eq=False)
class Plan:
    """The `task` runs a model of this `name` inside the `corrections`, outermost first.

    `noise` describes the stored image, and was fitted if the plan is `blind`. `noises`, one for all
    images or one for each, `layout`, and `shape`, (images, C, *space), are as the fit saw them.
    Memory, Dask, streaming and the viewer all `run` a plan, on the whole series or on blocks.
    """

    task: Task
    name: str
    noise: NoiseModel
    noises: tuple[NoiseModel, ...] = field(repr=False)
    corrections: tuple[Step, ...]
    layout: Arrangement = field(repr=False)
    shape: tuple[int, ...]
    strength: float
    blind: bool

    @torch.no_grad()
    def run(self, piece: Piece, on_progress: ProgressCallback = silent) -> Tensor:
        """The piece's values, restored. What was met goes into its `findings`."""

        def innermost(inner: Piece) -> Piece:
            return inner.but(values=self.task.run(inner, subinterval(on_progress, *inner.share)))

        shared = len(self.noises) == 1
        noises = self.noises * len(piece.values) if shared else self.noises[piece.region[0]]
        return _within(self.corrections, innermost)(
            piece.but(noises=noises, strength=self.strength)
        ).values

    def predicted(self, result: Tensor) -> Tensor:
        """The task's prediction of the data, for a result (C, *space)."""
        steps = [step for step in self.corrections if step.channel_names()]
        run = _within(steps, lambda inner: inner.but(values=self.task.predicted(inner)))
        return run(Piece.whole(result[None])).values[0]

    def residual(self, data: Tensor, predicted: Tensor) -> Residual:
        y, fit = (self.by_fitted_channel(x)[0].real for x in (data, predicted))
        return residual_of(y, fit, self.noise, (y - fit).isfinite())

    def by_fitted_channel(self, image: Tensor) -> tuple[Tensor, list[str]]:
        """(C, *space) with the channels that `noise` has, and their names if they are new ones."""
        piece, names = Piece.whole(image[None]), []
        for step in self.corrections:
            if step.channel_names():
                piece, names = step.apply(piece), step.channel_names()
        return piece.with_nan()[0], names

    def halo(self) -> Halo:
        """What a block needs around it along (images, *space), to give what the whole would."""
        return functools.reduce(lambda h, c: c.widened(h), self.corrections[::-1], self.task.halo())

    def warnings(self) -> list[str]:
        doubts = [
            f"the noise fit is doubtful: {doubt}" for doubt in self.noise.doubts if self.blind
        ]
        return [*doubts, *(note for step in self.corrections for note in step.warnings())]

    def words(self, name: str | None = None) -> list[str]:
        """The parts of the printed line. `name` is the user's own for the model."""
        parts = [f"noise: {self.noise}", f"model: {name or self.name}"]
        if steps := [words for step in self.corrections if (words := step.words())]:
            parts.append(f"corrections: {', '.join(steps)}")
        return parts + self.task.words()

    def facts(self) -> dict[str, Any]:
        """JSON values for the report, beside the noise and the model."""
        steps = [{"name": step.name, **step.facts()} for step in self.corrections]
        return {"strength": self.strength, "corrections": steps, **self.task.facts()}

    def __str__(self) -> str:
        return " | ".join(self.words())


def _within(steps: Sequence[Step], inner: Inner) -> Inner:
    for step in reversed(steps):
        inner = functools.partial(step.around, inner=inner)
    return inner
