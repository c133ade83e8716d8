"""Hand linear values, whose σ changes from place to place, to a model for uniform noise."""

import dataclasses

import torch
from torch import Tensor

from ...core.cells import Cells
from ...noise.clipping import UNCLIPPED
from ...noise.families.gaussian import Gaussian
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece

_BROAD = (24, 24)  # pixels of a cell
BROAD_HALO = max(Cells.reach(_BROAD))


def broad_part(piece: Piece) -> Tensor:
    """A smooth mean of the valid values in each plane.

    It is taken off before a division by σ, which would else draw the map into the picture.
    """
    cells = Cells(_BROAD, piece.origin[-2:], piece.values.shape[-2:])
    if piece.valid is None:
        sums, counts = cells.sums(piece.values), cells.sums(piece.values.new_ones(cells.sizes))
    else:
        sums = cells.sums(torch.where(piece.valid, piece.values, 0))
        counts = cells.sums(piece.valid.to(sums))
    return cells.spread(sums).div_(cells.spread(counts).clamp_(min=1e-6))


def unit_noise(noise: NoiseModel) -> NoiseModel:
    """The noise of values that were divided by the σ of its level functions."""
    return dataclasses.replace(noise, laws=(Gaussian(1.0),), limits=(UNCLIPPED,), doubts=())


def with_unit_noise(piece: Piece, values: Tensor, noise: NoiseModel) -> Piece:
    """`values` in the piece's place, under such a `noise`."""
    return piece.but(
        values=values,
        channels=tuple(range(values.shape[1])),
        valid=None,
        noises=(noise,) * len(values),
        levels=values.new_ones(*values.shape[:2], *[1] * (values.ndim - 2)),
    )


def photon_values(noise: NoiseModel, channels: int) -> Tensor:
    """Each channel's value of one photon, or 0 if its noise counts none."""
    each = [law.photon for law in noise.for_channels(range(channels)).laws]
    return torch.tensor(each, dtype=torch.float64, device="cpu")
