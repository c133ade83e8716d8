"""Whether what was removed looks like the noise that was meant to go."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...noise import clipping
from ...noise.model import NoiseModel

_BLOCK, _MOST_VALUES, _FEWEST_PLANES = 8, 2**16, 16


class Residual(NamedTuple):
    """The size of input − result: over all, in the flattest and in the busiest quarter of the
    blocks, each over the noise's σ; and `contrast`, the result's standard deviation over σ.

    Noise is as strong in busy parts as in flat ones, and less of it can be removed there. So a
    residual that is much stronger in the busy parts holds detail.
    """

    removed: float
    flat: float
    busy: float
    contrast: float

    @property
    def holds_structure(self) -> bool:
        return self.busy > max(1.1, 1.2 * self.flat, 0.09 * self.contrast)


def residual_of(
    noisy: Tensor, denoised: Tensor, noise: NoiseModel, valid: Tensor | None
) -> Residual:
    """For one (C, *spatial) image, on bands of rows that are spread over it."""
    width, count = min(_BLOCK, noisy.shape[-1]), noisy.shape[-1] // min(_BLOCK, noisy.shape[-1])
    height = min(_BLOCK, noisy.shape[-2]) if noisy.ndim > 2 else 1
    planes = math.prod(noisy.shape[1:-2])
    slices = max(1, min(planes // _FEWEST_PLANES, noisy.numel() // _MOST_VALUES))
    step = height * (noisy.numel() // slices // _MOST_VALUES + 1)

    def blocks(image: Tensor) -> Tensor:
        """(C, blocks, pixels)."""
        image = image.expand_as(noisy)[..., : count * width]
        image = image[:, ::slices] if noisy.ndim > 2 else image[:, None]
        bands = image.unfold(-2, height, step).unflatten(-2, (count, width))
        return bands.reshape(len(noisy), -1, width * height)

    each, parts = noise.for_channels(range(len(noisy))), []
    laws, pairs = each.laws, zip(blocks(noisy), blocks(denoised), strict=True)
    for law, limits, (y, x) in zip(laws, each.limits, pairs, strict=True):
        parts.append([law.stabilize(y), law.stabilize(clipping.expected(x, law, limits))])
    before, after = map(torch.cat, zip(*parts, strict=True))
    levels = noisy.new_tensor([noise.aim * (not law.noiseless) for law in laws])
    levels = levels.view(-1, *[1] * (noisy.ndim - 1))
    sigma = blocks(levels if noise.sigma_map is None else levels * noise.sigma_map.to(levels))
    sigma = sigma.flatten(0, 1)
    usable = sigma.amin(1) > 0
    usable = usable if valid is None else usable & blocks(valid).all(2).flatten()
    sigma, before, after = (part[usable] for part in (sigma, before, after))
    if len(sigma) < 4:
        return Residual(0.0, 0.0, 0.0, 0.0)
    energy = ((before - after) / sigma).square().mean(1)
    after = (after - after.mean()) / sigma.mean()
    detail = (after - after.mean(1, keepdim=True)).square_().sum(1)
    flat, *_, busy = energy[detail.argsort()].tensor_split(4)
    return Residual(*(float(part.mean().sqrt()) for part in (energy, flat, busy, after.square())))
