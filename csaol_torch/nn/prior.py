"""An operator as a regulariser: its value, gradient and proximal map."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..core.solvers import (
    Callback,
    accelerated_descent,
    asks_to_stop,
    inner,
    largest_eigenvalue,
    warn_unconverged,
)
from ..core.tensors import (
    Level,
    by_parts,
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


class AnalysisPrior(nn.Module):
    """The analysis-sparsity regulariser R(x) = Σ ψ(z), with its gradient and proximal map.

    The sum is over the responses z of every filter of `op` at every pixel. With s = `scale` in the
    image's units, the `potential` ψ is |z| for "l1"; z²/2s up to s and |z| − s/2 beyond for
    "huber"; and log(1 + z²/s²), which is not convex, for "log". `scale` is a number, or a tensor or
    parameter with one value or one for each filter. `zero_mean` subtracts each filter's mean, so
    that the prior leaves brightness alone, and `padding_mode` is as for `AnalysisConv`. The prior
    shares `op`, and all three methods are differentiable in x, in its filters and in the scale. It
    can stand in for a deepinv prior.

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
        x = require_images(x, self.op.patch_shape)
        x = torch.cat([x.real, x.imag], 1) if x.is_complex() else x
        z = self._responses(x)
        scale = self._for_each_filter(self.scale, z)[:, None]
        return potentials.values(self.potential, z, scale).flatten(1).sum(1)

    def _conv(self) -> AnalysisConv:
        return AnalysisConv(self.op, padding_mode=self.padding_mode, zero_mean=self.zero_mean)

    def _responses(self, x: Tensor) -> Tensor:
        """(B, C, filters, pixels)."""
        z = self._conv()(x.to(working_dtype(x.dtype)))
        z = z.to(working_dtype(z.dtype))  # autocast may have lowered it
        return z.flatten(2).unflatten(1, (x.shape[1], self.op.filter_count))

    def fn(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """deepinv's name for `forward`."""
        return self(x)

    def grad(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """∇R = Ωᵀψ′(Ωx), in one pass that never stores Ωx; a subgradient for "l1"."""
        x = require_images(x, self.op.patch_shape)
        return by_parts(lambda part: self._gradient(part, self.potential, self.scale), x)

    def _for_each_filter(self, scale: float | Tensor, like: Tensor) -> Tensor:
        """A step of an optimizer may take a scale below zero; only its size counts."""
        count, dtype = self.op.filter_count, working_dtype(like.dtype)
        if isinstance(scale, Tensor):
            return scale.to(like.device, dtype).abs().flatten().expand(count)
        return like.new_full((count,), scale, dtype=dtype)

    def _least_scale(self) -> float:
        scale = self.scale
        return float(scale.detach().abs().min()) if isinstance(scale, Tensor) else scale

    def _gradient(self, x: Tensor, potential: Potential, scale: float | Tensor) -> Tensor:
        if callable(potential):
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
        tolerance: float = 1e-3,
        max_iterations: int = 5000,
        init: Tensor | None = None,
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """The minimiser of gamma·R(u) + ‖u − x‖²/2; for "log", a stationary point.

        `gamma` is a number, or one for each image or channel. The error is about `tolerance` times
        ‖u − x‖. "l1" is solved through Huber potentials of shrinking scale, so that it too runs on
        the fused kernel and needs no dual variable of the size of Ωx. `callback(iteration, u)` runs
        after each round of iterations, and ends them by returning True.
        """
        x = require_images(x, self.op.patch_shape)
        require_finite(x, "x")
        require_positive(tolerance=tolerance, max_iterations=max_iterations)
        weight = noise_levels(gamma, x, "gamma")
        start = (
            x
            if init is None
            else require_images(init, self.op.patch_shape, "init").to(x).expand_as(x)
        )
        if not len(x) or not (weight.requires_grad or weight.any()):
            return x.clone()
        target, start = (t.to(working_dtype(t.dtype)) for t in (x, start))
        solve = self._sharp_prox if self.potential == "l1" else self._smooth_prox
        return solve(target, weight, start, tolerance, max_iterations, callback).to(x.dtype)

    def prox_conjugate(
        self, x: Tensor, *args: Any, gamma: Any = 1.0, lamb: Any = 1.0, **kwargs: Any
    ) -> Tensor:
        """The proximal map of gamma·(lamb·R)*, by Moreau's identity."""
        return x - gamma * self.prox(x / gamma, gamma=lamb / gamma, **kwargs)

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
            return self.prox(x, gamma=gamma)
        u, potential, scale, least = x, self.potential, self.scale, self._least_scale()
        if potential == "l1":
            potential = "huber"
            scale = least = 1e-2 * float(x.detach().std()) or 1
        stiffness = gamma * self._squared_norm(x) * self._curvature(potential, least, x)
        for _ in range(max_iter_inter):
            # Newton's step for each pixel, with R's curvature at its bound.
            here, nudge = bregman_potential.grad(u), 1e-3 * (u.detach().abs() + 1e-3 * least)
            curvature = ((bregman_potential.grad(u + nudge) - here) / nudge).detach().abs()
            slope = gamma * self._gradient(u, potential, scale) + here - target
            u = u - slope / (curvature + stiffness)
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
                return (
                    by_parts(lambda part: self._gradient(part, "huber", scale), v).add_(v).sub_(y)
                )

            wanted = math.ceil((2 if level else 3) * math.sqrt(1 + norm / scale))
            count = min(wanted, most - done)
            u, done = accelerated_descent(gradient, u, 1 + norm / scale, 1.0, count), done + count
            if callback and asks_to_stop(callback(done, x + gamma * (u - y))):
                break
            if count < wanted:
                warn_unconverged("the proximal map", done)
                break
        return x + gamma * (u - y)

    def _smooth_prox(
        self, x: Tensor, gamma: Tensor, u: Tensor, tolerance: float, most: int, callback: Any
    ) -> Tensor:
        def gradient(v: Tensor) -> Tensor:
            return torch.addcmul(v - x, gamma, self.grad(v))

        curvature = self._curvature(self.potential, self._least_scale(), x)
        smoothness = _rounded_up(
            1 + float(gamma.detach().max()) * curvature * self._squared_norm(x)
        )
        rounding = (2 * torch.finfo(x.dtype).eps * smoothness) ** 2 * inner(x, x).detach()
        done = 0
        while done < most:
            count = min(math.ceil(4 * math.sqrt(smoothness)), most - done)
            u, done = accelerated_descent(gradient, u, smoothness, 1.0, count), done + count
            with torch.no_grad():
                left = gradient(u)
                settled = inner(left, left) <= tolerance**2 * inner(u - x, u - x) + rounding
            if (callback and asks_to_stop(callback(done, u))) or settled.all():
                return u
        warn_unconverged("the proximal map", done)
        return u

    def _curvature(self, potential: Potential, scale: float, like: Tensor) -> float:
        return potentials.curvature(potential, scale, self.op.filter_count, like.real)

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
