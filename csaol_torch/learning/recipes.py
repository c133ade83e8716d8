"""From images to a trained model in one call. The commands run these, and nothing else."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from ..core import provenance
from ..core.files import PathLike
from ..data.pairs import holds_pairs
from ..data.patches import PatchStream
from ..data.sources import in_colour, items_of, spatial_dims_of
from ..models.defaults import default_model, is_speed
from ..models.files import load, shipped_models
from ..models.registry import arguments_of
from ..nn.adaptive import AdaptiveDenoiser
from ..nn.loss import CosparseLoss
from ..nn.operator import AnalysisOperator
from ..nn.ridge import RidgePrior
from ..nn.unrolled import UnrolledDenoiser
from ..optim.sgd import RiemannianSGD
from ..optim.stopping import RelativeVariation
from .denoiser import FINE_TUNING_LR, train_denoiser
from .fit import fit
from .prior import train_prior

_OPERATOR_PATCHES = {1: (16,), 2: (7, 7), 3: (5, 5, 5)}
_NETWORK_PATCHES = {1: (9,), 2: (5, 5), 3: (3, 3, 3)}
_STARTING_STEPS = 2000

Filters = int | Sequence[int] | None


class Learned(NamedTuple):
    """The `model`, the `result` of its `fit` or `train_denoiser`, and the `skipped` files."""

    model: Any
    result: Any
    skipped: list[str]


def learn_operator(
    source: Any,
    *,
    patch_shape: Sequence[int] | None = None,
    filters: Filters = None,
    batch_size: int = 500,
    center: bool = True,
    nu: float | None = None,
    kappa: float | None = None,
    mu: float = 1e-4,
    lr: float | None = None,
    window: int = 2000,
    seed: int = 0,
    max_bytes: float = 2**31,
    skip_unreadable: bool = False,
    device: torch.device | str = "cpu",
    **running: Any,
) -> Learned:
    """Learn a co-sparse analysis operator from images, as `csaol train` does.

    `source`, `batch_size`, `center`, `seed`, `max_bytes` and `skip_unreadable` are as for
    `PatchStream`. `patch_shape` is by default 7×7 pixels, or 5×5×5 if all the files are volumes,
    and `filters` is as for `AnalysisOperator`. `nu`, `kappa` and `mu` are those of `CosparseLoss`.
    With `lr`, the paper's line search starts from that step and averages `window` costs, and the
    paper's rule stops it. Other keywords go to `fit`.

    >>> learned = learn_operator(torch.rand(64, 64).cumsum(0), patch_shape=(3, 3), progress=False)
    >>> learned.model.filters, learned.result.stop_reason
    ((4, 4), 'converged')
    """
    op = _new_operator(patch_shape or _OPERATOR_PATCHES[spatial_dims_of(source)], filters, seed)
    op, loss = op.to(device), CosparseLoss(nu, kappa, mu)
    if lr is not None:
        running["optimizer"] = RiemannianSGD(op.parameters(), lr, window=window)
        running["stop"] = RelativeVariation()
    reading: dict[str, Any] = {"max_bytes": max_bytes, "skip_unreadable": skip_unreadable}
    stream = PatchStream(
        source, op.patch_shape, batch_size=batch_size, center=center, seed=seed, **reading
    )
    result = fit(op, stream, loss=loss, **running)
    op.provenance |= stream.settings() | {"lr": lr}
    return Learned(op, result, stream.skipped)


def learn_denoiser(
    source: Any,
    *,
    init: nn.Module | PathLike | None = None,
    patch_shape: Sequence[int] | None = None,
    filters: Filters = None,
    stages: int | None = None,
    channels: int | None = None,
    dilations: Sequence[int] | None = None,
    coarse: int | None = None,
    lr: float | None = None,
    device: torch.device | str = "cpu",
    **training: Any,
) -> Learned:
    """Fine-tune or build an unrolled denoiser for `source`, as `csaol train-denoiser` does.

    `init` is a network to fine-tune or an operator to start every stage from, or the name or file
    of one; it is left as it is. By default, or with "fast" or "best", it is the shipped network
    that suits the files. With "scratch", or any of the sizes of `AnalysisOperator` and
    `UnrolledDenoiser`, an operator is learned first, of 5×5 taps, or 3×3×3 if all the files are
    volumes. With `coarse`, or for `noise="sensors"`, an `UnrolledDenoiser` becomes an
    `AdaptiveDenoiser` with that many pooled stages. Other keywords go to `train_denoiser`.

    >>> images = torch.rand(64, 64).cumsum(0)
    >>> learn_denoiser(images, init="grey-v1", steps=2, crop=16, progress=False).result.steps
    2
    """
    source = list(source) if hasattr(source, "__next__") else source  # it is read twice
    firsts = [pair[0] for pair in items_of(source)] if holds_pairs(source) else source
    dims = 2 if training.get("frames") else spatial_dims_of(firsts)
    sized = _given(patch_shape=patch_shape, filters=filters, stages=stages, dilations=dilations)
    own_start = init is None and (sized or coarse is not None or _resumes_own_start(training))
    if is_speed(init) and not own_start:
        colour = dims == 2 and (channels == 3 or (channels is None and in_colour(firsts)))
        if dims > 1 and channels in (None, 3 if colour else 1):
            suited = default_model(init, colour=colour, deep=dims == 3)
            init, channels = resumed_start(suited, training), None
        elif init is not None:
            raise ValueError(f"init {init} has no shipped network for these axes and channels")
    init = None if init == "scratch" else init
    named = isinstance(init, str | os.PathLike)
    start: Any = load(init) if isinstance(init, str | os.PathLike) else copy.deepcopy(init)
    tuning = start is not None and not isinstance(start, AnalysisOperator)
    sizes = _given(stages=stages, channels=channels, dilations=dilations)
    fixed = _given(patch_shape=patch_shape, filters=filters) | (sizes if tuning else {})
    if start is not None and fixed:
        raise ValueError(f"init fixes {' and '.join(fixed)}; leave out one or the other")
    if start is None:
        shape = patch_shape or _NETWORK_PATCHES[dims]
        start = _new_operator(shape, filters, training.get("seed", 0))
        UnrolledDenoiser(start, **sizes)  # refuse bad sizes first
        # On the CPU, with every rank on the first one's patches, the start is always the same.
        reading = {
            n: training[n] for n in ("seed", "max_bytes", "skip_unreadable") if n in training
        }
        stream = PatchStream(firsts, start.patch_shape, **reading)
        stream.rank = 0
        fit(start, stream, max_steps=_STARTING_STEPS, progress=False)
    net = start if tuning else UnrolledDenoiser(start, **sizes)
    if isinstance(net, UnrolledDenoiser) and (
        coarse is not None or training.get("noise") == "sensors"
    ):
        net = AdaptiveDenoiser.from_white(net, **_given(coarse=coarse))
    elif coarse is not None:
        raise ValueError("init fixes coarse; leave out one or the other")
    if lr is None and tuning and hasattr(net, "operators"):
        lr = FINE_TUNING_LR
    result = train_denoiser(net.to(device), source, lr=lr, **training)
    provenance.of(net)["init"] = Path(str(init)).name if named else None
    return Learned(net, result, result.skipped)


def learn_prior(source: Any, *, init: str, device: torch.device, **training: Any) -> Learned:
    """`init` is a ridge prior's name or file, or "scratch". Other keywords are `train_prior`'s."""
    prior = RidgePrior() if init == "scratch" else load(init)
    if not isinstance(prior, RidgePrior):
        raise ValueError(f"--init {init} is not a ridge prior; give one, or scratch")
    result = train_prior(prior.to(device), source, **training)
    provenance.of(prior)["init"] = None if init == "scratch" else Path(init).name
    return Learned(prior, result, result.skipped)


def _resumed(training: dict[str, Any]) -> Any:
    """The model in the checkpoint that the run goes on from, or None."""
    path = training.get("resume") and training.get("checkpoint")
    return load(path) if path and Path(path).exists() else None


def _resumes_own_start(training: dict[str, Any]) -> bool:
    """Whether the checkpoint is of a run that began with an operator of its own."""
    return isinstance(_resumed(training), UnrolledDenoiser)


def resumed_start(default: str, training: dict[str, Any]) -> str:
    """The shipped network that a run starts from. One that began when the `default` was another
    network goes on with that one."""
    if (model := _resumed(training)) is None:
        return default
    shape = arguments_of(getattr(model, "denoiser", model))
    names = default, *sorted(shipped_models(), reverse=True)
    return next((name for name in names if arguments_of(load(name)) == shape), default)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _new_operator(shape: Sequence[int], filters: Filters, seed: int) -> AnalysisOperator:
    if isinstance(filters, Sequence) and len(filters) == 1:
        filters = filters[0]
    with torch.random.fork_rng(devices=[]):
        op = AnalysisOperator(shape, filters)
    op.reset_parameters(seed=seed)
    return op
