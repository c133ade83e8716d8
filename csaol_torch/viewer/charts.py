"""The small plots in the panels, in the viewer's colours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from napari.utils.theme import get_theme

from .work.noise_facts import Curve
from .work.training import History

_COLOURS = {"red": "#f2665e", "green": "#4cbf6b", "blue": "#5aa2f5"}
_OTHER_COLOURS = "#5aa2f5", "#e6a23c", "#4cbf6b", "#d67ee0"
_FONT_SIZE, _MOST_POINTS, _LEAST_AVERAGED = 8, 40, 10


class _Chart(FigureCanvasQTAgg):
    def __init__(self, viewer: Any, height: int) -> None:
        super().__init__(Figure(layout="constrained"))
        self.viewer = viewer
        self.setFixedHeight(height)
        self.hide()

    def _blank(self, rows: int) -> list[Any]:
        theme = get_theme(self.viewer.theme)
        self.ink, paper = theme.text.as_hex(), theme.background.as_hex()
        self.figure.clear()
        self.figure.set_facecolor(paper)
        plots = list(self.figure.subplots(rows, sharex=True, squeeze=False)[:, 0])
        for plot in plots:
            plot.set_facecolor(paper)
            plot.tick_params(colors=self.ink, labelsize=_FONT_SIZE)
            plot.yaxis.set_major_locator(MaxNLocator(4))
            plot.spines[["top", "right"]].set_visible(False)
            plot.spines[["left", "bottom"]].set_color(self.ink)
        self.show()
        self.draw_idle()
        return plots

    @property
    def _text(self) -> dict[str, Any]:
        return {"color": self.ink, "fontsize": _FONT_SIZE}


class NoiseChart(_Chart):
    def __init__(self, viewer: Any) -> None:
        super().__init__(viewer, height=170)

    def plot(self, curves: Sequence[Curve]) -> None:
        (plot,) = self._blank(1)
        for curve, other in zip(curves, _OTHER_COLOURS, strict=False):
            colour = _COLOURS.get(curve.name, other)
            plot.plot(*curve.fitted, color=colour, label=curve.name)
            plot.plot(*curve.measured, ".", color=colour)
        plot.set_ylim(0, 1.1 * plot.get_ylim()[1])
        plot.set_title("Fitted noise (line), and that of flat patches (dots)", **self._text)
        plot.set_xlabel("pixel value", **self._text)
        plot.set_ylabel("standard deviation", **self._text)
        if len(curves) > 1:
            plot.legend(fontsize=_FONT_SIZE, frameon=False, labelcolor=self.ink, ncols=2)


class TrainingChart(_Chart):
    def __init__(self, viewer: Any) -> None:
        super().__init__(viewer, height=250)

    def plot(self, history: History, seconds: float) -> None:
        loss, *others = plots = self._blank(2 if history.gains else 1)
        loss.set_title("Error on the training data (lower is better)", **self._text)
        reached = [points[-1][0] for points in (history.losses, history.gains) if points]
        loss.set_xlim(0, 1.05 * max([seconds, *reached]))  # a step or a score may overrun
        plots[-1].set_xlabel("seconds", **self._text)
        # A single step's error tells more about its crops than about the network.
        if len(losses := np.array(history.losses[:])):
            groups = np.clip(len(losses) // _LEAST_AVERAGED, 1, _MOST_POINTS)
            means = np.array([part.mean(0) for part in np.array_split(losses, groups)])
            loss.plot(*means.T, ".-", color=_OTHER_COLOURS[1], markersize=3)
        for gain in others:
            gain.set_title("Score on a part kept back, in dB (higher is better)", **self._text)
            gain.plot(*np.array(history.gains[:]).T, ".-", color=_OTHER_COLOURS[0], clip_on=False)
