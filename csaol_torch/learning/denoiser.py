"""Train an unrolled denoiser, on clean images or on noisy ones alone."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..files import PathLike
from ..nn.unrolled import UnrolledDenoiser
from ..optim.whitened import WhitenedAdam
from ..poisson import require_noise_model
from ..tensors import require_non_negative, require_positive
from .examples import Examples, Range
from .run import Run, load_optimizer

LR = 0.1
_WARM_UP, _LARGEST_GRADIENT, _VALIDATIONS = 50, 0.1, 10


@dataclass(frozen=True)
class DenoiserResult:
    """`losses` has each batch's squared error in units of σ².

    `validation` has pairs of a step and the gain in dB over the noisy held-out images; on noisy
    data it is Stein's estimate. `stop_reason` is "max_steps" or "callback". `skipped` names the
    files that could not be used.
    """

    steps: int
    losses: list[float]
    validation: list[tuple[int, float]]
    stop_reason: str
    seconds: float
    skipped: list[str]

    def __repr__(self) -> str:
        return f"DenoiserResult(steps={self.steps}, validation={self.validation[-1:]})"


def train_denoiser(
    net: UnrolledDenoiser,
    source: Any,
    *,
    steps: int = 3000,
    sigma: Range = None,
    noisy: bool = False,
    noise: str = "gaussian",
    batch_size: int | None = None,
    crop: int | None = None,
    lr: float = LR,
    seed: int = 0,
    validation: Any = None,
    max_bytes: float = 2**31,
    skip_unreadable: bool = False,
    callback: Callable[[int, float], Any] | None = None,
    progress: bool = True,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 30.0,
    resume: bool = False,
    process_group: Any = None,
) -> DenoiserResult:
    """Train `net` in place on random crops of `source`, which is as for `PatchStream`.

    Clean images get Gaussian noise of level `sigma`, a number or a range (low, high) in their
    units; by default 0.08 to 0.9 times their standard deviation. With `noisy`, the images have
    `noise` of their own, of level `sigma` or estimated, and the loss is Stein's unbiased estimate
    of the error. That noise must be independent from pixel to pixel.

    A step takes `batch_size` crops of `crop` pixels a side: by default six of 64, or for volumes
    one of 32. The learning rate falls linearly to zero over `steps`; to fine-tune, lower it to
    0.005. Unless `validation` gives other images, every twentieth is held out. `callback(step,
    loss)` ends training by returning True. The run is saved to `checkpoint` as it goes, and
    `resume` continues from there. With a `process_group`, every rank draws `batch_size` crops of
    its own.

    >>> from csaol_torch import AnalysisOperator
    >>> net = UnrolledDenoiser(AnalysisOperator((3, 3)), stages=2)
    >>> train_denoiser(net, torch.rand(64, 64).cumsum(0), steps=3, crop=16, progress=False).steps
    3
    """
    began = time.perf_counter()
    require_positive(lr=lr)
    require_non_negative(steps=steps)
    require_noise_model(noise)
    if noise != "gaussian" and not noisy:
        raise ValueError("noise describes noisy images; set noisy too, or leave it out")
    run = Run(net, process_group, checkpoint, checkpoint_seconds)
    skipped: list[str] = []
    examples = Examples(
        net,
        source,
        sigma=sigma,
        noisy=noise if noisy else None,
        crop=crop,
        batch_size=batch_size,
        seed=seed,
        validation=validation,
        max_bytes=max_bytes,
        skipped=skipped if skip_unreadable else None,
    )
    for problem in skipped:
        warnings.warn(f"skipped: {problem}", stacklevel=2)
    run.settings |= examples.settings() | {"steps": steps, "lr": lr}
    blocks = [[p for p in stage.parameters() if p.requires_grad] for stage in net.stages]
    optimizer = WhitenedAdam([{"params": block} for block in blocks if block], lr=lr)
    losses: list[float] = []
    scores: list[tuple[int, float]] = []
    if resume and (saved := run.resume()):
        load_optimizer(optimizer, saved["optimizer"])
        losses, scores = saved["losses"].tolist(), [tuple(pair) for pair in saved["validation"]]

    reason = "max_steps"
    with run.bar(progress, desc="training", total=steps, initial=len(losses)) as bar:
        for step in range(len(losses) + 1, steps + 1):
            for group in optimizer.param_groups:
                group["lr"] = lr * min(1, step / _WARM_UP) * (1 - (step - 1) / steps)
            with torch.enable_grad():
                losses.append(_step(examples.loss(step), optimizer, run))
            bar.update()
            due = step % max(100, steps // _VALIDATIONS) == 0 or step == steps
            if due and (score := examples.score()) is not None:
                scores.append((step, score))
                bar.set_postfix(gain=f"{score:.3f} dB")
            if run.checkpoint_due():
                history = torch.tensor(losses, dtype=torch.float64, device="cpu")
                run.checkpoint(optimizer=optimizer.state_dict(), losses=history, validation=scores)
            if callback and callback(step, losses[-1]) is True:
                reason = "callback"
                break
    net.zero_grad()
    net.provenance = run.settings | {"steps": len(losses), "validation": scores[-1:]}
    return DenoiserResult(len(losses), losses, scores, reason, time.perf_counter() - began, skipped)


def _step(loss: torch.Tensor, optimizer: WhitenedAdam, run: Run) -> float:
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    found = torch.autograd.grad(loss, parameters, materialize_grads=True)
    with torch.no_grad():
        flat = run.average(torch.cat([loss[None], *(gradient.flatten() for gradient in found)]))
        value, length = torch.stack([flat[0], flat[1:].norm()]).tolist()
        if not math.isfinite(value + length):
            raise ValueError("the loss is not finite; lower lr, or check the images and sigma")
        pieces = (flat[1:] * min(1, _LARGEST_GRADIENT / (length or 1))).split(
            [parameter.numel() for parameter in parameters]
        )
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.grad = piece.view_as(parameter)
        optimizer.step()
    return value
