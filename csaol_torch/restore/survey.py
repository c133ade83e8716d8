"""The noise that several files share, fitted as `denoise` fits that of one."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.tensors import require_finite
from ..io.named import Image
from ..noise.choice import choose_noise
from ..noise.model import NoiseModel, NoiseWarning
from .corrections.missing import Missing
from .corrections.mosaic import Mosaic
from .corrections.stripes import stripe_levels
from .execute.memory import arranged, series_of
from .pipeline.arrangement import Arrangement
from .pipeline.planning import as_stored, corrected
from .pipeline.request import Request
from .pipeline.series import Series
from .series.noise import with_noise
from .tasks.denoising import BEFORE_THE_FIT, DenoisingRequest

_MOST_SERIES = 32


@torch.no_grad()
def shared_noise(
    images: Sequence[Image], family: str, nodata: float | None, varying: bool
) -> tuple[NoiseModel, Tensor]:
    """Also returns the first (C, *space) of them, with NaN where it is missing."""
    every = [pair for image in images for pair in _series_in(image, family, nodata)]
    request, first = every[0]
    for image in images[1:]:
        if _outline(image) != _outline(images[0]):
            one, other = (
                f"{i.info.path} has shape {i.shape} as {i.axes}" for i in (images[0], image)
            )
            raise ValueError(f"{one} and {other}, so they cannot share one noise model")
    example = _first_image(request, first)
    for way, level in stripe_levels(_marked(request, first)).items():
        message = f"the {way} have stripes of sigma {level:.2g}, which no noise model describes"
        warnings.warn(f"{message}; denoise takes --stripes auto", NoiseWarning, stacklevel=1)
    if len(every) == 1 and not varying:
        series, _ = with_noise(request, corrected(request, first, BEFORE_THE_FIT))
        return as_stored(series), example
    # Corrections may differ between the files, so the fit leaves out their repeats itself.
    every = every[:: len(every) // (_MOST_SERIES + 1) + 1]
    if varying:
        parts = [_first_image(*pair) for pair in every]
    else:
        marked = [_marked(*pair) for pair in every]
        parts = [piece.with_nan()[0] for series in marked for piece in series.sample]
    colour, frames = _marked(request, first).layout.colour, first.layout.frames
    return choose_noise(parts, family, colour=colour, frames=frames, varying=varying), example


def _outline(image: Image) -> tuple[int, int]:
    """The numbers of channels and of spatial axes."""
    layout = Arrangement.named(image.axes, image.shape, image.spacing)
    return len(image.info.mosaic or "") or layout.sizes(image.shape)[2], len(layout.space)


def _series_in(image: Image, family: str, nodata: float | None) -> list[tuple[Request, Series]]:
    request, _ = DenoisingRequest.of(noise=family, nodata=nodata, stripes=False).for_image(image)
    request = request.fitted_to(image.shape, values := image.read())
    if not values.isfinite().any():
        require_finite(values, str(image.info.path))
    layout = request.layout
    whole, (count, images, *_) = arranged(values, layout, image.mask()), layout.sizes(image.shape)
    return [(request, series_of(whole, layout, number, images)) for number in range(count)]


def _first_image(request: Request, series: Series) -> Tensor:
    region = slice(0, 1), *(slice(0, size) for size in series.stored[2:])
    return _marked(request, series).read(region).with_nan()[0]


def _marked(request: Request, series: Series) -> Series:
    """With its missing pixels marked, and a mosaic's sites as channels."""
    series = series.after(Missing(request.nodata, fill=False))
    mosaic = Mosaic.planned(request, series)
    return series if mosaic is None else series.after(mosaic)
