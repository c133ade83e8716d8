"""Recovery of a known operator: Tables I and II, Figures 3 and 4, and other patch shapes."""

import functools
import itertools
from statistics import mean

from common import table
from matplotlib.figure import Figure
from tqdm import tqdm

import csaol_torch as cs

from .learners import METHODS, SETTINGS, learn

PRINTED_I = {
    "sepSGD": [(37.22, 450), (33.28, 422), (1.39, 2573), (1.08, 3721), (0.75, 4595)]
    + [(0.56, 5780), (0.31, 9673), (0.24, 13637), (0.14, 15198)],
    "SGD": [(41.21, 1812), (40.73, 1800), (38.68, 2786), (27.74, 3866), (9.67, 10147)]
    + [(1.89, 13595), (1.38, 19679), (1.23, 21087), (1.14, 20611)],
}
PRINTED_BATCHES = (1, 10, 25, 50, 75, 100, 250, 500, 1000)
PRINTED_II = {"sepSGD": (0.48, 12358, 1176), "SGD": (1.24, 21660, 1554), "GOAL": (1.01, 601, 2759)}


def trials(study, name, cases):
    """For each (method, settings, batch size): the error, steps and seconds of every trial."""
    scale, results = study.scale, {case: [] for case in cases}

    @functools.lru_cache(maxsize=1)
    def signals(trial):
        return cs.cosparse_signals(
            study.truth, scale.signals, cosparsity=scale.cosparsity, seed=trial
        )

    def run(trial, method, settings, size):
        op, result = learn(method, settings, signals(trial), scale, batch_size=size, seed=trial)
        return cs.recovery_error(op, study.truth), result.steps, result.seconds

    for trial, case in tqdm(list(itertools.product(range(scale.trials), cases)), name):
        key = f"{name} {trial} {case}"
        results[case].append(study.record.get(key, functools.partial(run, trial, *case)))
    return results


def cell(error, steps, seconds=None):
    return f"{error:.3g} ({steps:,.0f})" + ("" if seconds is None else f", {seconds:.1f} s")


def means(runs):
    return [mean(column) for column in zip(*runs, strict=True)]


def table_1(study):
    sizes, methods = study.scale.batch_sizes, METHODS[:2]
    results = trials(study, "Table I", list(itertools.product(methods, SETTINGS, sizes)))
    figure = Figure((9, 3.6), layout="constrained")
    for axes, settings in zip(figure.subplots(1, 2, sharey=True), SETTINGS, strict=True):
        for side, method in enumerate(methods):
            axes.boxplot(
                [[run[0] for run in results[method, settings, size]] for size in sizes],
                positions=[place + 0.4 * side - 0.2 for place in range(len(sizes))],
                widths=0.3,
                whis=(0, 100),
                label=method,
                medianprops={"color": f"C{side}", "linewidth": 2},
            )
        axes.set_xticks(range(len(sizes)), sizes)
        axes.set(title=settings, xlabel="batch size", ylabel="H(C)", yscale="log")
        axes.legend()
    study.write(figure, "figure-3")

    def row(size):
        yield size
        for method in methods:
            yield cell(*PRINTED_I[method][PRINTED_BATCHES.index(size)])
            yield from (cell(*means(results[method, s, size])[:2]) for s in SETTINGS)

    header = [f"{method}, {s}" for method in methods for s in ("printed", *SETTINGS)]
    return table(["batch: H(C) (steps)", *header], map(row, sizes))


def table_2(study):
    size = study.scale.main_batch
    results = trials(study, "Table II", list(itertools.product(METHODS, SETTINGS, [size])))
    rows = (
        [m, cell(*PRINTED_II[m]), *(cell(*means(results[m, s, size])) for s in SETTINGS)]
        for m in METHODS
    )
    return table(["H(C) (steps), time", "printed", *SETTINGS], rows)


def figure_4(study):
    def curve(method, settings):
        scale, points = study.scale, []

        def watch(op, step):
            if not points or step > 1.05 * points[-1][0]:
                points.append((step, cs.recovery_error(op, study.truth)))

        signals = cs.cosparse_signals(study.truth, scale.signals, cosparsity=scale.cosparsity)
        learn(method, settings, signals, scale, watch=watch)
        return points

    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="step", ylabel="H(C)")
    for case in itertools.product(METHODS[:2], SETTINGS):
        points = study.record.get(f"Figure 4 {case}", functools.partial(curve, *case))
        style = f"C{METHODS.index(case[0])}{'-' if case[1] == 'defaults' else ':'}"
        axes.plot(*zip(*points, strict=True), style, label=", ".join(case))
    axes.legend()
    study.write(figure, "figure-4")


def other_shapes(study):
    """The defaults on other operators. Each truth is learned with the paper's settings."""
    scale = study.scale

    def run(patch):
        truth = learn("sepSGD", "paper", study.patches(patch), scale)[0]
        zeros, errors = round(truth.tap_count * 15 / 49), []
        for trial in range(scale.trials):
            signals = cs.cosparse_signals(truth, scale.signals, cosparsity=zeros, seed=trial)
            op = learn("sepSGD", "defaults", signals, scale, seed=trial)[0]
            errors.append(cs.recovery_error(op, truth) / truth.filter_count)
        return zeros, mean(errors), max(errors)

    def row(patch):
        zeros, *errors = study.record.get(f"shape {patch}", functools.partial(run, patch))
        return "×".join(map(str, patch)), zeros, *(f"{error:.5f}" for error in errors)

    header = ["patch", "co-sparsity", "mean H(C) per filter", "worst trial"]
    return table(header, map(row, scale.other_patches))
