"""Train a `RidgePrior` through its proximal map."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

from ..core.files import PathLike
from ..data.sources import images_of
from ..models.proximal import RidgeDenoiser
from ..nn.ridge import RidgePrior
from .crops import Crops, central_part
from .denoiser import held_out_score
from .loop import DenoiserResult, Schedule, optimizer_for, train
from .run import Run
from .supervised import Range, WhiteNoise, as_range

LR = 0.04  # for a new prior
FINE_TUNING_LR = 0.01
_BATCH_SIZE = 2  # crops
_TOLERANCE = 0.03  # of the proximal map and its derivative; a batch's own noise is far larger
_HELD_OUT_EDGE = 128  # pixels; each is scored by dozens of iterations


def train_prior(
    prior: RidgePrior,
    source: Any,
    *,
    sigma: float | Range | None = None,
    steps: int = 3000,
    minutes: float | None = None,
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
    """Train a ridge prior in place, by bilevel optimisation: its proximal map learns to denoise.

    `source` has clean pictures, as for `PatchStream`; each channel counts as a picture. Their crops
    get white Gaussian noise of standard deviation `sigma`, a number or a range in their units. The
    squared error is differentiated by the implicit function theorem, so no iteration is stored. The
    filters and the potentials are learned, and the prior's two bounds hold after every step.

    A step takes `batch_size` crops of `crop` pixels a side, by default two of 64. The learning rate
    falls from `lr`: by default 0.04, or 0.01 for a prior that was trained before. The other
    keywords are as for `train_denoiser`.

    >>> import torch
    >>> picture = torch.rand(32, 32).cumsum(0)
    >>> train_prior(RidgePrior(), picture, steps=2, crop=16, progress=False).steps
    2
    """
    schedule = Schedule(steps, minutes, lr, time.perf_counter())
    if not isinstance(prior, RidgePrior):
        raise TypeError(f"prior must be a RidgePrior, not {type(prior).__name__}")
    denoiser, skipped = RidgeDenoiser(prior, _TOLERANCE), list[str]()
    objective = WhiteNoise(denoiser, as_range(sigma))
    run = Run(prior, process_group, checkpoint, checkpoint_seconds)
    held_out = None if validation is None else images_of(validation, 2, None)
    crops = Crops(
        denoiser, images_of(source, 2, skipped if skip_unreadable else None), copies=1, crop=crop,
        batch_size=_BATCH_SIZE if batch_size is None else batch_size, seed=seed,
        max_bytes=max_bytes, validation=held_out,
    )  # fmt: skip
    crops.held_out = [central_part(image, _HELD_OUT_EDGE**2) for image in crops.held_out]
    for problem in skipped:
        warnings.warn(f"skipped: {problem}", stacklevel=2)
    run.settings |= crops.stream.settings() | objective.settings(crops)
    return train(
        run,
        optimizer_for(prior, FINE_TUNING_LR if run.started_from else LR),
        schedule,
        functools.partial(objective.loss, crops),
        functools.partial(held_out_score, denoiser, objective, crops) if crops.held_out else None,
        useful_at_first=bool(run.started_from),
        callback=callback,
        on_validation=on_validation,
        progress=progress,
        resume=resume,
        skipped=skipped,
    )
