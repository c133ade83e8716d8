"""Train an `UnrolledReconstructor`: on clean images and a physics, or on measurements alone."""

import copy
import inspect
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core.files import PathLike
from ..core.tensors import require_non_negative, require_positive
from ..data.patches import derived_seed
from ..data.sources import bounded_share
from ..models.files import load
from ..models.reconstructor import UnrolledReconstructor, padded_signature, start_for
from ..physics.normal import Normal, require_physics
from .crops import normal, uniform
from .examples import Examples, clean_images, measurements, same_channels
from .loop import DenoiserResult, Schedule, optimizer_for, train
from .run import Run
from .supervised import Range
from .validation import Score

LR = 0.01
CROP_EDGES = {1: 512, 2: 64, 3: 32}
_BATCH_VALUES = 2**13  # that a default batch aims at
_LARGEST_BATCH = 8  # crops in a default batch
_USUAL_NOISE = 0.005, 0.15  # of the images' standard deviation
_LEAST_ERROR = 1e-3  # of the variance; without it, flat crops would rule the logarithm
_SHOWN_SHARE = 0.8  # of a measurement, from which the network predicts the rest
_WORTH_DEEPENING = 1.0  # dB, for twice the time
_DEPTH_DRAWS = 2  # batches that decide it
_SIGNED_DRAWS = 4  # physics whose signatures give the range that the network was trained for


def train_reconstructor(
    net: UnrolledReconstructor,
    source: Any,
    physics: Any,
    *,
    sigma: float | Range | None = None,
    measured: bool = False,
    steps: int = 3000,
    minutes: float | None = None,
    batch_size: int | None = None,
    crop: int | Sequence[int] | None = None,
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
    """Train an unrolled reconstructor in place: supervised, or by splitting its measurements.

    `net` learns to undo `physics` under white Gaussian noise of standard deviation `sigma`, a
    number or a range in the measurements' units; by default 0.005 to 0.15 times the images'
    standard deviation. `source` has clean images, as for `PatchStream`; arrays may be complex. They
    are cut into crops of `crop` pixels a side: by default the size that the physics is for, or if
    it takes any, 64, and for volumes 32. `physics` is linear, and takes batches (B, C, *spatial).
    It may also be a function that draws one for each batch, from torch's generator; if it has an
    argument, it gets the batch.

    With `measured`, `source` is a batch or a list of measurements of that one physics, which have
    their noise already. The network sees a random four fifths of each, and predicts the rest, as in
    SSDU (Yaman et al., 2020). That assumes independent noise in each entry.

    The learning rate falls from `lr`, by default 0.01. The other keywords are as for
    `train_denoiser`.

    >>> from csaol_torch import Downsampling
    >>> net, images = UnrolledReconstructor("fast", iterations=1), torch.rand(32, 32).cumsum(0)
    >>> train_reconstructor(net, images, Downsampling(2), steps=2, crop=16, progress=False).steps
    2
    """
    schedule = Schedule(steps, minutes, lr, time.perf_counter())
    if measured and sigma is None:
        raise ValueError("the noise of measurements cannot be estimated; give sigma, or 0")
    if not isinstance(net, UnrolledReconstructor):
        raise TypeError(f"net must be an UnrolledReconstructor, not {type(net).__name__}")
    if measured or not callable(physics):
        require_physics(physics)
    run, skipped = Run(net, process_group, checkpoint, checkpoint_seconds), list[str]()

    def read(items: Any, problems: list[str] | None) -> list[Tensor]:
        if measured:
            return measurements(items)
        images = clean_images(items, net.spatial_dims, net.channels, problems)
        return same_channels(bounded_share(images, max_bytes, seed))

    if not (items := read(source, skipped if skip_unreadable else None)):
        raise ValueError(next(iter(skipped), "the source has no images"))
    for problem in skipped:
        warnings.warn(f"skipped: {problem}", stacklevel=2)
    levels = _levels(sigma, items)
    task = _Task(net, physics, levels, measured)
    shape = None if measured else task.crop_shape(items[0], crop)
    examples = Examples(items, None if validation is None else read(validation, None), shape)
    if batch_size is None:
        values = examples.batch(1, torch.Generator()).numel()
        batch_size = max(1, min(_LARGEST_BATCH, _BATCH_VALUES // values))
    require_positive(batch_size=batch_size)

    def drawn(*step: object) -> tuple[Tensor, torch.Generator]:
        generator = torch.Generator().manual_seed(derived_seed(seed, *step))
        return examples.batch(batch_size, generator), generator

    if net.may_deepen and not run.started_from:
        if resume and run.path and run.path.exists():
            deeper = load(run.path).iterations > net.iterations
        else:
            deeper = run.agreed(task.gain_from_depth(drawn)) > _WORTH_DEEPENING
        if deeper:
            net.deepen()
        net.may_deepen, run.settings["architecture"] = False, net.arguments()
    signatures = torch.stack([task.signature(*drawn("signature", n)) for n in range(_SIGNED_DRAWS)])
    net.trained_for.copy_(torch.stack(signatures.aminmax(dim=0)))
    run.settings |= {
        "images": examples.digest(),
        "physics": [float(f"{number:.2g}") for number in signatures[0].tolist()],
        "sigma": levels,
        "measured": measured,
        "crop": shape,
        "batch_size": batch_size,
        "seed": seed,
    }

    @torch.no_grad()
    def score() -> float:
        generator = torch.Generator().manual_seed(0)
        errors = [float(task.loss(item[None], generator)) for item in examples.held_out]
        return -sum(errors) / len(errors)

    return train(
        run,
        optimizer_for(net, LR),
        schedule,
        lambda step: task.loss(*drawn(run.rank, step)),
        (lambda: Score(gain := score(), gain)) if examples.held_out else None,
        useful_at_first=True,
        callback=callback,
        progress=progress,
        resume=resume,
        skipped=skipped,
    )


def _levels(sigma: float | Range | None, images: list[Tensor]) -> Range:
    if sigma is None:
        spread = statistics.mean(float(image.std()) for image in images)
        sigma = _USUAL_NOISE[0] * spread, _USUAL_NOISE[1] * spread
    low, high = (sigma, sigma) if isinstance(sigma, int | float) else sigma
    require_non_negative(sigma=low)
    require_non_negative(**{"the width of sigma's range": high - low})
    return float(low), float(high)


class _Shown(NamedTuple):
    """A physics with only some of its measurements."""

    whole: Any
    shown: Tensor

    def A(self, x: Tensor) -> Tensor:
        return self.whole.A(x) * self.shown

    def A_adjoint(self, y: Tensor) -> Tensor:
        return self.whole.A_adjoint(y * self.shown)


@dataclass(frozen=True)
class _Task:
    net: UnrolledReconstructor
    physics: Any
    levels: Range
    measured: bool

    def _placed(self, batch: Tensor) -> Tensor:
        like = self.net.memories
        return batch.to(like.device, like.dtype.to_complex() if batch.is_complex() else like.dtype)

    def _physics_for(self, batch: Tensor, generator: torch.Generator) -> Any:
        if hasattr(self.physics, "A"):
            return self.physics
        parameters = inspect.signature(self.physics).parameters.values()
        takes_batch = any(
            p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters
        )
        seed = int(torch.randint(2**62, (), generator=generator, device="cpu"))
        with torch.random.fork_rng(devices=[batch.device] if batch.is_cuda else []):
            torch.default_generator.manual_seed(seed)
            if batch.is_cuda:
                torch.cuda.default_generators[batch.device.index].manual_seed(seed)
            drawn = self.physics(batch) if takes_batch else self.physics()
        require_physics(drawn)
        return drawn

    @torch.no_grad()
    def crop_shape(self, image: Tensor, crop: int | Sequence[int] | None) -> list[int]:
        """The first of the likely shapes that the physics takes, as its transpose returns it."""
        dims, whole = self.net.spatial_dims, list(image.shape[1:])
        shapes = [[min(size, CROP_EDGES[dims]) for size in whole], whole]
        if crop is not None:
            shapes = [[crop] * dims if isinstance(crop, int) else list(crop)]
            require_positive(crop=min(shapes[0]))
        for shape in shapes:
            batch = self._placed(image.new_zeros(1, len(image), *shape))
            try:
                physics = self._physics_for(batch, torch.Generator())
                return list(physics.A_adjoint(physics.A(batch)).shape[-dims:])
            except (RuntimeError, ValueError, IndexError) as error:
                problem = error
        tried = " or ".join(str(tuple(shape)) for shape in shapes)
        raise ValueError(
            f"the physics takes no images of {tried}; give its size as crop ({problem})"
        )

    @torch.no_grad()
    def signature(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        physics = self._physics_for(batch := self._placed(batch), generator)
        y = batch if self.measured else physics.A(batch)
        return padded_signature(Normal(physics, y, self.net.spatial_dims))

    @torch.no_grad()
    def gain_from_depth(self, drawn: Callable[..., tuple[Tensor, torch.Generator]]) -> float:
        """In dB, of the untrained network's longer schedule."""
        deep = replace(self, net=copy.deepcopy(self.net))
        deep.net.deepen()
        return statistics.mean(
            float(self.loss(*drawn("depth", n)) - deep.loss(*drawn("depth", n)))
            for n in range(_DEPTH_DRAWS)
        )

    def loss(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        """The squared error over that of the smooth fit which the network starts from, in dB."""
        physics = self._physics_for(batch := self._placed(batch), generator)
        low, high = self.levels
        sigma = low + (high - low) * float(uniform(generator))
        if self.measured:
            shown = (uniform(generator, *batch.shape) < _SHOWN_SHARE).to(batch.device)
            equations = Normal(_Shown(physics, shown), batch * shown, self.net.spatial_dims)
        else:
            with torch.no_grad():
                y = _with_noise(physics.A(batch), sigma, generator)
            equations = Normal(physics, y, self.net.spatial_dims)

        def error(result: Tensor) -> Tensor:
            if self.measured:
                errors = (physics.A(result) - batch) * ~shown
            else:  # a blur's scene has margins that the frame hardly sees
                errors = (result - batch)[getattr(physics, "frame", ...)]
            return errors.abs().square().flatten(1).mean(1) + _LEAST_ERROR * batch.var() + 1e-30

        with torch.no_grad():
            start = start_for(equations).reshape(equations.image.shape)
        return (
            10
            * (error(self.net.iterated(equations, sigma, init=start)) / error(start)).log10().mean()
        )


def _with_noise(y: Tensor, sigma: float, generator: torch.Generator) -> Tensor:
    """Of level `sigma` in each real number."""
    if y.is_complex():
        return torch.complex(*(_with_noise(part, sigma, generator) for part in (y.real, y.imag)))
    return y + sigma * normal(y, generator)
