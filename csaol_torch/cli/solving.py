"""`csaol inpaint`, `deblur` and `upscale`, on a file or a folder."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from jsonargparse import Namespace
from torch import Tensor

from ..io.layouts import enlarged
from ..io.named import Image
from ..noise.pixels import mask_for, without_nodata
from ..restore import inverse
from .blurs import Blurs
from .jobs import Job
from .messages import say
from .restoring import known_pixels, noise_of


def inpaint(options: Namespace) -> int:
    noise, marked = noise_of(options), None if options.mask is None else known_pixels(options.mask)
    options.sigma = options.sigma or [0.0]

    def restore(values: Tensor, image: Image, **settings: Any) -> Tensor:
        values = without_nodata(
            values, image.info.nodata if options.nodata is None else options.nodata
        )
        if marked is None and values.isfinite().all():
            raise ValueError("no pixel is NaN or nodata; give --mask")
        if marked is not None:
            values = torch.where(mask_for(marked, values, values[None])[0], values, torch.nan)
        return _by_site(values, image, lambda y: inverse.inpaint(y, noise=noise, **settings))

    return _solve(options, restore)


def deblur(options: Namespace) -> int:
    noise, blurs = noise_of(options), Blurs(options)

    def restore(y: Tensor, image: Image, **settings: Any) -> Tensor:
        kernels = blurs.of(image)
        return _by_site(y, image, lambda y: inverse.deblur(y, kernels, noise=noise, **settings))

    return _solve(options, restore)


def upscale(options: Namespace) -> int:
    noise = noise_of(options)

    def restore(y: Tensor, image: Image, **settings: Any) -> Tensor:
        names = [name for _, name, _ in image.info.reading_axes()[1]]
        factors = [options.factor if name in "YX" else 1 for name in names]
        return inverse.upscale(y, factors, noise=noise, **settings)

    return _solve(options, restore, lambda image: Image(enlarged(image.info, options.factor)))


def _by_site(values: Tensor, image: Image, solve: Callable[[Tensor], Tensor]) -> Tensor:
    """Each site of a mosaic's repeating square is a picture of its own, so colours do not mix."""
    if not image.info.mosaic:
        return solve(values)
    result, edge = torch.empty_like(values), math.isqrt(len(image.info.mosaic))
    for top, left in itertools.product(range(edge), repeat=2):
        result[..., top::edge, left::edge] = solve(values[..., top::edge, left::edge])
    say(f"{image.info.path}: {image.info.mosaic} mosaic, restored site by site")
    return result


def _solve(
    options: Namespace,
    solver: Callable[..., Tensor],
    frame_for: Callable[[Image], Image] = lambda image: image,
) -> int:
    job = Job(options)

    def restore(image: Image) -> Image:
        frame = frame_for(image)
        result = solver(
            image.flattened(image.read()), image, sigma=options.sigma, model=job.model,
            spatial_dims=image.info.spatial_dims, strength=options.strength,
            nonnegative=options.nonnegative or None, tile=options.tile,
        )  # fmt: skip
        return frame.with_values(frame.unflattened(result))

    return job.run(restore)
