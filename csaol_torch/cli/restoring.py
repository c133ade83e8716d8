"""`csaol denoise`, `inpaint` and `deblur`, on a file or a folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import Namespace
from torch import Tensor

from ..checkpoint import load
from ..data.images import check_format, image_files, image_info, read_image, write_image
from ..restore import denoising, inverse
from ..tensors import require_non_negative, require_positive
from .common import check_outputs, choose_device, for_each_file


def denoise(options: Namespace) -> int:
    noise = options.noise
    if options.gain is not None:
        require_positive(gain=options.gain)
        noise = options.gain, options.variance or 0.0
    elif options.variance is not None:
        raise ValueError("--variance needs --gain; for Gaussian noise use --sigma")
    return _restore(
        options, denoising.denoise, noise=noise, tile=options.tile, progress=not options.quiet
    )


def inpaint(options: Namespace) -> int:
    shades = read_image(options.mask).mean(0)
    known = shades <= shades.max().clamp(min=0) / 2
    options.sigma = options.sigma or [0.0]
    return _restore(options, inverse.inpaint, known=known)


def deblur(options: Namespace) -> int:
    return _restore(options, inverse.deblur, kernel=read_image(options.kernel).mean(0))


def _restore(options: Namespace, function: Callable[..., Tensor], **settings: Any) -> int:
    for level in options.sigma or ():
        require_non_negative(sigma=level)
    require_non_negative(strength=options.strength)
    device, dtype = choose_device(options.device), _dtype(options.dtype)
    model = None if options.model is None else load(options.model, device=device)
    targets = _targets(options.input, options.out)
    protected = [options.model, options.get("mask"), options.get("kernel")]
    check_outputs(targets.values(), protected)
    if not options.overwrite:
        check_outputs(targets.values(), targets, ", or add --overwrite")

    def restore(source: Path) -> None:
        info = image_info(source)
        check_format(targets[source], like=info, dtype=dtype)
        image = read_image(source).to(device)
        result = function(
            image, sigma=options.sigma, model=model, spatial_dims=info.spatial_dims,
            strength=options.strength, **settings,
        )  # fmt: skip
        write_image(targets[source], result, like=info, dtype=dtype)

    failures = for_each_file(list(targets), restore, options.quiet)
    if len(targets) > 1:
        print(f"wrote {len(targets) - failures} of {len(targets)} files to {options.out}")
    elif not failures:
        print(f"wrote {next(iter(targets.values()))}")
    return int(failures > 0)


def _dtype(name: str | None) -> np.dtype[Any] | None:
    known = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]
    if name not in (None, *known):
        raise ValueError(f"--dtype must be one of {', '.join(known)}, not {name!r}")
    return None if name is None else np.dtype(name)


def _targets(source: Path, out: Path) -> dict[Path, Path]:
    """Where each input goes. A folder keeps its structure; results inside it are no inputs."""
    files = image_files(source)
    if not source.is_dir():
        return {source: out / source.name if out.is_dir() else out}
    if source.resolve() in out.resolve().parents:
        files = [file for file in files if out.resolve() not in file.resolve().parents]
    if not files:
        raise ValueError(f"{source} has no images outside {out}")
    return {file: out / file.relative_to(source) for file in files}
