"""The noise that a network was trained for, fitted to a new image of the same instrument."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from . import blocks
from .counts import counting_law
from .families.gaussian import Gaussian
from .level_functions import Pilot, fit_pilot, level_over
from .model import NoiseModel

# Variances within these factors are taken to be the recorded ones. Correlated noise has little fine
# detail, so a picture's own moves the measure more.
_SAME_WHITE = 1.2
_SAME_CORRELATED = 1.7
UNLIKE = 0.25  # neighbours' correlations that differ by more are those of two instruments


class RecordedNoise(NamedTuple):
    """The `noise` that a network was trained for, and the share `fine` of it at high frequencies.

    `fine` is the variance that the finest detail showed, over the whole variance. That part is easy
    to measure. So where another gain or unit has changed it, the noise level function is fitted
    again, and the power spectrum, which is the hard part, is kept.
    """

    noise: NoiseModel
    fine: float

    @classmethod
    def measured(cls, noise: NoiseModel, images: Sequence[Tensor]) -> Self:
        """On (C, *spatial) images that have this noise."""
        sampled = (tiles for image in images if (tiles := _tiles(image, None)) is not None)
        levels = [_levels(noise, fit_pilot(tiles)) for tiles in sampled]
        return cls(noise, float(np.median([level for row in levels for level in row] or [1])))

    def to_dict(self) -> dict[str, Any]:
        return {"noise": self.noise.to_dict(), "fine_variance": self.fine}

    @classmethod
    def from_dict(cls, facts: dict[str, Any]) -> Self | None:
        """From a model's provenance."""
        if "fine_variance" not in facts:
            return None
        return cls(NoiseModel.from_dict(facts["noise"]), facts["fine_variance"])

    def for_image(self, image: Tensor, valid: Tensor | None = None) -> NoiseModel:
        """For a (C, *spatial) image."""
        noise = self.noise.in_dimensions(image.ndim - 1)
        if noise.channels == 1 and len(image) > 1:
            masks = [None] * len(image) if valid is None else valid.split(1)
            return NoiseModel.joined(list(map(self.for_image, image.split(1), masks)))
        noise.require_fits(image[None])
        if (tiles := _tiles(image.real, valid)) is None:
            return noise
        # Whole photons show their gain exactly, and too few of them defeat the measure below.
        if all(counted := [counting_law(channel) for channel in tiles]):
            return NoiseModel(tuple(filter(None, counted)), spatial_dims=noise.spatial_dims)
        if (fitted := fit_pilot(tiles)) is None:
            return noise
        noise = dataclasses.replace(noise, limits=tuple(fitted.limits))
        levels, same = _levels(noise, fitted), _SAME_WHITE if noise.white else _SAME_CORRELATED
        if len(levels) == len(image) and all(1 / same < n / self.fine < same for n in levels):
            return noise
        own = tuple(
            level_function
            if level_function == Gaussian(0.0)
            else level_function.scaled(1 / self.fine)
            for level_function in fitted.families
        )
        return dataclasses.replace(noise, laws=own)


def _tiles(image: Tensor, valid: Tensor | None) -> np.ndarray | None:
    if image.ndim < 3:
        return None
    finite = image.isfinite() if valid is None else valid & image.isfinite()
    return blocks.tiles_to_fit([image], [None if torch.all(finite) else finite])


def _levels(noise: NoiseModel, fitted: Pilot | None) -> list[float]:
    pairs = [
        (binned.bins, noise.laws[c % len(noise.laws)])
        for c, binned in enumerate(fitted.binned if fitted else ())
        if binned
    ]
    return [
        level_over(bins, level_function)
        for bins, level_function in pairs
        if level_function.deviation(torch.from_numpy(bins.means)).any()
    ]
