"""Time to denoise 512×512 pixels beside the peers, and a plot of PSNR against that time."""

import functools

import peers
import torch
from common import Record, images, mean_psnr, parser, seconds_in_turn, start, table, validation
from matplotlib.figure import Figure
from quality import bm3d_psnr

import csaol_torch as cs
from csaol_torch import plots

SIGMA, DNCNN_PUBLISHED = 25, 29.23
_LABELS = [((0, 7), "center"), ((0, -14), "right"), ((0, 7), "center"), ((7, -4), "left")]


def tuned(function, name, values, cleans):
    candidates = [functools.partial(function, **{name: value}) for value in values]
    return max(candidates, key=lambda candidate: mean_psnr(candidate, cleans, SIGMA))


@torch.no_grad()
def measure(arguments):
    """For each method, its PSNR on BSD68 and its seconds."""
    tests, held_out = images(arguments.data / "BSD68"), validation(arguments.data)
    noisy = cs.add_noise(cs.read_image(arguments.data / "Set12" / "12.png"), SIGMA)
    means = functools.partial(peers.non_local_means, sigma=SIGMA)
    methods = {
        name: functools.partial(cs.denoise, sigma=SIGMA, model=cs.load(name))
        for name in ("grey-v2", "grey-v1", "operator-v1")
    }
    methods["grey-v2, noise fitted"] = cs.denoise
    methods["TV"] = tuned(peers.total_variation, "weight", range(12, 28, 2), held_out)
    methods["non-local means"] = tuned(means, "cutoff", (0.4, 0.5, 0.6, 0.7, 0.8), held_out)
    record = Record(arguments.out / "speed.json")
    scores = {
        name: record.get(name, functools.partial(mean_psnr, method, tests, SIGMA))
        for name, method in methods.items()
    }
    scores |= {"bm3d": bm3d_psnr(arguments, "BSD68"), "DnCNN (published PSNR)": DNCNN_PUBLISHED}
    dncnn = peers.dncnn()
    methods["bm3d"] = functools.partial(peers.bm3d, sigma=SIGMA)
    methods["DnCNN (published PSNR)"] = lambda y: dncnn(y[None])
    times = seconds_in_turn({name: functools.partial(m, noisy) for name, m in methods.items()})
    return {name: (scores[name], time) for name, time in times.items()}


def plot(results):
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="seconds for 512×512 pixels")
    axes.set(ylabel=f"PSNR on BSD68 at σ = {SIGMA} (dB)", xmargin=0.15, ymargin=0.12)
    for index, (name, (score, time)) in enumerate(results.items()):
        axes.plot(time, score, "o", color="C3" if "-v" in name else "C0")
        offset, side = _LABELS[index] if index < len(_LABELS) else ((0, 7), "center")
        axes.annotate(name, (time, score), offset, textcoords="offset points", ha=side)
    axes.grid(alpha=0.3)
    return figure


def main():
    arguments = start(parser(__doc__))
    results = measure(arguments)
    ours = results["grey-v2"][1]
    table(
        ["method", "BSD68 dB", "seconds", "times grey-v2's"],
        ((n, f"{dB:.2f}", f"{t:.3f}", f"{t / ours:.1f}") for n, (dB, t) in results.items()),
    )
    plots.write(plot(results), arguments.out / "speed.png")


if __name__ == "__main__":
    main()
