"""`csaol denoise`, `inpaint` and `deblur`, on a file or a folder."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import Namespace
from torch import Tensor

from ..core.tensors import require_non_negative, require_positive
from ..io.images import (
    check_format,
    image_files,
    image_info,
    read_image,
    ruined_by_rounding,
    write_image,
)
from ..io.info import ImageInfo
from ..models.files import load
from ..noise.choice import understood
from ..noise.pixels import without_nodata
from ..restore import inverse
from ..restore.denoising import denoise_with_report
from . import reports
from .common import choose_device, for_each_file
from .messages import say
from .outputs import IMAGE, check_outputs, is_remembered, remember

Restore = Callable[..., Tensor]


def denoise(options: Namespace) -> int:
    noise, job = noise_of(options), _Job(options)
    known = None if options.mask is None else _known(options.mask)

    def restore(image: Tensor, info: ImageInfo, **settings: Any) -> Tensor:
        nodata = info.nodata if options.nodata is None else options.nodata
        found = denoise_with_report(
            image, noise=noise, mask=known, nodata=nodata, repair=options.repair,
            tile=options.tile, progress=not options.quiet, **settings,
        )  # fmt: skip
        say(f"{info.path}: {reports.summary(found, options.model)}")
        for message in found.warnings:
            warnings.warn(f"{info.path}: {message}", stacklevel=1)
        if options.report:
            reports.write(job.reports[info.path], info, image, found, options.model)
            for path in job.reports[info.path]:
                job.note(path)
        return found.image

    return job.run(restore)


def inpaint(options: Namespace) -> int:
    noise, marked = noise_of(options), None if options.mask is None else _known(options.mask)
    options.sigma = options.sigma or [0.0]

    def restore(image: Tensor, info: ImageInfo, **settings: Any) -> Tensor:
        image = without_nodata(image, info.nodata if options.nodata is None else options.nodata)
        if marked is None and image.isfinite().all():
            raise ValueError("no pixel is NaN or nodata; give --mask")
        return inverse.inpaint(image, marked, noise=noise, **settings)

    return _Job(options).run(restore)


def deblur(options: Namespace) -> int:
    noise, kernel = noise_of(options), read_image(options.kernel).mean(0)
    return _Job(options).run(lambda y, _, **rest: inverse.deblur(y, kernel, noise=noise, **rest))


def noise_of(options: Namespace) -> Any:
    """What the flags say about the noise, checked before any image is read."""
    if options.gain is not None:
        require_positive(gain=options.gain)
        return options.gain, options.variance or 0.0
    if options.variance is not None:
        raise ValueError("--variance needs --gain; for Gaussian noise use --sigma")
    return understood(options.noise)


def _known(mask: Path) -> Tensor:
    shades = read_image(mask).mean(0)
    return shades <= shades.max().clamp(min=0) / 2


class _Job:
    """Where each input goes. A folder keeps its structure; what lies in `--out` is no input."""

    def __init__(self, options: Namespace) -> None:
        for level in options.sigma or ():
            require_non_negative(sigma=level)
        require_non_negative(strength=options.strength)
        self.options, self.device = options, choose_device(options.device)
        self.dtype = _dtype(options.dtype)
        self.model = None if options.model is None else load(options.model, device=self.device)
        source, out, folder = options.input, options.out, options.get("report")
        files = image_files(source)
        inner = [path.resolve() for path in (out, folder) if path and self._inside(path)]
        skipped = {f for f in files if any(path in f.resolve().parents for path in inner)}
        root = source if source.is_dir() else source.parent
        names = {file: file.relative_to(root) for file in files if file not in skipped}
        if not names:
            raise ValueError(f"{source} has no images outside {out}")
        many = source.is_dir() or out.is_dir()
        self.targets = {file: out / name if many else out for file, name in names.items()}
        self.reports = {f: reports.paths(folder / name) for f, name in names.items() if folder}
        outputs = dict.fromkeys(self.targets.values(), IMAGE)
        for paths in self.reports.values():
            outputs |= paths
        written = {path.resolve() for path in outputs}
        at_risk = [f for f in skipped if f.resolve() in written and not is_remembered(f)]
        read = [options.model, options.noise, options.get("mask"), options.get("kernel")]
        check_outputs(outputs, options.overwrite, read, [*names, *at_risk])

    def _inside(self, path: Path) -> bool:
        return self.options.input.resolve() in path.resolve().parents

    def note(self, written: Path) -> None:
        if self._inside(written) and self.options.out.resolve() != self.options.input.resolve():
            remember(written)

    def run(self, restore: Restore) -> int:
        failures = for_each_file(
            list(self.targets), lambda file: self._one(file, restore), self.options.quiet
        )
        if (count := len(self.targets)) > 1:
            print(f"wrote {count - failures} of {count} files to {self.options.out}")
        elif not failures:
            print(f"wrote {next(iter(self.targets.values()))}")
        return int(failures > 0)

    def _one(self, source: Path, restore: Restore) -> None:
        info, target, dtype = image_info(source), self.targets[source], self.dtype
        check_format(target, like=info, dtype=dtype)
        result = restore(
            read_image(source, finite=False).to(self.device), info, sigma=self.options.sigma,
            model=self.model, spatial_dims=info.spatial_dims, strength=self.options.strength,
        ).cpu()  # fmt: skip
        whole = info.dtype.kind in "iu" and info.metadata.get("scaling", (1, 0)) == (1, 0)
        if (
            dtype is None
            and whole
            and _holds_floats(target, info)
            and ruined_by_rounding(result.numpy())
        ):
            warnings.warn(
                f"{target} is float32, since {info.dtype} would lose the faint light", stacklevel=1
            )
            dtype = np.dtype(np.float32)
        write_image(target, result, like=info, dtype=dtype, finite=False)
        self.note(target)


def _holds_floats(path: Path, like: ImageInfo) -> bool:
    try:
        check_format(path, like=like, dtype=np.float32)
    except ValueError:
        return False
    return True


def _dtype(name: str | None) -> np.dtype[Any] | None:
    known = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]
    if name not in (None, *known):
        raise ValueError(f"--dtype must be one of {', '.join(known)}, not {name!r}")
    return None if name is None else np.dtype(name)
