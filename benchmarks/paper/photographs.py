"""Learning from photographs: Figures 1 and 2, Table III, and the gap beside its bound."""

import functools
import itertools
import math
from statistics import mean

import baselines
import torch
from common import mean_psnr, table, timed, validation
from matplotlib.figure import Figure
from quality import PICTURES
from tqdm import tqdm

import csaol_torch as cs
from csaol_torch import plots

from .learners import METHODS, SETTINGS, learn, random_operator

STRENGTHS = {10: 0.9, 20: 1.0, 30: 1.0}  # times 0.02·σ, the paper's τ
PRINTED = {
    "sepSGD": "32.13 32.76 34.10 32.71 27.89 28.97 30.46 29.00 25.64 26.83 28.24 27.02",
    "SGD": "31.82 32.43 33.98 32.64 27.61 28.69 30.36 28.97 25.43 26.63 28.22 27.02",
    "GOAL": "32.28 32.62 34.29 32.80 28.01 28.86 30.65 29.12 25.75 26.76 28.40 27.12",
    "AKSVD": "31.75 31.69 33.51 31.97 27.49 27.68 29.85 28.22 25.37 25.66 27.75 26.33",
    "CAOL": "30.44 30.35 31.41 30.72 26.05 26.23 27.27 26.63 23.72 24.00 24.89 24.35",
}


def figures_1_and_2(study):
    grids, figure = {}, Figure((9, 3.4), layout="constrained")
    for axes, settings in zip(figure.subplots(1, 2), SETTINGS, strict=True):
        for method in METHODS[:2]:
            op, costs, _ = study.learned(method, settings)
            grids[f"{method}, {settings}"] = plots.mosaic(op.matrix().unflatten(1, op.patch_shape))
            sums = torch.tensor([0, *costs], dtype=torch.float64).cumsum(0)
            steps = torch.arange(1, len(sums))
            spans = steps.clamp(max=2000)  # equation (15)
            axes.plot(steps, (sums[steps] - sums[steps - spans]) / spans, label=method)
        axes.set(
            title=settings, xlabel="step", ylabel="cost, averaged over 2000 steps", xscale="log"
        )
        axes.legend()
    study.write(plots.panels(grids, (-1, 1), size=2.4), "figure-1")
    study.write(figure, "figure-2")


def tuned_baseline(study, name):
    """The operator, the factor on τ and the seconds of the settings that validate best."""
    scale, patch = study.scale, study.scale.patch
    first = random_operator(patch, False, 0).matrix().detach()
    edge = scale.crop or 96
    cleans = [image[:, :edge, :edge] for image in validation(study.data)[:4]]
    if name == "AKSVD":
        function = functools.partial(
            baselines.analysis_ksvd, iterations=math.ceil(20 * scale.baseline_effort)
        )
        choices = [
            {"dimension": max(1, first.shape[1] // share), "noise": noise}
            for share, noise in itertools.product((7, 3), (0.1, 0.2, 0.3))
        ]
    else:
        function = functools.partial(
            baselines.caol, iterations=math.ceil(1000 * scale.baseline_effort)
        )
        choices = [{"step": 1.0}]
    tried = []
    for center, choice in itertools.product((False, True), choices):
        samples = study.patches(patch, center)[: scale.baseline_samples].flatten(1)
        matrix, time = timed(functools.partial(function, samples, first, **choice))
        op = cs.AnalysisOperator.from_factors([matrix], patch_shape=patch)
        for strength in (0.8, 1.0, 1.25, 1.6):
            denoise = functools.partial(cs.denoise, sigma=20, model=op, strength=strength)
            label = ", ".join(f"{key} {value}" for key, value in choice.items())
            label += f"{', centred' * center}, {strength}·τ"
            tried.append((mean_psnr(denoise, cleans, 20), matrix.tolist(), strength, time, label))
    return max(tried)[1:]


def table_3(study):
    crop = study.scale.crop
    cleans = [
        cs.read_image(study.data / "Set12" / f"{n}.png")[:, :crop, :crop] for n in PICTURES.values()
    ]

    def scores(op, strength):
        return [
            cs.psnr(
                cs.denoise(cs.add_noise(clean, sigma), sigma, op, strength=strength * share), clean
            )
            for sigma, share in STRENGTHS.items()
            for clean in cleans
        ]

    def cells(values):
        return [" ".join(f"{float(v):.2f}" for v in values[n : n + 4]) for n in (0, 4, 8)]

    def rows():
        for method in tqdm(PRINTED, "Table III"):
            yield method, "printed", *cells(PRINTED[method].split()), ""
            for settings in SETTINGS if method in METHODS else ["tuned"]:
                if method in METHODS:
                    (op, _, time), strength = study.learned(method, settings), 1.0
                else:
                    tune = functools.partial(tuned_baseline, study, method)
                    matrix, strength, time, settings = study.record.get(method, tune)
                    op = study.operator([matrix])
                key = f"Table III {method} {settings}"
                values = study.record.get(key, functools.partial(scores, op, strength))
                yield method, settings, *cells(values), f"{time:.1f}"

    levels = [f"σ = {sigma}" for sigma in STRENGTHS]
    return table(["method", f"dB on {', '.join(PICTURES)}", *levels, "seconds to learn"], rows())


def gap(study):
    """Held-out less training cost, for operators fitted to few patches."""
    scale, loss = study.scale, cs.CosparseLoss()
    patches = study.patches(scale.patch, True)
    held_out, counts = patches[len(patches) * 4 // 5 :], scale.gap_samples
    brief = scale._replace(max_steps=scale.max_steps or 3000)

    def measure(method, count):
        gaps = []
        for trial in range(scale.trials):
            samples = patches[trial * count : (trial + 1) * count]
            op = learn(method, "defaults", samples, brief, seed=trial)[0].requires_grad_(False)
            gaps.append(abs(float(loss(op, held_out) - loss(op, samples))))
        return mean(gaps)

    figure, columns = Figure((6, 3.8), layout="constrained"), []
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="samples", ylabel="gap in cost")
    for index, method in enumerate(METHODS[:2]):
        op = random_operator(scale.patch, method == "sepSGD", 0)
        lipschitz = math.sqrt(loss.weights_for(op)[0] * op.filter_count)
        columns += [
            [
                study.record.get(f"gap {method} {n}", functools.partial(measure, method, n))
                for n in counts
            ],
            [cs.generalization_bound(op, n, lipschitz, 0.05) for n in counts],
        ]
        axes.plot(counts, columns[-2], f"C{index}o-", label=f"{method}, measured")
        axes.plot(counts, columns[-1], f"C{index}:", label=f"{method}, bound at δ = 0.05")
    axes.legend()
    study.write(figure, "gap")
    rows = ([n, *(f"{v:.3g}" for v in row)] for n, *row in zip(counts, *columns, strict=True))
    return table(["samples", "sepSGD: gap", "bound", "SGD: gap", "bound"], rows)
