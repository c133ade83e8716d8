"""A few iterations of a data step and a denoiser, as one network for any linear physics."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..core import cosines, multilinear
from ..core.provenance import Recorded
from ..core.solvers import Callback, Pace, asks_to_stop
from ..core.tensors import (
    Array,
    Level,
    as_batch,
    as_float,
    in_phase,
    noise_levels,
    require_positive,
)
from ..kernels.constants import constant
from ..nn.operator import AnalysisOperator
from ..nn.prior import AnalysisPrior
from ..nn.prior_steps import PriorSteps
from ..nn.ridge import RidgePrior
from ..nn.swamped import locally
from ..physics.linear import stated_sigma
from ..physics.normal import Normal
from ..physics.terms import LeastSquares
from . import file_format
from .defaults import default_model, is_speed
from .protocol import contrast, traits_of
from .proximal import RidgeDenoiser
from .registry import ARCHITECTURES, architecture_of, arguments_of, register_architecture


class _Schedule(NamedTuple):
    """Before training: each number from the first iteration to the last."""

    shares: Sequence[float]  # aₖ, as in the class's docstring
    noise_factors: Sequence[float]  # bₖ
    weights: Sequence[float]  # cₖ
    least_weights: Sequence[float]  # dₖ
    relaxations: Sequence[float]
    memories: Sequence[float]  # the damping of the dual variable u: 1 is ADMM, and 0 is HQS
    momenta: Sequence[float]  # for as many iterations as it has entries, or fewer


# Chosen around the grey networks, for downsampling, MRI, inpainting and plain noise together.
_USUAL = _Schedule(
    shares=(1.2, 0.7, 0.4, 0.25, 0.12),
    noise_factors=(1.5, 1.0),
    weights=(0.7, 1.0),
    least_weights=(0.01, 0.01),
    relaxations=(1.4, 1.1, 1.0, 1.0),
    memories=(0.8, 0.55, 0.55, 0.7),
    momenta=(0.55, 0.55, 0.4, 0.5, 0.4, 0.0),
)
# For a physics that loses most of the image. Rounded from a network trained on eightfold MRI.
_DEEP = _Schedule(
    shares=(1.2, 0.75, 0.47, 0.32, 0.23, 0.17, 0.12),
    noise_factors=(1.5, 1.0, 1.0, 1.0),
    weights=(0.7, 1.2, 1.2, 1.2),
    least_weights=(0.006, 0.007),
    relaxations=(1.6, 1.4, 1.35, 1.25),
    memories=(0.85, 0.6, 0.63, 0.72),
    momenta=(0.6, 0.5, 0.5, 0.45, 0.45, 0.5, 0.7, 0.8, 0.8, 0.85, 0.8, 0.45),
)
_USUAL_DATA_STEPS, _DEEP_DATA_STEPS = 4, 6
_REDNESS = 0.1, 0.0, 0.0  # the power of `_RED` that the error's spectrum has along each axis
_RED = 4.0, 3.7, 3.2, 2.4, 1.2, 0.4, 0.15  # a power spectrum, by frequency bin
_START_STEPS = 15  # of the smooth fit that the iterations start from
_UNLIKE = 1.5  # a factor between two physics' signatures
_MOST_KEPT_VALUES = 2**20  # over all iterations; beyond, each one runs again backward


@register_architecture
class UnrolledReconstructor(Recorded):
    """Unrolled plug-and-play ADMM with learned steps, for any linear inverse problem.

    `net(y, physics, sigma)` recovers x from y = `physics.A(x)` + white Gaussian noise of standard
    deviation `sigma`, in the units of y. `denoiser` is a network, an `AnalysisPrior`, an operator,
    or a name or file of one; by default the shipped network for grey pictures. One for pictures
    takes a volume slice by slice. Each of the `iterations` fits the data by at most `data_steps`
    conjugate gradients. If neither is given they are 6 and 4, which `train_reconstructor` raises to
    12 and 6 for a physics on which that gains over a decibel.

    Iteration k fits the data near z − u, with the weight ρₖ, and denoises the fit plus u at the
    level sₖ, which gives the next z; the dual variable u is what was removed, damped. The fit is
    over-relaxed, z has momentum, and a last fit follows. Here sₖ² = (aₖ·contrast)² + (bₖ·σ)² and ρₖ
    = cₖ·(σ/sₖ)² + dₖ, for an A of norm 1, so neither the data's units nor the physics' scale
    matter. Each iteration's numbers are learned, with the denoiser. So is the power spectrum of its
    error, if the denoiser takes one.

    >>> from csaol_torch import Downsampling
    >>> net = UnrolledReconstructor("fast", iterations=2)
    >>> net(torch.rand(1, 1, 8, 8), Downsampling(2), 0.05).shape
    torch.Size([1, 1, 16, 16])
    """

    def __init__(
        self, denoiser: Any = None, iterations: int | None = None, *, data_steps: int | None = None
    ) -> None:
        super().__init__()
        self.denoiser = _module(denoiser)
        self.spatial_dims = traits_of(self.denoiser).spatial_dims or 2
        self.channels = traits_of(self.denoiser).channels
        self.may_deepen = iterations is None and data_steps is None
        self._start_with(
            _USUAL,
            len(_USUAL.momenta) if iterations is None else iterations,
            _USUAL_DATA_STEPS if data_steps is None else data_steps,
        )
        # The least and the largest `Normal.signature` in training; zeros stand for any.
        self.trained_for = nn.Buffer(self.memories.new_zeros(2, 4))

    def deepen(self) -> None:
        """Start anew around the same denoiser, with the longer schedule for a hard physics."""
        self._start_with(_DEEP, len(_DEEP.momenta), _DEEP_DATA_STEPS)
        self.may_deepen = False

    def _start_with(self, schedule: _Schedule, iterations: int, data_steps: int) -> None:
        require_positive(iterations=iterations, data_steps=data_steps)
        self.iterations, self.data_steps = iterations, data_steps
        like = next(self.parameters(), torch.ones(()))

        def learned(knots: Any, count: int) -> nn.Parameter:
            values = np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(knots)), knots)
            return nn.Parameter(like.new_tensor(values))

        fits = iterations + 1
        self.log_shares = learned(np.log(schedule.shares), fits)
        self.log_noise_factors = learned(np.log(schedule.noise_factors), fits)
        self.log_weights = learned(np.log(schedule.weights), fits)
        self.log_least_weights = learned(np.log(schedule.least_weights), fits)
        self.relaxations = learned(schedule.relaxations, iterations)
        self.memories = learned(schedule.memories, iterations)
        # More iterations need less momentum, and would oscillate with all of it.
        share = min(1, len(schedule.momenta) / iterations)
        self.momenta = learned(np.multiply(schedule.momenta, share), iterations)
        self.log_spectra: nn.Parameter | None = None
        if traits_of(self.denoiser).takes_spectrum:
            red = multilinear.kronecker([like.new_tensor(_RED)] * self.spatial_dims)
            spectra = torch.outer(learned(_REDNESS, iterations).detach(), red.log())
            self.log_spectra = nn.Parameter(spectra)

    def forward(
        self,
        y: Any,
        physics: Any,
        sigma: Level | None = None,
        *,
        spatial_dims: int | None = None,
        strength: float = 1.0,
        init: Array | None = None,
        callback: Callback | None = None,
    ) -> Tensor:
        """The result has the shape that `physics.A_adjoint` returns.

        `physics` is any object with the methods `A` and `A_adjoint`; if it has a deepinv noise
        model, `sigma` may be left out. The keywords are as for `reconstruct`.
        """
        if isinstance(physics, Tensor | int | float):
            raise ValueError(
                "a reconstructor needs a physics; use it to deblur, upscale or inpaint"
            )
        sigma = stated_sigma(physics) if sigma is None else sigma
        normal = Normal(
            physics, as_float(y) if isinstance(y, Array) else y, spatial_dims or self.spatial_dims
        )
        if not torch.compiler.is_compiling():
            self._warn_if_unlike(normal)
        return self.iterated(normal, sigma, strength, init, callback)

    def iterated(
        self,
        normal: Normal,
        sigma: Level,
        strength: float = 1.0,
        init: Array | None = None,
        callback: Callback | None = None,
    ) -> Tensor:
        """`forward`, for a prepared physics, which is not compared with the training's."""
        require_positive(strength=strength)
        right, image = normal.right, normal.image
        if self.channels not in (None, 1, right.shape[1]):
            raise ValueError(
                f"the model is for {self.channels} channels, but the image has {right.shape[1]}"
            )
        noise = noise_levels(sigma, right) / normal.gain.sqrt() * strength
        z = ahead = start_for(normal, init)
        spread, solved = self._contrast(z, noise) * strength, normal.solver(self.data_steps)
        kept = torch.zeros_like(z)

        def fitted(k: int, near: Tensor) -> tuple[Tensor, Tensor]:
            of_contrast = self.log_shares[k].exp() * spread
            level = torch.hypot(of_contrast, self.log_noise_factors[k].exp() * noise)
            rho = self.log_weights[k].exp() * (noise / level).square()
            return solved(near, rho + self.log_least_weights[k].exp()), level

        def iteration(k: int, z: Tensor, ahead: Tensor, kept: Tensor) -> tuple[Tensor, ...]:
            fit, level = fitted(k, ahead - kept)
            x = ahead + self.relaxations[k] * (fit + kept - ahead)
            new = self._denoised(x, level, k)
            return new, new + self.momenta[k] * (new - z), self.memories[k] * (x - new)

        large = torch.is_grad_enabled() and z.numel() * self.iterations > _MOST_KEPT_VALUES
        for k in range(self.iterations):
            state = k, z, ahead, kept
            z, ahead, kept = (
                checkpoint(iteration, *state, use_reentrant=False) if large else iteration(*state)
            )
            if callback and asks_to_stop(callback(k + 1, z)):
                break
        else:
            z, _ = fitted(self.iterations, ahead - kept)
        return z.reshape(image.shape).to(image.dtype)

    def _contrast(self, start: Tensor, noise: Tensor) -> Tensor:
        """The standard deviation of what the denoiser sees at once, and never zero."""
        spread = torch.maximum(contrast(start, self.denoiser), noise)
        return torch.where(spread > 0, spread, 1e-6 * start.abs().amax() + 1e-30)

    def _denoised(self, x: Tensor, level: Tensor, iteration: int) -> Tensor:
        if x.ndim == 5 and self.spatial_dims == 2:
            slices = x.transpose(1, 2)
            levels = level.transpose(1, 2).expand(*slices.shape[:3], 1, 1)
            found = self._denoised(slices.flatten(0, 1), levels.flatten(0, 1), iteration)
            return found.unflatten(0, slices.shape[:2]).transpose(1, 2)

        options: dict[str, Any] = {}
        if self.log_spectra is not None:
            shares = constant(cosines.shares, self.spatial_dims, like=level)
            power = self.log_spectra[iteration].exp().to(level).view(shares.shape)
            options["spectrum"] = (power / (power * shares).sum()).expand(x.shape[1], *shares.shape)

        with locally():
            return in_phase(lambda part: self.denoiser(part, level, **options), x)

    def _warn_if_unlike(self, normal: Normal) -> None:
        least, most = self.trained_for.to(normal.gain)
        found = padded_signature(normal)
        if most.any() and ((found < least / _UNLIKE) | (found > most * _UNLIKE)).any():
            warnings.warn(
                f"the model was trained for another kind of physics than this "
                f"{type(normal.physics).__name__}, and may do worse than an untrained one",
                stacklevel=2,
            )

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`."""
        steps = {"params": list(self.parameters(recurse=False)), "share": 2.0, "row": 1}
        own = getattr(self.denoiser, "blocks", None)
        if own is None or isinstance(own, nn.Module):
            return [steps, {"params": list(self.denoiser.parameters()), "row": 1, "share": 0.3}]
        return [steps, *own()]

    def arguments(self) -> dict[str, Any]:
        """What `from_arguments` needs to build a network of this shape."""
        name, own = architecture_of(self.denoiser).name, arguments_of(self.denoiser)
        return {
            "denoiser": {"architecture": name, "arguments": own},
            "iterations": self.iterations,
            "data_steps": self.data_steps,
        }

    @classmethod
    def from_arguments(cls, denoiser: dict[str, Any], **options: Any) -> Self:
        if (name := denoiser["architecture"]) not in ARCHITECTURES:
            raise ValueError(f"its denoiser is a {name}; call register_architecture on that first")
        return cls(ARCHITECTURES[name].build(denoiser["arguments"]), **options)

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, data_steps={self.data_steps}"


def padded_signature(normal: Normal) -> Tensor:
    """`Normal.signature`, with zeros for the axes that it lacks of three."""
    found = normal.signature()
    return nn.functional.pad(found, (0, 4 - len(found)))


def _module(denoiser: Any) -> nn.Module:
    denoiser = default_model(denoiser) if is_speed(denoiser) else denoiser
    if isinstance(denoiser, str | os.PathLike):
        denoiser, _ = file_format.read(denoiser)
    if isinstance(denoiser, AnalysisOperator):
        denoiser = AnalysisPrior(denoiser, potential="huber")
    if isinstance(denoiser, RidgePrior):
        return RidgeDenoiser(denoiser)
    if isinstance(denoiser, AnalysisPrior):
        return PriorSteps(denoiser)
    if not isinstance(denoiser, nn.Module) or isinstance(denoiser, UnrolledReconstructor):
        raise TypeError(
            "denoiser must be a network of (x, sigma), an AnalysisPrior, an operator, or a name or "
            f"file of one, not {type(denoiser).__name__}"
        )
    return denoiser


def start_for(normal: Normal, init: Array | None = None) -> Tensor:
    """A smooth fit to the data, or `init` as a batch."""
    if init is None:
        # `torch.compile` cannot call the field's default factory.
        return LeastSquares(normal, normal.right, pace=Pace()).smooth_fit(_START_STEPS)
    if (init := as_float(init)).shape != normal.image.shape:
        wanted = tuple(normal.image.shape)
        raise ValueError(f"init has shape {tuple(init.shape)}, but the image {wanted}")
    return as_batch(init, normal.right.ndim - 2, "init").to(normal.right)
