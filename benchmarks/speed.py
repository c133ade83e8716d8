"""Every shipped model beside its peers at σ = 25: tables and a plot of PSNR against time."""

import functools

import peers
import torch
from common import Record, images, mean_psnr, parser, seconds_in_turn, start, table, validation
from matplotlib.figure import Figure
from quality import bm3d_psnr
from skimage import data

import csaol_torch as cs
from csaol_torch import plots
from csaol_torch.models.defaults import SUITED

SIGMA, DNCNN_PUBLISHED, CDNCNN_PUBLISHED = 25, 29.23, 31.24
_FITTED = ", noise fitted"
_LABELLED_LEFT = "rgb-large", "grey-large", "rgb-v4"
_CURRENT = {"operator-v1", *(name for row in SUITED.values() for name in row.values())}


def tuned(function, name, values, cleans):
    candidates = [functools.partial(function, **{name: value}) for value in values]
    return max(candidates, key=lambda candidate: mean_psnr(candidate, cleans, SIGMA))


def ours(*names, **options):
    """The models with σ given, and the first, which is the default, without."""
    denoise = functools.partial(cs.denoise, **options)
    given = {name: functools.partial(denoise, sigma=SIGMA, model=cs.load(name)) for name in names}
    return given | {names[0] + _FITTED: denoise}


def scores_of(methods, cleans, path):
    record = Record(path)
    return {
        name: record.get(name, functools.partial(mean_psnr, method, cleans, SIGMA))
        for name, method in methods.items()
    }


def with_times(scores, methods, clean, rounds):
    noisy = cs.add_noise(clean, SIGMA)
    calls = {name: functools.partial(method, noisy) for name, method in methods.items()}
    return {name: (scores[name], time) for name, time in seconds_in_turn(calls, rounds).items()}


def grey(arguments):
    methods = ours(
        "grey-v3", "grey-fast-v4", "grey-large-v3", "grey-v2", "grey-fast-v3", "grey-large-v2",
        "grey-v1", "operator-v1",
    )  # fmt: skip
    held_out, means = validation(arguments.data), peers.non_local_means
    methods["TV"] = tuned(peers.total_variation, "weight", range(12, 28, 2), held_out)
    methods["non-local means"] = tuned(
        functools.partial(means, sigma=SIGMA), "cutoff", (0.4, 0.5, 0.6, 0.7, 0.8), held_out
    )
    scores = scores_of(methods, images(arguments.data / "BSD68"), arguments.out / "speed.json")
    scores |= {"bm3d": bm3d_psnr(arguments, "BSD68"), "DnCNN (published PSNR)": DNCNN_PUBLISHED}
    dncnn = peers.dncnn()
    methods["bm3d"] = functools.partial(peers.bm3d, sigma=SIGMA)
    methods["DnCNN (published PSNR)"] = lambda y: dncnn(y[None])
    return with_times(scores, methods, cs.read_image(arguments.data / "Set12" / "12.png"), 5)


def colour(arguments):
    methods = ours(
        "rgb-v4", "rgb-fast-v5", "rgb-large-v3", "rgb-v3", "rgb-fast-v4", "rgb-fast-v3", "rgb-v2",
        "rgb-v1",
    )  # fmt: skip
    cleans, cdncnn = images(arguments.data / "CBSD68"), peers.dncnn(channels=3)
    scores = scores_of(methods, cleans, arguments.out / "speed-colour.json")
    scores["bm3d"] = bm3d_psnr(arguments, "CBSD68")
    methods["bm3d"] = functools.partial(peers.bm3d, sigma=SIGMA)
    scores["CDnCNN (published PSNR)"] = CDNCNN_PUBLISHED
    methods["CDnCNN (published PSNR)"] = lambda y: cdncnn(y[None])
    return with_times(scores, methods, data.astronaut().transpose(2, 0, 1), 2)


def volume(arguments):
    clean = cs.read_image(arguments.data / "mni152_t1.nii.gz")[:, 98:162, 84:148, 60:124]
    methods = ours(
        "volume-v2", "volume-fast-v4", "volume-fast-v3", "volume-v1", "grey-v3", spatial_dims=3
    )
    methods["bm4d"] = functools.partial(peers.bm4d, sigma=SIGMA)
    scores = scores_of(methods, [clean], arguments.out / "speed-volume.json")
    return with_times(scores, methods, clean, 2)


PARTS = {
    "grey: BSD68, timed on 512×512": grey,
    "colour: CBSD68, timed on 512×512": colour,
    "a brain's 64×64×64 voxels": volume,
}


def plot(results):
    figure = Figure((12, 3.8), layout="constrained")
    panels = figure.subplots(1, len(results), width_ratios=(3, 2, 2))
    for axes, (title, found) in zip(panels, results.items(), strict=True):
        axes.set(title=title, xscale="log", xlabel="seconds", xmargin=0.45, ymargin=0.12)
        for name, (score, time) in found.items():
            if name in _CURRENT or "-v" not in name:  # the others would hide these
                axes.plot(time, score, "o", color="C3" if "-v" in name else "C0")
                side, offset = ("right", -6) if name.startswith(_LABELLED_LEFT) else ("left", 6)
                label = name.partition(" (")[0]
                axes.annotate(
                    label, (time, score), (offset, -3), textcoords="offset points", ha=side
                )
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(f"PSNR at σ = {SIGMA} (dB)")
    return figure


@torch.no_grad()
def main():
    arguments, results = start(parser(__doc__)), {}
    for title, measure in PARTS.items():
        results[title] = found = measure(arguments)
        unit = next(iter(found.values()))[1]
        table(
            [title, "dB", "seconds", "times the first"],
            ((n, f"{dB:.2f}", f"{t:.3f}", f"{t / unit:.2f}") for n, (dB, t) in found.items()),
        )
    plots.write(plot(results), arguments.out / "speed.png")


if __name__ == "__main__":
    main()
