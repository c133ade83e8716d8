"""The loop that trains any network: its schedule, validation, checkpoints and ranks."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..core.solvers import asks_to_stop
from ..core.tensors import require_non_negative, require_positive
from ..nn.swamped import locally
from ..optim.whitened import WhitenedAdam
from .best import Best
from .losses import Losses
from .run import Run, load_optimizer
from .validation import Metric, Score

_ADAM_LR = 1e-3  # for a module that names no blocks
_WARM_UP = 50  # steps over which the learning rate rises
_LONGEST_WARM_UP = 0.05  # of the `minutes`, if the steps are slow
_LARGEST_GRADIENT = 0.1  # the norm that gradients are clipped to
_VALIDATIONS = 10  # in a run
_FEWEST_STEPS = 100  # between two validations, unless `minutes` sets the pace
_REPORT_EVERY = 50  # `WhitenedAdam` waits for the device as often
_LABELS = {"gain": "gain", "sure": "gain", "targets": "gain", "noisy targets": "closer"}


@dataclass(frozen=True)
class DenoiserResult:
    """The record of a run of `train_denoiser` or `train_reconstructor`.

    `losses` has each batch's squared error: in units of σ², or for a reconstructor in dB.
    `validation` has pairs of a step and a figure in dB on the held-out images, which `metric`
    names; that is None if nothing was scored. "gain" is over the noisy images, or for a
    reconstructor over a smooth linear fit. "sure" is Stein's estimate of it, or for whole counts of
    few photons the gain at half the exposure; a step whose estimate is lost in its uncertainty is
    left out. "targets" is the gain in PSNR against the targets. So is "noisy targets", but their
    own noise holds it to about 3 dB, and the true gain is not known. `stop_reason` is "max_steps",
    "minutes" or "callback". `skipped` names the files that could not be used, and `kept` the step
    whose weights the network has.
    """

    steps: int
    losses: list[float]
    validation: list[tuple[int, float]]
    stop_reason: str
    seconds: float
    skipped: list[str]
    kept: int = 0
    metric: Metric | None = None

    def __repr__(self) -> str:
        return f"DenoiserResult(steps={self.steps}, validation={self.validation[-1:]})"


@dataclass(frozen=True)
class Schedule:
    """The learning rate falls from `lr` to zero over `steps`, or in `minutes` from `began`."""

    steps: int
    minutes: float | None
    lr: float | None
    began: float

    def __post_init__(self) -> None:
        given = {"lr": self.lr, "minutes": self.minutes}
        require_positive(**{name: value for name, value in given.items() if value is not None})
        require_non_negative(steps=self.steps)


def optimizer_for(net: Any, lr: float) -> torch.optim.Optimizer:
    """`WhitenedAdam` at `lr` for a network that names its `blocks`, and else plain Adam."""
    trained = [p for p in net.parameters() if p.requires_grad]
    if not hasattr(net, "blocks") or isinstance(net.blocks, nn.Module):
        return torch.optim.Adam(trained, _ADAM_LR)
    groups = [g | {"params": [p for p in g["params"] if p.requires_grad]} for g in net.blocks()]
    covered = {id(p) for group in groups for p in group["params"]}
    # A subclass's own weights: each is a block of one, which is Adam.
    groups += [{"params": [p], "row": 1} for p in trained if id(p) not in covered]
    return WhitenedAdam([g for g in groups if g["params"]], lr=lr)


def train(
    run: Run,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    loss: Callable[[int], Tensor],
    score: Callable[[], Score] | None,
    *,
    metric: Metric = "gain",
    useful_at_first: bool,
    callback: Callable[[int, float], Any] | None,
    progress: bool,
    resume: bool,
    skipped: list[str],
    on_validation: Callable[[int, float], Any] | None = None,
) -> DenoiserResult:
    """Descend `loss(step)`, and leave `run.model` with the weights that had the best `score()`.

    If it is `useful_at_first`, those may be the ones that it came with.
    """
    net, steps, minutes, began = run.model, schedule.steps, schedule.minutes, schedule.began
    run.settings |= {"steps": steps, "lr": schedule.lr or optimizer.defaults["lr"]}
    run.settings |= {"minutes": minutes} if minutes else {}
    losses, best = Losses([]), Best(net, score or (lambda: Score(0.0, None)), metric, on_validation)
    if resume and (saved := run.resume(*["lr"] * (schedule.lr is None))):
        load_optimizer(optimizer, saved["optimizer"])
        losses, began = Losses(saved["losses"].tolist()), began - saved.get("seconds", 0)
        best.load(saved)
    elif useful_at_first and score and steps >= _FEWEST_STEPS:
        best.consider(0)

    reason, spent, every = "max_steps", 0.0, max(_FEWEST_STEPS, steps // _VALIDATIONS)
    with run.bar(progress, desc="training", total=steps, initial=len(losses)) as bar:
        for step in range(len(losses) + 1, steps + 1):
            warm = min(1, max(step / _WARM_UP, spent / _LONGEST_WARM_UP))
            rate = warm * (1 - max((step - 1) / steps, spent))
            for group in optimizer.param_groups:
                group["lr"] = run.settings["lr"] * rate
            with torch.enable_grad(), locally():
                losses.add(_step(loss(step), optimizer, run))
            bar.update()
            before = spent
            if minutes:  # the last hundredths are for the last validation
                spent = run.agreed((time.perf_counter() - began) / (60 * minutes * 0.97))
            timed = spent > step / steps and int(spent * _VALIDATIONS) > int(before * _VALIDATIONS)
            scores = step % every == 0 or step == steps or timed or spent >= 1
            if scores or step % _REPORT_EVERY == 0:
                losses.read()
            if scores and score:
                figure = best.consider(step)
                bar.set_postfix(
                    {_LABELS[metric]: "unknown" if figure is None else f"{figure:.3f} dB"}
                )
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
    scored = metric if best.weights else None
    figures = [
        pair
        for pair in best.scores
        if pair[0] <= kept and (pair[0] == kept or reason == "callback")
    ]
    run.sign(steps=len(losses), validation=figures[-1:], validation_metric=scored)
    seconds = time.perf_counter() - began
    return DenoiserResult(
        len(losses), losses.read(), best.scores, reason, seconds, skipped, kept, scored
    )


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
