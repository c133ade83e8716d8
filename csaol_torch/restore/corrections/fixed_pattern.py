"""What the sensor adds to every frame of a movie alike. Frames cannot average it away."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...core import filling
from ...core.smoothing import blurred
from ...models import model_choice
from ...models.defaults import default_model, is_speed
from ...noise.choice import choose_noise
from ...noise.model import NoiseModel
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series, middle
from ..registration import tracking
from ..removal import denoised
from ..series.movie import Movie
from .base import Correction

_GOLDEN = 0.618
_LEAST_SIZE, _GLANCE = 32, 256  # pixels
_FITTED, _GLANCED, _MOST_PICTURES = 4, 32, 256  # pictures
# The pattern's share of a frame's noise variance. Below it, the mean of 16 frames has more noise
# of its own than of the pattern.
_LEAST_SHARE = 0.07
_LEAST_MOVE = 1.0  # pixels, as a root mean square; the specimen's own grain then leaves the mean


@dataclass(frozen=True, eq=False)
class FixedPattern(Correction):
    """The `pattern`, (1, C, *space) with a depth of 1, is subtracted.

    It is the noise of the mean over time, as far as that mean is noisier than its frames allow.
    A still specimen's own grain looks the same, so unless the user asks, the scene must be seen to
    move under the pattern. `sigmas` are each channel's.
    """

    pattern: Tensor
    sigmas: list[float]

    name = "fixed pattern"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if not request.detector.fixed_pattern:
            return None
        if (movie := Movie.of(series)) is None or not series.is_real_picture(_LEAST_SIZE):
            return None
        if not (request.screens and request.strength) or request.has_init:
            return None
        if series.noises and all(law.noiseless for law in series.noises[0].laws):
            return None
        rows, columns = series.shape[-2:]
        cuts = middle(rows, _GLANCE), middle(columns, _GLANCE)
        glance = torch.cat(list(series.planes(*cuts, _GLANCED)))
        if not (shares := _shares(glance, series.layout.colour)).any():
            return None

        mean, count = _mean(series)
        # The mean keeps as much noise as the frames alone would give it, which later steps expect.
        own = (1 - shares) / count
        weights = 1 - (own / (shares + own)).sqrt()
        speed = request.model if is_speed(request.model) else None
        noise = _noise_in(mean, series.layout.colour, speed)
        sigmas = noise.flatten(1).std(1) * (shares / (shares + own)).sqrt().to(noise)
        pattern = noise * weights.to(noise)[:, None, None]
        depth = [1] * (len(series.shape) - 4)
        pattern = pattern.view(1, -1, *depth, rows, columns).cpu()
        step = cls(pattern, sigmas.tolist())
        # The pattern would hold the registration still, so that looks at the frames without it.
        without = Movie(series.after(step, lazily=True), movie.axis)
        return step if request.detector.fixed_pattern is True or _moves(without, cuts) else None

    def apply(self, piece: Piece) -> Piece:
        return piece.but(values=piece.values - piece.part_of(self.pattern))

    def words(self) -> str:
        return f"{self.name} (sigma {max(self.sigmas):.2g})"

    def facts(self) -> dict[str, Any]:
        return {"sigmas": self.sigmas}


def _shares(stack: Tensor, colour: bool) -> Tensor:
    """For each channel of (pictures, C, Y, X): how much of the noise's variance stays, or 0."""
    count, mean = len(stack), stack.nanmean(0)
    # Even steps could meet the same slice of each volume.
    frames = stack[sorted({int(count * (n * _GOLDEN % 1)) for n in range(1, _FITTED + 1)})]

    def staying(ratio: Tensor) -> Tensor:
        """From the ratio of the mean's variance to a frame's."""
        return ((ratio - 1 / count) / (1 - 1 / count)).nan_to_num(0, 0, 0).clamp(0, 1)

    def roughness(pictures: Tensor) -> Tensor:
        return pictures.diff(2, -1).diff(2, -2).square_().nanmean((0, 2, 3))

    # The finest scale is measured at once, and rules out most movies. The fits tell texture apart.
    rough = staying(roughness(mean[None]) / roughness(frames)) > _LEAST_SHARE / 2
    if not rough.any():
        return rough.to(stack)
    values = torch.where(mean.isfinite(), mean, mean.nanmedian())
    of_mean, of_frames = (choose_noise(list(each), colour=colour) for each in ([mean], frames))
    shares = staying(_variances(of_mean, values) / _variances(of_frames, values)).mean((1, 2))
    # In a short movie, a small error of either fit would pass for a pattern.
    return shares * (rough & (shares > _LEAST_SHARE + 0.3 / (count - 1) ** 2))


def _moves(movie: Movie, cuts: tuple[slice, slice]) -> bool:
    """Whether the scene moves as a whole in most frames: in a few from all over, or in a run."""
    picture = next(movie.series.planes(*cuts, 1))[0]
    noise = choose_noise([picture], colour=movie.series.layout.colour)
    frames, source = range(movie.count), movie.for_registration(noise, cuts)
    for probe in tracking.probe_of(frames), frames[middle(len(frames), _GLANCED)]:
        groups = tracking.registered(source, probe, non_rigid=False)
        if sum(each.matched for each in groups if each.extent > _LEAST_MOVE) > len(probe) / 2:
            return True
    return False


def _variances(noise: NoiseModel, values: Tensor) -> Tensor:
    powers = noise.covariance(len(values)).diagonal().to(values)
    return noise.deviation(values).square() * powers[:, None, None]


def _mean(series: Series) -> tuple[Tensor, int]:
    """(C, Y, X), and the number of pictures in it."""
    sums: Any = 0
    known: Any = 0
    count, (rows, columns) = 0, series.shape[-2:]
    for stack in series.planes(slice(0, rows), slice(0, columns), _MOST_PICTURES):
        sums, known = sums + stack.nansum(0), known + (~stack.isnan()).sum(0)
        count += len(stack)
    return sums / known, count


def _noise_in(picture: Tensor, colour: bool, speed: Any) -> Tensor:
    """What the shipped model removes from (C, Y, X), less the broad part, which is the scene's."""
    noise, known = choose_noise([picture], colour=colour), picture.isfinite()
    closed = filling.filled(torch.where(known, picture, 0)[None], known[None])
    name = default_model(speed, colour=colour and len(picture) == 3)
    model = model_choice.placed(model_choice.shipped(name), closed)
    removed = torch.where(known, closed - denoised(closed, [noise], model), 0)[0]
    return removed - blurred(removed, 31, 2)
