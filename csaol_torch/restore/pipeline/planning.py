"""Decide, once for each series: the corrections, the noise, the model and the tiles."""

import dataclasses
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ...models.defaults import default_model, is_speed
from ...models.protocol import Denoiser, recorded_noise, traits_of
from ...noise.choice import choose_noise
from ...noise.model import NoiseModel
from .. import model_choice
from ..corrections import AFTER_THE_FIT, BEFORE_THE_FIT
from ..corrections.alignment import Alignment
from ..tiling import tiles_for
from .plan import Plan, is_white
from .request import Request
from .series import Series

# Slices and frames help each other if they differ less than pixels this far apart within one.
_ALIKE_SLICES, _ALIKE_FRAMES = 3, 6


@torch.no_grad()
def plan_for(request: Request, stored: Series) -> Plan:
    """`stored` brings the noises that the user has stated, if any."""
    series = corrected(request, stored)
    if not series.noises:
        series = dataclasses.replace(series, noises=(fitted_noise(request, series),))
    noise = stored.noises[0] if stored.noises else as_stored(series.noises[0], series)
    inner = list(filter(None, (kind.planned(request, series) for kind in AFTER_THE_FIT)))
    model, name = _model(request, series, any(isinstance(step, Alignment) for step in inner))
    tiles = tiles_for(model, series.shape, series.like, request.tile, white=is_white(series.noises))
    return Plan(
        model=model,
        name=name,
        noise=noise,
        noises=series.noises,
        corrections=(*series.corrections, *inner),
        tiles=tiles,
        shape=series.shape,
        strength=request.strength,
        solver=request.solver,
    )


def corrected(request: Request, series: Series) -> Series:
    """The series as the fit of its noise sees it."""
    for kind in BEFORE_THE_FIT:
        if (correction := kind.planned(request, series)) is not None:
            series = series.after(correction)
    return series


def fitted_noise(request: Request, series: Series) -> NoiseModel:
    """The noise of a `corrected` series."""
    needs_every_channel = (traits_of(request.model).channels or 1) > 1
    return choose_noise(
        [piece.with_nan()[0] for piece in series.sample],
        request.noise,
        colour=series.layout.colour or needs_every_channel,
        frames=series.layout.frames,
        recorded=recorded_noise(request.model),
        takes_spectrum=request.takes_spectrum,
        screened=not needs_every_channel,  # else repeated channels are still there
    )


def as_stored(noise: NoiseModel, series: Series) -> NoiseModel:
    """The noise of a `corrected` series, for the channels that the user's image has."""
    return functools.reduce(lambda n, c: c.noise_before(n), reversed(series.corrections), noise)


def _model(request: Request, series: Series, aligned: bool) -> tuple[Denoiser, str]:
    if not is_speed(request.model):
        return request.model, request.name
    layout, (_, channels, *sizes) = series.layout, series.shape
    # Aligned frames have helped each other before the model sees them.
    deep = len(sizes) == 3 and sizes[0] > 1 and not (aligned and layout.frames)
    if deep and not layout.solid:
        parts = [series.sample[number].with_nan()[0] for number in series.informative()]
        deep = _alike(parts, _ALIKE_FRAMES if layout.frames else _ALIKE_SLICES)
    colour = layout.colour and channels == 3
    white = all(noise.white for noise in series.noises)
    name = default_model(request.model, colour=colour, deep=deep, frames=layout.frames, white=white)
    return model_choice.placed(model_choice.shipped(name), series.like), name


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
