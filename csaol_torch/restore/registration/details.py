"""The prefilter for registration: it keeps the frequencies at which signal outweighs noise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...core import cosines, filling
from ...core.smoothing import blurred

_TAPER = 6  # pixels at each edge, whose jump would otherwise be the sharpest thing in the frame
_SPIKE = 5  # in mean steps between neighbours
_SCATTER = 0.22  # of one frame's spectrum, once that is smoothed


class Details(NamedTuple):
    """Frames weighted so that their cross-correlation peaks at the most likely shift."""

    frames: Tensor  # (T, C, *space)
    noise: float  # the variance of the noise in them, summed over the channels
    grain: float  # about the number of neighbouring pixels that share their noise


def details_of(frames: Tensor, spectrum: Tensor | None) -> Details:
    """From (T, C, *space), NaN where missing, under unit noise of this power `spectrum`."""
    sizes, space = frames.shape[2:], tuple(range(2, frames.ndim))
    waves = torch.fft.rfftn(_prepared(frames), dim=space, norm="ortho")
    power = _smoothed(torch.view_as_real(waves).square().sum(0).sum(-1) / len(frames))
    scatter = _SCATTER / math.sqrt(len(frames))
    # Frequencies at which the noise is strong by chance must not pass for detail.
    noise = _noise_power(power, spectrum, sizes) * (1 + 3.5 * scatter)
    signal = (power - noise).clamp_(min=0)

    squared = _squared_frequencies(sizes).to(power)
    # Changes of flux, and uneven illumination, lie at the lowest frequencies.
    band = torch.exp(-squared / 0.3**2) * squared / (squared + 0.02**2)
    weights = band * signal / (power * (power + noise)).clamp_(min=1e-30)
    filtered = torch.fft.irfftn(waves.mul_(weights.sqrt()), sizes, dim=space, norm="ortho")

    share = torch.full_like(weights, 2 / math.prod(sizes))  # an rfft holds half the frequencies
    share[..., 0] /= 2
    variance = float((share * weights * noise).sum())
    matter = share * weights * signal
    grain = float((matter * weights * noise).sum() / matter.sum().clamp(min=1e-30))
    return Details(filtered, variance, max(1.0, grain * frames.shape[1] / max(variance, 1e-30)))


def rims(sizes: Sequence[int]) -> list[float]:
    """How far from each edge the detail is faded out."""
    return [min(_TAPER, size / 8) for size in sizes]


def _prepared(frames: Tensor) -> Tensor:
    """Without what stays with the sensor: holes, hot pixels, stripes and the frame's edges."""
    if not frames.sum().isfinite():
        known = frames.isfinite()
        frames = filling.filled(torch.where(known, frames, 0), known)
    frames = _without_spikes(frames)
    frames = frames - filling.averaged(frames, 8)
    for axis in (-1, -2):
        frames -= frames.mean(axis, keepdim=True)
    for axis, rim in enumerate(rims(frames.shape[2:]), 2):
        size = frames.shape[axis]
        pixels = torch.arange(size, dtype=frames.dtype, device=frames.device) + 0.5
        inward = torch.minimum(pixels, size - pixels) / rim
        taper = torch.sin(inward.clamp_(max=1) * (math.pi / 2)).square_()
        frames *= taper.view(-1, *[1] * (frames.ndim - axis - 1))
    return frames


def _without_spikes(frames: Tensor) -> Tensor:
    around = [frames.roll(step, axis) for axis in (-1, -2) for step in (-1, 1)]
    slack = _SPIKE * (frames - around[0]).abs_().mean([0, *range(2, frames.ndim)], keepdim=True)
    low = torch.minimum(torch.minimum(*around[:2]), torch.minimum(*around[2:]))
    high = torch.maximum(torch.maximum(*around[:2]), torch.maximum(*around[2:]))
    inside = frames.clamp(low, high)
    return torch.where((frames - inside).abs_() > slack, inside, frames)


def _smoothed(power: Tensor) -> Tensor:
    space = tuple(range(1, power.ndim - 1))
    centred = torch.fft.fftshift(power, space)
    return torch.fft.ifftshift(blurred(centred, 3, power.ndim - 1), space)


def _noise_power(power: Tensor, spectrum: Tensor | None, sizes: Sequence[int]) -> Tensor:
    """The noise as it was fitted, at the level that the emptiest frequencies show."""
    noise = torch.ones_like(power)
    if spectrum is not None:
        binned = cosines.on_fourier_grid(spectrum, sizes)[..., : power.shape[-1]]
        noise = _smoothed(binned.to(power).expand_as(power)).clamp(min=1e-3)
    ratios = (power / noise).flatten(1)
    level = ratios.kthvalue(ratios.shape[1] // 4 + 1).values.clamp(0.25, 2)
    return noise * level.view(-1, *[1] * len(sizes))


def _squared_frequencies(sizes: Sequence[int]) -> Tensor:
    """In cycles a pixel, on the grid of an rfft."""
    axes = [torch.fft.fftfreq(size, device="cpu") for size in sizes[:-1]]
    axes.append(torch.fft.rfftfreq(sizes[-1], device="cpu"))
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).square().sum(0)
