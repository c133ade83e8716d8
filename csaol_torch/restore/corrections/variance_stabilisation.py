"""The variance-stabilising (generalised Anscombe) transform, and its unbiased inverse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...noise.clipping import Limits
from ...noise.doubts import NO_PICTURE
from ...noise.families.gaussian import Gaussian
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Inner
from .base import Correction


@dataclass(frozen=True)
class VarianceStabilisation(Correction):
    """It `transforms` the values unless the noise is plain Gaussian, with a constant variance.

    If `bounded`, the result stays within the data's bounds. Hot pixels come back
    as they were unless they are `repaired`, and so does everything if the step is `idle`.
    """

    transforms: bool
    bounded: bool = False
    repaired: bool = False
    idle: bool = False

    name, generic = "variance-stabilising transform", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self:
        transforms = cls.under(series.noises).transforms
        return cls(transforms, is_bounded(request), request.repair, is_idle(request, series))

    @classmethod
    def under(cls, noises: Sequence[NoiseModel]) -> Self:
        """The transform alone."""
        return cls(any(noise.sigmas is None for noise in noises))

    def apply(self, piece: Piece) -> Piece:
        values, noises = piece.values, piece.own_noises()
        if self.transforms:
            values = _stabilised(values, noises)
            piece = piece if piece.init is None else piece.but(init=_stabilised(piece.init, noises))
        rows = [_levels(noise, values.shape[1]) for noise in noises]
        shaped = np.reshape(rows, (*values.shape[:2], *[1] * (values.ndim - 2)))
        return piece.but(values=values, noises=noises, levels=values.new_tensor(shaped.tolist()))

    def around(self, piece: Piece, inner: Inner) -> Piece:
        # The stabilised values have no name here, so their memory is free before the inverse.
        outcome = inner(self.apply(piece))
        result = outcome.values.contiguous()
        for image, noise in enumerate(piece.own_noises()):
            if noise.sigmas is None:
                result[image] = noise.invert(result[image])
            for channel, level in enumerate(_levels(noise, result.shape[1])):
                index = image, channel
                if self.idle or not level:
                    known = (
                        piece.values.new_ones((), dtype=torch.bool)
                        if piece.valid is None
                        else piece.valid[index]
                    )
                    result[index] = torch.where(known, piece.values[index], result[index])
                elif self.bounded:
                    law = noise.laws[channel % len(noise.laws)]
                    limits = noise.limits[channel % len(noise.limits)]
                    valid = None if piece.valid is None else piece.valid[index]
                    clean, noisy = result[index], piece.values[index]
                    clean.clamp_(*bounds_of(noisy, valid, limits))
                    if math.isfinite(law.floor):  # the transform has flattened lower values
                        torch.where(noisy < law.floor, noisy, clean, out=clean)
        # The inverse would not give a hot pixel its very value, so it is put back out here.
        if (hot := outcome.hot) is not None and not self.repaired:
            result.view(-1)[hot] = piece.values.flatten()[hot]
        return piece.but(values=result, hot=hot)

    def noise_after(self, noise: NoiseModel) -> NoiseModel:
        laws = tuple(map(Gaussian, _levels(noise, len(noise.laws))))
        return NoiseModel(laws, spatial_dims=noise.spatial_dims)

    def words(self) -> str:
        return self.name if self.transforms else ""

    def facts(self) -> dict[str, Any]:
        return {"transforms": self.transforms, "bounded": self.bounded}


def _stabilised(batch: Tensor, noises: tuple[NoiseModel, ...]) -> Tensor:
    pairs = zip(batch, noises, strict=True)
    parts = [image if noise.sigmas else noise.stabilize(image) for image, noise in pairs]
    return torch.stack(parts) if len(parts) > 1 else parts[0][None]


def _levels(noise: NoiseModel, channels: int) -> list[float]:
    """Plain Gaussian noise stays in the image's units. Any other becomes 1, or 0 if it is none."""
    levels = noise.sigmas or [float(not law.noiseless) for law in noise.laws]
    return levels * (channels // len(levels))


def is_idle(request: Request, series: Series) -> bool:
    """Whether the image is to come back as it is."""
    return not request.strength or (request.blind and NO_PICTURE in series.noises[0].doubts)


def is_bounded(request: Request) -> bool:
    """With nothing but a σ, the result is the model's own."""
    return request.screens and (request.blind or request.noise not in (None, "gaussian"))


def bounds_of(noisy: Tensor, valid: Tensor | None, limits: Limits) -> Limits:
    """A channel stays within its clipping, and magnitudes and counts stay positive."""
    if valid is None:
        least, most = map(float, noisy.aminmax())
    else:
        least = float(torch.where(valid, noisy, math.inf).min())
        most = float(torch.where(valid, noisy, -math.inf).max())
    return max(min(limits[0], least), 0 if least >= 0 else -math.inf), max(limits[1], most)
