"""The oblique manifold: matrices whose rows have unit length (equation 6)."""

import math

import torch
from torch import Tensor


def normalize(matrix: Tensor) -> Tensor:
    """The nearest point of the manifold: every row divided by its length."""
    return matrix / torch.linalg.vector_norm(matrix, dim=-1, keepdim=True)


def project(point: Tensor, direction: Tensor) -> Tensor:
    """The part of `direction` that is tangent at `point`: row by row, d − ⟨d, ω⟩ω."""
    return direction - (direction * point).sum(-1, keepdim=True) * point


def exponential(point: Tensor, tangent: Tensor) -> Tensor:
    """Follow each row's great circle: cos(‖t‖)·ω + sin(‖t‖)·t/‖t‖.

    >>> moved = exponential(torch.tensor([[1.0, 0.0]]), torch.tensor([[0.0, math.pi / 6]]))
    >>> round(moved[0, 1].item(), 4)
    0.5
    """
    angle = torch.linalg.vector_norm(tangent, dim=-1, keepdim=True)
    return torch.cos(angle) * point + torch.sinc(angle / math.pi) * tangent


def transport(point: Tensor, tangent: Tensor, vector: Tensor) -> Tensor:
    """Parallel transport of a tangent `vector` to `exponential(point, tangent)`."""
    angle = torch.linalg.vector_norm(tangent, dim=-1, keepdim=True)
    along = (vector * tangent).sum(-1, keepdim=True)
    versine = torch.sinc(angle / (2 * math.pi)).square() / 2  # (1 − cos θ)/θ²
    return vector - along * (torch.sinc(angle / math.pi) * point + versine * tangent)
