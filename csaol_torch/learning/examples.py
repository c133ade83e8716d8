"""What a denoiser is trained and validated on: crops, their noise and their loss."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..data.patches import PatchStream, derived_seed
from ..data.sources import images_of
from ..nn.unrolled import UnrolledDenoiser
from ..noise import estimate_noise
from ..padding import pad
from ..poisson import stabilize_channels
from ..tensors import require_positive
from .run import device_of

Range = float | tuple[float, float] | None

_CROP_EDGE, _BATCH_SIZE = {1: 1024, 2: 64, 3: 32}, {1: 6, 2: 6, 3: 1}
_HOLD_OUT_EVERY, _MOST_HELD_OUT, _HELD_OUT_VALUES = 20, 20, 2**18
_PROBE = 0.02


class Examples:
    """Crops of `source`, and a few images or parts of images that are never trained on.

    Clean images get noise with a σ from the range `sigma`. Noisy ones are divided by their σ, so
    that their noise has unit variance. Each batch depends only on the seed, its step and the rank.
    """

    def __init__(
        self,
        net: UnrolledDenoiser,
        source: Any,
        *,
        sigma: Range,
        noisy: str | None,
        crop: int | None,
        batch_size: int | None,
        seed: int,
        validation: Any,
        max_bytes: float,
        skipped: list[str] | None,
    ) -> None:
        self.net, self.noisy, self.dims = net, noisy, net.spatial_dims
        self.sigma = _as_range(sigma, noisy)
        self.edge = _CROP_EDGE[self.dims] if crop is None else crop
        require_positive(crop=self.edge)
        self.held_out: list[Tensor] = []
        images = self._prepared(images_of(source, self.dims, skipped))
        if validation is None:
            images = self._holding_out(images)
        else:
            given = self._prepared(images_of(validation, self.dims))
            self.held_out = [_central_part(image) for image in given]
        self.stream = PatchStream(
            _padded(images, self.edge),
            (self.edge,) * self.dims,
            batch_size=_BATCH_SIZE[self.dims] if batch_size is None else batch_size,
            seed=seed,
            center=False,
            normalize=False,
            span_channels=net.channels > 1,
            max_bytes=max_bytes,
        )
        pixels = self.stream.pool.pixels
        spread = float(pixels[:: len(pixels) // 2**20 + 1].double().std())
        if not spread > 0:
            raise ValueError("the images are flat, which gives nothing to learn from")
        self.sigma = (1.0, 1.0) if noisy else self.sigma or (0.08 * spread, 0.9 * spread)
        self.stream.to(device_of(net))

    def _prepared(self, images: Iterable[tuple[str, Tensor]]) -> Iterator[Tensor]:
        for name, image in images:
            if self.net.channels not in (1, len(image)) and (len(image) > 1 or self.noisy):
                raise ValueError(
                    f"{name} has {len(image)} channels, but the network has {self.net.channels}"
                )
            if self.noisy == "poisson-gaussian":
                image = stabilize_channels(image[None], self.noisy)[0][0]
            elif self.noisy and self.sigma:
                image = image / self.sigma[0]
            elif self.noisy:
                level = estimate_noise(image, spatial_dims=self.dims, per_channel=True)
                if not (level > 1e-6 * image.abs().max()).all():
                    raise ValueError(f"{name} shows no noise; give sigma, or train on it as clean")
                image = image / level.view(-1, *[1] * self.dims)
            yield image.expand(max(len(image), self.net.channels), *image.shape[1:])

    def _holding_out(self, images: Iterable[Tensor]) -> Iterator[Tensor]:
        """Keep back every twentieth image, or one end of it if it is the first."""
        for index, image in enumerate(images):
            axis = 1 + max(range(self.dims), key=lambda axis: image.shape[1 + axis])
            size = image.shape[axis]
            if index == 0 and size >= 2 * self.edge:
                image, end = image.split([size - size // 8, size // 8], axis)
                self.held_out.append(_central_part(end))
            elif index and index % _HOLD_OUT_EVERY == 0 and len(self.held_out) < _MOST_HELD_OUT:
                self.held_out.append(_central_part(image))
                continue
            yield image

    def settings(self) -> dict[str, Any]:
        return self.stream.settings() | {"sigma": self.sigma, "noisy": self.noisy}

    def loss(self, step: int) -> Tensor:
        """The squared error of batch number `step`, in units of σ²."""
        generator = torch.Generator().manual_seed(derived_seed(self.stream.key(), step))
        self.stream.position = step
        crops = self.stream.take(1).reshape(-1, self.net.channels, *self.stream.patch_shape)
        crops = _turned(crops, generator).to(next(self.net.parameters()).dtype)
        if self.noisy:
            return _unbiased_risk(self.net, crops, generator)
        assert self.sigma
        if self.net.channels == 3:
            crops = _recoloured(crops, generator)
        # One σ from each equal part of the range makes the batches alike.
        (low, high), count = self.sigma, len(crops)
        shares = (torch.arange(count, device="cpu") + _uniform(generator, count)) / count
        sigma = (low + (high - low) * shares).to(crops)
        errors = _errors(self.net, crops, sigma, generator)
        # Weak noise leaves a larger share of itself; this weight keeps it from ruling the loss.
        return (errors * sigma).mean() * 2 / (low + high)

    @torch.no_grad()
    def score(self) -> float | None:
        """The mean gain in dB on the held-out images, at the middle of the range of σ."""
        assert self.sigma
        generator, gains = torch.Generator().manual_seed(0), []
        for image in self.held_out:
            batch = image[None].to(next(self.net.parameters()))
            if self.noisy:
                error = _unbiased_risk(self.net, batch, generator)
            else:
                sigma = batch.new_full((1,), sum(self.sigma) / 2)
                error = _errors(self.net, batch, sigma, generator)
            gains.append(-10 * math.log10(max(float(error), 1e-4)))
        return sum(gains) / len(gains) if gains else None


def _as_range(sigma: Range, noisy: str | None) -> tuple[float, float] | None:
    if sigma is None:
        return None
    low, high = (sigma, sigma) if isinstance(sigma, int | float) else sigma
    require_positive(sigma=low)
    if not low <= high < math.inf:
        raise ValueError(f"a range of sigma goes from low to high, not {sigma}")
    if noisy == "poisson-gaussian":
        raise ValueError("Poisson-Gaussian noise has no single sigma; leave it out")
    if noisy and low != high:
        raise ValueError(f"for noisy images sigma is their one noise level, not the range {sigma}")
    return float(low), float(high)


def _padded(images: Iterable[Tensor], edge: int) -> Iterator[Tensor]:
    """Mirror each image that is smaller than a crop."""
    for image in images:
        yield pad(image, [(0, max(0, edge - size)) for size in image.shape[1:]], "symmetric")


def _central_part(image: Tensor) -> Tensor:
    edge = round(_HELD_OUT_VALUES ** (1 / (image.ndim - 1)))
    for axis, size in enumerate(image.shape[1:], 1):
        image = image.narrow(axis, max(0, size - edge) // 2, min(size, edge))
    return image.clone()


def _uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")


def _noise(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, dtype=torch.float32, device="cpu").to(like)


def _turned(crops: Tensor, generator: torch.Generator) -> Tensor:
    """Flip and transpose at random. A signal keeps its direction, and a volume its depth axis."""
    if crops.ndim == 3:
        return crops
    *flips, transpose = (_uniform(generator, crops.ndim - 1) < 0.5).tolist()
    crops = crops.flip([axis for axis, flip in enumerate(flips, 2) if flip])
    return crops.mT.contiguous() if transpose else crops


def _recoloured(crops: Tensor, generator: torch.Generator) -> Tensor:
    """Vary the saturation and the white balance, so that a few pictures stand for many."""
    ones = [1] * (crops.ndim - 2)
    saturation = (0.2 + 0.8 * _uniform(generator, len(crops), 1, *ones)).to(crops)
    balance = (0.85 + 0.3 * _uniform(generator, len(crops), 3, *ones)).to(crops)
    return torch.lerp(crops.mean(1, keepdim=True), crops, saturation) * balance


def _errors(
    net: UnrolledDenoiser, clean: Tensor, sigma: Tensor, generator: torch.Generator
) -> Tensor:
    """Each image's mean squared error over σ², after adding noise and denoising."""
    scaled = clean / sigma.view(-1, *[1] * (clean.ndim - 1))
    return (net(scaled + _noise(clean, generator), 1.0) - scaled).square().flatten(1).mean(1)


def _unbiased_risk(net: UnrolledDenoiser, noisy: Tensor, generator: torch.Generator) -> Tensor:
    """Stein's estimate of the mean squared error for unit noise: (f − y)² + 2·div f − 1.

    One random probe measures the divergence. Flat parts, such as a masked background, have no
    noise, so they are not probed.
    """
    axes = range(2, noisy.ndim)
    noise_here = torch.stack([noisy != noisy.roll(n, axis) for axis in axes for n in (-1, 1)]).any(
        0
    )
    probe = _noise(noisy, generator).sign() * noise_here
    result, shaken = net(torch.cat([noisy, noisy + _PROBE * probe]), 1.0).chunk(2)
    divergence = probe * (shaken - result) / _PROBE
    return ((result - noisy).square() + 2 * divergence - probe.square()).mean()
