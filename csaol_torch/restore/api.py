"""Remove noise from images and volumes."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..core.solvers import Callback
from ..core.tensors import Array, Level, as_float
from ..io.named import Image
from ..models.protocol import traits_of
from ..noise import choice
from ..noise.model import NoiseWarning
from ..noise.pixels import both
from . import model_choice
from .execute.memory import broadcast_mask, denoise_in_memory
from .pipeline.arrangement import Arrangement, Spacing
from .pipeline.detector import Detector, Mosaic, Stripes
from .pipeline.report import Denoised
from .pipeline.request import SOLVER, Align, Request
from .progress import Progress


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
    align: Align = "auto",
    stripes: Stripes = None,
    dark: Any = None,
    flat: Any = None,
    mosaic: Mosaic = None,
    fixed_pattern: bool = True,
    tile: int | None = None,
    progress: Progress = False,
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

    `model` is a network, an operator, any function of (x, sigma), a shipped name or a path. None,
    "fast" and "best" pick the shipped network that suits a grey or colour picture, a volume or a
    movie. A model that takes no spectrum, as the v1 networks, is given white noise and every pixel
    unless `noise` is "auto". With an operator of m filters, the result minimises
    τ‖Ωx‖₁ + ‖x − y‖²/2 for τ = 1.28·σ/m, and `max_iterations`, `tolerance`, `init` and `callback`
    go to `AnalysisPrior.prox`.

    `axes` names the axes of any other layout, as `Image.axes` does; an `Image` brings its own, and
    gives an `Image`. Z makes a volume, and frames along T help each other, unless the slices are
    too unlike; `spacing`, by letter or for the spatial axes in order, tells which axis is the
    coarse one. Only S is colour. Each channel and each series has a noise of its own.

    A movie's frames are aligned, and the result lies as the input did. `align=False` takes them as
    they lie, and so does a `model` of your choice unless `align=True`. A pattern that the sensor
    adds to every frame is removed, unless `fixed_pattern=False`. Stripes get a warning, or are
    removed by `stripes`: "auto", "rows" or "columns"; False does not look. `dark` and `flat` are
    calibration frames or stacks of them, as arrays, images or paths, and the result is
    (noisy − dark) / flat, for a flat less the dark and scaled to a mean of 1. `mosaic` is a raw
    sensor's pattern, as "RGGB"; an `Image` brings its own, which False ignores.

    A large image is processed in tiles, of `tile` pixels a side if given, with the same result to
    within 0.01 σ. A Dask array gives a lazy Dask array with that result too. `progress` shows a
    bar, or is a function of (done, total), which cancels the call by raising any exception.

    >>> from csaol_torch import add_noise, psnr
    >>> clean = torch.linspace(0, 255, 64).expand(64, 64)
    >>> psnr(denoise(add_noise(clean, 25.0)), clean) > 35
    True
    """
    solver = {"max_iterations": max_iterations, "tolerance": tolerance, "callback": callback}
    request = Request.of(
        sigma, model, noise, strength=strength, nodata=nodata, repair=repair, tile=tile,
        align=align, detector=Detector(stripes, dark, flat, mosaic, fixed_pattern),
        has_init=init is not None, solver=solver,
    )  # fmt: skip
    if hasattr(noisy, "map_overlap"):
        from .execute.dask_arrays import denoise_lazily

        if init is not None or callback is not None or callable(progress):
            raise ValueError("a Dask array takes no init, no callback and no function for progress")
        layout = _layout(noisy.shape, axes, spacing, spatial_dims, request.model, stacklevel=3)
        return denoise_lazily(noisy, layout, request, mask)
    report = _in_memory(noisy, request, axes, spacing, spatial_dims, mask, init, progress)
    for message in report.warnings if request.blind else report.notes:
        warnings.warn(message, NoiseWarning, stacklevel=2)
    return report.image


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
    align: Align = "auto",
    stripes: Stripes = None,
    dark: Any = None,
    flat: Any = None,
    mosaic: Mosaic = None,
    fixed_pattern: bool = True,
    judge: bool = True,
    tile: int | None = None,
    init: Array | None = None,
    progress: Progress = False,
    **running: Any,
) -> Denoised:
    """`denoise`, with its plan, the noise and a judgement of the residual, and no warning.

    >>> from csaol_torch import add_noise
    >>> report = denoise_with_report(add_noise(torch.zeros(96, 96), 10.0))
    >>> round(report.noises[0].laws[0].sigma), report.warnings
    (10, [])
    """
    request = Request.of(
        sigma, model, noise, strength=strength, nodata=nodata, repair=repair, tile=tile,
        align=align, detector=Detector(stripes, dark, flat, mosaic, fixed_pattern),
        has_init=init is not None, solver=SOLVER | running, judge=judge,
    )  # fmt: skip
    return _in_memory(noisy, request, axes, spacing, spatial_dims, mask, init, progress)


def _in_memory(
    noisy: Any,
    request: Request,
    axes: str | None,
    spacing: Spacing,
    spatial_dims: int | None,
    mask: Array | None,
    init: Array | None,
    progress: Progress,
) -> Denoised:
    """An `Image` brings its own axes, spacing, mask and nodata, and gives an `Image`."""
    image, nodata, detector = None, request.nodata, request.detector
    if isinstance(noisy, Image):
        image = noisy if axes is None else noisy.with_axes(axes)
        noisy, axes, spacing = image.read(), image.axes, spacing or image.spacing
        nodata = image.info.nodata if nodata is None else nodata
        detector = detector.with_header(image.info.mosaic)
        mask = both(image.mask(), None if mask is None else broadcast_mask(mask, image.shape))
    values = as_float(noisy)
    if nodata is not None and values.itemsize < 4:  # as half precision has rounded it
        nodata = torch.tensor(nodata, dtype=values.dtype, device="cpu").item()
    request = dataclasses.replace(request, nodata=nodata, detector=detector)
    layout = _layout(values.shape, axes, spacing, spatial_dims, request.model, stacklevel=4)
    report = denoise_in_memory(values, layout, request, mask=mask, init=init, progress=progress)
    if image is None:
        return report
    return dataclasses.replace(report, image=image.with_values(report.image))


def _layout(
    shape: Sequence[int],
    axes: str | None,
    spacing: Spacing,
    dims: int | None,
    model: Any,
    stacklevel: int,
) -> Arrangement:
    if axes is not None and dims is not None:
        raise ValueError("axes says which axes are spatial, so leave out spatial_dims")
    if axes is None and spacing is not None:
        axes = ("PS" + "ZYX"[-(dims or _dims_of(spacing)) :])[-len(shape) :]
    if axes is not None:
        return Arrangement.named(axes, shape, spacing)
    dims = (traits_of(model).spatial_dims or 2) if dims is None else dims
    if dims == 2 and _looks_channels_last(shape):
        warnings.warn(
            f"the shape {tuple(shape)} is read as {shape[-3]} channels of {shape[-1]} columns; for "
            "a picture with its colours last, give axes='YXS'",
            stacklevel=stacklevel,
        )
    return Arrangement.plain(shape, dims)


def _dims_of(spacing: Mapping[str, float] | Sequence[float]) -> int:
    if isinstance(spacing, Mapping):
        return 3 if "Z" in spacing else 2
    return len(spacing)


def _looks_channels_last(shape: Sequence[int]) -> bool:
    return len(shape) > 2 and shape[-1] in (3, 4) and shape[-3] > 4
