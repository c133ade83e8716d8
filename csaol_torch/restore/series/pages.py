"""Many programs save a movie's frames as slices. That they all show one scene gives it away."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...core.smoothing import blurred
from ...noise.choice import choose_noise
from ..corrections.base import Correction
from ..pipeline.arrangement import Arrangement
from ..pipeline.request import Request
from ..pipeline.series import Series, middle
from ..registration import tracking
from ..registration.canvas import Canvas
from .conditions import obstacle_to_factor, wants_time_factor
from .movie import Movie

_LEAST_PAGES, _DRIFT_PAGES, _SPREAD_PAGES = 4, 12, 48
_GLANCE = 192  # pixels a side
_MOST = 0.7  # of the pages, that must match for a drift to count
_LASTING = 0.6  # of the detail that pages some way apart share, the farthest share this much
_SIGNIFICANT = 5  # standard errors
_LEAST_DRIFT = 2.0  # pixels


@dataclass(frozen=True)
class Pages(Correction):
    """Slices that show one scene are `taken` as frames, if nothing but a guess made them slices.

    Else they only get a warning, if they `drift`, with the `axes` that would make them frames.
    """

    taken: bool
    drift: float
    axes: str

    name, generic = "pages as frames", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        layout, (count, _, *sizes) = series.layout, series.shape
        stack = count == 1 and len(sizes) == 3 and layout.axes[layout.space[0] :][:1] == "Z"
        if not (stack and sizes[0] >= _LEAST_PAGES and min(sizes[1:]) >= tracking.LEAST_SIZE):
            return None
        if obstacle_to_factor(request, series) or not wants_time_factor(request):
            return None
        axes, movie = layout.axes.translate(str.maketrans("ZT", "TZ")), Movie(series, 1)
        cuts = [middle(size, _GLANCE) for size in sizes[1:]]
        open_to_choice = layout.guessed and not layout.solid
        if open_to_choice and _show_one_scene(_spread(movie, cuts)):
            return cls(True, 0.0, axes)
        drift = _drift(movie, cuts) if request.align and request.strength else 0.0
        return cls(open_to_choice, drift, axes) if drift > _LEAST_DRIFT else None

    def layout_after(self, layout: Arrangement) -> Arrangement:
        return dataclasses.replace(layout, frames=True, axes=self.axes) if self.taken else layout

    def warnings(self) -> list[str]:
        if self.taken:
            return []
        return [
            f"the slices along Z show one scene that drifts by {self.drift:.0f} pixels; if they "
            f"are frames in time, give --axes {self.axes} (axes='{self.axes}') to have them aligned"
        ]

    def words(self) -> str:
        return "pages of one scene taken as frames" if self.taken else ""

    def facts(self) -> dict[str, Any]:
        return {"taken": self.taken, "drift": round(self.drift, 1), "axes": self.axes}


def _spread(movie: Movie, cuts: list[slice]) -> Tensor:
    """(pages, C, Y, X), from all over the stack."""
    numbers = np.linspace(0, movie.count - 1, min(movie.count, _SPREAD_PAGES)).round().astype(int)
    return torch.cat([movie.read(range(n, n + 1), cuts) for n in numbers.tolist()])


def _drift(movie: Movie, cuts: list[slice]) -> float:
    """How far one scene moves over some neighbouring slices; 0 if they change as a volume's do."""
    pages = range(movie.count)[middle(movie.count, _DRIFT_PAGES)]
    values, stated = movie.read(pages, cuts), movie.series.noises
    noise = stated[0] if stated else choose_noise([values[0]], takes_spectrum=False)
    groups = tracking.registered(movie.for_registration(noise, cuts), pages, non_rigid=False)
    group = max(groups, key=lambda each: each.matched)
    if not group.moves or group.matched < _MOST * len(pages):
        return 0.0
    values, sizes = values[[n - pages.start for n in group.frames]], values.shape[2:]
    common = Canvas(group, (0, 0), sizes, sizes)
    registered, known = common.onto(values.nan_to_num(0, 0, 0), values.isfinite())
    assert known is not None
    lasts = _show_one_scene(registered.masked_fill_(~known, torch.nan))
    return float((group.shifts.amax(0) - group.shifts.amin(0)).norm()) * lasts


def _show_one_scene(pages: Tensor) -> bool:
    """Whether the correlation of the pages' detail levels off with their distance. In a volume it
    goes on falling."""
    details = (pages - blurred(pages, 3, 2)).nan_to_num_(0, 0, 0).flatten(1).cpu().double()
    products, count = details @ details.T, len(details)
    shared = torch.stack([products.diagonal(lag).mean() for lag in range(count)])
    near, some, far = shared[1], shared[1 : count // 4 + 1].mean(), shared[count // 2 :].mean()
    error = shared[0] / details.shape[1] ** 0.5 / (count / 4)
    return bool(far > _SIGNIFICANT * error and far > _LASTING * some and far > _LASTING / 2 * near)
