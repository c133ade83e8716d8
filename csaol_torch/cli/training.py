"""`csaol train`, `train-denoiser`, `train-prior` and `train-reconstructor`."""

from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from torch import distributed

from ..core.files import shortened
from ..io.images import read_image
from ..learning.loop import DenoiserResult
from ..learning.recipes import Learned, learn_denoiser, learn_operator, learn_prior
from ..learning.reconstructor_recipe import learn_reconstructor
from ..learning.validation import described
from ..models.files import save
from .common import all_files, process_group
from .devices import choose_device
from .outputs import MODEL, check_outputs

_SHARED = "batch_size lr seed resume checkpoint_seconds"
_OPERATOR = "patch_shape filters center nu kappa mu window max_steps"
_NETWORK = "init steps crop validation minutes"
_DENOISER = f"{_NETWORK} patch_shape filters stages channels dilations coarse noisy noise frames"
_RECONSTRUCTOR = f"{_NETWORK} factor iterations"


def train(options: Namespace) -> int:
    files = all_files(options.images)
    settings = _settings(options, _OPERATOR, files)
    with process_group(settings["device"]) as group:
        learned = learn_operator(files, process_group=group, **settings)
        result, recent = learned.result, learned.result.costs[-100:]
        cost = f" at cost {sum(recent) / len(recent):.2f}" if recent else ""
        summary = f"{result.stop_reason} after {result.steps} steps{cost} in {result.seconds:.1f} s"
        return _finish(learned, options, summary)


def train_denoiser(options: Namespace) -> int:
    files = all_files(options.images)
    read = [
        *files,
        *all_files([options.targets] if options.targets else ()),
        *all_files(options.validation or ()),
        options.init,
        options.noise,
    ]
    settings, sigma = _settings(options, _DENOISER, read), _levels(options)
    with process_group(settings["device"]) as group:
        try:
            learned = learn_denoiser(
                options.images if options.targets else files,
                targets=options.targets,
                sigma=sigma,
                process_group=group,
                **settings,
            )
        except ValueError as error:
            if str(error).startswith("init "):  # here it is a flag
                raise ValueError(f"--{error}") from error
            raise
        return _finish(learned, options, _summary(learned.result))


def train_prior(options: Namespace) -> int:
    files = all_files(options.images)
    read = [*files, *all_files(options.validation or ()), options.init]
    settings, sigma = _settings(options, _NETWORK, read), _levels(options)
    with process_group(settings["device"]) as group:
        learned = learn_prior(files, sigma=sigma, process_group=group, **settings)
        return _finish(learned, options, _summary(learned.result))


def train_reconstructor(options: Namespace) -> int:
    if (options.kernel is None) == (options.factor is None):
        raise ValueError("give either --kernel, to learn to deblur, or --factor, to upscale")
    files = all_files(options.images)
    read = [*files, *all_files(options.validation or ()), options.init, options.kernel]
    settings, sigma = _settings(options, _RECONSTRUCTOR, read), _levels(options)
    kernel = options.kernel and read_image(options.kernel)
    with process_group(settings["device"]) as group:
        learned = learn_reconstructor(
            files, kernel=kernel, sigma=sigma, process_group=group, **settings
        )
        return _finish(learned, options, _summary(learned.result))


def _summary(result: DenoiserResult) -> str:
    summary = f"{result.steps} steps in {result.seconds:.0f} s"
    if result.metric and result.kept:
        summary += f", {described(result.metric, dict(result.validation).get(result.kept))}"
    return summary


def _levels(options: Namespace) -> tuple[float, float] | None:
    if len(options.sigma or ()) > 2:
        raise ValueError(f"--sigma takes one level or the two ends of a range, not {options.sigma}")
    return options.sigma and (options.sigma[0], options.sigma[-1])


def _checkpoint(options: Namespace) -> Path:
    suffix = ".checkpoint"
    return options.out.with_name(shortened(options.out.name, len(suffix)) + suffix)


def _settings(options: Namespace, names: str, read: list[Any]) -> dict[str, Any]:
    device = choose_device(options.device)
    check_outputs({options.out: MODEL}, options.overwrite, read)
    if (checkpoint := _checkpoint(options)).exists() and not options.resume:
        raise ValueError(f"{checkpoint} holds an unfinished run; add --resume, or delete it")
    return {name: options[name] for name in f"{_SHARED} {names}".split()} | {
        "device": device,
        "checkpoint": checkpoint,
        "progress": not options.quiet,
        "max_bytes": options.max_memory * 2**30,
        "skip_unreadable": True,
    }


def _finish(learned: Learned, options: Namespace, summary: str) -> int:
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        save(learned.model, options.out)
        _checkpoint(options).unlink(missing_ok=True)
        print(f"wrote {options.out}: {summary}")
    return int(bool(learned.skipped))
