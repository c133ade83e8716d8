"""Where a series shows its noise better than a single picture does, it is measured there."""

import dataclasses
import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from ...models.protocol import recorded_noise
from ...noise.differences import Differences, tiles_of
from ...noise.families.gaussian import Gaussian
from ...noise.family import family_named
from ...noise.model import NoiseModel
from ...noise.series import Kind, fit_bands, fit_frames
from ..pipeline import planning
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..registration import tracking
from ..registration.warping import cut_out
from .band_factor import BandFactor, may_join
from .conditions import obstacle_to_factor
from .movie import Movie

_FRAMES, _PIXELS = 32, 2**16  # of a stack of frames that are compared with each other
_STACKS = 3  # from all over a movie, since it may bleach, or be lit unevenly
_ALIKE = 1.05  # variances within this factor are two measurements of one noise
_CAUTION = 1.6  # the fit of single frames may be this much too low, for the sake of texture
_OVERLOOKED = 10  # with so much less variance, it has taken the noise for detail
_COMPRESSED = 0.4  # a codec repeats so many values; what changes beside them is mostly the scene
_GAUSSIAN = 0.85  # the least `bulk` of differences that are mere noise


def with_noise(request: Request, series: Series) -> tuple[Series, BandFactor | None]:
    """With its noise, and the factor across its channels if they share their structure."""
    alone = functools.cache(lambda: planning.with_noise(request, series))
    if may_join(request, series):
        banded = series if series.noises else _of_bands(request, series, alone)
        if factor := BandFactor.planned(request, banded):
            return banded, factor
    if series.noises:
        return series, None
    return _of_frames(request, alone()), None


def _family(request: Request) -> Kind:
    return None if request.noise in (None, "auto") else family_named(str(request.noise))


def _with(series: Series, noise: NoiseModel) -> Series:
    return dataclasses.replace(series, noises=(noise.in_dimensions(len(series.shape) - 2),))


def _variance(noise: NoiseModel, values: Tensor) -> float:
    return float(noise.deviation(values).square().mean())


def _of_bands(request: Request, series: Series, alone: Callable[[], Series]) -> Series:
    """`alone` gives the series with the noise of single pictures."""
    tiles = tiles_of([series.sample[number].with_nan()[0] for number in series.informative()])
    if tiles is None:
        return alone()
    measured, sure = fit_bands(Differences.of(tiles, one_scene=False), _family(request))
    if sure:
        return _with(series, measured)
    # Both err upwards where they take texture for noise.
    single, chosen = dataclasses.replace(alone().noises[0], sigma_map=None).in_dimensions(2), []
    for band, values in enumerate(tiles.flatten(1, 2)):
        pair = measured.for_channels([band]), single.for_channels([band])
        chosen.append(min(pair, key=functools.partial(_variance, values=values)))
    return _with(series, NoiseModel.joined(chosen))


def _of_frames(request: Request, series: Series) -> Series:
    """For a series that has the noise of single frames."""
    movie = Movie.of(series)
    fitted = request.takes_spectrum and recorded_noise(request.model) is None
    if movie is None or not fitted or obstacle_to_factor(request, series):
        return series
    stacks = _stacks(movie, bool(request.align))
    if not stacks or (tiles := tiles_of([stack.flatten(0, 1) for stack in stacks])) is None:
        return series
    by_channel = tiles.unflatten(0, stacks[0].shape[:2]).unbind(1)
    channels = [Differences.of(each, one_scene=True) for each in by_channel]
    measured, floor = fit_frames(channels, _family(request), series.is_colour)
    single = series.noises[0].in_dimensions(2)
    chosen = [
        _chosen(channel, *(noise.for_channels([n]) for noise in (measured, floor, single)))
        for n, channel in enumerate(channels)
    ]
    if not series.is_colour:
        return _with(series, NoiseModel.joined([noise for noise, _ in chosen]))
    return _with(series, measured) if all(whole for _, whole in chosen) else series


def _chosen(
    channel: Differences, measured: NoiseModel, floor: NoiseModel, single: NoiseModel
) -> tuple[NoiseModel, bool]:
    """One channel's noise, and whether that is all that was `measured`.

    Frames that change fast differ by more than their noise. That excess is not white. So a
    correlated noise above the fit of `single` frames counts only if they show one scene, and their
    differences are Gaussian.
    """
    values, law = channel.tiles.mean(0).flatten(0, 1), measured.laws[0]
    ours, finest, theirs = (_variance(noise, values) for noise in (measured, floor, single))
    if law.noiseless:  # the frames repeat each other, with whatever noise they have
        return single, False
    if not measured.white and channel.repeated() > _COMPRESSED:
        return floor, False
    if measured.white or ours <= _ALIKE * theirs:
        return measured, True
    if channel.scene() > 1:
        if (bulk := channel.bulk(law)) > _GAUSSIAN:
            return measured, True
        if ours > _OVERLOOKED * theirs:
            return _scaled(measured, bulk), False
    if single.white and 0 < finest < _CAUTION * theirs:
        # One errs upwards and the other downwards, so the level is their geometric mean.
        return _scaled(floor, min(1, math.sqrt(theirs / finest))), False
    return single, False


def _scaled(noise: NoiseModel, factor: float) -> NoiseModel:
    law = noise.laws[0].scaled(factor) if factor else Gaussian(0.0)
    return dataclasses.replace(noise, laws=(law,))


def _stacks(movie: Movie, align: bool) -> list[Tensor]:
    """Some (T, C, *space) with one number of frames, which are registered to whole pixels."""
    *depth, rows, columns = movie.sizes
    edges = [min(size, math.isqrt(_PIXELS)) for size in (rows, columns)]
    edges = [min(size, math.ceil(_PIXELS / math.prod(edges))) for size in depth] + edges
    lengths, sizes = [min(movie.count, _FRAMES), *edges], [movie.count, *movie.sizes]
    count = min(_STACKS, math.prod(sizes) // math.prod(lengths))
    stacks = []
    for share in (torch.arange(count, device="cpu") + 0.5).div(count).tolist():
        starts = [int(share * (size - n)) for size, n in zip(sizes, lengths, strict=True)]
        times, *cuts = (slice(a, a + n) for a, n in zip(starts, lengths, strict=True))
        numbers = range(times.start, times.stop)
        frames = movie.read(numbers, cuts)
        if align and min(edges[-2:]) >= tracking.LEAST_SIZE:
            source = movie.for_registration(movie.series.noises[0], cuts)
            for group in tracking.registered(source, numbers, non_rigid=False):
                own = frames[[number - numbers.start for number in group.frames]]
                stacks.append(_overlap(own, group.shifts.round().int()))
        else:
            stacks.append(frames)
    stacks = [stack[stack.flatten(1).isfinite().float().mean(1) > 0.5] for stack in stacks]
    longest = max(map(len, stacks))
    stacks = [stack for stack in stacks if len(stack) > max(1, longest // 3)]
    return [stack[: min(map(len, stacks))] for stack in stacks]


def _overlap(frames: Tensor, steps: Tensor) -> Tensor:
    """The part of the scene that all frames show, if it has moved by these whole `steps`."""
    starts = steps - steps.amin(0)
    sizes = (starts.new_tensor(frames.shape[2:]) - starts.amax(0)).tolist()
    return torch.stack(
        [cut_out(frame, own, sizes) for frame, own in zip(frames, starts.tolist(), strict=True)]
    )
