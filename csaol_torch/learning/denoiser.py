"""Train a denoiser: on clean images, on pairs, or on noisy images alone."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..core.files import PathLike
from ..data.pairs import frames_of, holds_pairs, pairs_of
from ..data.sources import images_of
from ..models.protocol import traits_of
from ..noise.choice import Noise
from .crops import Crops
from .loop import DenoiserResult, Schedule, optimizer_for, train
from .objectives import Objective, choose_objective
from .run import Run
from .supervised import Range
from .validation import Score

LR = 0.1  # for a new network
FINE_TUNING_LR = 5e-3


def train_denoiser(
    net: nn.Module,
    source: Any,
    *,
    targets: Any = None,
    frames: bool = False,
    steps: int = 3000,
    minutes: float | None = None,
    sigma: float | Range | None = None,
    noisy: bool = False,
    noise: Noise = None,
    batch_size: int | None = None,
    crop: int | None = None,
    lr: float | None = None,
    seed: int = 0,
    validation: Any = None,
    max_bytes: float = 2**31,
    skip_unreadable: bool = False,
    callback: Callable[[int, float], Any] | None = None,
    on_validation: Callable[[int, float], Any] | None = None,
    progress: bool = True,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 30.0,
    resume: bool = False,
    process_group: Any = None,
) -> DenoiserResult:
    """Train a denoiser in place: supervised, by Noise2Noise, or by Stein's unbiased risk estimate.

    `net` is any module of (x, sigma), and learns from random crops of `source`, which is as for
    `PatchStream`. Clean images get Gaussian noise of standard deviation `sigma`, a number or a
    range (low, high) in their units; by default 0.08 to 0.9 times their own. Or they get `noise`: a
    `NoiseModel`, or "sensors" for the mixture that the shipped networks saw.

    With `targets`, or if the items of `source` are pairs of images, the images are noisy. The
    targets are clean, or are second exposures with independent noise (Lehtinen et al., 2018), of
    any length: a gain and an offset, fitted for each pair and channel, bring them to the noisy
    images' units. Files are paired by name. With `frames`, each frame of a movie is the target of
    its neighbours, so little may move. With `noisy` alone, the loss is Monte Carlo SURE (Ramani,
    Blu and Unser, 2008), which is only as good as the noise model. In these cases the noise is
    measured, unless `noise` gives it as for `denoise`, and is recorded in the network for `denoise`
    to use. Missing pixels, and saturated ones of a target, count for nothing.

    A step takes `batch_size` crops of `crop` pixels a side: by default six of 64, or for volumes
    one of 32. The learning rate falls linearly to zero over `steps`, from `lr`: by default 0.1, or
    0.005 for a network that was trained before, or 0.001 for a module of another kind. Unless
    `validation` gives other images or pairs, every twentieth is held out, and the weights that do
    best on them are kept. `minutes` fits the whole schedule into that time if `steps` would take
    longer. `callback(step, loss)` ends training by returning True, and `on_validation(step, gain)`
    gets each held-out figure in dB (see `DenoiserResult`), at step 0 too where the start may be
    kept. The run is saved to `checkpoint` every `checkpoint_seconds`, and `resume` continues from
    there. With a `process_group`, every rank draws `batch_size` crops of its own.

    >>> from csaol_torch import AnalysisOperator, UnrolledDenoiser
    >>> net = UnrolledDenoiser(AnalysisOperator((3, 3)), stages=2)
    >>> train_denoiser(net, torch.rand(64, 64).cumsum(0), steps=3, crop=16, progress=False).steps
    3
    """
    schedule = Schedule(steps, minutes, lr, time.perf_counter())
    source = list(source) if hasattr(source, "__next__") and targets is None else source
    paired, dims = (
        frames or targets is not None or holds_pairs(source),
        traits_of(net).spatial_dims or 2,
    )
    objective = choose_objective(net, noise, noisy, paired, frames, sigma)
    run = Run(net, process_group, checkpoint, checkpoint_seconds)
    skipped: list[str] = []

    def read(images: Any, partners: Any, problems: list[str] | None) -> Any:
        if frames:
            return objective.images(frames_of(images, dims))
        if paired and partners is None and not holds_pairs(images):
            raise ValueError("training on pairs needs (noisy, target) pairs for validation too")
        return objective.images(
            pairs_of(images, partners, dims) if paired else images_of(images, dims, problems)
        )

    crops = Crops(
        net, read(source, targets, skipped if skip_unreadable else None), copies=1 + paired,
        crop=crop, batch_size=batch_size, seed=seed, max_bytes=max_bytes,
        validation=None if validation is None else read(validation, None, None),
    )  # fmt: skip
    for problem in skipped:
        warnings.warn(f"skipped: {problem}", stacklevel=2)
    run.settings |= crops.stream.settings() | objective.settings(crops)
    return train(
        run,
        optimizer_for(net, FINE_TUNING_LR if run.started_from else LR),
        schedule,
        functools.partial(objective.loss, crops),
        functools.partial(held_out_score, net, objective, crops) if crops.held_out else None,
        metric=objective.metric,
        useful_at_first=bool(run.started_from),
        callback=callback,
        on_validation=on_validation,
        progress=progress,
        resume=resume,
        skipped=skipped,
    )


@torch.no_grad()
def held_out_score(net: nn.Module, objective: Objective, crops: Crops) -> Score:
    like = next(net.parameters())
    images = [image[None].to(like) for image in crops.held_out]
    return objective.score(crops, images, torch.Generator().manual_seed(0))
