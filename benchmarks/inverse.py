"""Inpainting against the biharmonic method, and deblurring against tuned TV, on Set12."""

import functools
import itertools
import statistics

import numpy as np
import peers
import torch
from common import images, parser, start, table, timed, validation
from torch.nn.functional import conv2d

import csaol_torch as cs

SIGMA = 2.55


def half_known(cleans):
    for seed, clean in enumerate(cleans):
        known = torch.rand(clean.shape[1:], generator=torch.Generator().manual_seed(seed)) < 0.5
        yield clean, clean * known, known


def blurred(cleans, kernels, sigma=SIGMA):
    """As a camera sees it: the blur brings in what lies outside the frame, so the frame is cut."""
    for seed, (clean, kernel) in enumerate(itertools.product(cleans, kernels)):
        image, edge = conv2d(clean, kernel.flip(0, 1)[None, None]), len(kernel) // 2
        yield clean[:, edge:-edge, edge:-edge], cs.add_noise(image, sigma, seed=seed), kernel


def score(method, problems):
    results = [(timed(lambda p=p: method(*p[1:])), p[0]) for p in problems]
    decibels = statistics.mean(cs.psnr(result, clean) for (result, _), clean in results)
    return decibels, statistics.mean(time for (_, time), _ in results)


def rows(data):
    cleans, archive = images(data / "Set12"), np.load(data / "levin09.npz")
    kernels = [torch.from_numpy(archive[f"k{n}"]).float() for n in range(1, 9)]
    # The peer is tuned on the test kernels themselves, which can only favour it.
    tuning = list(blurred(validation(data)[:3], kernels[::2]))
    candidates = [
        functools.partial(peers.deblur_tv, weight=w) for w in (0.1, 0.15, 0.22, 0.33, 0.5)
    ]
    tv = max(candidates, key=lambda candidate: score(candidate, tuning)[0])
    tasks = {
        "inpainting": (list(half_known(cleans)), cs.inpaint, 0.0, "biharmonic", peers.biharmonic),
        "deblurring": (list(blurred(cleans, kernels)), cs.deblur, SIGMA, "TV", tv),
    }
    for task, (problems, function, sigma, peer, theirs) in tasks.items():
        methods = {
            name: functools.partial(function, sigma=sigma, model=cs.load(name))
            for name in ("grey-v2", "operator-v1")
        }
        for name, method in (methods | {peer: theirs}).items():
            method(*problems[0][1:])
            yield task, name, *(f"{value:.2f}" for value in score(method, problems))


if __name__ == "__main__":
    table(["task", "method", "dB", "seconds an image"], rows(start(parser(__doc__)).data))
