"""Pixels that a blurred scene cannot have made: hot ones, and saturated ones."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...noise import clipping, hot_pixels
from ...noise.model import NoiseModel
from ...physics import psf_choice
from ..pipeline.piece import Piece
from ..pipeline.step import Step
from .hot_pixels import sigmas_of, stabilised

_MARGIN = 2.0  # for optics that are sharper than their stated PSF


@dataclass(frozen=True)
class Defects(Step):
    """Hot pixels become missing ones. They stand out, `single` or in a `cluster`, by more than any
    point under the PSF does. A plateau that cuts off the peaks becomes the noise's upper limit.
    """

    single: float
    cluster: float

    name, generic = "hot and saturated pixels", True

    @classmethod
    def under(cls, kernels: Sequence[Tensor]) -> Self:
        sharpest = np.max([psf_choice.isolation(each) for each in kernels], 0)
        return cls(*(_MARGIN * sharpest).clip(hot_pixels.ISOLATION).tolist())

    def apply(self, piece: Piece) -> Piece:
        if piece.values.is_complex():
            return piece
        stable = stabilised(piece)
        given = stable.values, sigmas_of(stable)
        single, _ = hot_pixels.find(*given, self.single)
        places = np.union1d(single, hot_pixels.find_clusters(*given, self.cluster))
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
