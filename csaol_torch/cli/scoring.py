"""`csaol evaluate`: under simulated noise, or on real pairs."""

import json
import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import Namespace

from ..core.metrics import psnr, ssim
from ..core.tensors import require_positive
from ..io.folders import paired_files
from ..io.images import image_info, read_image
from ..io.named import Image
from ..models.defaults import is_speed
from ..models.files import load
from ..models.tiling import window
from ..noise.white import add_noise
from ..restore.api import denoise_with_report
from .common import all_files, for_each_file
from .devices import choose_device
from .restoring import noise_of

_SCORES = ("noisy_psnr", "psnr", "ssim", "seconds")


def evaluate(options: Namespace) -> int:
    given = {name: options[name] for name in ("sigma", "peak") if options[name] is not None}
    require_positive(**given)
    device, files, noise = (
        choose_device(options.device),
        all_files(options.images),
        noise_of(options),
    )
    if options.reference is None and (options.sigma is None or noise is not None):
        raise ValueError("give --sigma alone to add noise to clean images, or else --reference")
    references = options.reference and paired_files(options.images, options.reference)
    model = options.model if is_speed(options.model) else load(options.model, device=device)
    rows: list[dict[str, Any]] = []

    def score(file: Path) -> None:
        reference = references[file] if references else file
        info, clean = image_info(reference), read_image(reference).to(device)
        if clean.is_complex():
            raise ValueError("complex images have no PSNR here; save the magnitude")
        whole = 2 ** (8 * info.dtype.itemsize) - 1 if np.issubdtype(info.dtype, np.integer) else 0
        if not references:
            noisy = add_noise(clean, options.sigma, seed=options.seed + files.index(file))
        elif (noisy := read_image(file).to(device)).shape != clean.shape:
            raise ValueError(f"{file} has shape {tuple(noisy.shape)}, but {reference} {info.shape}")
        elif (own := image_info(file).dtype).kind in "iu":
            whole = whole or 2 ** (8 * own.itemsize) - 1
            if info.dtype.kind in "iu" and own != info.dtype:
                raise ValueError(f"{file} holds {own}, but {reference} {info.dtype}")
        peak = options.peak or whole or float(clean.max() - clean.min())
        settings = {"model": model, "spatial_dims": info.spatial_dims, "strength": options.strength}
        corner = window([slice(16)] * info.spatial_dims)
        denoise_with_report(noisy[corner], peak / 10, **settings)  # compiling is not timed
        image = Image(image_info(file))
        image = image.with_axes(options.axes) if options.axes else image
        began = time.perf_counter()
        found = denoise_with_report(
            image.with_values(image.unflattened(noisy)), options.sigma, model, noise=noise,
            strength=options.strength, judge=bool(references),
        )  # fmt: skip
        result, seconds = image.flattened(found.image.read()).cpu(), time.perf_counter() - began
        for message in found.warnings:
            warnings.warn(f"{file}: {message}", stacklevel=1)
        similarity = ssim(result, clean, peak=peak, spatial_dims=info.spatial_dims)
        values = psnr(noisy, clean, peak=peak), psnr(result, clean, peak=peak), similarity, seconds
        rows.append({"file": str(file), **dict(zip(_SCORES, values, strict=True))})

    failures = for_each_file(files, score, options.quiet)
    if rows:
        means = {name: statistics.mean(row[name] for row in rows) for name in _SCORES}
        if options.json:
            print(json.dumps({"sigma": options.sigma, **means, "images": rows}, indent=2))
        else:
            print("noisy dB  PSNR dB    SSIM  seconds  file")
            for row in [*rows, {**means, "file": "mean"}]:
                print(
                    "{noisy_psnr:8.2f} {psnr:8.2f} {ssim:7.4f} {seconds:8.3f}  {file}".format(**row)
                )
    return int(failures > 0)
