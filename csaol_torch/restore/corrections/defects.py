"""Pixels that a blurred scene cannot have made: hot ones, and saturated ones."""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor

from ...noise import clipping, hot_pixels
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.step import Step
from .holes import Holes
from .hot_pixels import sigmas_of
from .variance_stabilisation import VarianceStabilisation


@dataclass(frozen=True)
class Defects(Step):
    """Hot pixels become missing ones. They stand out by more than this `isolation`, which no point
    under the PSF does. A plateau that cuts off the brightest peaks becomes the noise's upper limit.
    """

    isolation: float

    name, generic = "hot and saturated pixels", True

    def apply(self, piece: Piece) -> Piece:
        if piece.values.is_complex():
            return piece
        transforms = any(noise.sigmas is None for noise in piece.noises)
        stable = VarianceStabilisation(transforms).apply(Holes().apply(piece))
        places, _ = hot_pixels.find(stable.values, sigmas_of(stable), self.isolation)
        if len(places):
            piece.findings.hot_pixels += len(places)
            hot = piece.but(hot=torch.tensor(places, device=piece.values.device))
            piece = piece.but(valid=piece.counted(hot))
        pairs = zip(piece.noises, piece.with_nan(), strict=True)
        return piece.but(noises=tuple(_saturating(*pair, piece.channels) for pair in pairs))

    def words(self) -> str:
        return ""


def _saturating(noise: NoiseModel, image: Tensor, channels: tuple[int, ...]) -> NoiseModel:
    noise = noise.for_channels(range(max(noise.channels, max(channels) + 1)))
    limits = list(noise.limits)
    for channel, values in zip(channels, image, strict=True):
        low, high = limits[channel]
        limits[channel] = low, min(high, clipping.saturation(values, noise.laws[channel]))
    return dataclasses.replace(noise, limits=tuple(limits))
