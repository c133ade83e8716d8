"""What the networks that follow the noise's spectrum share."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, distributed, nn

from ..core import cosines
from ..core.tensors import require_positive
from ..kernels.choice import backend_for
from ..kernels.constants import constant
from .network import Network
from .reuse import reused
from .stages import Spacing, Stages

_HIDDEN = 16


class TunedNetwork(Network):
    """Each stage's weights are a row of `base`, which serves for white noise.

    For a spectrum they move along `modes` learned directions, by amounts that a small layer, the
    `reader`, computes from the spectrum's shape.
    """

    takes_spectrum = True

    def __init__(
        self,
        base: Tensor,
        taps: tuple[int, ...],
        channels: int,
        modes: int,
        spacings: list[Spacing],
    ) -> None:
        require_positive(modes=modes)
        super().__init__()
        self.taps, self.channels, self.spacings = taps, channels, spacings
        self.base = nn.Parameter(base)
        self.modes = nn.Parameter(base.new_zeros(len(base), modes, base.shape[1]))
        # A DCT basis, so that building a network draws no random numbers.
        self.reader = nn.ParameterList(
            cosines.basis(max(shape))[: shape[0], : shape[1]].to(base).contiguous()
            for shape in ((_HIDDEN, cosines.CELLS * channels + 1), (modes - 1, _HIDDEN))
        )

    @functools.cached_property
    def reach(self) -> int:
        """The receptive field's radius, in pixels."""
        span = max(self.taps) - 1
        return sum(span * d * p + 2 * (p - 1) for d, p, *_ in self.spacings)

    @functools.cached_property
    def alignment(self) -> int:
        """A shift of the input by a multiple of this shifts the output alike."""
        return math.lcm(*(spacing.period for spacing in self.spacings))

    def forward(
        self,
        noisy: Any = None,
        sigma: Any = None,
        spectrum: Tensor | None = None,
        *args: Any,
        x: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        """Denoise (B, C, *spatial); `sigma` is a number, or one for each image or channel.

        `spectrum` is the noise power spectrum over σ², as (C, *bins) or (B, C, *bins), with seven
        frequency bins along each axis; see `NoiseModel.spectrum`. For a network with several
        channels it is that of their DCT: for RGB, of brightness and two opponent colours. Other
        arguments are as for `UnrolledDenoiser`.
        """
        return self._denoised(noisy, x, sigma, spectrum)

    def _denoised_part(self, noisy: Tensor, sigma: Tensor, spectrum: Tensor | None) -> Tensor:
        if spectrum is not None:
            spectrum = self._for_each_item(spectrum, noisy.shape[:2])
        return super()._denoised_part(noisy, sigma, spectrum)

    def packed_stages(self, spectrum: Tensor | None, dtype: torch.dtype) -> Stages:
        tuned_by = [] if spectrum is None else [self.modes, *self.reader, spectrum]
        settings = dtype, backend_for(self.base)
        return reused(self, [self.base, *tuned_by], settings, lambda: self._stages(spectrum, dtype))

    def _stages(self, spectrum: Tensor | None, dtype: torch.dtype) -> Stages:
        raise NotImplementedError

    def _for_each_item(self, spectrum: Tensor, leading: torch.Size) -> Tensor:
        """(items or 1, channels, *bins), where an item is what the stages take at once."""
        bins = (cosines.CELLS,) * self.spatial_dims
        if spectrum.shape not in (
            (leading[1], *bins), (1, leading[1], *bins), (*leading, *bins),
        ):  # fmt: skip
            raise ValueError(
                f"the spectrum has shape {tuple(spectrum.shape)}, but must be "
                f"{(leading[1], *bins)}, with or without the batch axis"
            )
        if spectrum.numel() > self.channels * math.prod(bins):
            spectrum = spectrum.expand(*leading, *bins)
        return spectrum.reshape(-1, self.channels, *bins)

    def _adapted(self, spectrum: Tensor) -> Tensor:
        """The rows of weights for each spectrum. They are `base` for white noise."""
        bands = spectrum.flatten(2) @ constant(cosines.rings, self.spatial_dims, like=spectrum).T
        shape = ((bands.flatten(1) + 0.02) / 1.02).log() / 2
        from_white = torch.linalg.vector_norm(shape, dim=1, keepdim=True) / shape.shape[1] ** 0.5
        colour = (2 * from_white).tanh()
        first, second = (weight.to(spectrum) for weight in self.reader)
        amounts = ((torch.cat([shape, colour], 1) @ first.T).tanh() @ second.T).tanh()
        amounts = torch.cat([colour, amounts], 1)
        return self.base.to(spectrum) + (amounts @ self.modes.to(spectrum)).transpose(0, 1)

    def _rows(self, spectrum: Tensor | None, dtype: torch.dtype) -> Tensor:
        """(items or 1, stages, weights), for white noise or spectra (items, channels, *bins)."""
        if spectrum is not None:
            return self._adapted(spectrum)
        rows = self.base.to(dtype)[None]
        if torch.is_grad_enabled() and distributed.is_available() and distributed.is_initialized():
            # `DistributedDataParallel` waits for a gradient of every parameter, so these get zeros.
            rows = rows + sum(idle.flatten()[:0].sum() for idle in (self.modes, *self.reader))
        return rows

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.arguments().items())

    def arguments(self) -> dict[str, Any]:
        """What the constructors need to build a network of this shape."""
        raise NotImplementedError
