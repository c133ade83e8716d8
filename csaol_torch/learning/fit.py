"""Learn an operator from batches of patches."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from ..core import cost
from ..core.files import PathLike
from ..core.solvers import asks_to_stop
from ..core.tensors import require_non_negative
from ..nn.loss import CosparseLoss, require_distinct
from ..nn.operator import AnalysisOperator
from ..optim.stopping import RelativeVariation
from .feed import Feed
from .run import Run
from .steppers import Loss, choose_stepper

_REVIEW_EVERY = 100
_MOST_STEPS = 100_000


@dataclass(frozen=True)
class FitResult:
    """The record of a `fit`: its `steps`, its wall time in `seconds`, and the `backend` that ran.

    `costs` has each batch's cost before its step. `stop_reason` is "converged", "stop_rule",
    "max_steps", "callback" or "exhausted".
    """

    steps: int
    costs: list[float]
    stop_reason: str
    seconds: float
    backend: str

    def __repr__(self) -> str:
        return (
            f"FitResult(steps={self.steps}, stop_reason={self.stop_reason!r}, "
            f"seconds={self.seconds:.2f})"
        )


def fit(
    op: AnalysisOperator,
    batches: Iterable[Any],
    *,
    loss: Loss | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    stop: Callable[[float], bool] | None = None,
    max_steps: int | None = None,
    callback: Callable[[int, float], Any] | None = None,
    progress: bool = True,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 10.0,
    resume: bool = False,
    process_group: Any = None,
) -> FitResult:
    """Learn an analysis operator in place, by Riemannian SGD on batches of patches.

    Each of the `batches` has the shape (..., *patch_shape) of `op`. A finite loader is repeated,
    and a generator is used up. The default `loss` is `CosparseLoss()`, which assumes patches of
    unit length. The default step size follows the curvature, is lowered whenever the filters only
    jitter, and training ends when they have settled. Any `loss(op, batch)` and any torch
    `optimizer` can take their places. `stop(cost)` replaces the test for convergence; with an
    `optimizer` that has no `converged`, it defaults to the paper's rule unless `max_steps` is
    given. `callback(step, cost)` runs after every step, and ends training by returning True.

    The run is saved to `checkpoint` every `checkpoint_seconds`, and `resume` continues from there.
    With a `process_group`, every rank brings its own batches and all take the same steps.

    >>> from csaol_torch import PatchStream
    >>> op = AnalysisOperator((3, 3), (4, 4))
    >>> patches = PatchStream(torch.rand(64, 64).cumsum(0), (3, 3))
    >>> fit(op, patches, max_steps=50, progress=False).stop_reason
    'max_steps'
    """
    began = time.perf_counter()
    loss = CosparseLoss() if loss is None else loss
    knows_when = optimizer is None or hasattr(optimizer, "converged")
    if stop is None and max_steps is None and not knows_when:
        stop = RelativeVariation()
    limit = _MOST_STEPS if max_steps is None else max_steps
    require_non_negative(max_steps=limit)
    if isinstance(loss, CosparseLoss):
        _, kappa, mu = loss.weights_for(op)
        factors = [factor.detach().cpu().double() for factor in op.factors]
        require_distinct([f.float() for f in factors], cost.penalties(factors, kappa, mu), mu)
    group = process_group or getattr(optimizer, "process_group", None)
    run = Run(op, group, checkpoint, checkpoint_seconds)
    stepper, feed = choose_stepper(op, loss, optimizer, run), Feed(batches, op)
    costs: list[float] = []
    run.settings |= feed.settings() if checkpoint is not None else {}
    run.settings |= {"loss": str(loss) if isinstance(loss, CosparseLoss) else "custom"}
    run.settings |= {"optimizer": optimizer and optimizer.defaults}
    if resume and (saved := run.resume()):
        stepper.load_state_dict(saved["stepper"])
        feed.seek(saved["position"])
        costs = saved["costs"].tolist()
        for value in costs if stop else ():
            stop(value)  # type: ignore[misc]

    reason = ""
    try:
        with run.bar(progress, desc="learning filters", total=max_steps, initial=len(costs)) as bar:
            while not reason and len(costs) < limit:
                # Many steps go at once unless someone is to see each of them.
                room = min(_REVIEW_EVERY - len(costs) % _REVIEW_EVERY, limit - len(costs))
                if (chunk := feed.take(1 if stop or callback else room)) is None:
                    reason = "exhausted"
                    break
                costs += (new := stepper.advance(chunk))
                if not math.isfinite(sum(new)):
                    raise ValueError(
                        f"the cost is not finite by step {len(costs)}: a batch has NaN, infinite "
                        "or huge values"
                    )
                bar.update(len(new))
                if len(costs) % _REVIEW_EVERY == 0:
                    bar.set_postfix(
                        cost=f"{sum(costs[-_REVIEW_EVERY:]) / _REVIEW_EVERY:.2f}", refresh=False
                    )
                if (optimizer or len(costs) % _REVIEW_EVERY == 0) and stepper.review() and not stop:
                    reason = "converged"
                if stop and stop(costs[-1]):
                    reason = "stop_rule"
                if callback:
                    stepper.publish()
                    reason = "callback" if asks_to_stop(callback(len(costs), costs[-1])) else reason
                if not reason and run.checkpoint_due():
                    stepper.publish()
                    history = torch.tensor(costs, dtype=torch.float64, device="cpu")
                    run.checkpoint(
                        stepper=stepper.state_dict(), position=feed.position, costs=history
                    )
    finally:
        stepper.publish()
    weights = loss.weights_for(op) if isinstance(loss, CosparseLoss) else ()
    run.sign(steps=len(costs), **dict(zip(("nu", "kappa", "mu"), weights, strict=False)))
    seconds = time.perf_counter() - began
    return FitResult(len(costs), costs, reason or "max_steps", seconds, stepper.backend)
