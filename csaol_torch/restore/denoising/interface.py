"""Remove noise from images and volumes."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ...core.solvers import Callback
from ...core.tensors import Array, Level, as_float
from ...io.named import Image
from ...models.protocol import traits_of
from ...noise import choice
from ...noise.model import NoiseWarning
from ...noise.pixels import both
from .. import model_choice
from .arrangement import Arrangement, Spacing
from .batches import Denoised, denoise_batch
from .plans import broadcast_mask, denoise_arranged


def denoise(
    noisy: Any,
    sigma: Level | None = None,
    model: model_choice.Choice = None,
    *,
    spatial_dims: int | None = None,
    axes: str | None = None,
    spacing: Spacing = None,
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
) -> Any:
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
    `rgb-v2` for three channels, `volume-v2` for three spatial axes, and else `grey-v2`;
    `grey-large-v2` is better and slower. A model that takes no spectrum, as the v1 networks, is
    given white noise and every pixel unless `noise` is "auto". With an operator of m filters, the
    result minimises τ‖Ωx‖₁ + ‖x − y‖²/2 for τ = 1.28·σ/m, and `max_iterations`, `tolerance`, `init`
    and `callback` go to `AnalysisPrior.prox`.

    `axes` names the axes of any other layout, as `Image.axes` does; an `Image` brings its own, and
    gives an `Image`. Z makes a volume, and frames along T help each other, unless the slices are
    too unlike; `spacing`, by letter or for the spatial axes in order, tells which axis is the
    coarse one. Only S is colour. Each channel and each series has a noise of its own.

    A large image is processed in tiles, of `tile` pixels a side if given, with the same result to
    within 0.01 σ. A Dask array gives a lazy Dask array, with one noise model for all its chunks.

    >>> from csaol_torch import add_noise, psnr
    >>> clean = torch.linspace(0, 255, 64).expand(64, 64)
    >>> psnr(denoise(add_noise(clean, 25.0)), clean) > 35
    True
    """
    if hasattr(noisy, "map_overlap"):
        from ..large.blocks import Blocks
        from ..large.dask_arrays import denoise_lazily

        if init is not None or callback is not None:
            raise ValueError("a Dask array takes no init and no callback")
        chosen = model_choice.resolve(model)
        layout = _layout(noisy.shape, axes, spacing, spatial_dims, chosen) or Arrangement.plain(
            noisy.shape, spatial_dims or traits_of(chosen).spatial_dims or 2
        )
        settings = {"strength": strength, "nodata": nodata, "repair": repair, "tile": tile}
        settings |= {"max_iterations": max_iterations, "tolerance": tolerance}
        return denoise_lazily(
            noisy, Blocks(noisy.shape, layout, sigma, noise, chosen, settings), mask
        )
    blind = sigma is None and (noise is None or isinstance(noise, str))
    report = denoise_with_report(
        noisy, sigma, model, spatial_dims=spatial_dims, axes=axes, spacing=spacing,
        strength=strength, noise=noise, mask=mask, nodata=nodata, repair=repair, judge=blind,
        tile=tile, progress=progress, max_iterations=max_iterations, tolerance=tolerance, init=init,
        callback=callback,
    )  # fmt: skip
    for message in report.warnings if blind else ():
        warnings.warn(message, NoiseWarning, stacklevel=2)
    return report.image


@torch.no_grad()
def denoise_with_report(
    noisy: Any,
    sigma: Level | None = None,
    model: model_choice.Choice = None,
    *,
    spatial_dims: int | None = None,
    axes: str | None = None,
    spacing: Spacing = None,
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
    chosen, given = model_choice.resolve(model), noisy
    settings: dict[str, Any] = running | {
        "strength": strength,
        "repair": repair,
        "judge": judge,
        "tile": tile,
    }
    if isinstance(given, Image):
        given = given if axes is None else given.with_axes(axes)
        noisy, axes, spacing = given.read(), given.axes, spacing or given.spacing
        nodata = given.info.nodata if nodata is None else nodata
        mask = both(given.mask(), None if mask is None else broadcast_mask(mask, given.shape))
    values = as_float(noisy)
    settings |= {"mask": mask, "nodata": nodata, "init": init}
    if layout := _layout(values.shape, axes, spacing, spatial_dims, chosen):
        report = denoise_arranged(values, layout, sigma, noise, chosen, **settings)
    else:
        report = denoise_batch(
            values, sigma, chosen, spatial_dims=spatial_dims, noise=noise, **settings
        )
    if model is not None:
        named = isinstance(model, str | os.PathLike)
        name = str(model) if named else getattr(model, "__name__", type(model).__name__)
        report = dataclasses.replace(report, model=name)
    if isinstance(given, Image):
        report = dataclasses.replace(report, image=given.with_values(report.image))
    return report


def _layout(
    shape: Sequence[int], axes: str | None, spacing: Spacing, dims: int | None, model: Any
) -> Arrangement | None:
    """None for an array in the library's own layout."""
    if axes is not None and dims is not None:
        raise ValueError("axes says which axes are spatial, so leave out spatial_dims")
    if axes is None and spacing is not None:
        dims = dims or (
            3 if "Z" in spacing else 2 if isinstance(spacing, Mapping) else len(spacing)
        )
        axes = ("PS" + "ZYX"[-dims:])[-len(shape) :]
    if axes is not None:
        return Arrangement.named(axes, shape, spacing)
    if (dims or traits_of(model).spatial_dims or 2) == 2 < len(shape) and 3 <= shape[
        -1
    ] <= 4 < shape[-3]:
        warnings.warn(
            f"the shape {tuple(shape)} is read as {shape[-3]} channels of {shape[-1]} columns; for "
            "a picture with its colours last, give axes='YXS'",
            stacklevel=4,
        )
    return None
