"""A result, and how it came about."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from ...noise.model import NoiseModel, NoiseWarning
from .piece import Findings
from .plan import Plan
from .residuals import Residual

_STRUCTURE = (
    "the residual holds structure, so detail was removed with the noise; look at it, and lower "
    "the strength or give the noise"
)


@dataclass(frozen=True)
class Denoised:
    """The `image`, and how it came about.

    `plans` and `noises` follow the series, or a batch's images, and `residuals` the images. `model`
    is the model's name. `ignored` counts the values that were missing or flat fill, and
    `hot_pixels` the extreme ones. `notes` are the warnings of the fit and the steps.
    """

    image: Any
    noises: list[NoiseModel]
    model: str
    ignored: int
    hot_pixels: int
    residuals: list[Residual]
    plans: Sequence[Plan] = ()
    notes: Sequence[str] = ()

    @property
    def warnings(self) -> list[str]:
        """Why the result should be looked at before it is trusted."""
        structure = [_STRUCTURE for residual in self.residuals if residual.holds_structure]
        return list(dict.fromkeys([*self.notes, *structure]))

    def warn(self, stacklevel: int = 1) -> None:
        """Give each of `warnings` as a `NoiseWarning`."""
        for message in self.warnings:
            warnings.warn(message, NoiseWarning, stacklevel=stacklevel + 1)

    @classmethod
    def of(cls, image: Any, plans: Sequence[Plan], runs: Sequence[Findings]) -> Self:
        notes = [note for plan in plans for note in plan.warnings()]
        return cls(
            image,
            [plan.noise for plan in plans],
            ", ".join(sorted({plan.name for plan in plans})),
            sum(run.ignored for run in runs),
            sum(run.hot_pixels for run in runs),
            [residual for run in runs for residual in run.residuals],
            plans,
            [*notes, *(note for run in runs for note in run.warnings)],
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One report, with the images stacked."""
        return cls(
            torch.stack([part.image for part in parts]),
            [noise for part in parts for noise in part.noises],
            ", ".join(sorted({part.model for part in parts})),
            sum(part.ignored for part in parts),
            sum(part.hot_pixels for part in parts),
            [residual for part in parts for residual in part.residuals],
            [plan for part in parts for plan in part.plans],
            [note for part in parts for note in part.notes],
        )
