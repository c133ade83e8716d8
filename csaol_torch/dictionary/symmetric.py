"""Symmetric 4-tensors as D×D matrices, for D = n(n + 1)/2."""

import math

import torch
from torch import Tensor


class Pairs:
    """Coordinates for symmetric n×n matrices: the upper triangle, with √2 off the diagonal.

    With v(u) = `lift(u)`, the coordinates of uuᵀ, ⟨v(a), v(b)⟩ = ⟨a, b⟩² and a⊗⁴ is v(a)v(a)ᵀ.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.first, self.second = torch.triu_indices(size, size, device=device)
        self.count = len(self.first)
        self.identity = (self.first == self.second).double()
        self.scale = math.sqrt(2) + (1 - math.sqrt(2)) * self.identity
        self.index = self.first.new_empty(size, size)
        numbers = torch.arange(self.count, device=device)
        self.index[self.first, self.second] = self.index[self.second, self.first] = numbers

    def pack(self, matrices: Tensor) -> Tensor:
        return matrices[..., self.first, self.second] * self.scale.to(matrices)

    def unpack(self, vectors: Tensor) -> Tensor:
        return (vectors / self.scale.to(vectors))[..., self.index]

    def lift(self, vectors: Tensor) -> Tensor:
        return vectors[..., self.first] * vectors[..., self.second] * self.scale.to(vectors)

    def contract(self, vectors: Tensor, units: Tensor) -> Tensor:
        """Each row of `vectors`, as a matrix, times the same row of `units`."""
        return (self.unpack(vectors) @ units[..., None])[..., 0]

    def gaussian(self) -> Tensor:
        """The fourth moments of a standard Gaussian vector."""
        moments = torch.outer(self.identity, self.identity)
        moments.diagonal().add_(2)
        return moments

    def congruence(self, matrix: Tensor) -> Tensor:
        """The S with v(`matrix`·u) = S·v(u), for a square `matrix`."""
        top, bottom = matrix[self.first], matrix[self.second]
        both = top[:, self.first] * bottom[:, self.second]
        both += top[:, self.second] * bottom[:, self.first]
        return both * torch.outer(self.scale, self.scale / 2)

    def monomials(self) -> Tensor:
        """For each entry, the flat position of the equal one whose four indices are in order."""
        i, j, k, n = self.first[:, None], self.second[:, None], self.first, self.second
        low, high = torch.minimum(j, n), torch.maximum(i, k)
        row = self.index[torch.minimum(i, k), torch.minimum(low, high)]
        return row * self.count + self.index[torch.maximum(low, high), torch.maximum(j, n)]

    def symmetrized(self, matrix: Tensor, monomials: Tensor) -> Tensor:
        """The nearest matrix that stands for a fully symmetric tensor."""
        scales, flat = torch.outer(self.scale, self.scale).to(matrix), monomials.flatten()
        sums, sizes = (
            matrix.new_zeros(len(flat)).index_add_(0, flat, (scales * values).flatten())
            for values in (matrix, scales)
        )
        return scales * sums[monomials] / sizes[monomials]


def distinct(units: Tensor, scores: Tensor, count: int, limit: float = 0.9) -> Tensor:
    """Up to `count` rows, best first, of which no two have a |cos| above `limit`."""
    units = units[scores.argsort(descending=True, stable=True)]
    close = ((units @ units.T).abs() > limit).cpu().numpy()
    kept: list[int] = []
    for row in range(len(units)):
        if len(kept) < count and not close[row, kept].any():
            kept.append(row)
    return units[kept]


def random_units(count: int, like: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """The same on every device."""
    drawn = torch.randn(count, size, generator=generator, dtype=torch.float32, device="cpu")
    return torch.nn.functional.normalize(drawn.to(like))
