"""Make the noise even at every brightness, and bring the result back without bias."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...noise import shrinkage
from ...noise.clipping import Limits
from ...noise.family import Family
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction, Inner


@dataclass(frozen=True)
class VarianceStabilisation(Correction):
    """Plain Gaussian noise is even already; for any other, this step `transforms` the values.

    If `bounded`, the result stays within the data's bounds. Hot pixels come back
    as they were unless they are `repaired`, and so does everything if the step is `idle`.
    """

    transforms: bool
    bounded: bool
    repaired: bool
    idle: bool

    name, generic = "stabilising transform", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self:
        transforms = any(noise.sigmas is None for noise in series.noises)
        sigma_alone = request.noise in (None, "gaussian") and not request.blind
        bounded = request.screens and not sigma_alone
        unsure = request.blind and shrinkage.better_left(
            series.noises[0], series.sample[0].values[0]
        )
        return cls(transforms, bounded, request.repair, unsure or not request.strength)

    def apply(self, piece: Piece) -> Piece:
        values, noises = piece.values, _own_noises(piece)
        if self.transforms:
            pairs = zip(values, noises, strict=True)
            parts = [image if noise.sigmas else noise.stabilize(image) for image, noise in pairs]
            values = torch.stack(parts) if len(parts) > 1 else parts[0][None]
        rows = [_levels(noise, values.shape[1]) for noise in noises]
        shaped = np.reshape(rows, (*values.shape[:2], *[1] * (values.ndim - 2)))
        return piece.but(values=values, noises=noises, levels=values.new_tensor(shaped.tolist()))

    def around(self, piece: Piece, inner: Inner) -> Tensor:
        # The stabilised values have no name here, so their memory is free before the inverse.
        result = inner(self.apply(piece)).contiguous()
        for image, noise in enumerate(_own_noises(piece)):
            if noise.sigmas is None:
                result[image] = noise.invert(result[image])
            for channel, level in enumerate(_levels(noise, result.shape[1])):
                index = image, channel
                if self.idle or not level:
                    result[index] = piece.values[index]
                elif self.bounded:
                    law = noise.laws[channel % len(noise.laws)]
                    limits = noise.limits[channel % len(noise.limits)]
                    valid = None if piece.valid is None else piece.valid[index]
                    _bound(result[index], piece.values[index], valid, law, limits)
        # The inverse would not give a hot pixel its very value, so it is put back out here.
        if (hot := piece.findings.hot) is not None and not self.repaired:
            result.view(-1)[hot] = piece.values.take(hot)
        return result

    def words(self) -> str:
        return self.name if self.transforms else ""

    def facts(self) -> dict[str, Any]:
        return {"transforms": self.transforms, "bounded": self.bounded}


def _own_noises(piece: Piece) -> tuple[NoiseModel, ...]:
    """Each image's noise, for the channels that the piece holds."""
    return tuple(
        noise.for_channels(piece.channels) if noise.channels > len(piece.channels) else noise
        for noise in piece.noises
    )


def _levels(noise: NoiseModel, channels: int) -> list[float]:
    """Plain Gaussian noise stays in the image's units. Any other becomes 1, or 0 if it is none."""
    levels = noise.sigmas or [float(not law.noiseless) for law in noise.laws]
    return levels * (channels // len(levels))


def _bound(
    result: Tensor, noisy: Tensor, valid: Tensor | None, law: Family, limits: Limits
) -> None:
    """Keep a channel within its clipping, and magnitudes and counts positive."""
    values = noisy if valid is None else noisy[valid]
    if values.numel():
        least, most = map(float, values.aminmax())
        low = max(min(limits[0], least), 0 if least >= 0 else -math.inf)
        result.clamp_(low, max(limits[1], most))
        if least < law.floor:  # the transform has flattened these values
            torch.where(noisy < law.floor, noisy, result, out=result)
