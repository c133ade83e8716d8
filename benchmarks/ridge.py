"""`ridge-v1` beside bm3d and TV, whether it settles, and what a short training reaches.

The inverse problems take the middle of Set12's pictures. TV's weight is the best one on those same
pictures, which favours it.
"""

import functools
import itertools
import warnings

import numpy as np
import peers
import problems
import torch
from common import images, mean_psnr, parser, seconds, start, table, timed, validation

import csaol_torch as cs
from csaol_torch.io.images import image_files

SIGMA = 25.0
LATE, LATER = 500, 3000  # iterations


def tested(arguments, name):
    return validation(arguments.data)[::3] if arguments.validate else images(arguments.data / name)


def denoising(arguments):
    cleans = tested(arguments, "BSD68")
    noisy = cs.add_noise(cleans[0], SIGMA, seed=0)
    ours = functools.partial(cs.denoise, sigma=SIGMA, model=cs.load(arguments.model))
    ours(noisy)
    score, total = timed(lambda: mean_psnr(ours, cleans, SIGMA))
    each, theirs = total / len(cleans), seconds(lambda: peers.bm3d(noisy, SIGMA))
    yield f"{score:.2f}", f"{each:.2f}", f"{theirs:.2f}", f"{theirs / each:.1f}"


def training(arguments):
    files = image_files(arguments.data / "Train400")
    prior, cleans = cs.RidgePrior(), tested(arguments, "BSD68")
    result = cs.train_prior(prior, files, sigma=(5, 50), minutes=arguments.minutes, progress=False)
    score = mean_psnr(lambda noisy: cs.denoise(noisy, SIGMA, prior), cleans, SIGMA)
    yield f"{result.seconds:.0f}", result.steps, f"{score:.2f}"


def deblurring(cleans, data):
    """Each picture gets one of Levin's kernels, in turn."""
    archive = np.load(data / "levin09.npz")
    kernels = itertools.cycle(torch.from_numpy(archive[f"k{n}"]).float() for n in range(1, 9))
    for seed, (clean, kernel) in enumerate(zip(cleans, kernels, strict=False)):
        inside = (..., *2 * [slice(len(kernel) // 2, -(len(kernel) // 2))])
        y = problems.measured(cs.Blur(kernel, clean[inside].shape[1:]), clean[None], 2.55, seed)[0]
        ours = functools.partial(cs.deblur, y, kernel, 2.55)
        yield clean[inside], ours, functools.partial(peers.deblur_tv, y, kernel, iterations=200)


def through(physics, sigma, cleans):
    for seed, clean in enumerate(cleans[:, None]):
        y = problems.measured(physics, clean, sigma, seed)
        ours = functools.partial(cs.reconstruct, y, physics, sigma)
        yield clean, ours, functools.partial(problems.total_variation, y, physics, iterations=1000)


def mri(cleans, data):
    return through(cs.CartesianMRI(problems.columns(cleans.shape[-1], 4), real=True), 2.0, cleans)


def tomography(cleans, data):
    return through(problems.ParallelBeam(cleans.shape[-1], 30), 0.3, cleans)


# Each task with a weight from which the search for TV's best one starts.
TASKS = {"deblurring": (deblurring, 0.2), "MRI": (mri, 0.8), "CT": (tomography, 0.025)}


def best_over(score, weight):
    """The highest score of weights that are a factor of √2 apart."""
    score, power = functools.cache(score), 0
    while True:
        best = max((power, power - 1, power + 1), key=lambda n: score(weight * 2 ** (n / 2)))
        if best == power:
            return score(weight * 2 ** (best / 2))
        power = best


def late_scores(ours, clean):
    """With no stopping test: after `LATE` iterations, and after `LATER` or at rounding's limit."""
    with warnings.catch_warnings(action="ignore", category=cs.ConvergenceWarning):
        found = [ours(tolerance=1e-9, max_iterations=count) for count in (LATE, LATER)]
    return [cs.psnr(each, clean, peak=255) for each in found]


def inverse_row(name, cleans, arguments):
    (make, weight), prior = TASKS[name], cs.load(arguments.model)
    wanted, ours, theirs = zip(*make(cleans, arguments.data), strict=True)
    tv = best_over(lambda w: problems.mean_psnr([each(w) for each in theirs], wanted), weight)
    ours = [functools.partial(each, prior) for each in ours]
    results, total = timed(lambda: [each() for each in ours])
    score = problems.mean_psnr(results, wanted)
    late, later = np.mean([*map(late_scores, ours[: arguments.settling], wanted)], 0)
    figures = f"{score:.2f}", f"{total / len(ours):.1f}", f"{tv:.2f}", f"{score - tv:+.2f}"
    return name, *figures, f"{later - late:+.3f}"


def inverse(arguments):
    cleans = problems.middle(tested(arguments, "Set12"), arguments.edge)
    return (inverse_row(name, cleans, arguments) for name in arguments.tasks)


@torch.no_grad()
def plug_and_play(arguments):
    """Gradient descent on inpainting, with a network's residual as the prior's gradient (RED)."""
    clean, net = problems.middle(tested(arguments, "Set12"), 128)[:3], cs.load("grey-v2")
    physics = cs.Masking(torch.rand(128, 128, generator=torch.Generator().manual_seed(0)) < 0.3)
    x = cs.reconstruct(y := problems.measured(physics, clean, 5.0), physics, 5.0, net)
    for iteration in range(1, LATER + 1):
        x = x - physics.A_adjoint(physics.A(x) - y) - 0.1 * (x - net(x, 13.0))
        if iteration in (50, 200, 1000, LATER):
            yield iteration, f"{problems.mean_psnr(x, clean):.2f}"


PARTS = {
    "plug-and-play": (plug_and_play, ["iterations", "dB"]),
    "denoising": (denoising, ["dB", "seconds an image", "bm3d's", "times as fast"]),
    "inverse": (inverse, ["task", "dB", "seconds", "TV", "lead", f"from {LATE} to {LATER} steps"]),
    "training": (training, ["seconds of training", "steps", "dB"]),
}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    options.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    options.add_argument("--model", default="ridge-v1")
    options.add_argument("--edge", type=int, default=256)
    options.add_argument("--settling", type=int, default=3, help="pictures that run on for long")
    options.add_argument("--minutes", type=float, default=3.0)
    options.add_argument("--validate", action="store_true", help="score held-out training data")
    given = start(options)
    for part, header in map(PARTS.get, given.parts):
        table(header, part(given))
