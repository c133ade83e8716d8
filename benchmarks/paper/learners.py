"""The learning methods, under the paper's settings and under the defaults."""

from typing import NamedTuple

import torch

import csaol_torch as cs

SETTINGS = ("paper", "defaults")
METHODS = ("sepSGD", "SGD", "GOAL")
# The paper gives no first step size. These recovered best, of values from 1e-3 to 4e-2.
FIRST_STEP = {"sepSGD": 3e-3, "SGD": 2e-2}
MOST_STEPS = 25_000  # above every count that the paper prints


class Scale(NamedTuple):
    """How much work the experiments do. The defaults are the paper's."""

    patch: tuple = (7, 7)
    cosparsity: int = 15
    signals: int = 500_000
    trials: int = 10
    batch_sizes: tuple = (1, 10, 25, 50, 75, 100, 250, 500, 1000)
    main_batch: int = 500
    max_steps: int | None = None
    baseline_samples: int = 20_000
    baseline_effort: float = 1.0
    crop: int | None = None
    other_patches: tuple = ((16,), (5, 5), (9, 9), (4, 4, 4))
    gap_samples: tuple = (100, 300, 1000, 3000, 10_000, 30_000)


QUICK = Scale((3, 3), 3, 1000, 1, (10, 50), 50, 30, 300, 0.02, 32, ((3, 3),), (30, 100))


def random_operator(patch, separable, seed):
    op = cs.AnalysisOperator(patch)
    op = op if separable else cs.AnalysisOperator(patch, op.filter_count)
    op.reset_parameters(seed=seed)
    return op


def loss_for(settings):
    return cs.CosparseLoss(500, 6500) if settings == "paper" else cs.CosparseLoss()


def random_batches(samples, size, seed):
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield from samples[
            torch.randint(len(samples), (1 + 20_000 // size, size), generator=generator)
        ]


def learn(method, settings, samples, scale, *, batch_size=None, seed=0, watch=None):
    """The operator and its `FitResult`. `watch(op, step)` runs after every step."""
    op = random_operator(samples.shape[1:], method == "sepSGD", 1000 + seed)
    options = {"loss": loss_for(settings), "max_steps": scale.max_steps, "progress": False}
    batches = random_batches(samples, batch_size or scale.main_batch, seed)
    if method == "GOAL":
        batches, options["optimizer"] = [samples], cs.RiemannianCG(op.parameters(), tolerance=1e-3)
    elif settings == "paper":
        options["optimizer"] = cs.RiemannianSGD(op.parameters(), lr=FIRST_STEP[method])
    if settings == "paper":
        options |= {"stop": cs.RelativeVariation(), "max_steps": scale.max_steps or MOST_STEPS}
    if watch:
        options["callback"] = lambda step, _: watch(op, step)
    return op, cs.fit(op, batches, **options)
