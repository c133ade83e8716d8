"""`csaol denoise`, `deblur`, `inpaint` and `upscale`, on a file or a folder."""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from torch import Tensor

from ..core.progress import progress_callback
from ..core.tensors import require_positive
from ..io.images import read_image
from ..io.info import SPATIAL
from ..io.named import Image, open_image
from ..models.defaults import is_speed
from ..noise.choice import understood
from ..physics.psf_choice import OPTICS
from ..restore.execute.memory import Work
from ..restore.execute.streaming import stream
from ..restore.pipeline.arrangement import steps_of
from ..restore.pipeline.plan import Plan
from ..restore.pipeline.report import Denoised
from ..restore.pipeline.request import Request, Switch
from ..restore.tasks.deconvolution import DeconvolutionRequest
from ..restore.tasks.denoising import DenoisingRequest
from ..restore.tasks.inpainting import InpaintingRequest
from ..restore.tasks.upscaling import UpscalingRequest
from . import reports
from .jobs import FileJobs
from .messages import say


def denoise(options: Namespace) -> int:
    own = {name: _switch(options, name) for name in ("align", "joint", "fixed_pattern")}
    own |= {name: options[name] for name in ("repair", "spacing")}
    return _restore(DenoisingRequest, options, **own, **_detector(options))


def deblur(options: Namespace) -> int:
    optics = {name: options[name] for name in OPTICS if options[name] is not None}
    if options.kernel and optics:
        raise ValueError(f"--kernel is the whole blur, so --{next(iter(optics))} has no use")
    if len(steps := options.spacing or []) > 3:
        raise ValueError(f"--spacing takes one number, Y X, or Z Y X, not {len(steps)} numbers")
    steps = steps * 2 if len(steps) == 1 else steps
    spacing = steps_of(SPATIAL[3 - len(steps) :], steps)
    own = {"kernel": options.kernel or optics, "nonnegative": options.nonnegative or None}
    return _restore(DeconvolutionRequest, options, spacing=spacing, **own, **_detector(options))


def inpaint(options: Namespace) -> int:
    if (options.sigma, options.noise, options.gain) == (None, None, None):
        options.sigma = [0.0]
    return _restore(InpaintingRequest, options, nonnegative=options.nonnegative or None)


def upscale(options: Namespace) -> int:
    own = {"factor": options.factor, "nonnegative": options.nonnegative or None}
    return _restore(UpscalingRequest, options, **own)


def _restore(kind: type[Request], options: Namespace, **own: Any) -> int:
    noise, jobs = noise_of(options), FileJobs(options)
    shared = {name: options[name] for name in ("strength", "nodata", "tile")}
    request = kind.of(model=jobs.model, noise=noise, judge=True, **shared, **own)
    known = None if options.mask is None else known_pixels(options.mask)
    model_name = None if is_speed(options.model) else options.model
    if options.scheduler and not jobs.all_stores:
        raise ValueError("--scheduler needs --out X.zarr")

    def asked_of(image: Image) -> dict[str, Any]:
        mask = None if known is None else image.unflattened(_spread(known, image))
        own = request.but(sigma=_sigma(options, image))
        return {"request": own, "mask": mask}

    def show(image: Image, found: Denoised, excerpt: Callable[[], Any], *more: str) -> None:
        name = f"{image.info.path}" + f", series {image.info.series}" * bool(image.info.series)
        axes = [f"axes: {image.axes}"] * (len(image.axes.strip("S")) > 2)
        say(f"{name}: {' | '.join([*reports.summary(found, model_name), *more, *axes])}")
        for message in found.warnings:
            warnings.warn(message if name in message else f"{name}: {message}", stacklevel=1)
        if options.report:  # after the result, which a report that fails must not cost
            jobs.afterwards(lambda: write_report(image, found, excerpt()))

    def write_report(image: Image, found: Denoised, pair: tuple[Tensor, Tensor]) -> None:
        stem, series = jobs.reports[image.info.path], image.info.series
        files = reports.paths(Path(f"{stem}.{series}") if series else stem)
        reports.write(files, image, found, *pair, model_name)
        for path in filter(Path.exists, files):
            jobs.note(path)

    def planned(image: Image) -> Callable[[], Image]:
        work = Work.of(image, **asked_of(image), device=jobs.device)
        return functools.partial(in_memory, image, work, work.plans())

    def in_memory(image: Image, work: Work, plans: list[Plan]) -> Image:
        with progress_callback(not options.quiet, work.values.numel()) as on_progress:
            found = work.run(plans, on_progress)
        if kind.fills_holes and known is None and not found.ignored:
            raise ValueError("no pixel is NaN or nodata; give --mask")
        layout = found.plans[0].layout
        show(image, found, lambda: [layout.batched(x.read())[0] for x in (image, found.image)])
        return found.image

    def streamed(image: Image, target: Path) -> None:
        running = {"dtype": jobs.dtype, "device": jobs.device, "scheduler": options.scheduler}
        found, regions = stream(
            image, target, **asked_of(image), **running, progress=not options.quiet
        )
        blocks = f"{found.blocks} block{'s' * (found.blocks > 1)}"
        blocks += f", {found.resumed} of them from an earlier run" * bool(found.resumed)
        report = Denoised.of(None, list(regions.plans.values()), [])
        show(image, replace(report, notes=found.warnings), regions.excerpt, blocks)

    return jobs.run(planned, streamed, request.result_header)


def _switch(options: Namespace, name: str) -> Switch:
    """From the flags `--name` and `--no-name`."""
    meanings: dict[str, Switch] = {"auto": "auto", "true": True, "false": False}
    flag, off = name.replace("_", "-"), options[f"no_{name}"]
    if (value := meanings.get(options[name].lower())) is None:
        raise ValueError(f"--{flag} takes true, false or auto, not {options[name]!r}")
    if off and value is True:
        raise ValueError(f"--{flag} and --no-{flag} contradict each other")
    return False if off else value


def _detector(options: Namespace) -> dict[str, Any]:
    """The calibration frames are read once, for all files."""

    def word(value: str | None) -> Any:
        return False if value is not None and value.lower() in ("none", "false") else value

    def frames(path: Path | None) -> Image | None:
        image = None if path is None else open_image(path)
        return image and image.with_values(image.read())

    calibration = {name: frames(options[name]) for name in ("dark", "flat")}
    return calibration | {name: word(options[name]) for name in ("stripes", "mosaic")}


def _sigma(options: Namespace, image: Image) -> Any:
    """A list may also have an entry for each channel of `read_image`, which counts the times."""
    sigma, info = options.sigma, image.info
    channels = math.prod(n for a, n in zip(image.axes, image.shape, strict=True) if a in "CS")
    if not sigma or len(sigma) in (1, channels) or len(sigma) != info.channels:
        return sigma
    return image.unflattened(
        torch.tensor(sigma).view(-1, *[1] * info.spatial_dims).expand(info.shape)
    )


def _spread(mask: Tensor, image: Image) -> Tensor:
    if mask.shape != (shape := image.info.shape)[-mask.ndim :]:
        raise ValueError(f"the mask has shape {tuple(mask.shape)}, but the image {shape[1:]}")
    return mask.expand(shape)


def noise_of(options: Namespace) -> Any:
    """What the flags say about the noise, checked before any image is read."""
    if options.gain is not None:
        require_positive(gain=options.gain)
        return options.gain, options.variance or 0.0
    if options.variance is not None:
        raise ValueError("--variance needs --gain; for Gaussian noise use --sigma")
    return understood(options.noise)


def known_pixels(mask: Path) -> Tensor:
    shades = read_image(mask).mean(0)
    return shades <= shades.max().clamp(min=0) / 2
