"""AᵀA of any linear physics, scaled to norm 1: what it is like, and how to solve with it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..core.seeded import seeded
from ..core.solvers import Map, Pace, conjugate_gradient, inner, largest_eigenvalue
from ..core.tensors import as_batch, as_float, by_parts, working_dtype
from .checks import check_adjoint, require_linear
from .linear import Physics

_TOLERANCE = 0.003  # of the conjugate gradients' residual; the result jumps where they stop sooner
_NEARLY_A_PROJECTION, _LEAST_GAIN = 0.9, 1e-3
_SIGNED_VALUES, _MOST_PROBES = 1024, 16  # one probe of a small image is too much a matter of chance


def require_physics(physics: Any) -> None:
    if missing := [name for name in ("A", "A_adjoint") if not hasattr(physics, name)]:
        raise TypeError(f"physics must have the methods A and A_adjoint, but lacks {missing[0]}")


def back_projected(physics: Any, y: Any) -> Tensor:
    """Aᵀy, or an error that says what does not fit."""
    require_physics(physics)
    with _fitting(y):
        return as_float(physics.A_adjoint(y))


class Normal:
    """N = AᵀA/‖A‖² on batches (B, C, *spatial), and the right side Aᵀy/‖A‖² of measurements y.

    `image` is Aᵀy in the physics' own shape, and `gain` is ‖A‖² for each image of the batch, from
    `power_steps` of the power method. Unless `strict`, a wrong adjoint only gets a warning. All
    that it returns is differentiable in whatever the physics depends on. If that is nothing,
    autograd need not be able to follow the physics.
    """

    def __init__(
        self, physics: Any, y: Any, spatial_dims: int, *, power_steps: int = 4, strict: bool = True
    ) -> None:
        self.physics, self.image = physics, back_projected(physics, y)
        batch = as_batch(self.image, spatial_dims, "what physics.A_adjoint returns")
        batch = batch.to(working_dtype(batch.dtype))
        self._shape, self._dtype = batch.shape, batch.dtype
        self._pace, self._probe = Pace(), _white(batch)
        with _fitting(y):
            returned = self.back(measured := self.forth(self._probe))
        self._learned = returned.requires_grad
        if not torch.compiler.is_compiling():
            require_linear(self.forth, self._probe, measured, batch.detach())
            check_adjoint(self._probe, measured, returned, strict)
        if strict and isinstance(y, Tensor) and measured.shape != y.shape:
            raise ValueError(f"{_misfit(y)}, which gives {tuple(measured.shape)}")
        self.gain = largest_eigenvalue(self._product, batch, power_steps)
        self._returned, self.right = returned / self.gain, batch / self.gain

    def forth(self, x: Tensor) -> Any:
        return self.physics.A(x.reshape(self.image.shape).to(self.image.dtype))

    def back(self, measurements: Any) -> Tensor:
        return self.physics.A_adjoint(measurements).reshape(self._shape).to(self._dtype)

    def __call__(self, x: Tensor) -> Tensor:
        if x.requires_grad and not (self._learned or torch.compiler.is_compiling()):
            return _SelfAdjoint.apply(x, self._product) / self.gain
        return self._product(x) / self.gain

    def _product(self, x: Tensor) -> Tensor:
        if not isinstance(self.physics, Physics):
            return self.back(self.forth(x))
        found = self.physics.normal(x.reshape(self.image.shape).to(self.image.dtype))
        return found.reshape(self._shape).to(self._dtype)

    @torch.no_grad()
    def signature(self) -> Tensor:
        """What tells one kind of physics from another, whatever its class and its scale.

        It is the share of white noise that N keeps, and how rough that then is along each axis.
        """
        # Only the middle counts, since the margins' share depends on the image's size.
        middle: Any = (..., *(slice(size // 4, size - size // 4) for size in self._shape[2:]))
        wanted = min(_MOST_PROBES, _SIGNED_VALUES // self._probe[0][middle].numel())
        others = [_white(self._probe, seed) for seed in range(1, wanted)]
        probe = torch.cat([self._probe, *others])[middle]
        kept = torch.cat([self._returned, *map(self, others)])[middle]
        axes = range(2, len(self._shape))
        share = inner(probe, kept).sum() / inner(probe, probe).sum()
        steps = [kept.diff(dim=axis).abs().square().mean() for axis in axes]
        roughness = [step / kept.abs().square().mean() for step in steps]
        return torch.stack([share, *roughness]).nan_to_num(0)

    def solver(self, steps: int) -> Callable[[Tensor, Tensor], Tensor]:
        """From z and ρ to the x with (N + ρ)x = right + ρz, by at most `steps` conjugate gradients.

        They seldom converge, so only the derivative of the steps themselves is the true one.
        """
        preconditioner = self._preconditioner()

        def solved(z: Tensor, rho: Tensor) -> Tensor:
            return conjugate_gradient(
                lambda x: self(x) + rho * x,
                self.right + rho * z,
                z,
                max_iterations=steps,
                tolerance=_TOLERANCE,
                preconditioner=preconditioner(rho),
                # A checkpoint must take the same steps when it runs again.
                pace=Pace() if torch.is_grad_enabled() else self._pace,
            ).value

        return solved

    def _preconditioner(self) -> Callable[[Tensor], Map]:
        """For each ρ: the physics' own. Else, unless N is a projection, its nearest convolution."""
        own = getattr(type(self.physics), "preconditioner", Physics.preconditioner)
        if own is not Physics.preconditioner:
            return lambda rho: self.physics.preconditioner(rho * self.gain)
        once, twice = inner(self._probe, self._returned), inner(self._returned, self._returned)
        projects = (twice > _NEARLY_A_PROJECTION * once).all()
        if not torch.compiler.is_compiling() and projects:
            return lambda rho: torch.clone
        gains, sizes = self._gains(), self._shape[2:]

        def for_rho(rho: Tensor) -> Map:
            inverse = torch.where(projects, 1, 1 / (gains + rho + _LEAST_GAIN))

            def filtered(part: Tensor) -> Tensor:
                return torch.fft.irfftn(torch.fft.rfftn(part, sizes) * inverse, sizes)

            return lambda residual: by_parts(filtered, residual)

        return for_rho

    def _gains(self) -> Tensor:
        """The spectrum of N's response to a point in the middle, smoothed by a window."""
        point, sizes = torch.zeros_like(self._probe), self._shape[2:]
        centre: Any = (..., *(size // 2 for size in sizes))
        point[centre] = 1
        response = self(point).real
        for axis, size in enumerate(sizes, 2):
            distances = (torch.arange(size, device=point.device) - size // 2).abs()
            window = (1 - distances / (size / 4 + 1)).clamp(min=0)
            response = response * window.view(-1, *[1] * (point.ndim - 1 - axis))
        return torch.fft.rfftn(response, sizes).abs()


class _SelfAdjoint(torch.autograd.Function):
    """A symmetric linear map is its own backward pass, and so stores nothing."""

    @staticmethod
    def forward(x: Tensor, product: Map) -> Tensor:
        return product(x.detach()).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.product = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SelfAdjoint.apply(gradient, ctx.product), None


def _white(like: Tensor, seed: int = 0) -> Tensor:
    """The same noise for every image, so that an image's result does not depend on its batch."""
    return seeded("randn", like.shape[1:], seed).to(like).expand_as(like).contiguous()


def _misfit(y: Any) -> str:
    return f"measurements of shape {tuple(getattr(y, 'shape', ()))} do not fit the physics"


@contextlib.contextmanager
def _fitting(y: Any) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"{_misfit(y)}: {error}") from error
