"""Time and peak memory of `denoise` on large images. It reads the memory from Linux's /proc."""

import functools
import re
from pathlib import Path

import torch
from common import parser, start, table, timed

import csaol_torch as cs
from csaol_torch.kernels.memory import give_back

CASES = [(1, 1265, 1897), (1, 4000, 6000), (3, 1265, 1897), (3, 4000, 6000)]


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def rows():
    for model, shapes in ((None, CASES), ("operator-v1", CASES[:2])):
        for shape in shapes:
            noisy = torch.randn(shape).mul_(25).add_(torch.linspace(0, 255, shape[2]))
            run = functools.partial(cs.denoise, sigma=model and 25, model=model)
            run(noisy[:, :256, :256])
            give_back()  # freed memory would be used again unseen
            Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
            before = resident("VmRSS")
            time = timed(functools.partial(run, noisy))[1]
            copies = (resident("VmHWM") - before) / noisy.nbytes
            yield (
                model or "default, noise fitted",
                "×".join(map(str, shape)),
                f"{time:.2f}",
                f"{copies:.1f}",
            )


if __name__ == "__main__":
    start(parser(__doc__, data=False))
    table(["model", "image", "seconds", "extra copies in memory"], rows())
