"""What frames are compared by: their detail, at the frequencies where it outweighs the noise."""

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
    """`frames` (T, C, *space) are filtered so that the likeliest shift makes them most alike.

    `noise` is the variance of the noise in them, summed over the channels. `grain` is the noise's
    power at the frequencies of the detail, as a multiple of that variance: about the number of
    neighbouring pixels that share their noise.
    """

    frames: Tensor
    noise: float
    grain: float


def details_of(frames: Tensor, spectrum: Tensor | None) -> Details:
    """From (T, C, *space) with noise of about unit level, whose `spectrum` is (C, *cells).

    What is missing is NaN.
    """
    sizes, space = frames.shape[2:], tuple(range(2, frames.ndim))
    waves = torch.fft.rfftn(_prepared(frames), dim=space, norm="ortho")
    power = _smoothed(torch.view_as_real(waves).square().sum(0).sum(-1) / len(frames))
    scatter = _SCATTER / math.sqrt(len(frames))
    # Frequencies at which the noise is strong by chance must not pass for detail.
    noise = _noise_power(power, spectrum, sizes) * (1 + 3.5 * scatter)
    signal = (power - noise).clamp_(min=0)

    squared = _squared_frequencies(sizes).to(power)
    # Light that changes, and uneven lighting, lie at the lowest frequencies.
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
        cells = cosines.on_fourier_grid(spectrum, sizes)[..., : power.shape[-1]]
        noise = _smoothed(cells.to(power).expand_as(power)).clamp(min=1e-3)
    ratios = (power / noise).flatten(1)
    level = ratios.kthvalue(ratios.shape[1] // 4 + 1).values.clamp(0.25, 2)
    return noise * level.view(-1, *[1] * len(sizes))


def _squared_frequencies(sizes: Sequence[int]) -> Tensor:
    """In cycles a pixel, on the grid of an rfft."""
    axes = [torch.fft.fftfreq(size, device="cpu") for size in sizes[:-1]]
    axes.append(torch.fft.rfftfreq(sizes[-1], device="cpu"))
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).square().sum(0)
