"""Recovery of known dictionaries by each method, beside SPAMS and scikit-learn, with a plot."""

import functools
import statistics
import warnings

import dictionary_peers as peers
from common import Record, parser, start, table, timed
from matplotlib.figure import Figure
from synthetic import mixtures, noisy_tensor, share_found

import csaol_torch as cs
from csaol_torch import plots

SEEDS = range(5)
ROWS = [
    (16, 16, 8, 50_000),
    (32, 64, 6, 100_000),
    (32, 128, 6, 200_000),
    (32, 128, 16, 1_000_000),
    (32, 320, 6, 1_000_000),
    (32, 320, 16, 2_000_000),
    (32, 128, 6, 5000),
]


def alternating(samples, count, penalty, steps):
    return cs.learn_dictionary(samples, count, method="alternating", penalty=penalty, steps=steps)


PEERS = {
    "alternating": functools.partial(alternating, steps=500),
    "SPAMS": functools.partial(peers.spams_atoms, steps=500, restarts=10),
    "scikit-learn": functools.partial(peers.sklearn_atoms, steps=500, restarts=10),
}


def outcome(function, truth, cosine=0.99):
    atoms, time = timed(function)
    return share_found(atoms, truth, cosine), time


def worst(outcomes):
    shares, times = zip(*outcomes, strict=True)
    return f"{min(shares):.3f}, {statistics.median(times):.1f} s"


def recovery(row):
    """Moments get their worst of five seeds; the others their best penalty on the first seed."""
    ours, cells = [], []
    for seed in SEEDS:
        truth, samples = mixtures(*row, seed)
        learn = functools.partial(cs.learn_dictionary, samples, len(truth), seed=seed)
        ours.append(outcome(learn, truth))
        for peer in PEERS.values() if seed == 0 else ():
            white, tried = samples[:500_000] / samples.std(), []
            for penalty in (0.5, 0.8, 0.35):
                tried.append(outcome(functools.partial(peer, white, len(truth), penalty), truth))
                if tried[-1][0] == 1:
                    break
            cells.append(worst([max(tried, key=lambda pair: pair[0])]))
    return ", ".join(map(str, row[:3])), f"{row[3]:,}", worst(ours), *cells


def noisy_tensors():
    methods = {
        "sos": lambda tensor: cs.decompose_tensor(tensor, 16, method="sos").components,
        "moments": lambda tensor: cs.decompose_tensor(tensor, 16).components,
        "orthogonal power iteration": peers.orthogonal_power_iteration,
    }
    problems = [noisy_tensor(16, 1.5, seed) for seed in SEEDS]
    for name, method in methods.items():
        yield name, worst(outcome(functools.partial(method, t), a, 0.95) for a, t in problems)


def plot():
    counts, actives = (1000, 3000, 10_000, 30_000, 100_000, 300_000), (2, 3, 4, 6, 8, 11, 16)
    methods = {
        "moments": lambda samples: cs.learn_dictionary(samples, 32),
        "alternating": lambda samples: alternating(samples, 32, None, 500),
    }
    figure = Figure((7.6, 3.4), layout="constrained")
    for axes, (name, method) in zip(
        figure.subplots(1, 2, sharey=True), methods.items(), strict=True
    ):
        problems = ((mixtures(16, 32, active, n, 0) for n in counts) for active in actives)
        shares = [
            [share_found(method(samples), truth) for truth, samples in row] for row in problems
        ]
        shown = axes.imshow(shares, vmin=0, vmax=1, origin="lower", aspect="auto")
        axes.set_xticks(range(len(counts)), [f"{count // 1000}k" for count in counts])
        axes.set_yticks(range(len(actives)), actives)
        axes.set(title=name, xlabel="samples")
    figure.axes[0].set_ylabel("atoms in a sample, of 32")
    figure.colorbar(shown, label="share of the atoms found")
    return figure


if __name__ == "__main__":
    arguments = start(parser(__doc__, data=False))
    warnings.simplefilter("ignore", cs.SpectralGapWarning)
    table(["n = 16, noise 1.5", "found above 0.95"], noisy_tensors())
    record = Record(arguments.out / "dictionaries.json")
    rows = (record.get(str(row), functools.partial(recovery, row)) for row in ROWS)
    table(["n, m, k", "samples", "moments", *PEERS], rows)
    plots.write(plot(), arguments.out / "recovery.png")
