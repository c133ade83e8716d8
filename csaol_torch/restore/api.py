"""`denoise`, `deblur`, `inpaint` and `upscale`: each makes a request, and has it carried out."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ..core.files import PathLike
from ..core.progress import Progress
from ..core.solvers import Callback
from ..core.tensors import Array, Level, as_float
from ..io.named import Image
from ..models.model_choice import Choice
from ..noise.choice import Noise
from .execute.memory import restore_in_memory
from .execute.streaming import Streamed, stream
from .pipeline.arrangement import Spacing
from .pipeline.detector import MosaicChoice, StripeChoice
from .pipeline.report import Denoised
from .pipeline.request import Request, Switch
from .tasks.deconvolution import DeconvolutionRequest
from .tasks.denoising import DenoisingRequest
from .tasks.inpainting import InpaintingRequest
from .tasks.upscaling import UpscalingRequest

Function = TypeVar("Function", bound=Callable[..., Any])


def denoise(
    noisy: Any,
    sigma: Level | None = None,
    model: Choice = None,
    *,
    spatial_dims: int | None = None,
    axes: str | None = None,
    spacing: Spacing = None,
    strength: float = 1.0,
    noise: Noise = None,
    mask: Array | None = None,
    nodata: float | None = None,
    repair: bool = False,
    align: Switch = "auto",
    joint: Switch = "auto",
    stripes: StripeChoice = None,
    dark: Any = None,
    flat: Any = None,
    mosaic: MosaicChoice = None,
    fixed_pattern: Switch = "auto",
    tile: int | None = None,
    progress: Progress = False,
    max_iterations: int = 5000,
    tolerance: float = 1e-2,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Any:
    """Denoise by a variance-stabilising transform and an unrolled network of analysis filters.

    `noisy` is (*spatial), (C, *spatial) or (B, C, *spatial), an `Image` or a Dask array. The result
    has its kind, units and shape. The noise is assumed to have a mean of zero, a variance that
    depends on the brightness alone, and one power spectrum over the whole image.

    With no `sigma`, each image's noise is fitted as by `fit_noise`, and a `NoiseWarning` tells if
    the fit is doubtful or the residual holds structure. `noise` fixes its family ("gaussian",
    "poisson-gaussian", "rician"), or gives it whole: as a `NoiseModel`, its file, or `(gain,
    variance)`. `sigma` means white Gaussian noise: a number, one for each image or channel, or a
    map. A list that fits both is one for each image; the shape (1, C) is one for each channel.
    `strength` multiplies the noise's level.

    Pixels that are NaN, infinite, `nodata`, transparent or False in `mask` affect nothing and come
    back as they were. So do flat fill and hot pixels, unless `repair` replaces the latter.

    `model` is a network, an operator, any function of (x, sigma), a shipped name or a path. None,
    "fast" and "best" pick the shipped network that suits a grey or colour picture, a volume or a
    movie. A model that takes no spectrum, as the v1 networks, is given white noise and every pixel
    unless `noise` is "auto". With an operator of m filters, the result minimises
    τ‖Ωx‖₁ + ‖x − y‖²/2 for τ = 1.28·σ/m, and with a `RidgePrior` it is its proximal map. For these
    two, `max_iterations`, `tolerance`, `init` and `callback` go to `AnalysisPrior.prox`.

    `axes` names the axes of any other layout, as `Image.axes` does; an `Image` brings its own, and
    gives an `Image`. Z makes a volume, and frames along T help each other, unless the slices are
    too unlike; `spacing`, by letter or for the spatial axes in order, tells which axis is the
    coarse one. S is colour, and so are three unnamed channels that vary together as a
    photograph's do. Each series has a noise of its own. Five or more channels that share their
    structure are denoised as their few principal components; `joint=True` does that for any, and
    `joint=False` keeps them apart, as does a `model` of your choice.

    A movie's frames are registered, and denoised as their mean and a few components in each tile,
    which keeps an event's height and frame. The result lies as the input did. `align=False` takes
    the frames as they lie. A `model` of your choice gets them one by one, unless `align=True`. A
    pattern that the sensor adds to every frame is removed if the scene moves under it;
    `fixed_pattern=True` takes it from a still movie too, and False never.

    Stripes get a warning, or are removed by `stripes`: "auto", "rows" or "columns"; False does not
    look. `dark` and `flat` are calibration frames or stacks of them, as arrays, images or paths,
    and the result is (noisy − dark) / flat, for a flat less the dark and scaled to a mean of 1.
    `mosaic` is a raw sensor's pattern, as "RGGB"; an `Image` brings its own, which False ignores.

    A large image is processed in tiles, of `tile` pixels a side if given, with the same result to
    within 0.01 σ. A Dask array gives a lazy Dask array with that result too. `progress` shows a
    bar, or is a function of (done, total), which cancels the call by raising any exception.

    >>> from csaol_torch import add_noise, psnr
    >>> clean = torch.linspace(0, 255, 64).expand(64, 64)
    >>> psnr(denoise(add_noise(clean, 25.0)), clean) > 35
    True
    """
    return _restored(DenoisingRequest, "noisy", locals())


def _with_keywords_of_denoise(*left_out: str) -> Callable[[Function], Function]:
    """Show the keywords of `denoise` in a function's signature, in place of its `**options`."""

    def decorated(function: Any) -> Any:
        own = list(inspect.signature(function).parameters.values())[:-1]
        shared = list(inspect.signature(denoise).parameters.values())[3:]
        kept = [each for each in shared if each.name not in left_out]
        function.__signature__ = inspect.Signature([*own, *kept])
        return function

    return decorated


def _bound(function: Callable[..., Any], *given: Any, **options: Any) -> dict[str, Any]:
    arguments = inspect.signature(function).bind(*given, **options)
    arguments.apply_defaults()
    return arguments.arguments


@_with_keywords_of_denoise()
def denoise_with_report(
    noisy: Any,
    sigma: Level | None = None,
    model: Choice = None,
    *,
    judge: bool = True,
    **options: Any,
) -> Denoised:
    """`denoise` in memory, with its plan, the noise and its warnings as a result, not raised.

    With `judge`, the residual is tested for structure even if the noise was given.

    >>> from csaol_torch import add_noise
    >>> report = denoise_with_report(add_noise(torch.zeros(96, 96), 10.0))
    >>> round(report.noises[0].laws[0].sigma), report.warnings
    (10, [])
    """
    arguments = _bound(denoise_with_report, noisy, sigma, model, judge=judge, **options)
    image, request, running = _requested(DenoisingRequest, "noisy", arguments)
    return restore_in_memory(image, request, **running)


@_with_keywords_of_denoise("spatial_dims", "max_iterations", "tolerance", "init", "callback")
def denoise_to_zarr(
    image: Image,
    path: PathLike,
    sigma: Level | None = None,
    model: Choice = None,
    *,
    dtype: Any = None,
    device: torch.device | str = "cpu",
    scheduler: str | None = None,
    **options: Any,
) -> Streamed:
    """`denoise` an `Image` into a Zarr store of this `dtype`, with a block at a time in memory.

    The work lies in a hidden folder beside `path` until it is whole, and the same call goes on from
    there after a stop, an error, or an exception from `progress`. A second run into the same store
    is refused meanwhile. `tile` is a block's edge. `scheduler` is the address of a
    `dask.distributed` cluster whose workers see the same files; without it, this process does the
    work on `device`.
    """
    arguments = _bound(denoise_to_zarr, image, path, sigma, model, **options)
    for name in ("path", "dtype", "device", "scheduler"):
        del arguments[name]
    _, request, running = _requested(DenoisingRequest, "image", arguments)
    return stream(image, path, request, dtype=dtype, device=device, scheduler=scheduler, **running)[
        0
    ]


def deblur(
    image: Any,
    kernel: Any = None,
    sigma: Level | None = None,
    model: Choice = None,
    *,
    spatial_dims: int | None = None,
    axes: str | None = None,
    spacing: Spacing = None,
    noise: Noise = None,
    mask: Array | None = None,
    nodata: float | None = None,
    stripes: StripeChoice = None,
    dark: Any = None,
    flat: Any = None,
    mosaic: MosaicChoice = None,
    nonnegative: bool | None = None,
    strength: float = 1.0,
    tile: int | None = None,
    progress: Progress = False,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Any:
    """Deconvolve by plug-and-play ADMM, under the likelihood of the image's own noise.

    The blur is assumed to be known, and the same everywhere. `kernel` is the point spread function
    (PSF): an array whose centre is at size // 2, a list with one for each channel, or an `Image` or
    file, which is resampled to the image's pixels. Its sum is scaled to 1, it loses a camera's
    offset, and one that is centred at its corner is recentred. One of three axes makes the image a
    volume, and one of two deblurs a stack frame by frame. None takes the optics that an `Image`
    states, and a mapping of `optical_psf`'s keywords overrides them; `spacing` is then in µm.

    With neither `sigma` nor `noise`, the noise is fitted. Photon counts get the Poisson-Gaussian
    likelihood, and other noise weighted least squares; spatially correlated noise is removed first.
    Pixels that are NaN, `nodata`, False in `mask`, transparent or flat fill are no data, and come
    back as they were. Hot pixels are no data either, and are replaced. Clipped values are bounds.
    The scene just outside the frame is estimated too, so the borders do not ring.

    The result does not fall below the background around bright sources, nor below zero unless the
    data do. `nonnegative=True` forbids negative values in any case, and False drops both bounds.
    The number of steps is fixed, so that tiles, Dask and streaming agree. With a `tolerance`, a
    model that takes no spectrum or a `RidgePrior`, they go on as for `reconstruct`, whose
    `max_iterations`, `init` and `callback` these are. The other arguments and the kinds of input
    are as for `denoise`.

    >>> deblur(torch.linspace(0, 1, 50).expand(40, 50), torch.ones(3, 5), sigma=0.01).shape
    torch.Size([40, 50])
    """
    return _restored(DeconvolutionRequest, "image", locals())


def inpaint(
    image: Any,
    known: Array | None = None,
    sigma: Level | None = 0.0,
    model: Choice = None,
    *,
    spatial_dims: int | None = None,
    axes: str | None = None,
    noise: Noise = None,
    mask: Array | None = None,
    nodata: float | None = None,
    mosaic: MosaicChoice = None,
    nonnegative: bool | None = None,
    strength: float = 1.0,
    tile: int | None = None,
    progress: Progress = False,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Any:
    """Fill in missing pixels by plug-and-play ADMM, from a smooth first guess.

    Missing are those that are NaN, `nodata`, transparent, or False in `known` or its other name
    `mask`, whatever the image holds there. A mask may differ between channels and images. With
    `sigma=0` the known pixels are kept exactly. Above that, or with a `noise`, they are denoised
    too, and with None their noise is fitted. No texture is invented in wide holes. The solver's
    arguments are as for `reconstruct`; the others and the kinds of input are as for `denoise`.

    >>> ramp = torch.linspace(0, 1, 32).expand(32, 32)
    >>> known = torch.rand(32, 32, generator=torch.Generator().manual_seed(0)) < 0.5
    >>> bool((inpaint(ramp * known, known) - ramp).abs().mean() < 0.01)
    True
    """
    if known is not None and mask is not None:
        raise ValueError("known and mask are the same thing, so give one of them")
    if noise is not None and sigma is not None and not as_float(sigma).any():
        sigma = None
    mask = mask if known is None else known
    del known
    return _restored(InpaintingRequest, "image", locals())


def upscale(
    image: Any,
    factor: int | Sequence[int] = 2,
    sigma: Level | None = None,
    model: Choice = None,
    *,
    spatial_dims: int | None = None,
    axes: str | None = None,
    noise: Noise = None,
    mask: Array | None = None,
    nodata: float | None = None,
    nonnegative: bool | None = None,
    strength: float = 1.0,
    tile: int | None = None,
    progress: Progress = False,
) -> Any:
    """Super-resolve by plug-and-play ADMM, taking each pixel for the mean of finer ones.

    A number as `factor` enlarges Y and X; it may also have an entry for each spatial axis. The
    values keep their units, so a region keeps its mean. With neither `sigma` nor `noise`, the noise
    is fitted and removed, but for what may be texture. Missing pixels are no data, and come back
    enlarged as they were. `tile` is in the pixels of `image`. `nonnegative` is as for
    `reconstruct`; the other arguments and the kinds of input are as for `denoise`.

    >>> upscale(torch.linspace(0, 1, 20).expand(12, 20), 3, sigma=0.01).shape
    torch.Size([36, 60])
    """
    return _restored(UpscalingRequest, "image", locals())


def _requested(
    kind: type[Request], name: str, arguments: dict[str, Any]
) -> tuple[Any, Request, dict[str, Any]]:
    """A function's arguments, sorted: the image of this `name`, the request, and how to run it."""
    options = dict(arguments)
    image = options.pop(name)
    running: dict[str, Any] = {
        key: options.pop(key) for key in ("mask", "init", "progress") if key in options
    }
    return image, kind.of(**options, has_init=running.get("init") is not None), running


def _restored(kind: type[Request], name: str, arguments: dict[str, Any]) -> Any:
    image, request, running = _requested(kind, name, arguments)
    if hasattr(image, "map_overlap"):
        from .execute.dask_arrays import restore_lazily

        if request.has_init or "callback" in request.solver or callable(running["progress"]):
            raise ValueError("a Dask array takes no init, no callback and no function for progress")
        return restore_lazily(image, request, running["mask"])
    report = restore_in_memory(image, request, **running)
    report.warn(stacklevel=3)
    return report.image
