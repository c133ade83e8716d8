"""Run the GPU tests and the GPU benchmarks, and write a report with the card and the versions."""

import contextlib
import copy
import functools
import io
import platform
import subprocess
import sys
from pathlib import Path

import peers
import plain
import torch
from common import parser, seconds, table, timed
from fitting import objective, random_operator
from prior import MULTIPLY_ADDS, relative_error
from skimage import data

import csaol_torch as cs
from csaol_torch.core import oblique

TEST_SECONDS = 300


def float32_peak(device):
    """Multiply-adds a second in a large matrix product without TF32, which is close to the peak."""
    matrix = torch.randn([8192 if device == "cuda" else 256] * 2, device=device)
    return len(matrix) ** 3 / seconds(lambda: matrix @ matrix, 0.2)


@torch.no_grad()
def gradient(device, shape):
    op, x = cs.load("operator-v1", device=device), torch.randn(shape, device=device)
    prior = cs.AnalysisPrior(op, potential="huber")
    ours = seconds(functools.partial(prior.grad, x), 0.3)
    ways = plain.huber_gradients(op)
    times = {name: seconds(functools.partial(way, x), 0.2) for name, way in ways.items()}
    best, share = min(times, key=times.get), MULTIPLY_ADDS * x.numel() / ours / float32_peak(device)
    exact = copy.deepcopy(prior).cpu().double().grad(x[:1].cpu().double())
    yield f"`prior.grad` on {shape}", ours, f"{times[best] / ours:.1f}× {best}; {share:.0%} of peak"
    yield "its error against the CPU", None, f"{relative_error(prior.grad(x[:1]).cpu(), exact):.0e}"


def fitting(device, steps):
    picture = torch.from_numpy(data.camera())[None].float()
    stream, op = cs.PatchStream(picture), random_operator(0).to(device)
    cs.fit(op, stream, max_steps=100, progress=False)
    result, time = timed(lambda: cs.fit(op, stream, max_steps=steps, progress=False))
    sample = plain.patch_sampler(picture.to(device), (7, 7), 500)

    def eager():
        gradients = torch.autograd.grad(objective(op.factors, sample()), list(op.weights))
        with torch.no_grad():
            for weight, slope in zip(op.weights, gradients, strict=True):
                weight.copy_(oblique.exponential(weight, -1e-2 * slope))

    ours = time / result.steps
    yield f"a step of `fit` ({result.backend})", ours, f"{seconds(eager, 0.3) / ours:.1f}× eager"


@torch.no_grad()
def network(name, device, shape):
    net, dncnn = cs.load(name, device=device), peers.dncnn().to(device)
    x = torch.rand(shape, device=device)
    ours, theirs = seconds(lambda: net(x, 0.1), 0.3), seconds(lambda: dncnn(x), 0.3)
    error = relative_error(net(x[:1], 0.1).cpu(), cs.load(name)(x[:1].cpu(), 0.1))
    yield f"{name} on {shape}", ours, f"{theirs / ours:.1f}× DnCNN"
    yield "its error against the CPU", None, f"{error:.0e}"


def measurements(device, shape=(16, 1, 1024, 1024), steps=3000):
    rows = [*gradient(device, shape), *fitting(device, steps)]
    for name in ("grey-v2", "grey-large-v2"):
        rows += network(name, device, (4, *shape[1:]))
    cells = ((name, f"{1e3 * time:.3f}" if time else "", note) for name, time, note in rows)
    return table(["work", "ms", "result"], cells)


def tests():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/kernels/test_gpu.py"]
    try:
        done = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, timeout=TEST_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        return 1, f"{(error.stdout or b'').decode()}\nstopped after {TEST_SECONDS} s"
    return done.returncode, done.stdout.decode()


def main():
    path = parser(__doc__, data=False).parse_args().out / "gpu.md"
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device here")
    import triton

    torch.backends.cudnn.benchmark = True
    versions = f"Python {platform.python_version()}, torch {torch.__version__}, CUDA "
    versions += f"{torch.version.cuda}, Triton {triton.__version__}"
    status, output = tests()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"# {torch.cuda.get_device_name()}\n\n{versions}\n\n```\n{output}```\n\n")
    with contextlib.redirect_stderr(io.StringIO()) as warned:
        figures = measurements("cuda")
    with path.open("a") as file:
        print(figures, warned.getvalue(), sep="\n\n", file=file)
    print(f"{output}{warned.getvalue()}\nwrote {path}")
    sys.exit(status)


if __name__ == "__main__":
    main()
