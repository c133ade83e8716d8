"""A dictionary's atoms from the fourth cumulant of its samples, with a significance test."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from . import sos, subspace
from .cumulant import Cumulant
from .symmetric import Pairs, random_units

_CLEAR_GAP = 1.25  # the atoms' least eigenvalue over the noise's largest
_AGREEMENT = 0.9  # the |cos| at which a half of the samples confirms an atom
_DEVIATIONS = 7  # standard errors by which an atom's weight must exceed zero
_MOST = 0.8  # if both halves confirm this share of the atoms, one half is enough for the rest


class SpectralGapWarning(UserWarning):
    """The fourth moments of the data do not show as many atoms as were asked for."""


class Spectrum(NamedTuple):
    """The cumulant with positive atoms, their span, and their least eigenvalue over the rest's."""

    matrix: Tensor
    basis: Tensor
    gap: float


def spectrum(pairs: Pairs, cumulant: Tensor, count: int) -> Spectrum:
    """Split the eigenvalues into the atoms' and the bulk of noise, which need not lie around zero.

    After whitening, the identity is in the atoms' span, so it is set aside first.
    """
    identity = normalize(pairs.identity, dim=0)
    mirror = identity.clone()
    mirror[0] += 1  # the reflection that takes the identity to the first axis

    def reflected(matrix: Tensor) -> Tensor:
        return matrix - torch.outer(mirror, mirror @ matrix) / mirror[0]

    values, vectors = torch.linalg.eigh(reflected(reflected(cumulant).T)[1:, 1:])
    vectors, bulk = (
        reflected(torch.cat([vectors.new_zeros(1, len(vectors)), vectors])),
        pairs.count - count,
    )
    sign = 1 if values[:bulk].std(correction=0) <= values[-bulk:].std(correction=0) else -1
    if sign < 0:
        values, vectors = -values.flip(0), vectors.flip(1)
    centre = values[:bulk].mean()
    gap = (values[bulk] - centre) / (values[bulk - 1] - centre) if count > 1 else 0.0
    basis = torch.cat([identity[:, None], vectors[:, bulk:]], 1)
    return Spectrum(sign * cumulant - centre / 2 * pairs.gaussian(), basis, float(gap))


def atoms_of(cumulant: Cumulant, count: int, method: str, seed: int, checked: bool) -> Tensor:
    """Unit atoms. If `checked`, only those with more weight than Gaussian samples would give.

    Without a clear gap, the halves of the samples must also give the atom on their own.
    """
    pairs, halves, colouring, samples = cumulant
    generator = torch.Generator().manual_seed(seed)

    def search(found: Spectrum) -> tuple[Tensor, Tensor]:
        if method == "sos":
            units = sos.components(pairs, found.matrix, count, generator)
        else:
            units = subspace.components(pairs, found.basis, generator)
        weights, units = subspace.refined(pairs, found.matrix, units, gaussian=True)
        weights, order = weights.sort(descending=True)
        return weights, units[order]

    whole = spectrum(pairs, halves.mean(0), count)
    weights, units = search(whole)
    if checked:
        probes = pairs.lift(random_units(256, halves, pairs.size, generator))
        error = (probes @ (halves[0] - halves[1]) * probes).sum(1).square().mean().sqrt() / 2
        units = units[weights > _DEVIATIONS * (24 / samples) ** 0.5]  # a Gaussian's
        clear = whole.gap > _CLEAR_GAP and weights[-1] > _DEVIATIONS * error
        if len(units) and not (clear and len(units) == count):
            others = [search(spectrum(pairs, half, count))[1] for half in halves]
            votes = torch.stack([(units @ o.T).abs().amax(1) > _AGREEMENT for o in others])
            # Once most atoms are confirmed, a half that misses one has only too few samples.
            units = units[votes.any(0) if votes.all(0).sum() >= _MOST * count else votes.all(0)]
        if len(units) < count:
            warnings.warn(
                f"the data show no spectral gap at {count} atoms, so only the {len(units)} that "
                "the halves of the samples confirm are returned; use more samples, another "
                "number of atoms, or the method 'alternating'",
                SpectralGapWarning,
                stacklevel=4,
            )
    return normalize(units @ colouring)
