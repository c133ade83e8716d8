"""The weights of a `FeatureDenoiser`: filters in fours, for C4 rotation equivariance."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.c4 import ROTATIONS, rotated
from ..kernels.constants import constant
from ..kernels.spec import DenseStage
from .response_variance import FIRST_EXPONENTS

TAPS = 5  # pixels a side of a filter on the first plane
OTHER_TAPS = 3  # and on the others
OWN, OTHER = TAPS**2, OTHER_TAPS**2
# Each row holds these for its stage, which takes their mean. The planes fall into three groups:
# the estimate of the brightness, the other pictures, and the vector field.
SCALARS = {"pull": 3, "momentum": 3, "exponents": 2}
SCALAR_UNIT = 0.2


class Row(NamedTuple):
    """One filter's weights. `roots` are those of its energy's shares."""

    analysis: Tensor
    synthesis: Tensor
    roots: Tensor
    gains: Tensor
    scalars: Tensor


def widths(spec: DenseStage) -> list[int]:
    """The lengths of a `Row`'s fields."""
    taps = len(spec.places())
    return [taps, taps, spec.filters, 2, sum(SCALARS.values())]


def fields(spec: DenseStage, rows: Tensor) -> Row:
    return Row(*rows.split(widths(spec), -1))


def named_scalars(scalars: Tensor) -> dict[str, Tensor]:
    return dict(zip(SCALARS, scalars.split(list(SCALARS.values()), -1), strict=True))


def centred(filters: Tensor) -> Tensor:
    return filters - filters.mean(-1, keepdim=True)


def with_rotations(spec: DenseStage, weights: Tensor) -> Tensor:
    """Flat weights as (filters, row): a stage's learned rows, then their three rotations."""
    sources = constant(_rotation_sources, spec, like=weights)
    signs = constant(_rotation_signs, spec, like=weights)
    rotations = [weights.unflatten(-1, (-1, len(sources)))]
    for _ in range(ROTATIONS - 1):
        rotations.append((rotations[-1] * signs).index_select(-1, sources))
    return torch.cat(rotations, -2)


def _rotation_sources(spec: DenseStage) -> Tensor:
    """For each place of a rotated row, the place that its weight comes from."""
    places, count = spec.places(), spec.filters
    taps = [places.index(rotated(place, spec.planes, TAPS)[0]) for place in places]
    shares = [2 * len(taps) + (n + count // ROTATIONS) % count for n in range(count)]
    rest = range(2 * len(taps) + count, sum(widths(spec)))
    targets = [*taps, *(len(taps) + tap for tap in taps), *shares, *rest]
    return torch.tensor(targets, device="cpu").argsort()


def _rotation_signs(spec: DenseStage) -> Tensor:
    bank = [rotated(place, spec.planes, TAPS)[1] for place in spec.places()]
    signs = [*bank, *bank] + [1] * sum(widths(spec)[2:])
    return torch.tensor(signs, dtype=torch.float64, device="cpu")


def first_rows(spec: DenseStage, stages: int, colours: int, seed: int) -> Tensor:
    """Gabor filters of many frequencies, whose gates pool the energy of similar ones.

    `colours` planes after the first are opponent colours, and get a third of the filters.
    """
    count = spec.filters // ROTATIONS
    with torch.device("cpu"):
        rows = torch.zeros(stages, count, sum(widths(spec)), dtype=torch.float32)
        row, generator = fields(spec, rows), torch.Generator().manual_seed(seed)
        for bank in row.analysis, row.synthesis:
            bank.normal_(0, 0.1, generator=generator)
            bank[..., :OWN] = F.normalize(centred(_gabors(stages, count).flatten(2)), dim=2)
        every = with_rotations(spec, rows.flatten(1))[..., :OWN].unflatten(2, (TAPS, TAPS))
        amplitudes = torch.fft.fft2(every, (16, 16)).abs().flatten(2)
        overlaps = F.normalize((amplitudes[:, :count] @ amplitudes.mT) ** 6, 1, 2)
        row.roots.copy_((0.45 * overlaps + 0.15 / spec.filters).sqrt())
        row.gains[..., 0], row.gains[..., 1] = 1, 1 / 3
        scalars = named_scalars(row.scalars)
        scalars["pull"][..., 0] = 0.7 / max(stages, 6) / SCALAR_UNIT
        scalars["exponents"][:] = torch.tensor([each / SCALAR_UNIT for each in FIRST_EXPONENTS])
        for bank in (row.analysis, row.synthesis) if colours else ():
            _move_to_colours(bank, colours)
    return rows


def _gabors(stages: int, count: int) -> Tensor:
    index, offsets = torch.arange(count).view(-1, 1, 1), torch.arange(TAPS) - TAPS // 2
    # Steps of the golden ratio spread the angles evenly, and differently in each stage.
    angle = (index + 0.37 * torch.arange(stages).view(-1, 1, 1, 1)) * 0.618 % 1 * math.pi / 2
    along = angle.cos() * offsets[:, None] + angle.sin() * offsets
    frequency = 1.1 * math.pi * ((index + 0.5) / count) ** 0.62
    window = (-(offsets[:, None] ** 2 + offsets**2) / (2 * TAPS)).exp()
    return window * (frequency * along + math.pi / 4).cos()


def _move_to_colours(bank: Tensor, colours: int) -> None:
    """Give the middle of every third filter to the colours in turn."""
    bank[..., OWN : OWN + colours * OTHER] *= 0.1
    for n, index in enumerate(range(0, bank.shape[1], 3)):
        middle = bank[:, index, :OWN].unflatten(1, (TAPS, TAPS))[:, 1:-1, 1:-1].flatten(1)
        start = OWN + n % colours * OTHER
        bank[:, index, start : start + OTHER] = F.normalize(centred(middle), dim=1)
        bank[:, index, :OWN] *= 0.01
