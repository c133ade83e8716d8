"""The choices that every task's plan makes alike: the noise and the model."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ...models import model_choice
from ...models.defaults import default_model, is_speed
from ...models.protocol import Denoiser, recorded_noise, traits_of
from ...noise.choice import choose_noise
from ...noise.model import NoiseModel
from ..corrections.base import Correction
from .plan import Plan
from .request import Request
from .series import Series
from .step import Step
from .task import Task

# Slices and frames help each other if they differ less than pixels this far apart within one.
_ALIKE_SLICES, _ALIKE_FRAMES = 3, 6


def corrected(request: Request, series: Series, kinds: Iterable[type[Correction]]) -> Series:
    """The series after those of these corrections that it needs."""
    for kind in kinds:
        if (correction := kind.planned(request, series)) is not None:
            series = series.after(correction)
    return series


def with_noise(request: Request, series: Series) -> Series:
    """With its noise fitted, unless that was stated."""
    if series.noises:
        return series
    needs_every_channel = (traits_of(request.model).channels or 1) > 1
    is_whole_picture = series.shape[0] == 1 and len(series.shape) == 4 and series.sample_is_all
    is_whole_picture &= series.shape[2:] == series.stored[2:] and not series.like.is_complex()
    noise = choose_noise(
        [piece.with_nan()[0] for piece in series.sample],
        request.noise,
        colour=series.layout.colour or needs_every_channel,
        frames=series.layout.frames,
        recorded=None if request.has_physics else recorded_noise(request.model),
        takes_spectrum=request.takes_spectrum,
        # Else flat fill or repeated channels are still there.
        screened=request.blurred or not (request.has_physics or needs_every_channel),
        varying="auto" if is_whole_picture and not request.has_physics else False,
        blurred=request.blurred,
    )
    return dataclasses.replace(series, noises=(noise,))


def as_stored(series: Series) -> NoiseModel:
    """The noise of a corrected series, for the channels and the units of the user's image."""
    return functools.reduce(
        lambda n, c: c.noise_before(n), series.corrections[::-1], series.noises[0]
    )


def chosen_model(
    request: Request, series: Series, deep: bool | None = None
) -> tuple[Denoiser, str]:
    """The model and its name. `deep` says whether slices help each other; None looks at them."""
    if not is_speed(request.model):
        return request.model, request.name
    layout, sizes = series.layout, series.shape[2:]
    if deep is None and len(sizes) == 3 and sizes[0] > 1 and not layout.solid:
        parts = [series.sample[number].with_nan()[0] for number in series.informative()]
        deep = _alike(parts, _ALIKE_FRAMES if layout.frames else _ALIKE_SLICES)
    name = default_model(
        request.model,
        colour=series.is_colour,
        deep=len(sizes) == 3 and sizes[0] > 1 and deep is not False,
        frames=layout.frames and not request.has_physics,
        white=all(noise.white for noise in series.noises),
    )
    return model_choice.placed(model_choice.shipped(name), series.like), name


def assembled(
    request: Request,
    stored: Series,
    fitted: Series,
    inner: Iterable[Step | None],
    task: Task,
    name: str,
) -> Plan:
    """`fitted` is the `stored` series as the fit saw it, and `inner` are the steps after that."""
    noise = stored.noises[0] if stored.noises else as_stored(fitted)
    steps = *fitted.corrections, *filter(None, inner)
    return Plan(
        task,
        name,
        noise,
        fitted.noises,
        steps,
        fitted.layout,
        fitted.shape,
        request.strength,
        request.blind,
    )


def _alike(parts: Sequence[Tensor], apart: int) -> bool:
    """Whether neighbouring slices of (C, *space) differ no more than pixels that lie `apart`.

    Noise adds the same to both differences, if it is independent between the slices.
    """
    between, within = [], []
    for part in parts:
        first = max(0, part.shape[1] // 2 - 8)
        slab = part.real[:, first : first + 16]
        between.append(slab.diff(dim=1).abs().nanmean())
        for axis in (2, 3):
            if (length := slab.shape[axis] - apart) > 0:
                steps = slab.narrow(axis, apart, length) - slab.narrow(axis, 0, length)
                within.append(steps.abs().nanmean())
    if not within:
        return True
    return bool(torch.stack(between).nanmean() <= 1.02 * torch.stack(within).nanmean())
