"""Run the GPU tests and the GPU benchmarks, and write a report with the GPU and the versions."""

import contextlib
import copy
import functools
import io
import subprocess
import sys
import tempfile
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

TEST_SECONDS = 400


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


def best_dncnn(device, x):
    """Its seconds in its best form, and that form's name. Half precision is for a GPU."""
    times = {}
    for dtype in (torch.float32, *[torch.float16] * (device == "cuda")):
        for layout in (torch.contiguous_format, torch.channels_last):
            net = peers.dncnn().to(device, dtype, memory_format=layout)
            given = x.to(dtype, memory_format=layout)
            name = f"{dtype}, {layout}".replace("torch.", "")
            times[name] = seconds(functools.partial(net, given), 0.3)
    best = min(times, key=times.get)
    return times[best], best


@torch.no_grad()
def networks(device, shape):
    x = torch.rand(shape, device=device)
    theirs, form = best_dncnn(device, x)
    yield f"DnCNN on {shape}", theirs, form
    for name in ("grey-v3", "grey-v2", "grey-large-v3"):
        net = cs.load(name, device=device)
        ours = seconds(functools.partial(net, x, 0.1), 0.3)
        error = relative_error(net(x[:1], 0.1).cpu(), cs.load(name)(x[:1].cpu(), 0.1))
        yield f"{name} on {shape}", ours, f"{theirs / ours:.1f}× DnCNN"
        yield "its error against the CPU", None, f"{error:.0e}"


@torch.no_grad()
def graph(shape):
    net, x = cs.load("grey-v3", device="cuda"), torch.rand(shape, device="cuda")
    called = seconds(lambda: net(x, 0.1), 0.3)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        net(x, 0.1)
    replayed = seconds(captured.replay, 0.3)
    yield f"grey-v3 on {shape}, as a graph", replayed, f"{called / replayed:.1f}× a call"


def whole_calls(device, edge):
    picture = torch.from_numpy(data.camera()[:edge, :edge]).float()
    noisy = cs.add_noise(picture, 25).to(device)
    for name, sigma in (("σ given", 25), ("blind", None)):
        time = seconds(functools.partial(cs.denoise, noisy, sigma), 0.3)
        yield f"`denoise` of {tuple(noisy.shape)}, {name}", time, ""
    side = min(edge, 128)
    volume = cs.add_noise(picture[:side, :side].expand(side, -1, -1), 25)
    call = functools.partial(cs.denoise, volume.to(device), 25, spatial_dims=3)
    error = relative_error(call().cpu(), cs.denoise(volume, 25, spatial_dims=3))
    yield f"`denoise` of {tuple(volume.shape)}, σ given", seconds(call, 0.3), ""
    yield "its error against the CPU", None, f"{error:.0e}"


def training(device, edge, steps):
    """Two runs of unequal length, so that reading and validating cancel."""
    picture = torch.from_numpy(data.camera()[:edge, :edge]).float()
    for noise in (None, "sensors"):
        options = {"noise": noise, "crop": min(64, edge), "progress": False}
        _, short, long = (
            cs.train_denoiser(
                cs.load("grey-v3", device=device), picture, steps=n, **options
            ).seconds
            for n in (1, 1, 1 + steps)
        )
        yield f"a step of `train_denoiser`, {noise or 'white'} noise", (long - short) / steps, ""


def first_call(device):
    with tempfile.TemporaryDirectory() as folder:
        noisy, out = Path(folder, "noisy.png"), Path(folder, "clean.png")
        cs.write_image(noisy, cs.add_noise(torch.from_numpy(data.camera())[None], 25).clamp(0, 255))
        command = [sys.executable, "-m", "csaol_torch", "denoise", noisy, "--out", out]
        run = functools.partial(subprocess.run, [*command, "--device", device], check=True)
        yield "`csaol denoise` in a new process", timed(run)[1], ""


def measurements(device, edge=1024, steps=3000):
    rows = [
        *gradient(device, (16, 1, edge, edge)),
        *fitting(device, steps),
        *networks(device, (4, 1, edge, edge)),
        *whole_calls(device, edge),
        *training(device, edge, max(1, steps // 40)),
    ]
    if device == "cuda":
        rows += [*graph((1, 1, 512, 512)), *first_call(device)]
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
    torch.backends.cudnn.benchmark = True
    doctor = [sys.executable, "-m", "csaol_torch", "doctor"]
    versions = subprocess.run(doctor, capture_output=True, text=True).stdout
    status, output = tests()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"# {torch.cuda.get_device_name()}\n\n```\n{versions}\n{output}```\n\n")
    with contextlib.redirect_stderr(io.StringIO()) as warned:
        figures = measurements("cuda")
    with path.open("a") as file:
        print(figures, warned.getvalue(), sep="\n\n", file=file)
    print(f"{output}{warned.getvalue()}\nwrote {path}")
    sys.exit(status)


if __name__ == "__main__":
    main()
