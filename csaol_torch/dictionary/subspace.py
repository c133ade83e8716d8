"""Find the vectors u whose v(u) lie in a given subspace, and fit them to a tensor."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .symmetric import Pairs, distinct, random_units

_STARTS = 3  # random starts for each component
_RESCUES = 4  # further searches, in the part of the subspace that is still unexplained
_POWER_STEPS = 100
_FIT_STEPS = 100  # of L-BFGS


def components(pairs: Pairs, basis: Tensor, generator: torch.Generator) -> Tensor:
    """Unit vectors, up to one for each column of the orthonormal `basis`, best first."""
    basis, count = basis.float(), basis.shape[1]

    def starts(number: int) -> Tensor:
        return random_units(number, basis, pairs.size, generator)

    def best(units: Tensor) -> Tensor:
        return distinct(units, (pairs.lift(units) @ basis).square().sum(1), count)

    found = best(_ascend(pairs, basis, starts(_STARTS * count + 16)))
    for rescue in range(_RESCUES):
        # What the best vectors leave of the subspace leads to those with small basins.
        kept = found[: count - max(1, count // 5 >> rescue)]
        rest = torch.linalg.qr((pairs.lift(kept) @ basis).T, "complete").Q[:, len(kept) :]
        hints = _ascend(pairs, basis @ rest, starts(_STARTS * rest.shape[1] + 16))
        found = best(torch.cat([found, _ascend(pairs, basis, hints)]))
    return found.double()


def _ascend(pairs: Pairs, basis: Tensor, units: Tensor) -> Tensor:
    """Shifted power iteration towards the maxima of ‖basisᵀ·v(u)‖."""
    shift, done = basis.shape[1] / (2 * pairs.count), []
    for step in range(1, _POWER_STEPS + 1):
        pulled = pairs.contract(pairs.lift(units) @ basis @ basis.T, units)
        units, before = normalize(pulled - shift * units), units
        if step % 10 == 0:
            moving = (units * before).sum(1).abs() < 1 - 1e-6
            done.append(units[~moving])
            if not len(units := units[moving]):
                break
    return torch.cat([*done, units])


def least_squares_weights(pairs: Pairs, matrix: Tensor, units: Tensor) -> Tensor:
    lifted, overlaps = pairs.lift(units), (units @ units.T) ** 4
    overlaps.diagonal().add_(1e-9)
    return torch.linalg.solve(overlaps, (lifted @ matrix * lifted).sum(1))


@torch.inference_mode(False)
def refined(pairs: Pairs, matrix: Tensor, units: Tensor, gaussian: bool) -> tuple[Tensor, Tensor]:
    """The weights and unit vectors of Σ wᵢ·v(uᵢ)v(uᵢ)ᵀ ≈ `matrix`, by L-BFGS from `units`.

    With `gaussian`, the weights are positive and a multiple of `pairs.gaussian()` is fitted too.
    """
    weights = least_squares_weights(pairs, matrix, units)
    typical = weights.abs().median().clamp(min=1e-300)
    signs = torch.ones_like(weights) if gaussian else weights.sign()
    matrix, sizes = matrix / typical, (signs * weights / typical).clamp(min=0.05) ** 0.25
    vectors, moments = units * sizes[:, None], pairs.gaussian()
    overlap, energy = (moments * matrix).sum(), moments.square().sum()
    optimizer = torch.optim.LBFGS(
        [vectors], max_iter=_FIT_STEPS, history_size=20, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        signed, gram = signs[:, None] * vectors, vectors @ vectors.T
        towards = pairs.contract(pairs.lift(vectors) @ matrix, signed)
        apart = signs[:, None] * (gram**3 @ signed)
        # The misfit less a constant, and with the best multiple of the Gaussian part.
        left = gaussian * (overlap - 3 * gram.diagonal().square().sum())
        vectors.grad = 8 * (
            apart - towards + 3 * left / energy * gram.diagonal()[:, None] * vectors
        )
        return ((apart - 2 * towards) * vectors).sum() - left**2 / energy

    optimizer.step(closure)
    vectors.grad = None
    return signs * typical * vectors.norm(dim=1) ** 4, normalize(vectors)
