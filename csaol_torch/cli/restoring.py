"""`csaol denoise`, on a file or a folder."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from torch import Tensor

from ..core.tensors import require_positive
from ..io.images import read_image
from ..io.named import Image, open_image
from ..models.defaults import is_speed
from ..noise.choice import understood
from ..restore.api import denoise_with_report
from ..restore.pipeline.arrangement import steps_of
from ..restore.pipeline.detector import Detector
from ..restore.pipeline.report import Denoised
from ..restore.pipeline.request import Align, Request
from . import reports
from .jobs import Job
from .messages import say


def denoise(options: Namespace) -> int:
    noise, job = noise_of(options), Job(options)
    known = None if options.mask is None else known_pixels(options.mask)
    settings = {name: options[name] for name in ("strength", "nodata", "repair", "tile")}
    settings |= {"noise": noise, "model": job.model, "align": _align(options)}
    detector = _detector(options)
    progress = not options.quiet
    model_name = None if is_speed(options.model) else options.model
    streams = known is None and not options.report
    stores = all(target.name.lower().endswith(".zarr") for target in job.targets.values())
    if options.scheduler and not (streams and stores):
        raise ValueError("--scheduler needs --out X.zarr, and takes no --mask or --report")

    def spaced(image: Image) -> Image:
        steps = image.spacing | steps_of(image.axes, options.spacing)
        return replace(image, info=replace(image.info, spacing=steps))

    def marked(image: Image) -> Image:
        """With the mosaic of --mosaic in its header."""
        return replace(image, info=replace(image.info, mosaic=detector.mosaic or image.info.mosaic))

    def tell(image: Image, summary: str, problems: list[str]) -> None:
        name = f"{image.info.path}" + f", series {image.info.series}" * bool(image.info.series)
        say(f"{name}: {summary}" + f" | axes: {image.axes}" * (len(image.axes.strip("S")) > 2))
        for message in problems:
            warnings.warn(message if name in message else f"{name}: {message}", stacklevel=1)

    def write_report(image: Image, found: Denoised) -> None:
        stem, series = job.reports[image.info.path], image.info.series
        files = reports.paths(Path(f"{stem}.{series}") if series else stem)
        reports.write(files, image, found, model_name)
        for path in files:
            job.note(path)

    def restore(image: Image) -> Image:
        mask = None if known is None else image.unflattened(_spread(known, image))
        sigma = _sigma(options, image)
        found = denoise_with_report(
            spaced(image), sigma, mask=mask, progress=progress, **settings, **vars(detector)
        )
        tell(image, reports.summary(found, model_name), found.warnings)
        if options.report:  # after the result, which a report that fails must not cost
            job.afterwards(lambda: write_report(image, found))
        return marked(image).with_values(found.image.read())

    def stream(image: Image, target: Path) -> None:
        from ..restore.execute import streaming

        request = Request.of(_sigma(options, image), detector=detector, **settings)
        found, plans = streaming.stream(
            spaced(image), target, request, dtype=job.dtype,
            device=job.device, scheduler=options.scheduler, progress=progress,
        )  # fmt: skip
        facts = [*plans[0].words(model_name or found.model), f"{found.blocks} block"]
        facts[-1] += "s" * (found.blocks > 1)
        if found.resumed:
            facts[-1] += f", {found.resumed} of them from an earlier run"
        tell(image, " | ".join(facts), found.warnings)

    return job.run(restore, stream if streams else None)


def _align(options: Namespace) -> Align:
    meanings: dict[str, Align] = {"auto": "auto", "true": True, "false": False}
    if (align := meanings.get(options.align.lower())) is None:
        raise ValueError(f"--align takes true, false or auto, not {options.align!r}")
    if options.no_align and align is True:
        raise ValueError("--align and --no-align contradict each other")
    return False if options.no_align else align


def _detector(options: Namespace) -> Detector:
    """The calibration frames are read once, for all files."""

    def word(value: str | None) -> Any:
        return False if value is not None and value.lower() in ("none", "false") else value

    def frames(path: Path | None) -> Image | None:
        image = None if path is None else open_image(path)
        return image and image.with_values(image.read())

    dark, flat = frames(options.dark), frames(options.flat)
    stripes, mosaic = word(options.stripes), word(options.mosaic)
    return Detector(stripes, dark, flat, mosaic, fixed_pattern=not options.no_fixed_pattern)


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
