"""The statistics of an image from which the estimator tells its noise from its detail.

Every block is divided by the pilot fit's σ at its brightness, and the channels are rotated to
components whose noise is about independent. No feature depends on the values' unit or offset.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft

from ..core import cosines
from . import blocks
from .blocks import EDGE, WIDE_EDGE, Blocks
from .level_functions import BANDS, Binned, Pilot

# For each edge of a block, the shares of the blocks between which the energies are averaged.
_GROUPS = {EDGE: (0, 0.03, 0.12, 0.35, 0.65, 0.9), WIDE_EDGE: (0, 0.06, 0.25, 0.6)}
_QUANTILES = np.array([0.01, 0.05, 0.15, 0.35, 0.6, 0.85, 0.97])  # of a ring's energy
_STEP_GROUPS = (0, 0.04, 0.1, 0.2, 0.35, 0.55, 0.75, 0.9, 0.98, 1)  # of the sorted differences
_RINGS = (1 / 32, 1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # in Nyquist frequencies
_WITHIN_PEAK = 0.911  # of a Gaussian's variance, that of its values within 2.5 σ
LOWEST_BINS = [1, cosines.CELLS]  # of a flattened spectrum: the lowest frequency along each axis
_SECTORS = 8  # of direction, in the periodogram
_CORRELATED = 0.35  # channels whose noise correlates more are rotated to its principal axes
_MOST_CLIPPED = 1 / 16  # of a block's values, if enough blocks have so few
# The sizes of the samples, which bound the time.
_WIDE_BLOCKS, _FEWEST_WIDE_BLOCKS, _STEP_BLOCKS, _VALUES = 224, 12, 144, 2**13
_TILE_RANKS = (0, 0.15, 0.35, 0.6)  # of the tiles in the periodogram, by their texture
_MANY_TILES = 32  # beyond which a quarter of one has too few blocks to be a region
_HISTOGRAM_BINS, _BINS_IN_SIGMA = 2048, 16
_HALF_OCTAVES = np.geomspace(8, _HISTOGRAM_BINS / 2, 15)[:-1].astype(int)  # where they begin


class Features(NamedTuple):
    """For each component, on the first axis; energies are logarithms, over the component's unit.

    `spectra` is (groups, 7, 7): the energy in each frequency bin, in groups of blocks of growing
    texture and in the periodogram. Noise is the same in all blocks and texture is not, which the
    `quantiles` of each ring of frequencies show. Noise only widens the differences between
    neighbours, whose sorted sizes are in `steps`. `floors` are other bounds on the noise's
    variance, and `shapes` are ratios. `log_units` are the units, over the pilot's variance.
    `bins` is for each channel: (bins of brightness, statistics).
    """

    spectra: np.ndarray
    quantiles: np.ndarray
    steps: np.ndarray
    floors: np.ndarray
    shapes: np.ndarray
    log_units: np.ndarray
    bins: np.ndarray


class Survey(NamedTuple):
    """The `features` of the components, to which the rows of `basis` take the channels.

    `faintest_hue` is the energy of colour in the two lowest frequency bins, along the direction in
    which the flatter blocks have least of it; infinite unless there are three channels.
    """

    features: Features
    basis: np.ndarray
    wide: Blocks
    faintest_hue: float


def survey(tiles: np.ndarray, pilot: Pilot) -> Survey | None:
    """For (C, tiles, h, w) with detail in every channel; None if too few wide blocks are whole."""
    if (places := blocks.places_in(tiles, WIDE_EDGE, _WIDE_BLOCKS)).shape[1] < _FEWEST_WIDE_BLOCKS:
        return None
    basis, small = _basis(pilot.correlation), pilot.sample
    wide = Blocks.at(tiles, places, WIDE_EDGE, pilot.limits)
    variances = pilot.variances(small.means)
    scales = small.units[:, None] / np.sqrt(variances)
    wide_scales = wide.units[:, None] / np.sqrt(pilot.variances(wide.means))

    usable, wide_usable = _usable(small), _usable(wide)
    energies = np.square(rotated(small.coefficients, scales, basis, usable))
    bands = blocks.product(energies, BANDS)
    order = blocks.ranks(bands[..., 0])
    spectra, quantiles = _by_texture(energies, order, EDGE)
    units = (spectra[:, 2] + 1e-4 * spectra[:, 4]).mean(1)
    units += 1e-6 * units.max() + 1e-20
    energies = np.square(waves := rotated(wide.coefficients, wide_scales, basis, wide_usable))
    wide_order = blocks.ranks(blocks.product(energies, _averages(WIDE_EDGE)[1][:, :4].sum(1)))
    wide_spectra, wide_quantiles = _by_texture(energies, wide_order, WIDE_EDGE)

    chosen = blocks.some(order[0], _STEP_BLOCKS)
    steps, moments = _steps(rotated(small.pixels, scales, basis, usable[chosen]))
    sigmas = np.exp(np.log(variances).mean(1) / 2)
    flat_tiles = tiles[:, _flat_tiles(bands[0, :, 0], small.places[0, usable])]
    periodogram, rings, peaks = _periodogram(flat_tiles, pilot, basis)
    bounds, histogram = np.tensordot(basis**2, list(map(_histogram, tiles, sigmas)), 1).swapaxes(
        0, 1
    )
    brightness = basis @ (small.means / sigmas[:, None])

    def relative(*parts: np.ndarray, least: float = 1e-4) -> np.ndarray:
        values = np.concatenate([part.reshape(len(units), -1) for part in parts], 1)
        return np.log((values / units[:, None]).clip(least, 1e4))

    counts = len(usable) / small.means.shape[1], np.isnan(tiles[0, :8]).mean(), _size(tiles[0])
    shapes = [moments, peaks, histogram, _regions(bands, small.places[:, usable])]
    shapes += [relative(_contrasts(brightness, small.places[0])) / 2, [counts] * len(units)]
    features = Features(
        relative(spectra, wide_spectra, periodogram).reshape(len(units), -1, *[cosines.CELLS] * 2),
        relative(quantiles, wide_quantiles),
        relative(steps, least=1e-7).reshape(steps.shape),
        relative(rings, bounds, least=1e-6),
        np.concatenate(shapes, 1),
        np.log(units),
        np.stack(
            [
                _by_brightness(*each)
                for each in zip(pilot.measured, *small[2:], variances, strict=True)
            ]
        ),
    )
    hue = _faintest_hue(waves[1:, wide_order[0]]) if len(basis) == 3 else np.inf
    return Survey(Features(*(part.astype(np.float32) for part in features)), basis, wide, hue)


def _faintest_hue(opponents: np.ndarray) -> float:
    """From (2, wide blocks, coefficients), in the order of their texture."""
    weights = _averages(WIDE_EDGE)[0][:, LOWEST_BINS].mean(1)
    flat = opponents[:, : opponents.shape[1] // 2 + 1, weights > 0]
    covariance = np.einsum("abn,cbn,n->ac", flat, flat, weights[weights > 0]) / flat.shape[1]
    return float(np.linalg.eigvalsh(covariance)[0])


def rotated(
    values: np.ndarray, scales: np.ndarray, basis: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """The `chosen` of (C, blocks, n), times each block's scale, as components."""
    values = values.take(chosen, 1)
    values *= scales[:, chosen, None].astype(np.float32)
    if len(basis) == 1:
        return values
    return blocks.product(basis.astype(np.float32), values.reshape(len(basis), -1)).reshape(
        values.shape
    )


def _basis(correlation: np.ndarray) -> np.ndarray:
    if len(correlation) == 3:
        return cosines.basis(3).numpy()
    if np.abs(correlation - (identity := np.eye(len(correlation)))).max() < _CORRELATED:
        return identity
    return np.linalg.eigh(correlation)[1].T[::-1].copy()


def _usable(sample: Blocks) -> np.ndarray:
    """The blocks that have detail, and of those the ones that are least clipped."""
    live = np.flatnonzero(sample.coefficients[..., [1, -1]].any((0, 2)))
    live = live if len(live) else np.arange(sample.means.shape[1])
    shares = sample.clipped.max(0)[live]
    return live[shares <= max(_MOST_CLIPPED, np.sort(shares)[len(shares) // 4])]


def _size(tiles: np.ndarray) -> float:
    """Beyond 2¹⁶ pixels, the samples are no more independent."""
    return float(np.log(min(1, tiles.size / 2**16)))


@functools.cache
def _averages(edge: int) -> tuple[np.ndarray, np.ndarray]:
    """From a block's energies to frequency bins, and to rings. A bin that the block cannot resolve
    takes its neighbour's."""
    along = cosines.averages(edge).numpy()
    along[1] = along[1] if along[1].any() else along[0]
    to_bins = np.kron(along, along)
    to_bins[to_bins[:, 0] > 0] = np.isin(np.arange(edge**2), (1, edge)) / 2  # not the block's mean
    rings = (cosines.rings(2).numpy() @ to_bins)[1 + (edge == EDGE) :]
    return to_bins.T.astype(np.float32), rings.T.astype(np.float32).copy()


@functools.lru_cache(32)
def _group_means(shares: tuple[float, ...], count: int) -> np.ndarray:
    """(count, groups): the weights that average sorted values between these shares of them."""
    ends, numbers = np.array(shares) * count, np.arange(count)[:, None]
    overlaps = np.minimum(numbers + 1, ends[1:]) - np.maximum(numbers, ends[:-1])
    return (overlaps.clip(min=0) / np.diff(ends)).astype(np.float32)


def _by_texture(
    energies: np.ndarray, order: np.ndarray, edge: int
) -> tuple[np.ndarray, np.ndarray]:
    """The spectrum of each group of blocks in this `order`, and the quantiles of each ring."""
    (to_bins, to_rings), count = _averages(edge), order.shape[1]
    members = _group_means(_GROUPS[edge], count).take(np.argsort(order), 0).swapaxes(1, 2)
    rings = np.sort(blocks.product(energies, to_rings).swapaxes(1, 2).copy())
    spectra = blocks.product(blocks.product(members, energies), to_bins)
    return spectra, rings[..., (_QUANTILES * count).astype(int)]


@functools.cache
def _differences() -> np.ndarray:
    """From a block's pixels to their differences: across, down, along a diagonal, within a square,
    and two pixels apart along either axis."""
    pixels = np.eye(EDGE**2).reshape(-1, EDGE, EDGE)

    def at(row: int, column: int) -> np.ndarray:
        return pixels[:, row : row + EDGE - 2 : 2, column : column + EDGE - 1].reshape(EDGE**2, -1)

    a, b, c, d, below = at(0, 0), at(0, 1), at(1, 0), at(1, 1), at(2, 0)
    apart = (a - below).reshape(EDGE, EDGE, -1)
    apart[..., ::2] = apart[..., ::2].swapaxes(0, 1).copy()
    steps = [a - b, a - c, a - d, (a - b - c + d) / 2**0.5, apart.reshape(a.shape)]
    return (np.stack(steps) / 2**0.5).astype(np.float32)


def _narrowest(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For sorted squared differences: the variance of the Gaussian peak at 0, and its share of
    them. Between the edges of print or dithering, that is the noise. The peak ends at the first
    value beyond 2.5 σ, searched once from the start and once from beyond the exact ties."""
    count = squares.shape[-1]
    variances = squares.cumsum(-1) / (_WITHIN_PEAK * np.arange(1, count + 1, dtype=np.float32))
    beyond = squares > 2.5**2 * variances
    beyond[..., : count // 16], beyond[..., -1] = False, True
    ties = (squares <= 1e-8 * squares[..., -count // 50, None]).sum(-1, keepdims=True)
    later = np.arange(count) >= np.minimum(ties + count // 16, count - 1)
    ends = np.stack([beyond.argmax(-1), (beyond & later).argmax(-1)], -1)
    return np.take_along_axis(variances, ends, -1), np.concatenate([ends, ties], -1) / count


def _steps(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (K, blocks, pixels) in the order of their texture: the mean squares of the sorted
    differences, and their narrowest peaks; then ratios: in each third of the blocks two kurtoses
    and the skewness, and the peaks' shares."""
    steps = np.square(blocks.product(pixels[:, None], _differences()))
    sizes = np.sort(steps.reshape(*steps.shape[:2], -1))
    moments = []
    for squares in (values := np.square(pixels)), (steps[:, 0] + steps[:, 1]) / 2:
        squares = squares / (squares.mean(2, keepdims=True) + 1e-20)
        moments.append(np.square(squares).mean(2))
    moments.append((values * pixels).mean(2) / (values.mean(2) + 1e-20) ** 1.5)
    means = np.stack(moments, 1) @ _group_means((0, 0.3, 0.7, 1), pixels.shape[1])
    means[:, :2] = 3 * np.log(means[:, :2] + 0.3)
    grouped = blocks.product(sizes, _group_means(_STEP_GROUPS, sizes.shape[2]))
    peaks, shares = _narrowest(sizes)
    ratios = np.hstack([means.reshape(len(means), -1), 3 * shares.reshape(len(means), -1)])
    return np.concatenate([grouped, peaks], 2), ratios


@functools.lru_cache(8)
def _layout(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A Hann window of unit energy, and the means over each frequency bin, ring and sector."""
    window = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    down, across = np.meshgrid(2 * fft.fftfreq(height), 2 * fft.rfftfreq(width), indexing="ij")
    row, column = (np.digitize(np.abs(axis), cosines.EDGES[1:-1]) for axis in (down, across))
    rings, sectors = np.digitize(np.hypot(down, across), _RINGS), np.arctan2(across, down) / np.pi
    sectors = np.where(rings > 2, (_SECTORS * sectors + 0.5).astype(int) % _SECTORS, -1)
    labels = cosines.CELLS * row + column, rings, sectors
    counts = cosines.CELLS**2, len(_RINGS) + 1, _SECTORS
    members = np.hstack(
        [each.reshape(-1, 1) == np.arange(n) for each, n in zip(labels, counts, strict=True)]
    )
    means = members / members.sum(0).clip(min=1)
    return (window / np.linalg.norm(window)).astype(np.float32), means.astype(np.float32)


def _flat_tiles(texture: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """The numbers of a few tiles, most of them flatter than usual, from their blocks' texture."""
    numbers, names, counts = np.unique(tiles, return_inverse=True, return_counts=True)
    order = numbers[np.argsort(np.bincount(names, np.log(texture + 1e-6)) / counts + 1 / counts)]
    ranks = np.maximum(
        np.arange(len(_TILE_RANKS)), np.multiply(_TILE_RANKS, len(order)).astype(int)
    )
    return order[ranks[: len(order)]]


def _periodogram(tiles: np.ndarray, pilot: Pilot, basis: np.ndarray) -> tuple[np.ndarray, ...]:
    """Geometric means of whole tiles' power, in frequency bins and rings; and how far peaks, tiles
    and directions stand out. Unlike blocks, it leaks no grating or slope into all frequencies."""
    known, (window, to_means) = ~np.isnan(tiles), _layout(*tiles.shape[2:])
    means = np.where(known, tiles, 0).sum((2, 3)) / known.sum((2, 3)).clip(min=1)
    sigmas = np.sqrt(pilot.variances(means))
    centred = np.where(known, tiles - means[..., None, None], 0) / sigmas[..., None, None]
    centred = np.einsum("kc,c...->k...", basis.astype(np.float32), centred.astype(np.float32))
    power = np.square(np.abs(fft.rfft2(centred * window))).reshape(*means.shape, -1)
    weights = known.mean((0, 2, 3)) ** 2
    weights = (weights / weights.sum()).astype(np.float32)
    logs, plain = blocks.product(np.stack([np.log(power + 1e-9), power]), to_means)
    usual, rings = weights @ logs + np.euler_gamma, slice(cosines.CELLS**2, -_SECTORS)
    peaks = weights @ (np.log(plain[..., rings] + 1e-9) - logs[..., rings])
    spreads = weights @ np.abs(logs - (weights @ logs)[:, None])[..., rings]
    ratios = np.hstack([peaks, spreads, usual[:, -_SECTORS:].std(1, keepdims=True)]).clip(max=6)
    return np.exp(usual[:, : cosines.CELLS**2]), np.exp(usual[:, rings]), ratios


def _histogram(tiles: np.ndarray, sigma: float) -> np.ndarray:
    """Noise of deviation σ damps the Fourier transform of any histogram by exp(−σ²ω²/2). So the
    peaks that the levels of a dithered picture raise there bound it. For each half octave of ω:
    that bound, and the peak's height; and in place of the first height, the gap between values."""
    values = np.sort(tiles.ravel()[:: tiles.size // _VALUES // 2 * 2 + 1])
    values = (values[: max(1, np.searchsorted(values, np.inf))] - values[0]) / sigma
    # The histogram wraps around, which changes nothing at the frequencies of its transform.
    bins = (np.nan_to_num(values).clip(max=1e9) * _BINS_IN_SIGMA + 0.5).astype(
        int
    ) % _HISTOGRAM_BINS
    heights = np.abs(fft.rfft(np.bincount(bins, minlength=_HISTOGRAM_BINS)))[1:] / len(values)
    frequencies = 2 * np.pi * fft.rfftfreq(_HISTOGRAM_BINS, 1 / _BINS_IN_SIGMA)[1:]
    bounds = -2 * np.log(heights.clip(1e-3, 0.999)) / frequencies**2
    peaks = np.log(np.maximum.reduceat(heights, _HALF_OCTAVES) + 0.02)
    gaps = np.sort(np.diff(values, append=values[-1] + 1))
    peaks[0] = np.log(gaps[(np.searchsorted(gaps, 0, "right") + len(gaps) - 1) // 2].clip(0.02, 20))
    return np.stack([np.minimum.reduceat(bounds, _HALF_OCTAVES), peaks])


def _regions(bands: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Quarters of tiles, in groups by their fine energy: that energy, the coarse one's excess over
    it, and its spread among their blocks. Where the noise's level varies, loud regions are even."""
    tile, row, column = places
    quarters = 2 * (2 * row > row.max()) + (2 * column > column.max())
    regions = tile if tile.max() >= _MANY_TILES else 4 * tile + quarters
    _, names, counts = np.unique(regions, return_inverse=True, return_counts=True)
    rows = []
    for low, high in np.log(bands + 1e-4 * bands.mean(1, keepdims=True).clip(1e-20, 1)).swapaxes(
        1, 2
    ):
        level, coarse, squares = (
            np.bincount(names, each) / counts for each in (high, low, high**2)
        )
        columns = np.stack(
            [level - level.mean(), coarse - level, np.sqrt((squares - level**2).clip(min=0))]
        )
        rows.append(
            columns[:, np.argsort(level)] @ _group_means((0, 0.1, 0.3, 0.7, 0.9, 1), len(level))
        )
    return np.reshape(rows, (len(rows), -1)).clip(-8, 8)


def _contrasts(brightness: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """The variances of the blocks' means, of their middle half and of the tiles' means; and the
    squared distances from their median to both ends."""
    ordered = np.sort(brightness)
    least, low, middle, high, most = ordered[
        :, (np.array([0.005, 0.25, 0.5, 0.75, 0.995]) * len(tiles)).astype(int)
    ].T
    counts = np.bincount(tiles)
    coarse = np.stack(
        [np.bincount(tiles, row)[counts > 0] / counts[counts > 0] for row in brightness]
    )
    spans = np.square([high - low, middle - least, most - middle]) / 16
    return np.stack([ordered.var(1), coarse.var(1), *spans], 1)


def _by_brightness(
    binned: Binned, coefficients: np.ndarray, unit: float, means: np.ndarray,
    clipped: np.ndarray, variances: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """One channel's bins. The first four columns are level functions that the noise may have, over
    the pilot's: a constant, a line through the darkest block, and two measured ones. The last is
    the logarithm of the count of blocks."""
    bands = blocks.product(np.square(coefficients), BANDS) * (unit**2 / variances)[:, None]
    usual = np.exp(np.log(variances).mean())
    heights = (means - binned.bins.darkest) / usual**0.5
    columns = np.column_stack(
        [bands, np.log(bands + 1e-4), clipped, heights, np.log(variances / usual)]
    )
    averages = blocks.product(
        np.stack([binned.flattest, binned.members]), columns.astype(np.float32)
    )
    flat, (*plain, low, high, share, height, pilot) = (
        np.log(averages[0, :, :2].T + 1e-4),
        averages[1].T,
    )
    line = np.log(height + 1e-2)
    rows = [
        -pilot,
        line - pilot,
        flat[1],
        high,
        flat[0],
        low,
        *np.log(np.add(plain, 1e-4)),
        line,
        4 * share**0.5,
    ]
    return np.stack([*rows, np.log(binned.bins.counts / 30)], 1).clip(-12, 12)
