"""`csaol demo`: the whole product on photographs that come with scikit-image."""

import time

import torch
from jsonargparse import Namespace
from skimage import color, data

from .. import plots
from ..core.metrics import psnr
from ..data.patches import PatchStream
from ..learning.fit import fit
from ..models.files import save
from ..nn.operator import AnalysisOperator
from ..noise.white import add_noise
from ..restore.api import denoise
from .devices import choose_device
from .outputs import MODEL, PLOT, check_outputs

_SIGMA = 25.0


def demo(options: Namespace) -> None:
    device = choose_device(options.device)
    names = ("operator.safetensors", "filters.png", "cost.png", "denoised.png")
    model, filters, cost, denoised = files = [options.out / name for name in names]
    check_outputs(dict.fromkeys(files, PLOT) | {model: MODEL}, options.overwrite, [])

    photographs = [color.rgb2gray(get()) for get in (data.astronaut, data.chelsea, data.coffee)]
    op = AnalysisOperator(device=device)
    op.reset_parameters(seed=0)
    result = fit(op, PatchStream(photographs), progress=not options.quiet)
    print(f"Learned {op.filter_count} filters from three photographs in {result.steps} steps.")

    clean = torch.from_numpy(data.camera()).to(device, torch.float32)
    noisy = add_noise(clean, _SIGMA)
    pictures = {f"noisy: {psnr(noisy, clean):.2f} dB": noisy}
    for name, choice in (("the operator just learned", op), ("the shipped network", None)):
        denoise(noisy[:32, :32], _SIGMA, choice)  # the first call compiles
        began = time.perf_counter()
        restored = denoise(noisy, _SIGMA, choice).cpu()
        seconds, score = time.perf_counter() - began, psnr(restored, clean)
        pictures[f"{name}: {score:.2f} dB"] = restored
        print(
            f"Denoised a fourth with {name}: "
            f"{psnr(noisy, clean):.2f} to {score:.2f} dB in {seconds:.2f} s."
        )

    save(op, model)
    plots.write(plots.filters(op), filters)
    plots.write(plots.costs(result.costs), cost)
    plots.write(plots.panels(pictures, (0, 255), size=4.4), denoised)
    print(f"Wrote {', '.join(names)} to {options.out}")
