"""`csaol train` and `csaol train-denoiser`."""

from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from torch import distributed

from ..checkpoint import Model, load, save
from ..data.patches import PatchStream
from ..learning import denoiser
from ..learning.fit import fit
from ..nn.loss import CosparseLoss
from ..nn.operator import AnalysisOperator
from ..nn.unrolled import DILATIONS, UnrolledDenoiser
from ..optim.sgd import RiemannianSGD
from ..optim.stopping import RelativeVariation
from .common import all_files, check_outputs, choose_device, process_group, spatial_dims_of

_OPERATOR_PATCHES = {1: (16,), 2: (7, 7), 3: (5, 5, 5)}
_NETWORK_PATCHES = {1: (9,), 2: (5, 5), 3: (3, 3, 3)}
_FINE_TUNING_LR = 5e-3


def train(options: Namespace) -> int:
    device, files = choose_device(options.device), all_files(options.images)
    running = _running(options, files)
    op = _new_operator(options, files, _OPERATOR_PATCHES).to(device)
    loss = CosparseLoss(options.nu, options.kappa, options.mu)
    weights = dict(zip(("nu", "kappa", "mu"), loss.weights_for(op), strict=True))
    paper: dict[str, Any] = {}
    if options.lr is not None:
        optimizer = RiemannianSGD(op.parameters(), options.lr, window=options.window)
        paper = {"optimizer": optimizer, "stop": RelativeVariation()}
    with process_group(device) as group:
        stream = PatchStream(
            files,
            op.patch_shape,
            batch_size=options.batch_size,
            center=options.center,
            **_reading(options),
        )
        result = fit(
            op,
            stream,
            loss=loss,
            max_steps=options.max_steps,
            process_group=group,
            **paper,
            **running,
        )
        op.provenance = stream.settings() | weights | {"lr": options.lr, "steps": result.steps}
        recent = result.costs[-100:]
        cost = f" at cost {sum(recent) / len(recent):.2f}" if recent else ""
        summary = f"{result.stop_reason} after {result.steps} steps{cost} in {result.seconds:.1f} s"
        _finish(op, options, summary)
    return int(bool(stream.skipped))


def train_denoiser(options: Namespace) -> int:
    device, files = choose_device(options.device), all_files(options.images)
    running = _running(options, [*files, *all_files(options.validation or ())])
    if len(options.sigma or ()) > 2:
        raise ValueError(f"--sigma takes one level or the two ends of a range, not {options.sigma}")
    start = None if options.init is None else load(options.init)
    tuning = isinstance(start, UnrolledDenoiser)
    fixed = ["patch_shape", "filters", *(["stages", "channels", "dilations"] if tuning else [])]
    if start and (given := [name for name in fixed if options[name] is not None]):
        raise ValueError(f"--init fixes {' and '.join(given)}; leave out one or the other")
    lr = (_FINE_TUNING_LR if tuning else denoiser.LR) if options.lr is None else options.lr
    with process_group(device) as group:
        net = start if isinstance(start, UnrolledDenoiser) else _new_network(options, files, start)
        result = denoiser.train_denoiser(
            net.to(device),
            files,
            steps=options.steps,
            sigma=options.sigma and (options.sigma[0], options.sigma[-1]),
            noisy=options.noisy,
            noise=options.noise,
            batch_size=options.batch_size,
            crop=options.crop,
            validation=options.validation,
            process_group=group,
            lr=lr,
            **_reading(options),
            **running,
        )
        net.provenance["init"] = options.init and Path(options.init).name
        gains = "".join(
            f", {gain:.2f} dB gained on held-out data" for _, gain in result.validation[-1:]
        )
        _finish(net, options, f"{result.steps} steps in {result.seconds:.0f} s{gains}")
    return int(bool(result.skipped))


def _new_operator(
    options: Namespace, files: list[Path], shapes: dict[int, tuple[int, ...]]
) -> AnalysisOperator:
    shape, filters = options.patch_shape or shapes[spatial_dims_of(files)], options.filters
    op = AnalysisOperator(shape, filters[0] if filters and len(filters) == 1 else filters)
    op.reset_parameters(seed=options.seed)
    return op


def _new_network(
    options: Namespace, files: list[Path], op: AnalysisOperator | None
) -> UnrolledDenoiser:
    def network(op: AnalysisOperator) -> UnrolledDenoiser:
        given = {
            name: options[name] for name in ("stages", "channels") if options[name] is not None
        }
        return UnrolledDenoiser(op, dilations=options.dilations or DILATIONS, **given)

    if op is None:
        network(op := _new_operator(options, files, _NETWORK_PATCHES))  # refuse bad sizes first
        # On the CPU, with every rank on the first one's patches, the start is always the same.
        stream = PatchStream(files, op.patch_shape, **_reading(options))
        stream.rank = 0
        fit(op, stream, max_steps=2000, progress=False)
    return network(op)


def _reading(options: Namespace) -> dict[str, Any]:
    return {"seed": options.seed, "max_bytes": options.max_memory * 2**30, "skip_unreadable": True}


def _checkpoint(options: Namespace) -> Path:
    return options.out.with_name(f"{options.out.name}.checkpoint")


def _running(options: Namespace, inputs: list[Path]) -> dict[str, Any]:
    check_outputs([options.out], [*inputs, options.get("init")])
    if (checkpoint := _checkpoint(options)).exists() and not options.resume:
        raise ValueError(f"{checkpoint} holds an unfinished run; add --resume, or delete it")
    return {
        "checkpoint": checkpoint,
        "checkpoint_seconds": options.checkpoint_seconds,
        "resume": options.resume,
        "progress": not options.quiet,
    }


def _finish(model: Model, options: Namespace, summary: str) -> None:
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        save(model, options.out)
        _checkpoint(options).unlink(missing_ok=True)
        print(f"wrote {options.out}: {summary}")
