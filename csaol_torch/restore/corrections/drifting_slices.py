"""Many programs save a movie's frames as slices. Slices that only drift give it away."""

from dataclasses import dataclass
from typing import Any, Self

from ..pipeline.request import Request
from ..pipeline.series import Series, middle
from ..registration import tracking
from ..registration.likeness import ALL
from .alignment import can_align, surveyed
from .base import Correction

_SLICES, _LEAST_SLICES, _GLANCE = 12, 4, 192
_LEAST_DRIFT = 2.0  # pixels


@dataclass(frozen=True)
class DriftingSlices(Correction):
    """Only warns that the slices `drift`, and names the `axes` that would make them frames."""

    drift: float
    axes: str

    name, generic = "drifting slices", True

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        layout, (count, _, *sizes) = series.layout, series.shape
        stack = count == 1 and len(sizes) == 3 and layout.axes[layout.space[0] :][:1] == "Z"
        if not (stack and sizes[0] >= _LEAST_SLICES and request.aligns):
            return None
        if not can_align(request, series):
            return None
        slices, plane = middle(sizes[0], _SLICES), [middle(size, _GLANCE) for size in sizes[1:]]
        stretch = range(slices.start, slices.stop)
        (window,) = tracking.windows_of(
            surveyed(request, series, 1, plane), [stretch], non_rigid=False
        )
        for group in window.groups:
            drift = float((group.shifts.amax(0) - group.shifts.amin(0)).norm())
            # The slices of a real volume change as well as move.
            lasts = group.span == ALL and len(group.frames) > 0.7 * len(stretch)
            if lasts and drift > _LEAST_DRIFT:
                return cls(drift, layout.axes.translate(str.maketrans("ZT", "TZ")))
        return None

    def warnings(self) -> list[str]:
        return [
            f"the slices along Z show one scene that drifts by {self.drift:.0f} pixels; if they "
            f"are frames in time, give --axes {self.axes} (axes='{self.axes}') to have them aligned"
        ]

    def words(self) -> str:
        return ""

    def facts(self) -> dict[str, Any]:
        return {"drift": round(self.drift, 1), "axes": self.axes}
