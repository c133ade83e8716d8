"""The weights of a stack of gated stages as one row each, and their tuning to a noise spectrum."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..core import cosines, oblique
from ..kernels.spec import Stage

# Rounding leaves this share of the noise's power even where a filter should see none.
FLOOR = 2e-3


class Packed(NamedTuple):
    """What the stages run on. Each tensor starts with (images or 1, stages)."""

    weights: Tensor
    depth: Tensor | None
    colours: Tensor | None
    kept: Tensor
    momentum: Tensor

    def steps(self) -> tuple[Tensor, ...]:
        """Each stage's weights for `kernels.reference.step_forward`."""
        parts = self.weights, self.colours, self.kept, self.momentum
        rows = torch.cat([part.flatten(2) for part in parts if part is not None], 2)
        return rows.transpose(0, 1).contiguous().unbind()


class Layout(NamedTuple):
    """Where each weight of a stage stands in its row."""

    taps: tuple[int, ...]
    filters: tuple[int, ...]
    channels: int

    @property
    def bank(self) -> tuple[int, ...]:
        return self.filters if len(self.taps) == 3 else (self.channels, *(1, *self.filters)[-2:])

    @property
    def spec(self) -> Stage:
        planes, down, across = self.bank
        down_taps, across_taps = (1, *self.taps)[-2:]
        return Stage("gate", True, planes, down, down_taps, across, across_taps, len(self.taps) > 2)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """By the names of `GatedStage`'s parameters; `exponents` are those of `tuned`."""
        factors = enumerate(zip(self.filters, self.taps, strict=True))
        return {
            **{f"op.weights.{axis}": shape for axis, shape in factors},
            "gains": (2, *self.bank),
            "log_sensitivity": self.bank,
            **{f"mixers.{axis}": (size, size) for axis, size in enumerate(self.bank)},
            **({"channel_filters": (self.channels,) * 2} if self.channels > 1 else {}),
            "pull": (self.channels,),
            "momentum": (self.channels,),
            "exponents": (2,),
        }

    def unpack(self, rows: Tensor) -> dict[str, Tensor]:
        shapes = self.shapes()
        pieces = rows.split([math.prod(shape) for shape in shapes.values()], -1)
        return {
            name: piece.unflatten(-1, shape)
            for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
        }

    def pack(
        self, rows: Tensor, spectrum: Tensor | None, spacings: Sequence[tuple[int, int]]
    ) -> Packed:
        """Rows (B, stages, weights) for the kernels, with gates tuned to (B, channels, *cells).

        `spacings` has each stage's dilation and pooling. Where a gate's energy is ρ times what
        white noise would give it, its sensitivity is divided by ρ^p and its gains are multiplied
        by about ρ^q, for the stage's two `exponents` p and q.
        """
        part = self.unpack(rows)
        factors = [oblique.normalize(part[f"op.weights.{axis}"]) for axis in range(len(self.taps))]
        mixers = [part[f"mixers.{axis}"].square() for axis in range(3)]
        colours = oblique.normalize(part["channel_filters"]) if self.channels > 1 else None
        gains, sensitivity = part["gains"] / math.prod(self.filters), part["log_sensitivity"]
        if spectrum is not None:
            white, coloured = (
                _mixed(mixers, variances.unflatten(2, self.bank) + FLOOR)
                for variances in response_variances(factors, colours, spectrum, spacings)
            )
            ratio = ((coloured + 1e-12) / (white + 1e-12)).log()
            p, q = part["exponents"][..., None, None, None].unbind(2)
            sensitivity = sensitivity - p * ratio
            gains = gains * (2 * q * (ratio / 2).tanh()).exp()[:, :, None]
        *depth, vertical, horizontal = (
            factors if len(factors) > 1 else [torch.ones_like(rows[..., :1]), *factors]
        )
        pieces = [
            vertical,
            gains,
            sensitivity.exp(),
            *mixers,
            *(d.sum(3) for d in depth),
            horizontal,
        ]
        averaged = [torch.cat([d, torch.full_like(d[:, :, :1], 1 / d.shape[3])], 2) for d in depth]
        return Packed(
            torch.cat([piece.flatten(2) for piece in pieces], 2),
            averaged[0] if depth else None,
            colours,
            1 - part["pull"] + part["momentum"],
            part["momentum"],
        )


def _mixed(mixers: Sequence[Tensor], energy: Tensor) -> Tensor:
    for mixer in mixers:
        energy = (mixer @ energy.flatten(3)).reshape(energy.shape).movedim(2, -1)
    return energy


def response_variances(
    factors: Sequence[Tensor],
    colours: Tensor | None,
    spectrum: Tensor,
    spacings: Sequence[tuple[int, int]],
) -> tuple[Tensor, Tensor]:
    """Each zero-mean filter's fᵀf and fᵀRf, for the covariance R that `spectrum` gives a patch.

    Factors are (B, stages, filters, taps), and both results (B, stages, channels·filters).
    """
    filters = factors[0]
    for factor in factors[1:]:
        filters = (filters[..., :, None, :, None] * factor[..., None, :, None, :]).flatten(4)
        filters = filters.flatten(2, 3)
    taps = tuple(factor.shape[3] for factor in factors)
    white, coloured = filter_variances(filters, taps, spectrum, spacings)
    if colours is not None:
        coloured = (colours @ cosines.basis(spectrum.shape[1]).to(colours).T).square() @ coloured
    return white.repeat(1, 1, spectrum.shape[1]), coloured.flatten(2)


def filter_variances(
    filters: Tensor, taps: tuple[int, ...], spectrum: Tensor, spacings: Sequence[tuple[int, int]]
) -> tuple[Tensor, Tensor]:
    """For flat filters (B, stages, m, values): (B, stages, m), and (B, stages, channels, m)."""
    filters = filters - filters.mean(3, keepdim=True)
    lagged = spectrum[:, None].expand(-1, len(spacings), *spectrum.shape[1:])
    for size in taps:
        matrices = _lag_matrices(size, tuple(spacings)).to(spectrum)
        lagged = lagged.movedim(3, -1)
        lagged = (lagged.flatten(2, -2) @ matrices.mT).unflatten(2, lagged.shape[2:-1])
    covariance = lagged.flatten(3)[..., _distances(taps).to(spectrum.device)]
    coloured = ((filters[:, :, None] @ covariance) * filters[:, :, None]).sum(4).clamp(min=0)
    return filters.square().sum(3), coloured


def _lag_matrices(taps: int, spacings: tuple[tuple[int, int], ...]) -> Tensor:
    made = {
        (dilation, pooled): cosines.covariances(
            [n * dilation * pooled for n in range(taps)], pooled
        )
        for dilation, pooled in set(spacings)
    }
    return torch.stack([made[spacing] for spacing in spacings])


def _distances(taps: tuple[int, ...]) -> Tensor:
    """For each pair of a patch's pixels, the flat index of their distances along the axes."""

    def extend(index: Tensor, size: int) -> Tensor:
        steps = torch.arange(size, device="cpu")
        apart = (steps[:, None] - steps).abs()
        return (index[:, None, :, None] * size + apart[:, None]).flatten(2).flatten(0, 1)

    return functools.reduce(extend, taps, torch.zeros(1, 1, dtype=torch.int64, device="cpu"))
