"""The noise's variance at each brightness, measured in the flattest blocks that have it."""

from typing import NamedTuple

import numpy as np

from . import blocks

EDGE = 8  # pixels a side of a block
FEWEST_BLOCKS = 24  # that a channel needs for a measurement
_FREQUENCY = np.add.outer(np.arange(EDGE), np.arange(EDGE)).ravel()
# Masks of a block's DCT coefficients: texture is judged by the low ones, noise by the high ones.
LOW, HIGH = (_FREQUENCY > 0) & (_FREQUENCY < 6), _FREQUENCY >= 6
_BANDS = (np.stack([LOW / LOW.sum(), HIGH / HIGH.sum()], 1)).astype(np.float32)
_FLAT_SHARE = 0.2  # of a bin's blocks: the flattest, whose variance is measured
_SMALLEST_BIN = 16  # blocks


class Bins(NamedTuple):
    """For each range of brightness: its mean, its variance, and the error of that one's logarithm.

    `texture` is the low frequencies' energy over the high ones'. `darkest` is the lowest mean of a
    block, and `span` reaches from there to the last bin.
    """

    means: np.ndarray
    variances: np.ndarray
    counts: np.ndarray
    texture: np.ndarray
    darkest: float
    span: float

    @property
    def errors(self) -> np.ndarray:
        textures = np.sort(np.repeat(self.texture, np.minimum(self.counts, 50)))
        plain = textures[len(textures) // 5]
        excess = np.log(self.texture / plain).clip(min=0)
        return np.sqrt(0.25 / self.counts + (0.05 + 0.25 * excess + 0.03 * abs(np.log(plain))) ** 2)

    def best(self, shapes: np.ndarray) -> tuple[int, float, float]:
        """The row of variances that fits best at some level: its index, that level, and its cost.

        The cost is a heavy-tailed likelihood. Texture can only raise a bin, so a bin above the
        curve counts for less than one below.
        """
        gaps = np.log(self.variances[:, None] / np.ascontiguousarray(shapes.T))
        below = np.square(self.errors)[:, None]
        levels = (gaps / below).sum(0) / (1 / below).sum()
        for _ in range(6):
            misses = gaps - levels
            scales = np.where(misses > 0, 2.25 * below, below)
            weights = 1 / (4 * scales + misses * misses)
            levels = (gaps * weights).sum(0) / weights.sum(0)
        costs = 2.5 * np.log1p(misses * misses / (4 * scales)).sum(0)
        index = int(costs.argmin())
        return index, float(np.exp(levels[index])), float(costs[index])


def joined(several: list[Bins]) -> Bins:
    """The bins of channels that share one noise level function."""
    columns = list(zip(*several, strict=True))[:4]
    means, variances, counts, texture = map(np.concatenate, columns)
    darkest = min(bins.darkest for bins in several)
    span = max(bins.darkest + bins.span for bins in several) - darkest
    return Bins(means, variances, counts, texture, darkest, span)


def measure(pixels: np.ndarray, centre: float, unit: float) -> Bins | None:
    """From blocks of (y − centre)/unit, in the units of y; None if most of them are flat.

    The variance is the energy of the high DCT frequencies. Blocks are chosen by their low ones,
    whose noise is independent of that, so the choice avoids texture without favouring weak noise.
    """
    low, high = blocks.product(np.square(blocks.transformed(pixels)), _BANDS).T.astype(np.float64)
    means = pixels.mean(1).astype(np.float64)
    darkest, live = means.min(), high > 1e-9 * low
    if live.sum() < max(FEWEST_BLOCKS, 0.2 * len(live)):
        return None
    order = np.flatnonzero(live)[blocks.ranks(means[live] - darkest + np.median(high[live]) ** 0.5)]
    rows, measures = [], np.stack([means, high, low], 1)
    for members in np.split(order, _cuts(means[order] - darkest)):
        chosen = members[blocks.ranks(low[members])[: max(6, int(_FLAT_SHARE * len(members)))]]
        usual = np.sort(high[chosen])[[(len(chosen) - 1) // 2, len(chosen) // 2]].sum() / 2
        chosen = chosen[high[chosen] < 4 * usual]
        mean, variance, coarse = measures[chosen].sum(0) / len(chosen)
        rows.append((mean, variance, len(chosen), coarse / variance))
    mean, variance, count, texture = _without_objects(np.array(rows), darkest).T
    span = max(mean.max() - darkest, variance.min() ** 0.5)
    return Bins(
        centre + unit * mean, unit**2 * variance, count.astype(int), texture + 1e-6,
        float(centre + unit * darkest), float(unit * span),
    )  # fmt: skip


def _without_objects(rows: np.ndarray, darkest: float) -> np.ndarray:
    """Drop the bins whose blocks are bright only because a star or a line lies in them.

    Their detail is coarser than the darkest bin's, far stronger, and as large as their flux.
    """
    mean, variance, _, texture = rows.T
    coarse, strong = texture > 3 * texture[0], variance > 3 * variance[0]
    return rows[~(coarse & strong & (variance > 0.05 * (mean - darkest) ** 2))]


def _cuts(means: np.ndarray) -> list[int]:
    """Where sorted means are split: halfway between equal counts and equal ranges."""
    roots = np.sqrt(np.maximum.accumulate(means) / (means[-_SMALLEST_BIN // 2] + 1e-30))
    places = np.linspace(0, 1, len(means)) + roots.clip(max=1)
    cuts = [0]
    for cut in np.searchsorted(places, np.linspace(0, 2, 17)[1:-1]):
        if cuts[-1] + _SMALLEST_BIN <= cut <= len(means) - _SMALLEST_BIN:
            cuts.append(int(cut))
    return cuts[1:]
