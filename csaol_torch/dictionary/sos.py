"""Orthogonal components of a noisy tensor, by the degree-4 sum-of-squares program."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .symmetric import Pairs, distinct, random_units

_MOST_STEPS = 500  # of ADMM
_TOLERANCE = 1e-3  # on its residuals, relative to the solution's norm
_ROUNDS = 4  # of rounding the solution to vectors
_TRIALS = 10  # random reweightings for each component, in a round
_POWER_STEPS = 5  # that polish each candidate
_OVERLAP = 0.5  # candidates with a larger |cos| are one component


def components(pairs: Pairs, matrix: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to `count` unit vectors with large positive weights in the tensor `matrix`."""
    moments = pseudo_moments(pairs, matrix, count)
    found = moments.new_empty(0, pairs.size)
    for attempt in range(_ROUNDS):
        # Reweighting by ⟨g, u⟩² favours one component. Later rounds aim g away from the best found.
        g = random_units(_TRIALS * count, moments, pairs.size, generator)
        known = torch.linalg.qr(found[: count - max(1, count >> attempt + 1)].T).Q
        reweighted = pairs.unpack(pairs.lift(g - g @ known @ known.T) @ moments)
        units = torch.linalg.eigh(reweighted).eigenvectors[..., -1]
        for _ in range(_POWER_STEPS):
            units = normalize(pairs.contract(pairs.lift(units) @ moments, units))
        lifted = pairs.lift(units := torch.cat([found, units]))
        found = distinct(units, (lifted @ moments * lifted).sum(1), count, _OVERLAP)
    return found


def pseudo_moments(pairs: Pairs, matrix: Tensor, count: int) -> Tensor:
    """Maximise ⟨matrix, X⟩ over fully symmetric X with 0 ⪯ X ⪯ I and trace `count`, by ADMM.

    X/count are the fourth moments of a pseudo-distribution on the sphere. The cap on the spectrum
    keeps it from settling on one component.
    """
    monomials = pairs.monomials()
    pull = matrix / torch.linalg.matrix_norm(matrix, 2)
    capped, multiplier = torch.zeros_like(pull), torch.zeros_like(pull)
    for _ in range(_MOST_STEPS):
        symmetric = pairs.symmetrized(capped - multiplier + pull, monomials)
        values, vectors = torch.linalg.eigh(symmetric + multiplier)
        capped, before = vectors * _capped(values, count) @ vectors.T, capped
        multiplier += symmetric - capped
        if max((symmetric - capped).norm(), (capped - before).norm()) < _TOLERANCE * capped.norm():
            break
    return pairs.symmetrized(capped, monomials)


def _capped(values: Tensor, total: int) -> Tensor:
    """The nearest vector with entries from 0 to 1 and this sum, which is linear between knots."""
    knots = torch.cat([values - 1, values]).sort().values
    sums = (values - knots[:, None]).clamp(0, 1).sum(1)
    last = ((sums >= total).sum() - 1).clamp(0, len(knots) - 2)
    share = (sums[last] - total) / (sums[last] - sums[last + 1]).clamp(min=1e-300)
    return (values - torch.lerp(knots[last], knots[last + 1], share)).clamp(0, 1)
