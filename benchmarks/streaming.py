"""What tiles cost on volumes, and the time and memory of the commands on large Zarr stores.

The stores are made under `--out`, and need 9 GB there for a while.
"""

import functools
import math
import os
import subprocess
import sys
import tempfile

import numpy as np
import torch
import zarr
from common import parser, start, table, timed

import csaol_torch as cs

STORES = [(10_240, 10_240), (32_768, 32_768), (256, 448, 448)]


def noisy(corner, shape):
    """A part of one wavy pattern, under white noise of σ = 25."""
    result = torch.randn(shape).mul_(25).add_(128)
    for axis, (first, size) in enumerate(zip(corner, shape, strict=True)):
        wave = 30 * torch.sin(torch.arange(first, first + size) / (9 + axis))
        result += wave.view(-1, *[1] * (len(shape) - 1 - axis))
    return result


def tiles(_):
    def run(edge, **options):
        volume = noisy([0] * 3, [edge] * 3)
        denoise = functools.partial(cs.denoise, volume, 25, spatial_dims=3, **options)
        result, time = timed(denoise)
        return result, time / edge**3

    torch.manual_seed(0)
    run(64, tile=32)  # compiles, and measures the reach
    with torch.random.fork_rng():
        whole, unit = run(192)
    tiled, time = run(192, tile=96)
    error = float((tiled - whole).abs().max()) / 25
    yield "192³, whole", f"{1e6 * unit:.2f}", "1.00", ""
    yield (
        "192³, eight tiles",
        f"{1e6 * time:.2f}",
        f"{time / unit:.2f}",
        f"differs by {error:.4f} σ",
    )
    time = run(512)[1]
    yield "512³, default tiles", f"{1e6 * time:.2f}", f"{time / unit:.2f}", ""


def command(*arguments):
    """Its peak memory in bytes."""
    process = subprocess.Popen(
        [sys.executable, "-m", "csaol_torch", *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return 1024 * usage.ru_maxrss


def streamed(arguments, shapes, verb, *options, make=noisy):
    arguments.out.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"], units = str(arguments.threads), {}
    for shape in shapes:
        with tempfile.TemporaryDirectory(dir=arguments.out) as folder:
            chunks = (1024, 1024) if len(shape) == 2 else (16, 256, 256)
            source = zarr.create_array(f"{folder}/a.zarr", shape=shape, chunks=chunks, dtype="f4")
            for row in range(0, shape[0], chunks[0]):
                length = min(chunks[0], shape[0] - row)
                part = make([row, 0, 0][: len(shape)], (length, *shape[1:]))
                source[row : row + chunks[0]] = part.numpy()
            line = verb, f"{folder}/a.zarr", "--out", f"{folder}/b.zarr", "--quiet", *options
            peak, time = timed(functools.partial(command, *line, "--device", "cpu"))
        time /= math.prod(shape)
        yield (
            f"{verb} a Zarr of {'×'.join(map(str, shape))}, {source.nbytes / 1e9:.1f} GB",
            f"{1e6 * time:.2f}",
            f"{time / units.setdefault(len(shape), time):.2f}",
            f"{peak / 1e9:.2f} GB of memory",
        )


def stores(arguments):
    return streamed(arguments, STORES, "denoise")


def firing(corner, shape):
    """A part of a movie of photons, in which a grid of cells fires at random."""
    wave = torch.sin(torch.arange(shape[1]) * torch.pi / 16) ** 4
    fired = (torch.rand(shape[0], shape[1] // 16, shape[2] // 16) < 0.02).float()
    fired = fired.repeat_interleave(16, 1).repeat_interleave(16, 2)
    return torch.poisson(5 + wave.outer(wave) * (10 + 20 * fired))


def movies(arguments):
    shapes = [(frames, 256, 256) for frames in (500, 5000)]
    return streamed(arguments, shapes, "denoise", "--axes", "TYX", make=firing)


def stacks(arguments):
    along = [np.exp(-0.5 * (np.arange(-3 * s, 3 * s + 1) / s) ** 2) for s in (2, 1, 1)]
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/psf.npy", np.einsum("z,y,x->zyx", *along))
        shapes = [(64, edge, edge) for edge in (256, arguments.edge)]
        yield from streamed(arguments, shapes, "deblur", "--kernel", f"{folder}/psf.npy")


def main():
    # A child's peak starts from its parent's, so the stores come before the large volume.
    parts, options = (
        {"stores": stores, "movies": movies, "stacks": stacks, "tiles": tiles},
        parser(__doc__, data=False),
    )
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options.add_argument("--edge", type=int, default=2048, help="of the large stack to deblur")
    arguments = start(options)
    rows = (row for name in arguments.parts for row in parts[name](arguments))
    table(["work", "µs a value", "times the first of its kind", ""], rows)


if __name__ == "__main__":
    main()
