"""Remove noise from images and volumes."""

import dataclasses
import os
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.solvers import Callback
from ..core.tensors import Array, Level, as_float, require_non_negative, require_positive
from ..models.protocol import Denoiser, traits_of
from ..noise import choice
from ..noise.copies import Copies
from ..noise.fitting import fit_screened
from ..noise.model import NoiseModel, NoiseWarning
from ..noise.pixels import valid_pixels, without_fill
from . import models
from .removal import Options, remove
from .residuals import Residual

_STRUCTURE = (
    "the residual holds structure, so detail was removed with the noise; look at it, and lower "
    "the strength or give the noise"
)


@dataclass(frozen=True)
class Denoised:
    """The `image`, and how it came about.

    `noises` and `residuals` have an entry for each image of a batch. `model` is the model's name.
    `ignored` counts the values that were missing or flat fill, and `hot_pixels` the extreme ones.
    """

    image: Tensor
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


def denoise(
    noisy: Array,
    sigma: Level | None = None,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    strength: float = 1.0,
    noise: choice.Noise = None,
    mask: Array | None = None,
    nodata: float | None = None,
    repair: bool = False,
    tile: int | None = None,
    progress: bool = False,
    max_iterations: int = 5000,
    tolerance: float = 1e-2,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Denoise (*spatial), (C, *spatial) or (B, C, *spatial), in its own units and shape.

    With no `sigma`, each image's noise is fitted as by `fit_noise`, and a `NoiseWarning` tells if
    the fit is doubtful or the residual holds structure. `noise` fixes its family ("gaussian",
    "poisson-gaussian", "rician"), or gives it whole: as a `NoiseModel`, its file, or `(gain,
    variance)`. `sigma` means white Gaussian noise: a number, one for each image or channel, or a
    map. A list that fits both is one for each image; the shape (1, C) is one for each channel.
    `strength` multiplies the noise's level.

    Pixels that are NaN, infinite, `nodata` or False in `mask` affect nothing and come back as they
    were. So do flat fill and hot pixels, unless `repair` replaces the latter.

    `model` is a network, an operator, any function of (x, sigma), a shipped name or a path. None is
    the best shipped network: `rgb-v2` for three channels, `volume-v2` for three spatial axes, and
    else `grey-v2`. A model that takes no spectrum, as the v1 networks, is given white noise and
    every pixel unless `noise` is "auto". With an operator of m filters, the result minimises
    τ‖Ωx‖₁ + ‖x − y‖²/2 for τ = 1.28·σ/m, and `max_iterations`, `tolerance`, `init` and `callback`
    go to `AnalysisPrior.prox`.

    A large image is processed in tiles, of `tile` pixels a side if given, with the same result.

    >>> from csaol_torch import add_noise, psnr
    >>> clean = torch.linspace(0, 255, 64).expand(64, 64)
    >>> psnr(denoise(add_noise(clean, 25.0)), clean) > 35
    True
    """
    blind = sigma is None and (noise is None or isinstance(noise, str))
    report = denoise_with_report(
        noisy, sigma, model, spatial_dims=spatial_dims, strength=strength, noise=noise, mask=mask,
        nodata=nodata, repair=repair, judge=blind, tile=tile, progress=progress,
        max_iterations=max_iterations, tolerance=tolerance, init=init, callback=callback,
    )  # fmt: skip
    for message in report.warnings if blind else ():
        warnings.warn(message, NoiseWarning, stacklevel=2)
    return report.image


@torch.no_grad()
def denoise_with_report(
    noisy: Array,
    sigma: Level | None = None,
    model: models.Choice = None,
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
    """`denoise`, with the noise that it found and a judgement of the residual, and no warning.

    >>> from csaol_torch import add_noise
    >>> report = denoise_with_report(add_noise(torch.zeros(96, 96), 10.0))
    >>> report.model, round(report.noises[0].laws[0].sigma), report.warnings
    ('grey-v2', 10, [])
    """
    noisy, chosen, said = as_float(noisy), models.resolve(model), choice.understood(noise)
    require_non_negative(strength=strength)
    require_positive(tile=1 if tile is None else tile)
    batch = models.batch_for(noisy, chosen, spatial_dims, finite=False)
    noises, valid = choice.stated(said, sigma, batch), valid_pixels(noisy, mask, batch, nodata)
    plain = said in (None, "gaussian")
    if init is not None and not plain:
        raise ValueError("only white Gaussian noise takes an init; leave out one or the other")
    if batch.is_complex() and not (plain or said == "auto" or getattr(said, "sigmas", None)):
        raise ValueError("Poisson-Gaussian and Rician noise are for real images, not complex ones")
    adapts = chosen is None or traits_of(chosen).takes_spectrum
    screens = (
        adapts or repair or not (said in choice.WHITE_NAMES or isinstance(noise, tuple | list))
    )
    valid = without_fill(batch, valid) if screens else valid
    running = {"max_iterations": 5000, "tolerance": 1e-2} | running
    running |= {
        "tile": tile,
        "init": None if init is None else models.like_batch(init, noisy, batch),
    }
    options = Options(strength, screens, repair, screens and not (plain and noises), judge, running)
    family = said if isinstance(said, str) else None
    report = _in_groups(batch, valid, noises, family, chosen, options)
    if model is not None:
        named = isinstance(model, str | os.PathLike)
        name = str(model) if named else getattr(model, "__name__", type(model).__name__)
        report = dataclasses.replace(report, model=name)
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
    return Denoised(
        torch.stack([part.image for part in parts]),
        [part.noises[0] for part in parts],
        ", ".join(sorted({part.model for part in parts})),
        0,
        sum(part.hot_pixels for part in parts),
        [residual for part in parts for residual in part.residuals],
    )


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
    name, model, each = models.default_name(batch), models.placed(model, batch), noises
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
    if family in choice.WHITE_NAMES and model is not None and not traits_of(model).takes_spectrum:
        return choice.white_estimate(image, valid, family)
    parts = [image.real, image.imag] if image.is_complex() else [image]
    return fit_screened(parts, [valid] * len(parts), family or "auto")
