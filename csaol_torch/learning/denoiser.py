"""Train a denoiser: on clean images, on pairs, or on noisy images alone."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..core.files import PathLike
from ..core.solvers import asks_to_stop
from ..core.tensors import require_non_negative, require_positive
from ..data.pairs import frames_of, holds_pairs, pairs_of
from ..data.sources import images_of
from ..models.protocol import traits_of
from ..noise.choice import Noise
from ..optim.whitened import WhitenedAdam
from .best import Best
from .crops import Crops
from .losses import Losses
from .objectives import Objective, choose_objective
from .run import Run, load_optimizer
from .supervised import Range

LR, FINE_TUNING_LR, _ADAM_LR = 0.1, 5e-3, 1e-3
_WARM_UP, _LARGEST_GRADIENT, _VALIDATIONS, _FEWEST_STEPS = 50, 0.1, 10, 100
_REPORT_EVERY = 50  # `WhitenedAdam` waits for the device as often


@dataclass(frozen=True)
class DenoiserResult:
    """`losses` has each batch's squared error in units of σ².

    `validation` has pairs of a step and the gain in dB over the noisy held-out images; on noisy
    data it is Stein's estimate. `stop_reason` is "max_steps", "minutes" or "callback". `skipped`
    names the files that could not be used, and `kept` the step whose weights the network has.
    """

    steps: int
    losses: list[float]
    validation: list[tuple[int, float]]
    stop_reason: str
    seconds: float
    skipped: list[str]
    kept: int = 0

    def __repr__(self) -> str:
        return f"DenoiserResult(steps={self.steps}, validation={self.validation[-1:]})"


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
    progress: bool = True,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 30.0,
    resume: bool = False,
    process_group: Any = None,
) -> DenoiserResult:
    """Train `net` in place on random crops of `source`, which is as for `PatchStream`.

    `net` is any module of (x, sigma). Clean images get Gaussian noise of level `sigma`, a number or
    a range (low, high) in their units; by default 0.08 to 0.9 times their standard deviation. Or
    they get `noise`: a `NoiseModel`, or "sensors" for the mixture that the shipped networks saw.

    With `targets`, or if the items of `source` are pairs of images, the images are noisy and the
    targets are clean or are second exposures. Files are paired by name. With `frames`, each frame
    of a movie is the target of its neighbours. With `noisy` alone, the loss is Stein's unbiased
    estimate of the error. In these cases the noise is measured, unless `noise` gives it as for
    `denoise`, and is recorded in the network for `denoise` to use. Missing pixels count for
    nothing.

    A step takes `batch_size` crops of `crop` pixels a side: by default six of 64, or for volumes
    one of 32. The learning rate falls linearly to zero over `steps`, from `lr`: by default 0.1, or
    0.005 for a network that was trained before, or 0.001 for a module of another kind. Unless
    `validation` gives other images or pairs, every twentieth is held out, and the weights
    that do best on them are kept. `minutes` fits the whole schedule into that time if `steps` would
    take longer. `callback(step, loss)` ends training by returning True. The run is saved to
    `checkpoint` as it goes, and `resume` continues from there. With a `process_group`, every rank
    draws `batch_size` crops of its own.

    >>> from csaol_torch import AnalysisOperator, UnrolledDenoiser
    >>> net = UnrolledDenoiser(AnalysisOperator((3, 3)), stages=2)
    >>> train_denoiser(net, torch.rand(64, 64).cumsum(0), steps=3, crop=16, progress=False).steps
    3
    """
    began = time.perf_counter()
    require_positive(lr=1 if lr is None else lr, minutes=1 if minutes is None else minutes)
    require_non_negative(steps=steps)
    source = list(source) if hasattr(source, "__next__") and targets is None else source
    paired, dims = (
        frames or targets is not None or holds_pairs(source),
        traits_of(net).spatial_dims or 2,
    )
    objective = choose_objective(net, noise, noisy, paired, sigma)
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
    optimizer = _optimizer(net, tuning=bool(run.started_from))
    run.settings |= crops.stream.settings() | objective.settings(crops)
    run.settings |= {"steps": steps, "lr": lr or optimizer.defaults["lr"]}
    run.settings |= {"minutes": minutes} if minutes else {}
    losses, best = Losses([]), Best(net, lambda: _gain(net, objective, crops))
    if resume and (saved := run.resume(*["lr"] * (lr is None))):
        load_optimizer(optimizer, saved["optimizer"])
        losses, began = Losses(saved["losses"].tolist()), began - saved.get("seconds", 0)
        best.load(saved)
    elif run.started_from and crops.held_out and steps >= _FEWEST_STEPS:
        best.consider(0)

    reason, spent, every = "max_steps", 0.0, max(_FEWEST_STEPS, steps // _VALIDATIONS)
    with run.bar(progress, desc="training", total=steps, initial=len(losses)) as bar:
        for step in range(len(losses) + 1, steps + 1):
            rate = min(1, step / _WARM_UP) * (1 - max((step - 1) / steps, spent))
            for group in optimizer.param_groups:
                group["lr"] = run.settings["lr"] * rate
            with torch.enable_grad():
                losses.add(_step(objective.loss(crops, step), optimizer, run))
            bar.update()
            before = spent
            if minutes:  # the last hundredths are for the last validation
                spent = run.agreed((time.perf_counter() - began) / (60 * minutes * 0.97))
            timed = spent > step / steps and int(spent * _VALIDATIONS) > int(before * _VALIDATIONS)
            scores = step % every == 0 or step == steps or timed or spent >= 1
            if scores or step % _REPORT_EVERY == 0:
                losses.read()
            if scores and crops.held_out:
                bar.set_postfix(gain=f"{best.consider(step):.3f} dB")
            if run.checkpoint_due():
                history = torch.tensor(losses.read(), dtype=torch.float64, device="cpu")
                state = {
                    "optimizer": optimizer.state_dict(),
                    "seconds": time.perf_counter() - began,
                }
                run.checkpoint(**state, losses=history, **best.state())
            if spent >= 1 or (callback and asks_to_stop(callback(step, losses.read()[-1]))):
                reason = "minutes" if spent >= 1 else "callback"
                break
    net.zero_grad()
    kept = len(losses) if reason == "callback" else best.restore(len(losses))
    run.sign(steps=len(losses), validation=[pair for pair in best.scores if pair[0] <= kept][-1:])
    seconds = time.perf_counter() - began
    return DenoiserResult(len(losses), losses.read(), best.scores, reason, seconds, skipped, kept)


def _optimizer(net: Any, tuning: bool) -> torch.optim.Optimizer:
    """`WhitenedAdam` for a network that names its `blocks`, and else plain Adam."""
    trained = [p for p in net.parameters() if p.requires_grad]
    if not hasattr(net, "blocks") or isinstance(net.blocks, nn.Module):
        return torch.optim.Adam(trained, _ADAM_LR)
    groups = [g | {"params": [p for p in g["params"] if p.requires_grad]} for g in net.blocks()]
    covered = {id(p) for group in groups for p in group["params"]}
    # A subclass's own weights: each is a block of one, which is Adam.
    groups += [{"params": [p], "row": 1} for p in trained if id(p) not in covered]
    return WhitenedAdam([g for g in groups if g["params"]], lr=FINE_TUNING_LR if tuning else LR)


@torch.no_grad()
def _gain(net: nn.Module, objective: Objective, crops: Crops) -> float:
    """The mean gain in dB on the held-out images."""
    generator, like = torch.Generator().manual_seed(0), next(net.parameters())
    errors = [objective.error(crops, image[None].to(like), generator) for image in crops.held_out]
    return sum(-10 * math.log10(max(float(error), 1e-4)) for error in errors) / len(errors)


def _step(loss: Tensor, optimizer: torch.optim.Optimizer, run: Run) -> Tensor:
    """Returns the ranks' mean loss, or NaN for a gradient that is not finite and so is dropped."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    found = {p: g for p, g in zip(parameters, gradients, strict=True) if g is not None}
    with torch.no_grad():
        mean, gradient = loss.detach(), torch.cat([each.flatten() for each in found.values()])
        if run.group is not None:
            both = run.average(torch.cat([loss[None], gradient]))
            mean, gradient = both[0], both[1:]
        excess = gradient.norm() / _LARGEST_GRADIENT
        clipped = (gradient / excess.clamp(min=1)).nan_to_num(0)
        pieces = dict(zip(found, clipped.split([p.numel() for p in found]), strict=True))
        for parameter in parameters:
            parameter.grad = pieces[parameter].view_as(parameter) if parameter in found else None
        optimizer.step()
        return mean + 0 * excess
