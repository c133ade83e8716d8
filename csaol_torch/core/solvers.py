"""Iterative solvers over plain callables, and the warning that one has stopped short."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .seeded import seeded

Map = Callable[[Tensor], Tensor]
Callback = Callable[[int, Tensor], Any]

_STEPS_BETWEEN_WAITS = 8  # for a GPU, to learn whether all images have converged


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
    x = seeded("rand", like.shape, 0).to(like)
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


def restarted_descent(
    step: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    *,
    max_iterations: int,
    callback: Callback | None = None,
) -> Solution:
    """FISTA with the gradient restarts of O'Donoghue and Candès, for each image of a batch.

    `step(z)` returns the proximal gradient step from z, and for each image whether z passes as
    stationary. An image that has passed stays as it is, so its batch has no say in its result.

    >>> halve = lambda z: (z / 2, inner(z, z) < 1e-8)
    >>> restarted_descent(halve, torch.ones(1, 2), max_iterations=50).converged
    True
    """
    x = ahead = start
    count = torch.zeros_like(inner(start, start))
    active = torch.ones_like(count, dtype=torch.bool)
    every = _STEPS_BETWEEN_WAITS if waits_for(start) else 1
    for iteration in range(1, max_iterations + 1):
        new, settled = step(ahead)
        new = torch.where(active, new, x)
        moved, x, active = new - x, new, active & ~settled
        count = torch.where(inner(ahead - new, moved) > 0, 0, count + 1)
        ahead = torch.addcmul(new, count / (count + 2), moved)
        stopped = callback and asks_to_stop(callback(iteration, x))
        if stopped or (iteration % every == 0 and not active.any()):
            return Solution(x, iteration, True)
    return Solution(x, max_iterations, not active.any())


def implicit(solution: Tensor, residual: Tensor, inverse: Map) -> Tensor:
    """`solution`, with the derivative that the implicit function theorem gives it.

    It solves equations whose `residual` there was recorded by autograd. `inverse` solves with the
    transpose of their Jacobian in the solution. No iteration that led to it is kept.
    """
    return _Implicit.apply(solution, residual, inverse) if residual.requires_grad else solution


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(solution: Tensor, residual: Tensor, inverse: Map) -> Tensor:
        return solution.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.inverse = inputs[2]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, -ctx.inverse(gradient), None


def conjugate_gradient(
    matrix: Map,
    right: Tensor,
    start: Tensor | None = None,
    *,
    max_iterations: int,
    tolerance: float,
    preconditioner: Map = lambda residual: residual,
    pace: Pace | None = None,
) -> Solution:
    """Solve `matrix(x) = right` for each image of a batch; `matrix` is positive semidefinite.

    An image is done when its residual has fallen to `tolerance` times what it was at `start`,
    which is zero by default.

    >>> conjugate_gradient(
    ...     lambda x: x * torch.tensor([2.0, 4.0]), torch.ones(1, 2), torch.zeros(1, 2),
    ...     max_iterations=5, tolerance=1e-6,
    ... ).value
    tensor([[0.5000, 0.2500]])
    """
    x, residual = (
        (torch.zeros_like(right), right) if start is None else (start, right - matrix(start))
    )
    rounding = (4 * torch.finfo(right.dtype).eps) ** 2 * inner(right, right)
    goal = torch.maximum(tolerance**2 * inner(residual, residual), rounding)
    direction, size = torch.zeros_like(x), torch.ones_like(goal)
    pace, taken = pace or Pace(), torch.zeros_like(goal, dtype=torch.int32)
    test, needed = pace.next_test(None, x), max_iterations
    for iteration in range(max_iterations + 1):
        active = inner(residual, residual) > goal
        taken = taken + active
        if torch.compiler.is_compiling():  # a graph takes every step
            if iteration == max_iterations:
                break
        elif iteration >= min(test, max_iterations):
            needed, test = int(taken.max()), pace.next_test(iteration, x)
            if needed <= iteration or iteration == max_iterations:
                break
        eased = preconditioner(residual)
        size, before = inner(residual, eased), size
        direction = eased + _quotient(size, before, active) * direction
        image = matrix(direction)
        curvature = inner(direction, image)
        step = _quotient(size, curvature, active & (curvature > 0))
        x, residual = x + step * direction, residual - step * image
    pace.needed = min(needed, max_iterations)
    return Solution(x, pace.needed, needed <= max_iterations)


def _quotient(above: Tensor, below: Tensor, wanted: Tensor) -> Tensor:
    """Zero where it is not `wanted`, with no NaN in its gradient there."""
    return torch.where(wanted, above, 0) / torch.where(wanted, below, 1)
