"""The variance of each filter's response to a noise, and the rule that tunes its gate to that."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core import cosines
from ..kernels.constants import constant
from .stages import Spacing

# Rounding leaves this share of the noise's power even where a filter should see none.
FLOOR = 2e-3
FIRST_EXPONENTS = 0.8, 0.0  # the p and q of `tuning` before training


def tuning(white: Tensor, coloured: Tensor, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """The factors on gates' sensitivity and gains, given their energy under two kinds of noise.

    Where it is ρ times what white noise would give, they are 1/ρ^p and about ρ^q.
    """
    ratio = ((coloured + 1e-12) / (white + 1e-12)).log()
    return (-p * ratio).exp(), (2 * q * (ratio / 2).tanh()).exp()


def mixed_energies(mixers: Sequence[Tensor], energy: Tensor) -> Tensor:
    """For (B, stages, *bank), with a mixer for each axis of the bank."""
    for mixer in mixers:
        energy = (mixer @ energy.flatten(3)).reshape(energy.shape).movedim(2, -1)
    return energy


def response_variances(
    factors: Sequence[Tensor],
    colours: Tensor | None,
    spectrum: Tensor,
    spacings: Sequence[Spacing],
) -> tuple[Tensor, Tensor]:
    """Each zero-mean filter's fᵀf and fᵀRf, for the covariance R that `spectrum` gives a patch.

    Factors are (B, stages, filters, taps), and both results (B, stages, channels·filters).
    """
    filters = factors[0]
    for factor in factors[1:]:
        filters = (filters[..., :, None, :, None] * factor[..., None, :, None, :]).flatten(4)
        filters = filters.flatten(2, 3)
    taps = tuple(factor.shape[3] for factor in factors)
    filters = filters - filters.mean(3, keepdim=True)
    white, coloured = filter_variances(filters, taps, spectrum, spacings)
    if colours is not None:
        opponents = constant(cosines.basis, spectrum.shape[1], like=colours)
        coloured = (colours @ opponents.T).square() @ coloured
    return white.repeat(1, 1, spectrum.shape[1]), coloured.flatten(2)


def filter_variances(
    filters: Tensor, taps: tuple[int, ...], spectrum: Tensor, spacings: Sequence[Spacing]
) -> tuple[Tensor, Tensor]:
    """For zero-mean filters (B, stages, m, taps): (B, stages, m) and (B, stages, channels, m)."""
    lagged = spectrum[:, None].expand(-1, len(spacings), *spectrum.shape[1:])
    for size in taps:
        matrices = constant(_lag_matrices, size, tuple(spacings), like=spectrum)
        lagged = lagged.movedim(3, -1)
        lagged = (lagged.flatten(2, -2) @ matrices.mT).unflatten(2, lagged.shape[2:-1])
    covariance = lagged.flatten(3)[..., constant(_distances, taps, like=spectrum)]
    coloured = ((filters[:, :, None] @ covariance) * filters[:, :, None]).sum(4).clamp(min=0)
    return filters.square().sum(3), coloured


def _lag_matrices(taps: int, spacings: tuple[Spacing, ...]) -> Tensor:
    made = {
        (dilation, pooled): cosines.covariances(
            [n * dilation * pooled for n in range(taps)], pooled
        )
        for dilation, pooled in {(s.dilation, s.pooling) for s in spacings}
    }
    return torch.stack([made[s.dilation, s.pooling] for s in spacings])


def _distances(taps: tuple[int, ...]) -> Tensor:
    """For each pair of a patch's pixels, the flat index of their distances along the axes."""

    def extend(index: Tensor, size: int) -> Tensor:
        steps = torch.arange(size, device="cpu")
        apart = (steps[:, None] - steps).abs()
        return (index[:, None, :, None] * size + apart[:, None]).flatten(2).flatten(0, 1)

    return functools.reduce(extend, taps, torch.zeros(1, 1, dtype=torch.int64, device="cpu"))
