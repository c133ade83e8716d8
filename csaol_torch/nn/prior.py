"""An operator as a regulariser: its value, gradient and proximal map."""

import functools
import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..core.solvers import (
    Callback,
    Map,
    accelerated_descent,
    asks_to_stop,
    largest_eigenvalue,
    warn_unconverged,
)
from ..core.tensors import (
    Array,
    Level,
    as_float,
    noise_levels,
    require_finite,
    require_positive,
    working_dtype,
)
from ..kernels.filtering import influence_map
from . import potentials
from .conv import AnalysisConv, require_padding_mode
from .operator import AnalysisOperator, require_images
from .potentials import Potential
from .proximal import Smooth, smooth_prox


class AnalysisPrior(nn.Module):
    """The analysis-sparsity regulariser R(x) = Σ ψ(z), with its gradient and proximal map.

    The sum is over the responses z of every filter of `op` at every pixel. With s = `scale` in the
    image's units, the `potential` ψ is |z| for "l1"; z²/2s up to s and |z| − s/2 beyond for
    "huber"; and log(1 + z²/s²), which is not convex, for "log". `scale` is a number, or a tensor or
    parameter with one value or one for each filter. `zero_mean` subtracts each filter's mean, so
    that the prior leaves brightness alone, and `padding_mode` is as for `AnalysisConv`. The prior
    shares `op`, and its methods are differentiable in x, in its filters and in the scale. It
    can stand in for a deepinv prior. On a complex image ψ takes |z|, so a global phase changes
    nothing; that runs on plain torch.

    `potential` may also be a function or a module f, for ψ(z) = f(z/s). It gets responses of the
    shape (B, C, filters, pixels), and runs on plain torch, which stores them.

    >>> prior, x = AnalysisPrior(AnalysisOperator()), torch.rand(2, 1, 16, 16)
    >>> prior(x).shape, prior.grad(x).shape
    (torch.Size([2]), torch.Size([2, 1, 16, 16]))
    >>> bool((prior(prior.prox(x, gamma=0.01)) < prior(x)).all())
    True
    """

    explicit_prior = True

    def __init__(
        self,
        op: AnalysisOperator,
        *,
        potential: Potential = "l1",
        scale: float | Tensor = 1.0,
        zero_mean: bool = True,
        padding_mode: str = "reflect",
    ) -> None:
        super().__init__()
        potentials.require_potential(potential)
        _require_scale(scale, op.filter_count)
        require_padding_mode(padding_mode)
        self.op, self.potential = op, potential
        fixed = isinstance(scale, Tensor) and not scale.requires_grad
        self.scale = nn.Buffer(scale) if fixed and type(scale) is Tensor else scale
        self.zero_mean, self.padding_mode = zero_mean, padding_mode

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """R for each image of (B, C, *spatial)."""
        z = self._responses(require_images(x, self.op.patch_shape))
        z = z.abs() if z.is_complex() else z
        scale = self._for_each_filter(self.scale, z)[:, None]
        return potentials.values(self.potential, z, scale).flatten(1).sum(1)

    def _conv(self) -> AnalysisConv:
        return AnalysisConv(self.op, padding_mode=self.padding_mode, zero_mean=self.zero_mean)

    def _responses(self, x: Tensor) -> Tensor:
        """(B, C, filters, pixels)."""
        z = self._conv()(x.to(working_dtype(x.dtype)))
        z = z.to(working_dtype(z.dtype))  # autocast may have lowered it
        return z.flatten(2).unflatten(1, (x.shape[1], self.op.filter_count))

    def value(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The same as a call. deepinv knows it as `fn`."""
        return self(x, *args, **kwargs)

    fn = value

    def grad(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """∇R = Ωᵀψ′(Ωx), in one pass that never stores Ωx; a subgradient for "l1"."""
        return self._gradient(require_images(x, self.op.patch_shape), self.potential, self.scale)

    def hessian_product(self, x: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """∇²R(x)·v, for a `v` of the shape of x."""
        x, v = (require_images(t, self.op.patch_shape, n) for t, n in ((x, "x"), (v, "v")))
        if x.shape != v.shape:
            raise ValueError(f"v has shape {tuple(v.shape)}, but x {tuple(x.shape)}")
        dtype = working_dtype(x.dtype)
        product = self.smooth(x, *args, **kwargs).hessian_product
        return product(x.to(dtype), v.to(dtype)).to(x.dtype)

    def smooth(self, like: Tensor, *args: Any, **kwargs: Any) -> Smooth:
        """R as a solver takes it, for images like these. Huber's potential stands in for "l1"."""
        potential, scale, least = self.potential, self.scale, self._least_scale()
        if potential == "l1":
            potential = "huber"
            scale = least = 1e-2 * float(like.detach().std()) or 1
        gradient = functools.partial(self._gradient, potential=potential, scale=scale)
        curvature = potentials.curvature(potential, least, self.op.filter_count, like.real)
        product = functools.partial(_directional_derivative, gradient)
        return Smooth(gradient, product, curvature * self._squared_norm(like))

    def _for_each_filter(self, scale: float | Tensor, like: Tensor) -> Tensor:
        """A step of an optimizer may take a scale below zero; only its size counts."""
        count, dtype = self.op.filter_count, working_dtype(like.real.dtype)
        if isinstance(scale, Tensor):
            return scale.to(like.device, dtype).abs().flatten().expand(count)
        return like.new_full((count,), scale, dtype=dtype)

    def _least_scale(self) -> float:
        scale = self.scale
        return float(scale.detach().abs().min()) if isinstance(scale, Tensor) else scale

    def _gradient(self, x: Tensor, potential: Potential, scale: float | Tensor) -> Tensor:
        if callable(potential) or x.is_complex():
            z = self._responses(x)
            slopes = potentials.slopes(potential, z, self._for_each_filter(scale, z)[:, None])
            return self._conv().adjoint(slopes.flatten(1, 2).unflatten(2, x.shape[2:])).to(x.dtype)
        inverse_scales = self._for_each_filter(scale, x).reciprocal()
        return influence_map(
            x.flatten(0, 1)[:, None],
            self.op.factors_for(inverse_scales),
            self.op.patch_shape,
            potential,
            [inverse_scales],
            zero_mean=self.zero_mean,
            padding_mode=self.padding_mode,
        ).reshape(x.shape)

    def prox(
        self,
        x: Tensor,
        *args: Any,
        gamma: Level = 1.0,
        weight: Array | None = None,
        tolerance: float = 1e-3,
        max_iterations: int = 5000,
        init: Tensor | None = None,
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """The minimiser of gamma·R(u) + Σ weight·(u − x)²/2, or a stationary point if not convex.

        `gamma` is a number, or one for each image, channel or pixel. `weight` has a number for each
        pixel, as its inverse variance or 0 where it is missing, and is 1 by default. The iterations
        are FISTA's, with restarts, from `init`. They end when the objective's gradient is
        `tolerance` times that of gamma·R, so the error is about `tolerance` times ‖u − x‖, or when
        `callback(iteration, u)` returns True. The derivative comes from the implicit function
        theorem, so its memory does not grow with the iterations; there is no second one.

        "l1" is solved through Huber potentials of shrinking scale, so that it too runs on the fused
        kernel and needs no dual variable of the size of Ωx. Its iterations are recorded for
        autograd, its callback runs after each scale, and it takes no numbers for each pixel.
        """
        x = require_images(x, self.op.patch_shape)
        require_finite(x, "x")
        require_positive(tolerance=tolerance, max_iterations=max_iterations)
        shape, axes = getattr(gamma, "shape", ()), self.op.spatial_dims
        mapped = len(shape) >= axes > 1 and math.prod(shape[-axes:]) > 1
        factor = _for_each_pixel(gamma, x, "gamma") if mapped else noise_levels(gamma, x, "gamma")
        start = x if init is None else require_images(init, self.op.patch_shape, "init")
        if not len(x) or not (factor.requires_grad or factor.any()):
            return x.clone()
        target, start = (t.to(x.device, working_dtype(x.dtype)).expand_as(x) for t in (x, start))
        stopping = tolerance, max_iterations, callback
        if self.potential == "l1":
            if mapped or weight is not None:
                raise ValueError(
                    "a number for each pixel needs a smooth potential, such as 'huber'"
                )
            return self._sharp_prox(target, factor, start, *stopping).to(x.dtype)
        weights = factor.new_ones(()) if weight is None else _for_each_pixel(weight, x, "weight")
        # The mean goes only to keep float32 precise under a large offset.
        mean = target.detach().mean(tuple(range(2, x.ndim)), keepdim=True) * self.zero_mean
        shown = callback and (lambda iteration, u: callback(iteration, u + mean))
        smooth = self.smooth(target, *args, **kwargs)
        u = smooth_prox(smooth, target - mean, factor, weights, start - mean, *stopping[:2], shown)
        return (target + (u - (target - mean))).to(x.dtype)

    def prox_conjugate(
        self, x: Tensor, *args: Any, gamma: Any = 1.0, lamb: Any = 1.0, **kwargs: Any
    ) -> Tensor:
        """The proximal map of gamma·(lamb·R)*, by Moreau's identity."""
        return x - gamma * self.prox(x / gamma, *args, gamma=lamb / gamma, **kwargs)

    def bregman_prox(
        self,
        x: Tensor,
        bregman_potential: Any,
        *args: Any,
        gamma: Any = 1.0,
        max_iter_inter: int = 50,
        **kwargs: Any,
    ) -> Tensor:
        """The minimiser of gamma·R(u) + D(u, x), for a deepinv potential's distance D."""
        if torch.equal(target := bregman_potential.grad(x), x):
            return self.prox(x, *args, gamma=gamma)
        u, smooth = x, self.smooth(x, *args)
        least_nudge = 1e-6 * float(x.detach().abs().mean()) or 1e-6
        for _ in range(max_iter_inter):
            # Newton's step for each pixel, with R's curvature at its bound.
            here, nudge = bregman_potential.grad(u), 1e-3 * u.detach().abs() + least_nudge
            curvature = ((bregman_potential.grad(u + nudge) - here) / nudge).detach().abs()
            slope = gamma * smooth.gradient(u) + here - target
            u = u - slope / (curvature + gamma * smooth.lipschitz)
        return u

    def _sharp_prox(
        self, x: Tensor, gamma: Tensor, u: Tensor, tolerance: float, most: int, callback: Any
    ) -> Tensor:
        # In units of gamma every image poses the same problem, and so follows the same schedule.
        axes, unit = tuple(range(2, x.ndim)), torch.where(gamma > 0, gamma, 1)
        mean = x.detach().mean(axes, keepdim=True) * self.zero_mean
        y, u, norm = (x - mean) / unit, (u - mean) / unit, self._squared_norm(x)
        spreads = y.detach().abs().mean(axes)[(gamma > 0).flatten(1)].flatten().tolist()
        finest = tolerance * min([norm, *(_rounded_up(4 * s) for s in spreads if s > 1e-6)])
        done, levels = 0, max(1, math.ceil(math.log(norm / finest, 4) - 0.5))
        for level in reversed(range(levels)):
            scale = finest * 4**level

            def gradient(v: Tensor, scale: float = scale) -> Tensor:
                return self._gradient(v, "huber", scale).add_(v).sub_(y)

            wanted = math.ceil((2 if level else 3) * math.sqrt(1 + norm / scale))
            count = min(wanted, most - done)
            u, done = accelerated_descent(gradient, u, 1 + norm / scale, 1.0, count), done + count
            if callback and asks_to_stop(callback(done, x + gamma * (u - y))):
                break
            if count < wanted:
                warn_unconverged("the proximal map", done)
                break
        return x + gamma * (u - y)

    @torch.no_grad()
    def _squared_norm(self, like: Tensor) -> float:
        """‖Ω‖², borders included, from an image just large enough to have an inside."""
        sizes = [
            min(n, 3 * taps) for n, taps in zip(like.shape[2:], self.op.patch_shape, strict=True)
        ]
        linear = 1e3  # a Huber scale that no response of a unit image reaches
        probe = like.real.new_empty(1, 1, *sizes)
        found = largest_eigenvalue(lambda v: linear * self._gradient(v, "huber", linear), probe, 12)
        return _rounded_up(max(1.05 * float(found), 1e-6))

    def arguments(self) -> dict[str, Any]:
        """What `from_arguments` needs to build a prior of this shape."""
        if callable(self.potential):
            raise ValueError(
                "a model file cannot hold a potential of your own; save the state_dict"
            )
        return {
            "op": self.op.arguments(),
            "potential": self.potential,
            "scale": self._scale_argument(),
            "zero_mean": self.zero_mean,
            "padding_mode": self.padding_mode,
        }

    def _scale_argument(self) -> Any:
        if isinstance(scale := self.scale, Tensor):
            return {"shape": list(scale.shape), "learned": isinstance(scale, nn.Parameter)}
        return float(scale)

    @classmethod
    def from_arguments(cls, op: dict[str, Any], scale: Any, **options: Any) -> Self:
        if isinstance(scale, dict):
            ones = torch.ones(scale["shape"])
            scale = nn.Parameter(ones) if scale["learned"] else ones
        return cls(AnalysisOperator(**op), scale=scale, **options)

    def extra_repr(self) -> str:
        scale = self._scale_argument()
        return (
            f"potential={self.potential!r}, scale={scale}, zero_mean={self.zero_mean}, "
            f"padding_mode={self.padding_mode!r}"
        )


def _directional_derivative(gradient: Map, x: Tensor, v: Tensor) -> Tensor:
    """A Hessian is symmetric, so this is the backward pass of the gradient."""
    learns = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        at = x if learns and x.requires_grad else x.detach().clone().requires_grad_()
        return torch.autograd.grad(gradient(at), at, v, create_graph=learns)[0]


def _for_each_pixel(values: Any, x: Tensor, name: str) -> Tensor:
    given = as_float(values).to(x.device, working_dtype(x.real.dtype))
    sizes = zip(reversed(given.shape), reversed(x.shape), strict=False)
    if given.ndim > x.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"{name} has shape {tuple(given.shape)}, but x {tuple(x.shape)}")
    if not (given.isfinite() & (given >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative")
    return given


def _require_scale(scale: float | Tensor, filters: int) -> None:
    if not isinstance(scale, Tensor):
        require_positive(scale=scale)
    elif scale.numel() not in (1, filters):
        raise ValueError(
            f"scale has shape {tuple(scale.shape)}, but must be one number, or one for each of the "
            f"{filters} filters"
        )
    elif not scale.is_meta:
        for extreme in scale.detach().aminmax():
            require_positive(scale=float(extreme))


def _rounded_up(value: float) -> float:
    """A step size taken from this stays put under small changes, so autograd misses nothing."""
    return 2 ** (math.ceil(8 * math.log2(value)) / 8)
