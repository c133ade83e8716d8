"""What the sensor adds to every frame of a movie alike. Frames cannot average it away."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ...core import filling
from ...core.smoothing import blurred
from ...models import model_choice
from ...models.defaults import default_model, is_speed
from ...noise.choice import choose_noise
from ...noise.model import NoiseModel
from ..pipeline.arrangement import Arrangement
from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series, middle
from ..removal import denoised
from .base import Correction

_GOLDEN = 0.618
_LEAST_SIZE, _GLANCE = 32, 256  # pixels
_FITTED, _GLANCED, _MOST_PICTURES = 4, 32, 256  # pictures
# The pattern's share of a frame's noise variance. Below it, the mean of 16 frames has more noise
# of its own than of the pattern.
_LEAST_SHARE, _SURE_SHARE = 0.07, 0.4
_STRONG_SHARE = 0.7  # a pattern of 1.5 times the frames' own σ


@dataclass(frozen=True, eq=False)
class FixedPattern(Correction):
    """The `pattern`, (1, C, *space) with a depth of 1, is subtracted.

    It is the noise of the mean over time, as far as that mean is noisier than its frames allow.
    It is None if that noise may be the specimen's own grain. `sigmas` are each channel's. If a
    `strong` pattern is the specimen's after all, the result is worse than the input.
    """

    pattern: Tensor | None
    sigmas: list[float]
    strong: bool = False

    name = "fixed pattern"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        if not request.detector.fixed_pattern:
            return None
        if series.time_axis is None or not series.is_real_picture(_LEAST_SIZE):
            return None
        if not (request.screens and request.strength) or request.has_init:
            return None
        if series.noises and all(law.noiseless for law in series.noises[0].laws):
            return None
        rows, columns = series.shape[-2:]
        glance = series.planes(middle(rows, _GLANCE), middle(columns, _GLANCE), _GLANCED)
        shares, sure = _shares(torch.cat(list(glance)), series.layout.colour)
        if not shares.any():
            return None
        shares = shares * sure
        if not shares.any():
            return cls(None, [])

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
        return cls(pattern, sigmas.tolist(), strong=bool(shares.max() > _STRONG_SHARE))

    def apply(self, piece: Piece) -> Piece:
        if self.pattern is None:
            return piece
        return piece.but(values=piece.values - piece.part_of(self.pattern))

    def layout_after(self, layout: Arrangement) -> Arrangement:
        return replace(layout, grainy=self.pattern is None)

    def warnings(self) -> list[str]:
        if not self.strong:
            return []
        return [
            f"a grain of sigma {max(self.sigmas):.2g} lies in every frame, and was removed as the "
            "sensor's; if it is the specimen's, give fixed_pattern=False (--no-fixed-pattern)"
        ]

    def words(self) -> str:
        return f"{self.name} (sigma {max(self.sigmas):.2g})" if self.sigmas else ""

    def facts(self) -> dict[str, Any]:
        return {"sigmas": self.sigmas}


def _shares(stack: Tensor, colour: bool) -> tuple[Tensor, Tensor]:
    """For each channel of (pictures, C, Y, X): how much of the noise's variance stays, or 0.

    Also whether that is surely the sensor's. A faint grain in the bright parts alone, or one that
    the fit cannot tell from texture, may be the specimen's.
    """
    count, mean = len(stack), stack.nanmean(0)
    # Even steps could meet the same slice of each volume.
    frames = stack[sorted({int(count * (n * _GOLDEN % 1)) for n in range(1, _FITTED + 1)})]

    def staying(ratio: Tensor) -> Tensor:
        """From the ratio of the mean's variance to a frame's."""
        return ((ratio - 1 / count) / (1 - 1 / count)).nan_to_num(0, 0, 0).clamp(0, 1)

    def roughness(pictures: Tensor) -> Tensor:
        return pictures.diff(2, -1).diff(2, -2).abs_().nanmean((0, 2, 3)).square()

    # The finest scale is measured at once, and rules out most movies. The fits tell texture apart.
    rough = staying(roughness(mean[None]) / roughness(frames)) > _LEAST_SHARE / 2
    if not rough.any():
        return rough.to(stack), rough
    values = torch.where(mean.isfinite(), mean, mean.nanmedian())
    of_mean, of_frames = (choose_noise(list(each), colour=colour) for each in ([mean], frames))
    by_pixel = staying(_variances(of_mean, values) / _variances(of_frames, values)).flatten(1)
    darkest = values.flatten(1).topk(by_pixel.shape[1] // 4, largest=False, sorted=False).indices
    shares, in_the_dark = by_pixel.mean(1), by_pixel.gather(1, darkest).mean(1)
    sure = (shares > _SURE_SHARE) | ((in_the_dark > shares / 2) & (not of_mean.doubts))
    # In a short movie, a small error of either fit would pass for a pattern.
    return shares * (rough & (shares > _LEAST_SHARE + 0.3 / (count - 1) ** 2)), sure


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
