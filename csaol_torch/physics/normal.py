"""AᵀA of any linear physics, scaled to norm 1: what it is like, and how to solve with it."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..core.solvers import Map, Pace, conjugate_gradient, inner, largest_eigenvalue
from ..core.tensors import as_batch, as_float, by_parts, working_dtype
from .linear import Physics

_TOLERANCE = 0.03  # of the conjugate gradients' residual
_DOUBTFUL_ADJOINT, _WRONG_ADJOINT = 0.02, 0.3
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
    `power_steps` of the power method. Unless `strict`, a wrong adjoint only gets a warning.
    """

    def __init__(
        self, physics: Any, y: Any, spatial_dims: int, *, power_steps: int = 4, strict: bool = True
    ) -> None:
        self.physics, self.image = physics, back_projected(physics, y)
        batch = as_batch(self.image, spatial_dims, "what physics.A_adjoint returns")
        batch = batch.to(working_dtype(batch.dtype))
        self._shape, self._dtype = batch.shape, batch.dtype
        self._pace = Pace()
        with torch.no_grad():
            with _fitting(y):
                self._probe, measured, returned = _check_adjoint(
                    self.forth, self.back, batch, strict
                )
            if strict and isinstance(y, Tensor) and measured.shape != y.shape:
                raise ValueError(f"{_misfit(y)}, which gives {tuple(measured.shape)}")
            self.gain = largest_eigenvalue(lambda x: self.back(self.forth(x)), batch, power_steps)
            self._returned = returned / self.gain
        self.right = batch / self.gain

    def forth(self, x: Tensor) -> Any:
        return self.physics.A(x.reshape(self.image.shape).to(self.image.dtype))

    def back(self, measurements: Any) -> Tensor:
        return self.physics.A_adjoint(measurements).reshape(self._shape).to(self._dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return self.back(self.forth(x)) / self.gain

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

    def solved(self, z: Tensor, rho: Tensor, steps: int) -> Tensor:
        """The x with (N + ρ)x = right + ρz, by at most `steps` conjugate gradients.

        Its derivative solves the same equations, so none of those steps is kept for it.
        """
        with torch.no_grad():
            x = self._inverse(self.right + rho * z, z, rho, steps)
        if not torch.is_grad_enabled():
            return x
        residual = self.right + rho * (z - x)  # less Nx, which has no gradient
        return _Corrected.apply(x, residual, self, rho.detach(), steps)

    def _inverse(self, right: Tensor, start: Tensor, rho: Tensor, steps: int) -> Tensor:
        return conjugate_gradient(
            lambda x: self(x) + rho * x,
            right,
            start,
            max_iterations=steps,
            tolerance=_TOLERANCE,
            preconditioner=self._preconditioner(rho),
            pace=self._pace,
        ).value

    def _preconditioner(self, rho: Tensor) -> Map:
        """The physics' own. Else, unless N is a projection, the convolution nearest to N."""
        if getattr(type(self.physics), "preconditioner", None) not in (
            None,
            Physics.preconditioner,
        ):
            return self.physics.preconditioner(rho * self.gain)
        if self._gains is None:
            return torch.clone
        sizes, inverse = self._shape[2:], 1 / (self._gains + rho + _LEAST_GAIN)

        def filtered(part: Tensor) -> Tensor:
            return torch.fft.irfftn(torch.fft.rfftn(part, sizes) * inverse, sizes)

        return lambda residual: by_parts(filtered, residual)

    @functools.cached_property
    def _gains(self) -> Tensor | None:
        """The spectrum of N's response to a point in the middle, smoothed by a window."""
        once, twice = inner(self._probe, self._returned), inner(self._returned, self._returned)
        if (twice > _NEARLY_A_PROJECTION * once).all():
            return None
        point, sizes = torch.zeros_like(self._probe), self._shape[2:]
        centre: Any = (..., *(size // 2 for size in sizes))
        point[centre] = 1
        response = self(point).real
        for axis, size in enumerate(sizes, 2):
            distances = (torch.arange(size, device=point.device) - size // 2).abs()
            window = (1 - distances / (size / 4 + 1)).clamp(min=0)
            response = response * window.view(-1, *[1] * (point.ndim - 1 - axis))
        return torch.fft.rfftn(response, sizes).abs()


class _Corrected(torch.autograd.Function):
    """x, with the derivative of x + (N + ρ)⁻¹·residual."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, residual: Tensor, normal: Normal, rho: Tensor, steps: int
    ) -> Tensor:
        ctx.normal, ctx.rho, ctx.steps = normal, rho, steps
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = ctx.normal._inverse(gradient, torch.zeros_like(gradient), ctx.rho, ctx.steps)
        return None, found, None, None, None


def _white(like: Tensor, seed: int = 0) -> Tensor:
    """The same noise for every image, so that an image's result does not depend on its batch."""
    generator = torch.Generator().manual_seed(seed)
    drawn = torch.randn(like.shape[1:], generator=generator, dtype=torch.float32, device="cpu")
    return drawn.to(like).expand_as(like).contiguous()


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


def _check_adjoint(
    forth: Callable[[Tensor], Any], back: Map, like: Tensor, strict: bool
) -> tuple[Tensor, Any, Tensor]:
    """Test ‖Ax‖² = ⟨x, AᵀAx⟩, and return x, Ax and AᵀAx. Unless `strict`, it only warns.

    The test passes with the small mismatch that tomography's projectors often have.
    """
    returned = back(measured := forth(x := _white(like)))
    parts = [measured] if isinstance(measured, Tensor) else list(measured)
    length = sum(float(part.abs().double().square().sum()) for part in parts)
    if not 0 < length < math.inf:
        raise ValueError("physics.A gives zero for every image, or values that are not finite")
    ratio = float(inner(x, returned).sum()) / length
    message = f"physics.A_adjoint is not the transpose of A: ⟨x, AᵀAx⟩ is {ratio:.3g} times ‖Ax‖²"
    if strict and not abs(ratio - 1) < _WRONG_ADJOINT:
        raise ValueError(message)
    if not abs(ratio - 1) < _DOUBTFUL_ADJOINT:
        warnings.warn(message, stacklevel=2)
    return x, measured, returned
