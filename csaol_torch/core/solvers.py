"""Iterative solvers over plain callables, and the warning that one has stopped short."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]
Callback = Callable[[int, Tensor], Any]


class ConvergenceWarning(UserWarning):
    """An iteration ran out of steps before it met its tolerance."""


class Solution(NamedTuple):
    value: Tensor
    iterations: int
    converged: bool


@dataclass
class Pace:
    """When a series of similar solves asks whether it has converged.

    On a GPU each such question waits for all the work before it. So the first is put off for as
    many iterations as the last solve `needed`. Those after convergence change nothing.
    """

    needed: int = 2

    def next_test(self, last: int | None, like: Tensor) -> int:
        """The iteration of the test after the one at `last`, or of the first."""
        if not waits_for(like):
            return 0
        return self.needed if last is None else last + 1 + last // 2


def waits_for(values: Tensor) -> bool:
    """Whether reading one of them makes the host wait for a device."""
    return not values.is_cpu


def warn_unconverged(what: str, iterations: int) -> None:
    warnings.warn(
        f"{what} stopped unconverged after {iterations} iterations; raise max_iterations or "
        "tolerance",
        ConvergenceWarning,
        stacklevel=3,
    )


def asks_to_stop(answer: Any) -> bool:
    """Whether a callback returned True, as Python, NumPy or torch writes it.

    Other values do not count, since a callback may end in a call that returns something.
    """
    return (answer.item() if math.prod(getattr(answer, "shape", (0,))) == 1 else answer) is True


def inner(a: Tensor, b: Tensor) -> Tensor:
    """The real inner product of each pair of images in two batches, shaped to scale them."""
    product = (a.conj() * b).real if a.is_complex() else a * b
    return product.sum(tuple(range(1, a.ndim)), keepdim=True)


def largest_eigenvalue(matrix: Map, like: Tensor, iterations: int) -> Tensor:
    """For each image of a batch shaped `like`, by power iteration from a fixed random start."""
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(like.shape, generator=generator, dtype=torch.float32, device="cpu").to(like)
    for _ in range(iterations):
        x = matrix(x / inner(x, x).sqrt().clamp(min=1e-30))
    return inner(x, x).sqrt()


def accelerated_descent(
    gradient: Map, start: Tensor, smoothness: float, convexity: float, iterations: int
) -> Tensor:
    """Nesterov's method for a function whose curvature lies between `convexity` and `smoothness`.

    The error shrinks by about 1 − √(convexity/smoothness) each step. The result is differentiable.

    >>> accelerated_descent(lambda x: 2 * x - 6, torch.zeros(1), 4.0, 1.0, 40).round(decimals=4)
    tensor([3.])
    """
    ratio = math.sqrt(convexity / smoothness)
    momentum, x, ahead = (1 - ratio) / (1 + ratio), start, start
    for _ in range(iterations):
        x, previous = torch.add(ahead, gradient(ahead), alpha=-1 / smoothness), x
        ahead = torch.lerp(previous, x, 1 + momentum)
    return x


def conjugate_gradient(
    matrix: Map,
    right: Tensor,
    start: Tensor,
    *,
    max_iterations: int,
    tolerance: float,
    preconditioner: Map = lambda residual: residual,
    pace: Pace | None = None,
) -> Solution:
    """Solve `matrix(x) = right` for each image of a batch; `matrix` is positive semidefinite.

    An image is done when its residual has fallen to `tolerance` times what it was at `start`.

    >>> conjugate_gradient(
    ...     lambda x: x * torch.tensor([2.0, 4.0]), torch.ones(1, 2), torch.zeros(1, 2),
    ...     max_iterations=5, tolerance=1e-6,
    ... ).value
    tensor([[0.5000, 0.2500]])
    """
    x, residual = start, right - matrix(start)
    rounding = (4 * torch.finfo(right.dtype).eps) ** 2 * inner(right, right)
    goal = torch.maximum(tolerance**2 * inner(residual, residual), rounding)
    direction, size = torch.zeros_like(x), torch.ones_like(goal)
    pace, taken = pace or Pace(), torch.zeros_like(goal, dtype=torch.int32)
    test = pace.next_test(None, x)
    for iteration in range(max_iterations + 1):
        active = inner(residual, residual) > goal
        taken = taken + active
        if iteration >= min(test, max_iterations):
            needed, test = int(taken.max()), pace.next_test(iteration, x)
            if needed <= iteration or iteration == max_iterations:
                break
        eased = preconditioner(residual)
        size, before = inner(residual, eased), size
        direction = eased + torch.where(active, size / before, 0) * direction
        image = matrix(direction)
        curvature = inner(direction, image)
        step = torch.where(active & (curvature > 0), size / curvature, 0)
        x, residual = x + step * direction, residual - step * image
    pace.needed = min(needed, max_iterations)
    return Solution(x, pace.needed, needed <= max_iterations)
