"""What the unrolled networks share: their units, their call, and the running of their stages."""

from typing import Any, Self

import torch
from torch import Tensor

from ..core.provenance import Recorded
from ..core.tensors import Level, in_phase, per_channel, working_dtype
from ..kernels import ops
from ..kernels.choice import FUSED
from ..kernels.memory import room_for
from ..kernels.spec import AnyStage
from .operator import AnalysisOperator, require_images
from .stages import Stages
from .swamped import removed_if_swamped

DILATIONS = (1, 2, 1, 3)
_LARGEST = 1e12


class Network(Recorded):
    """Stages that work on y/σ with zero-mean filters. Constructors take an operator, then keywords.

    A subclass has `taps`, `channels` and the `spec` of its stages, and gives `packed_stages`.
    """

    taps: tuple[int, ...]
    channels: int
    spec: AnyStage

    @classmethod
    def from_arguments(cls, op: dict[str, Any], **options: Any) -> Self:
        """The inverse of `arguments`."""
        return cls(AnalysisOperator(**op), **options)

    @property
    def spatial_dims(self) -> int:
        return len(self.taps)

    def packed_stages(self, spectrum: Tensor | None, dtype: torch.dtype) -> Stages:
        """For white noise, or for spectra (items, channels, *bins)."""
        raise NotImplementedError

    def planes_of(self, y: Tensor) -> Tensor:
        """What the stages work on. A signal is a picture of one row."""
        return y[:, :, None] if self.spatial_dims == 1 else y

    def channels_of(self, planes: Tensor) -> Tensor:
        """The way back from `planes_of`."""
        return planes[:, :, 0] if self.spatial_dims == 1 else planes

    def stores_responses(self, like: Tensor) -> bool:
        """Whether no fused kernel serves tensors like this one."""
        return ops.backend_of("step", self.spec_for(like), like) not in FUSED

    def spec_for(self, like: Tensor) -> AnyStage:
        """`spec` in the form that suits the backend of tensors like this one."""
        return self.spec

    def _denoised(self, noisy: Any, x: Any, sigma: Any, spectrum: Tensor | None = None) -> Tensor:
        """As with deepinv's denoisers, the image may be called `x`."""
        if (noisy is None) == (x is None) or sigma is None:
            raise TypeError("a network takes one image and its sigma")
        noisy = require_images(x if noisy is None else noisy, self.taps)
        if self.channels not in (1, noisy.shape[1]):
            raise ValueError(
                f"the network is for {self.channels} channels, but the image has {noisy.shape[1]}"
            )
        level = per_channel(sigma, noisy)
        return in_phase(lambda part: self._denoised_part(part, level, spectrum), noisy)

    def _denoised_part(self, noisy: Tensor, sigma: Tensor, spectrum: Tensor | None) -> Tensor:
        y = _in_noise_units(noisy, sigma)
        one_by_one = self.channels != noisy.shape[1]
        if one_by_one:
            y = y.reshape(-1, self.channels, *y.shape[2:])
        stages = self.packed_stages(spectrum if spectrum is None else spectrum.to(y), y.dtype)
        removed = stages.removed(y := self.planes_of(y))
        removed = self.channels_of(removed_if_swamped(y, removed) if spectrum is None else removed)
        if one_by_one:
            removed = removed.reshape(noisy.shape)
        return torch.addcmul(noisy, sigma, removed, value=-1).to(noisy.dtype)

    @staticmethod
    def _handle_sigma(
        sigma: Level,
        batch_size: int = 1,
        ndim: int = 1,
        reference_tensor: Tensor | None = None,
        **placement: Any,
    ) -> Tensor:
        """deepinv's wrappers ask a denoiser to shape their levels for a batch."""
        if (like := reference_tensor) is not None:
            batch_size, ndim = len(like), like.ndim
            placement = {"device": like.device, "dtype": like.real.dtype}
        levels = torch.as_tensor(sigma, **placement).flatten()
        return levels.expand(max(batch_size, len(levels))).view(-1, *[1] * (ndim - 1))


def mix_channels(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply the channels of (B, C, *spatial) by one matrix, or by one for each image."""
    flat = x.flatten(2)
    mixed = torch.bmm(matrix.expand(x.shape[0], -1, -1), flat, out=room_for(flat, matrix))
    return mixed.reshape(x.shape).to(x.dtype)


def _in_noise_units(noisy: Tensor, sigma: Tensor) -> Tensor:
    """(y − its mean)/σ. The mean goes only to keep float32 precise under large offsets.

    A channel without noise takes the image's largest σ, and an image without any takes 1.
    """
    y = noisy.to(working_dtype(noisy.dtype)).contiguous()  # or each stage would copy it
    y = y - y.detach().mean(tuple(range(2, y.ndim)), keepdim=True)
    if sigma.shape[1] > 1:
        sigma = torch.where(sigma != 0, sigma, sigma.amax(1, keepdim=True))
    y = y / (sigma + (sigma == 0))
    # Every gate is shut long before this, and the squares of larger values would overflow.
    return y.clamp_(-_LARGEST, _LARGEST)
