"""`csaol evaluate` and `csaol show`."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import Namespace

from .. import plots
from ..checkpoint import load
from ..data.images import image_info, read_image
from ..data.patches import PatchStream
from ..metrics import psnr, ssim
from ..nn.operator import AnalysisOperator
from ..noise import add_noise
from ..restore.denoising import denoise
from ..restore.tiling import region
from ..tensors import require_positive
from ..theory import diagnose
from .common import all_files, check_outputs, choose_device, for_each_file

_SCORES = ("noisy_psnr", "psnr", "ssim", "seconds")


def evaluate(options: Namespace) -> int:
    require_positive(sigma=options.sigma, peak=1 if options.peak is None else options.peak)
    device, files = choose_device(options.device), all_files(options.images)
    model = None if options.model is None else load(options.model, device=device)
    rows: list[dict[str, Any]] = []

    def score(file: Path) -> None:
        info, clean = image_info(file), read_image(file).to(device)
        if clean.is_complex():
            raise ValueError("complex images have no PSNR here; save the magnitude")
        whole = 2 ** (8 * info.dtype.itemsize) - 1 if np.issubdtype(info.dtype, np.integer) else 0
        peak = options.peak or whole or float(clean.max() - clean.min())
        noisy = add_noise(clean, options.sigma, seed=options.seed + files.index(file))
        settings = {"spatial_dims": info.spatial_dims, "strength": options.strength}
        corner = region([slice(16)] * info.spatial_dims)
        denoise(noisy[corner], options.sigma, model, **settings)  # compiling is not timed
        began = time.perf_counter()
        result = denoise(noisy, options.sigma, model, **settings).cpu()
        seconds = time.perf_counter() - began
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


def show(options: Namespace) -> None:
    model, files = load(options.model), all_files(options.images or ())
    check_outputs([options.out] if options.out else [], [options.model, *files])
    if options.out:
        plots.require_format(options.out)
    single = isinstance(model, AnalysisOperator)
    operators = [model] if isinstance(model, AnalysisOperator) else model.operators
    count = sum(parameter.numel() for parameter in model.parameters())
    print(f"{type(model).__name__} with {count:,} parameters")
    for name, value in (model.arguments() | model.provenance).items():
        if name != "architecture" and value is not None:
            print(f"  {name}: {value}")
    patches = None
    if files:
        patches = PatchStream(files, operators[0].patch_shape, batch_size=20_000).take(1)
    for index, op in enumerate(operators, 1):
        coherence, condition, cosparsity = diagnose(op, patches)
        facts = f"coherence {coherence:.3f}, condition number {condition:.3g}"
        if cosparsity is not None:
            facts += f", co-sparsity {cosparsity:.1f} of {op.filter_count}"
        print(facts if single else f"stage {index}: {facts}")
    if options.out:
        plots.write(plots.filters(model), options.out)
        print(f"wrote {options.out}")
