"""Rigid registration by cross-correlation, with a significance test for each peak."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.devices import median_along
from .details import Details

_SURE = 5.5  # a peak this many deviations high does not come from chance
_ROUNDS = 3  # of matching the frames and averaging the matches
_LAG = 4  # frames between those that a steady drift is measured on
_MOST = 0.8  # if a smaller share of faint frames match, a steady drift is sought
_RELATED = 0.3  # the least correlation with one frame
_ALIKE = 0.45  # the least correlation with the mean of many


class Registration(NamedTuple):
    """Frame t at x + `shifts[t]` shows what the seed shows at x, if it was `found`."""

    shifts: Tensor
    found: Tensor


def register_frames(details: Details, seed: int, limits: Sequence[int]) -> Registration:
    """Each frame's shift from frame `seed` in pixels, by cross-correlation.

    A scene that moves to higher indices has a positive shift, at most `limits` along each axis. The
    matches are averaged into a template, with which fainter matches are then sought. If single
    frames are too faint to match, one steady drift is fitted to all.
    """
    frames = details.frames
    channels, *sizes = frames.shape[1:]
    space, noise_energy = list(range(-len(sizes), 0)), math.prod(sizes) * details.noise
    waves = torch.fft.rfftn(frames, dim=space, norm="ortho")
    energies = frames.flatten(1).square().sum(1) - noise_energy
    shifts = frames.new_zeros(len(frames), len(sizes))
    found = torch.arange(len(frames), device=frames.device) == seed

    for _ in range(_ROUNDS):
        count, counted = int(found.sum()), found.view(-1, *[1] * (frames.ndim - 1))
        aligned = waves * _ramps(shifts, sizes) * counted
        total = aligned.sum(0)
        # A frame is not compared with itself, since its noise would match.
        others = (total - aligned) / (count - counted.int()).clamp(min=1)
        maps = torch.fft.irfftn((waves * others.conj()).sum(1), sizes, space, "forward")
        peaks, places = _peaks(maps, limits)

        mean_energy = torch.fft.irfftn(total / count, sizes, space, "ortho").square().sum()
        from_noise = (mean_energy * details.noise * details.grain / channels).sqrt()
        chance = _deviations(maps).maximum(from_noise)
        signals = energies.clamp(min=0) * (mean_energy - noise_energy / count).clamp(min=0)
        least = (_RELATED if count == 1 else _ALIKE) * signals.sqrt()
        matches = (peaks > _SURE * chance) & (peaks > least)
        matches[seed] = True
        if count == 1:
            places[seed] = 0
        settled = count > 1 and bool((matches == found).all())
        shifts, found = (places - places[seed]) * matches[:, None], matches
        if settled or int(found.sum()) == 1:
            break
    if found.float().mean() < _MOST and _too_faint(details, float(energies.quantile(0.75))):
        frames_apart = torch.arange(len(frames), device=frames.device) - seed
        shifts = frames_apart[:, None] * _speed(waves, sizes, limits)
        found = (shifts.abs() <= shifts.new_tensor(limits)).all(1)
    return Registration(shifts, found)


def _too_faint(details: Details, energy: float) -> bool:
    """Whether even two frames of one scene, with this energy above the noise's, may not match."""
    channels, *sizes = details.frames.shape[1:]
    total = max(0, energy) + math.prod(sizes) * details.noise
    return energy <= 1.5 * _SURE * math.sqrt(total * details.noise * details.grain / channels)


def _speed(waves: Tensor, sizes: Sequence[int], limits: Sequence[int]) -> Tensor:
    """The steady drift in pixels a frame that all pairs show together, or zeros."""
    lag = min(_LAG, len(waves) - 1)
    products = (waves[lag:] * waves[:-lag].conj()).sum((0, 1))[None]
    maps = torch.fft.irfftn(products, sizes, list(range(-len(sizes), 0)))
    peaks, places = _peaks(maps, limits)
    # It has to beat both chance and standing still.
    sure = (peaks > (_SURE - 1) * _deviations(maps)) & (peaks > 1.3 * maps.flatten()[0])
    return places * sure / lag


def _deviations(maps: Tensor) -> Tensor:
    return 1.48 * median_along(maps.flatten(1)[:, ::7].abs(), 1)


def _ramps(shifts: Tensor, sizes: Sequence[int]) -> Tensor:
    """(T, 1, *rfft): what moves each frame back by its shift."""
    ramps = shifts.new_ones(())
    for axis, size in enumerate(sizes):
        later = len(sizes) - axis - 1
        frequencies = (torch.fft.fftfreq if later else torch.fft.rfftfreq)(size, device="cpu")
        angles = 2 * math.pi * shifts[:, axis, None] * frequencies.to(shifts)
        phases = torch.polar(torch.ones_like(angles), angles)
        ramps = ramps * phases.view(len(shifts), *[1] * (axis + 1), -1, *[1] * later)
    return ramps


def _peaks(maps: Tensor, limits: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The height of each map's peak, and its place by a parabola through the neighbours."""
    for axis, limit in enumerate(limits, 1):
        lags = torch.arange(-limit - 1, limit + 2, device=maps.device)
        maps = maps.index_select(axis, lags % maps.shape[axis])
    inner = maps[(slice(None), *[slice(1, -1)] * len(limits))]
    heights, flat = inner.flatten(1).max(1)
    index = [place + 1 for place in torch.unravel_index(flat, inner.shape[1:])]
    frames = torch.arange(len(maps), device=maps.device)

    def beside(axis: int, step: int) -> Tensor:
        return maps[(frames, *index[:axis], index[axis] + step, *index[axis + 1 :])]

    places = []
    for axis, limit in enumerate(limits):
        before, after = beside(axis, -1), beside(axis, 1)
        curvature = (2 * heights - before - after).clamp(min=1e-30)
        fraction = ((after - before) / (2 * curvature)).clamp(-0.5, 0.5)
        places.append(index[axis] - limit - 1 + fraction)
    return heights, torch.stack(places, 1)
