"""Fine-tune a shipped network on layers."""

import time
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ...learning.recipes import Learned, learn_denoiser
from ...models.defaults import default_model
from ...restore.execute.device_choice import fastest_device
from .jobs import Job
from .sources import Source, middle_of, size_of

Method = Literal["noisy", "frames", "pairs"]

STEPS = 1_000_000  # so many that the minutes decide
_MOST_VALUES, _SHORTEST = 2**26, 16


@dataclass
class History:
    """Pairs of seconds and a value, which grow while they are drawn.

    `shipped_gain` is that of the network that the training began with.
    """

    losses: list[tuple[float, float]] = field(default_factory=list)
    gains: list[tuple[float, float]] = field(default_factory=list)
    shipped_gain: float | None = None


def trained(
    source: Source,
    target: Source | None,
    method: Method,
    noise: dict[str, Any],
    minutes: float,
    history: History,
    job: Job,
) -> Learned:
    if method == "frames" and source.size("T") < 2:
        raise ValueError(
            f"a movie needs an axis T of several frames, but the axes are {source.axes}"
        )
    if target is not None and target.shape != source.shape:
        raise ValueError(
            f"the layers must have one shape, but have {source.shape} and {target.shape}"
        )
    if "Y" not in source.axes:
        raise ValueError(f"training needs the axes Y and X, but the layer has {source.axes}")
    colour = source.size("S") == 3
    deep = source.size("Z") > 1 and method != "frames" and not colour
    kept = "S" * colour + "T" * (method == "frames") + "Z" * deep + "YX"

    others = [axis for axis, letter in enumerate(source.axes) if letter != "S"]
    whole = source.levels[0].whole
    region = middle_of(whole, others, lambda part: size_of(part) <= _MOST_VALUES, _SHORTEST)
    if region != whole:
        share = size_of(region) / size_of(whole)
        warnings.warn(f"the layer is large, so its middle {share:.1%} is used", stacklevel=1)

    def images_of(layer: Source) -> np.ndarray:
        """(images, channels, *space), under the names of the first layer's axes."""
        images = source.grouped(layer.levels[0].read(region), kept)
        return images if colour else images[:, None]

    images, targets = images_of(source), None if target is None else images_of(target)
    if targets is not None and np.array_equal(images, targets):
        raise ValueError("the two layers hold the same values; the second needs noise of its own")
    began = time.perf_counter()

    def stepped(step: int, loss: float) -> None:
        seconds = time.perf_counter() - began
        history.losses.append((seconds, loss))
        job.on_progress(min(1, seconds / (60 * minutes)))

    def validated(step: int, gain: float) -> None:
        history.gains.append((time.perf_counter() - began, gain))
        if step == 0:
            history.shipped_gain = gain

    return learn_denoiser(
        images, init=default_model(colour=colour, deep=deep), targets=targets,
        frames=method == "frames", noisy=method == "noisy", minutes=minutes, steps=STEPS,
        device=fastest_device(), progress=False, callback=stepped, on_validation=validated,
        **noise,
    )  # fmt: skip
