"""Denoise a batch in memory: fit or take its noise, and leave out what is no measurement."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...core.tensors import Array, Level, as_float, require_non_negative, require_positive
from ...models.protocol import Denoiser, recorded_noise, traits_of
from ...noise import choice, samples
from ...noise.copies import Copies
from ...noise.fitting import fit_screened
from ...noise.model import NoiseModel
from ...noise.pixels import valid_pixels, without_fill
from .. import model_choice
from .removal import Options, remove
from .residuals import Residual

_STRUCTURE = (
    "the residual holds structure, so detail was removed with the noise; look at it, and lower "
    "the strength or give the noise"
)


@dataclass(frozen=True)
class Denoised:
    """The `image`, and how it came about.

    `noises` and `residuals` follow the images or the series. `model` is the model's name.
    `ignored` counts the values that were missing or flat fill, and `hot_pixels` the extreme ones.
    """

    image: Any
    noises: list[NoiseModel]
    model: str
    ignored: int
    hot_pixels: int
    residuals: list[Residual]

    @property
    def warnings(self) -> list[str]:
        """Why the result should be looked at before it is trusted."""
        doubts = [f"the noise fit is doubtful: {d}" for noise in self.noises for d in noise.doubts]
        structure = [_STRUCTURE for residual in self.residuals if residual.holds_structure]
        return list(dict.fromkeys([*doubts, *structure]))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One report, with the images stacked."""
        return cls(
            torch.stack([part.image for part in parts]) if parts[1:] else parts[0].image[None],
            [noise for part in parts for noise in part.noises],
            ", ".join(sorted({part.model for part in parts})),
            sum(part.ignored for part in parts),
            sum(part.hot_pixels for part in parts),
            [residual for part in parts for residual in part.residuals],
        )


@torch.no_grad()
def denoise_batch(
    noisy: Array,
    sigma: Level | None = None,
    model: model_choice.Choice = None,
    *,
    spatial_dims: int | None = None,
    strength: float = 1.0,
    noise: choice.Noise = None,
    mask: Array | None = None,
    nodata: float | None = None,
    repair: bool = False,
    judge: bool = True,
    tile: int | None = None,
    init: Array | None = None,
    **running: Any,
) -> Denoised:
    """`denoise_with_report` for (*spatial), (C, *spatial) or (B, C, *spatial)."""
    noisy, chosen, said = as_float(noisy), model_choice.resolve(model), choice.understood(noise)
    require_non_negative(strength=strength)
    require_positive(tile=1 if tile is None else tile)
    batch = model_choice.batch_for(noisy, chosen, spatial_dims, finite=False)
    noises, valid = choice.stated(said, sigma, batch), valid_pixels(noisy, mask, batch, nodata)
    plain = said in (None, "gaussian")
    if init is not None and not plain:
        raise ValueError("only white Gaussian noise takes an init; leave out one or the other")
    if batch.is_complex() and not (plain or said == "auto" or getattr(said, "sigmas", None)):
        raise ValueError("Poisson-Gaussian and Rician noise are for real images, not complex ones")
    adapts = chosen is None or traits_of(chosen).takes_spectrum
    adapts |= said is None and sigma is None and recorded_noise(chosen) is not None
    screens = (
        adapts or repair or not (said in choice.WHITE_NAMES or isinstance(noise, tuple | list))
    )
    valid = without_fill(batch, valid) if screens else valid
    running = {"max_iterations": 5000, "tolerance": 1e-2} | running
    running |= {
        "tile": tile,
        "init": None if init is None else model_choice.like_batch(init, noisy, batch),
    }
    options = Options(strength, screens, repair, screens and not (plain and noises), judge, running)
    family = said if isinstance(said, str) else None
    report = _in_groups(batch, valid, noises, family, chosen, options)
    ignored = 0 if valid is None else valid.numel() - int(valid.count_nonzero())
    image = report.image.reshape(noisy.shape).to(noisy.dtype)
    return dataclasses.replace(report, image=image, ignored=ignored)


def _in_groups(
    batch: Tensor,
    valid: Tensor | None,
    noises: list[NoiseModel] | None,
    family: str | None,
    model: Denoiser | None,
    options: Options,
) -> Denoised:
    """Denoise the batch at once, or image by image if any has copies that are to be left out."""
    mapped = noises is not None and noises[0].sigma_map is not None
    separate = options.screens and options.running["init"] is None and not mapped
    fixed = traits_of(model).channels not in (None, 1)
    copies = [Copies.of(image, not fixed) if separate else Copies({}) for image in batch]
    if not any(each.axes for each in copies):
        return _together(batch, valid, noises, family, model, options)
    parts = []
    for n, each in enumerate(copies):
        known = None if valid is None else each.reduced(valid[n])[None]
        noise = noises and [
            noises[n].for_channels(each.axes[0][0].tolist()) if 0 in each.axes else noises[n]
        ]
        part = _together(each.reduced(batch[n])[None], known, noise, family, model, options)
        image = each.expanded(part.image[0])
        image = image if valid is None else torch.where(valid[n], image, batch[n])
        parts.append(dataclasses.replace(part, image=image))
    return Denoised.joined(parts)


def _together(
    batch: Tensor,
    valid: Tensor | None,
    noises: list[NoiseModel] | None,
    family: str | None,
    model: Denoiser | None,
    options: Options,
) -> Denoised:
    noises = noises or [
        _fitted(image, None if valid is None else valid[n], family, model)
        for n, image in enumerate(batch)
    ]
    name, model, each = model_choice.default_name(batch), model_choice.placed(model, batch), noises
    if is_complex := batch.is_complex():
        init = options.running["init"]
        start = None if init is None else torch.cat([init.real, init.imag])
        options = options._replace(running=options.running | {"init": start})
        batch, each = torch.cat([batch.real, batch.imag]), noises * 2
        valid = None if valid is None else torch.cat([valid, valid])
    image, hot_pixels, residuals = remove(batch, valid, each, model, options)
    image = torch.complex(*image.chunk(2)) if is_complex else image
    return Denoised(image, noises, name, 0, hot_pixels, residuals[: len(noises)])


def _fitted(
    image: Tensor, valid: Tensor | None, family: str | None, model: Denoiser | None
) -> NoiseModel:
    if family is None and (recorded := recorded_noise(model)):
        return recorded.for_image(image, valid)
    if family in choice.WHITE_NAMES and model is not None and not traits_of(model).takes_spectrum:
        return choice.white_estimate(image, valid, family)
    cuts: list[Any] = [(..., *cut) for _, cut in samples.parts(1, len(image), image.shape[1:])]
    cuts = [cuts[n] for n in samples.informative([image[cut] for cut in cuts])]
    parts = [image.real, image.imag] if image.is_complex() else [image]
    masks = [None if valid is None else valid[cut] for _ in parts for cut in cuts]
    return fit_screened([part[cut] for part in parts for cut in cuts], masks, family or "auto")
