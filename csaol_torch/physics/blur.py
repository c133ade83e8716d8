"""A convolution, seen through a frame."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ..core import padding
from ..core.smoothing import blurred
from ..core.solvers import Map
from ..core.tensors import Array, as_float, by_parts, require_finite
from .likelihood import Measurements
from .linear import Physics, is_learned


class Blur(Physics):
    """Takes a scene to its convolution with `kernel`, on a frame of this `shape`.

    The kernel's centre is at size // 2, and its sum is scaled to 1. The scene is all that the frame
    can see: it is larger by `margins`, and `frame` is the index that cuts them off. With
    `per_channel`, the kernel's first axis counts the scene's channels. The kernel may be learnable.

    >>> Blur(torch.ones(3), (2,)).A(torch.tensor([0.0, 3, 6, 3])).round()
    tensor([3., 4.])
    """

    weight: Tensor

    def __init__(self, kernel: Array, shape: Sequence[int], *, per_channel: bool = False) -> None:
        super().__init__()
        self._hold("weight", as_float(kernel))
        kernels = self.weight.detach() if per_channel else self.weight.detach()[None]
        self.taps = [unit_kernel(each, len(shape)) for each in kernels][0].shape
        self._kernel_shape = (len(kernels), *self.taps) if per_channel else self.taps
        self.margins = [(k - 1 - k // 2, k // 2) for k in self.taps]
        wholes = [n + k - 1 for n, k in zip(shape, self.taps, strict=True)]
        self.frame: Any = (
            ...,
            *(slice(a, a + n) for (a, _), n in zip(self.margins, shape, strict=True)),
        )
        self._seen: Any = (..., *(slice(w - n, w) for w, n in zip(wholes, shape, strict=True)))
        self._scene: Any = (..., *map(slice, wholes))
        self._lengths = [next_fast_len(whole, real=True) for whole in wholes]
        self._spectra: dict[torch.device, tuple[Tensor, int, Tensor]] = {}

    @property
    def kernel(self) -> Tensor:
        """`weight`, with the sum 1."""
        kernel = self.weight.reshape(self._kernel_shape)
        return kernel / kernel.sum(tuple(range(-len(self.taps), 0)), keepdim=True)

    def _spectrum(self, like: Tensor) -> Tensor:
        """The kernel's. Unless that is learned, it is made once for each device."""
        weight = self.weight
        if is_learned(weight) or torch.compiler.is_compiling():
            return torch.fft.rfftn(self.kernel, self._lengths).to(like.device)
        version = 0 if weight.is_inference() else weight._version
        kept = self._spectra.get(like.device)
        if kept is None or kept[0] is not weight or kept[1] != version:
            with torch.inference_mode(False):
                spectrum = torch.fft.rfftn(self.kernel, self._lengths).to(like.device)
            kept = self._spectra[like.device] = weight, version, spectrum
        return kept[2]

    def _filtered(self, x: Tensor, gains: Tensor) -> Tensor:
        def convolved(part: Tensor) -> Tensor:
            spectrum = torch.fft.rfftn(part, self._lengths)
            return torch.fft.irfftn(spectrum * gains, self._lengths).to(part.dtype)

        return by_parts(convolved, x)

    def A(self, x: Tensor) -> Tensor:
        return self._filtered(x, self._spectrum(x))[self._seen]

    def A_adjoint(self, y: Tensor) -> Tensor:
        shifted = padding.pad(y, [(k - 1, 0) for k in self.taps], "zeros")
        return self._filtered(shifted, self._spectrum(y).conj())[self._scene]

    def preconditioner(self, rho: Tensor) -> Map:
        gains = 1 / (self._spectrum(rho).abs().square() + rho + 1e-3)
        return lambda residual: self._filtered(residual, gains)[self._scene]

    def with_flux_of(
        self, data: Measurements, scene: Tensor, least: Tensor, everywhere: bool
    ) -> Tensor:
        """Cutting a scene off at `least` adds flux. A smooth factor on what lies above that bound
        restores the data's own sums: `everywhere`, or only around where the bound holds."""
        above, dims = scene - least, len(self.taps)
        width = 2 * max(6, *(math.ceil(taps / 3) for taps in self.taps[-2:])) + 1

        def smooth(values: Tensor) -> Tensor:
            return blurred(values, width, dims)

        shares = torch.ones(())
        if not everywhere:
            if not (held := (above <= 0)[self.frame]).any():
                return scene
            shares = (width * smooth(held.to(scene))).clamp_(max=1)
        seen = self.A(above) if data.weights is None else self.A(above) * data.weights
        have, missing = smooth(seen).clamp_(min=0), smooth(data.residual(self.A(scene)))
        factors = (shares * missing / have).nan_to_num_(0, 0, 0).clamp_(-1, 1)
        scene = scene + above * padding.pad(factors, self.margins, "replicate")
        if not everywhere:
            return scene
        # Where photons are rare the scene is empty, and no factor restores them. The wider window
        # keeps read noise from adding flux.
        rest = blurred(missing - factors * have, 3 * width, dims).clamp_(min=0)
        return scene + padding.pad(rest, self.margins, "replicate")


def unit_kernel(kernel: Tensor, dims: int) -> Tensor:
    """With `dims` axes and the sum 1, or an error that says why it is no blur."""
    given = tuple(kernel.shape)
    while kernel.ndim > dims and len(kernel) == 1:
        kernel = kernel[0]
    if kernel.ndim != dims or kernel.is_complex() or not kernel.numel():
        raise ValueError(f"the kernel has shape {given}, but must be real and have {dims} axes")
    require_finite(kernel, "the kernel")
    if kernel.sum().abs() <= 1e-5 * kernel.abs().sum():
        raise ValueError("the kernel sums to zero, so it is no blur")
    return kernel / kernel.sum()
