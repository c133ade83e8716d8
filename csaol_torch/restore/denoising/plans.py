"""For each series of an image with named axes: which noise to remove, and with which model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core.tensors import Level, as_float
from ...models.protocol import Denoiser, recorded_noise, traits_of
from ...noise import choice, samples
from ...noise.fitting import fit_noise
from ...noise.model import NoiseModel
from ...noise.pixels import two_valued
from .. import model_choice
from .arrangement import Arrangement
from .batches import Denoised, denoise_batch

# Slices and frames help each other if they differ less than pixels this far apart within one.
_ALIKE_SLICES, _ALIKE_FRAMES = 3, 6


class Plan(NamedTuple):
    """`sigma` is (1 or images, channels) or a map; `model` is None where the usual choice holds."""

    sigma: Tensor | None
    noise: choice.Noise
    model: Denoiser | None
    name: str | None

    def run(self, batch: Tensor, **settings: Any) -> Denoised:
        found = denoise_batch(
            batch, self.sigma, self.model, spatial_dims=batch.ndim - 2, noise=self.noise, **settings
        )
        return dataclasses.replace(found, model=self.name or found.model, noises=found.noises[:1])

    def for_channels(self, channels: slice) -> "Plan":
        noise = self.noise
        if isinstance(noise, NoiseModel):
            noise = noise.for_channels(range(channels.start, channels.stop))
        return self._replace(
            sigma=None if self.sigma is None else self.sigma[:, channels], noise=noise
        )


def levels(sigma: Level | None, layout: Arrangement, shape: Sequence[int]) -> list[Tensor | None]:
    """For each series: from a number, one for each channel, or an array that fits the image."""
    series, count, channels, *sizes = layout.sizes(shape)
    if sigma is None:
        return [None] * series
    values = as_float(sigma)
    if values.numel() == 1 or (values.ndim == 1 and len(values) == channels):
        return [values.reshape(1, -1).expand(1, channels)] * series
    pairs = zip(reversed(values.shape), reversed(shape), strict=False)
    if values.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(
            f"sigma has shape {tuple(values.shape)}, but must be one number, one for each of the "
            f"{channels} channels, or fit the shape {tuple(shape)}"
        )
    values = values[(None,) * (len(shape) - values.ndim)]
    if all(values.shape[axis] == 1 for axis in layout.space):
        leading = [1 if axis in layout.space else size for axis, size in enumerate(shape)]
        return list(layout.arranged(values.expand(leading)).flatten(2))
    return list(layout.arranged(values.expand(*shape)))


def plan_for(
    parts: Sequence[Tensor],
    layout: Arrangement,
    sigma: Tensor | None,
    noise: choice.Noise,
    model: Denoiser | None,
    *,
    complete: bool = False,
) -> Plan:
    """From parts (C, *space) of a series, in which what is missing is NaN.

    A model without a spectrum estimates each image's white noise for itself, unless the plan must
    be `complete`.
    """
    parts = [parts[n] for n in samples.informative(parts)]
    if not any(part.isfinite().any() for part in parts):
        return Plan(parts[0].real.new_zeros(1, len(parts[0])), None, model, None)
    said = choice.understood(noise)
    colour = layout.colour or (traits_of(model).channels or 1) > 1
    if sigma is None and not isinstance(said, NoiseModel):
        if said is None and (recorded := recorded_noise(model)):
            noise = recorded.for_image(torch.cat(parts, 1))
        elif model is None or traits_of(model).takes_spectrum or said not in choice.WHITE_NAMES:
            noise = _fitted(parts, layout, colour, said or "auto")
        elif complete:
            noise = choice.white_estimate(torch.cat(parts, 1), None, said)
    if model is not None:
        return Plan(sigma, noise, model, None)
    channels, deep = len(parts[0]), len(layout.space) == 3
    name = "rgb-v2" if colour and channels == 3 else "grey-v2"
    apart = _ALIKE_FRAMES if layout.frames else _ALIKE_SLICES
    if deep and not (layout.frames and name == "rgb-v2") and (layout.solid or _alike(parts, apart)):
        name = model_choice.FRAMES if layout.frames else "volume-v2"
    usual = name == "rgb-v2" and not deep or len(layout.space) == 1
    return (
        Plan(sigma, noise, None, None)
        if usual
        else Plan(sigma, noise, model_choice.shipped(name), name)
    )


def _fitted(parts: Sequence[Tensor], layout: Arrangement, colour: bool, family: str) -> NoiseModel:
    """Frames are taken to have independent noise, and so are channels that are no colours."""
    dims = len(layout.space) - layout.frames
    parts = [part.transpose(0, 1) if layout.frames else part[None] for part in parts]
    parts = [part[:: len(part) * len(parts) // 64 + 1] for part in parts]
    if colour or parts[0].shape[1] == 1:
        return fit_noise(parts, spatial_dims=dims, family=family)
    fits = []
    for channel in zip(*(part.split(1, 1) for part in parts), strict=True):
        known = [part for part in channel if part.isfinite().any()] or [channel[0].nan_to_num()]
        fits.append(fit_noise(known, spatial_dims=dims, family=family))
    return NoiseModel.joined(fits)


def _alike(parts: Sequence[Tensor], apart: int) -> bool:
    """Noise adds the same to both differences, if it is independent between the slices."""
    deep, flat = [], []
    for part in parts:
        part = part.real[:, max(0, part.shape[1] // 2 - 8) :][:, :16].float()
        deep.append(part.diff(dim=1).abs().nanmean())
        flat += [
            (part.narrow(a, apart, n - apart) - part.narrow(a, 0, n - apart)).abs().nanmean()
            for a, n in enumerate(part.shape)
            if a > 1 and n > apart
        ]
    return not flat or bool(torch.stack(deep).nanmean() <= 1.02 * torch.stack(flat).nanmean())


def denoise_arranged(
    values: Tensor,
    layout: Arrangement,
    sigma: Level | None,
    noise: choice.Noise,
    model: Denoiser | None,
    *,
    mask: Any,
    init: Any,
    **settings: Any,
) -> Denoised:
    """Each series under its own plan."""
    if not values.numel():
        raise ValueError(f"the image is empty: its shape is {tuple(values.shape)}")
    known = None if mask is None else broadcast_mask(mask, values.shape).to(values.device)
    start = None if init is None else layout.arranged(as_float(init).expand(values.shape))
    masks = None if known is None else layout.arranged(known)
    reports = []
    for n, (batch, level) in enumerate(
        zip(layout.arranged(values), levels(sigma, layout, values.shape), strict=True)
    ):
        parts = [
            screened(values[cut], None if known is None else known[cut], settings["nodata"], layout)
            for cut in layout.sample(values.shape, n)
        ]
        own = {"mask": masks, "init": start}
        own = {name: None if each is None else each[n] for name, each in own.items()}
        reports.append(plan_for(parts, layout, level, noise, model).run(batch, **own, **settings))
    whole = Denoised.joined(reports)
    return dataclasses.replace(whole, image=layout.restored(whole.image, values.shape))


def screened(part: Any, known: Tensor | None, nodata: float | None, layout: Arrangement) -> Tensor:
    """One region of `Arrangement.sample` as (C, *space), with NaN for what is missing."""
    part = as_float(part)
    part = part if nodata is None else torch.where(part == nodata, torch.nan, part)
    return layout.arranged(part if known is None else torch.where(known, part, torch.nan))[0, 0]


def broadcast_mask(mask: Any, shape: Sequence[int]) -> Tensor:
    mask = mask if isinstance(mask, Tensor) and mask.dtype == torch.bool else two_valued(mask)
    try:
        return mask.expand(*shape)
    except RuntimeError:
        raise ValueError(
            f"the mask has shape {tuple(mask.shape)}, but the image {tuple(shape)}"
        ) from None
