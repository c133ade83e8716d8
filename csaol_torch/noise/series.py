"""Fit a `NoiseModel` to the differences between the frames or the bands of a series."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core import cosines
from .bins import Bins
from .clipping import UNCLIPPED, Limits, limits_of
from .counts import counting_law
from .differences import TINY, Differences, block_means
from .families.gaussian import Gaussian
from .families.photons import Photons
from .family import Family
from .fitting import assembled, fit_screened
from .level_functions import best_level_function
from .model import NoiseModel

Kind = type[Family] | None

_BINS = 16  # of brightness
_FLATTEST = 0.3  # the share of the blocks that is measured
_OUTLIER = 12  # times the usual energy of a block; a hot pixel or an event, and no noise
_LEAST_EVENTS = 50  # values above the lowest in a measurement; pictures are pooled to have them
_MOST_CLIPPED = 0.05  # of a block's values
_PRIOR_PHOTONS = 20  # that every band counts as having at the shared level
_MANY_BANDS = 12  # among fewer, the regression mixes them too much to tell which has a texture
_SAME_LEVEL = 0.1  # variances that differ by this much, and by chance, are one
_LEAST_SPECTRUM = 16  # pixels a side; the noise of smaller pictures is taken for white
_WHITE = 0.15  # a spectrum that strays from its mean by less is white
_SURE = 3  # standard errors
_MEASURED_FROM = 2  # the first frequency bin in which the scene's own changes are rare


def fit_frames(
    channels: Sequence[Differences], kind: Kind, colour: bool
) -> tuple[NoiseModel, NoiseModel]:
    """The noise of a movie's channels; that of `colour` may be shared between them. Then the white
    noise that the finest scale shows, which changes of the scene hardly raise."""
    if all(counted := [_counted(each, kind) for each in channels]):
        return (NoiseModel(tuple(filter(None, counted))),) * 2
    alike = channels[0].mixing.new_ones(len(channels[0].mixing))
    laws, limits = zip(*(_level_function(each, alike, kind) for each in channels), strict=True)
    floor = NoiseModel(laws, limits=limits)
    units = torch.stack([_normalised(*pair, alike) for pair in zip(channels, laws, strict=True)])
    basis = cosines.basis(len(laws)) if colour else torch.eye(len(laws), device="cpu").double()
    spectrum = torch.stack([_spectrum(each) for each in torch.tensordot(basis, units, 1)])
    return assembled(floor, list(range(len(laws))), basis, spectrum, False), floor


def fit_bands(bands: Differences, kind: Kind) -> tuple[NoiseModel, bool]:
    """One level function and one spectrum for all bands, and a level for those that differ.

    Also whether that is surely noise. A texture that one band has alone is left by the regression
    too, but it is neither white nor as strong in all bands.
    """
    if counted := _counted(bands, kind):
        return NoiseModel((counted,) * len(bands.tiles)), True
    law, limits = _level_function(bands, bands.mixing.new_ones(len(bands.mixing)), kind)
    levels, scores = _levels(bands, law)
    if scores.abs().median() > 1:  # they are not of one detector, or were rescaled
        law, limits = _level_function(bands, _levels(bands, Gaussian(1.0))[0], kind)
        levels, scores = _levels(bands, law)
    else:
        for band in (scores > 2).nonzero()[:, 0].tolist():
            levels[band] = levels[band].clamp(max=_level_alone(bands.tiles[band], law))
    levels = levels ** (scores.abs() - 1).clamp(0, 1)
    spectrum = _spectrum(_normalised(bands, law, levels))
    power, white = (
        float((spectrum * cosines.shares(2)).sum()),
        bool(spectrum.min() == spectrum.max()),
    )
    constant = bands.tiles.flatten(1).std(1) == 0
    laws = tuple(
        law.scaled(power * level) if power and not empty else Gaussian(0.0)
        for level, empty in zip(levels.tolist(), constant.tolist(), strict=True)
    )
    noise = NoiseModel(laws, None if white else spectrum[None] / power, limits=(limits,))
    alike = len(scores) >= _MANY_BANDS and bool((scores[~constant].abs() < 2).all())
    return noise, white or alike


def _counted(stack: Differences, kind: Kind) -> Photons | None:
    """Whole photons need no fit, as long as the differences vary as such counts do."""
    tiles = stack.tiles.transpose(0, 1).flatten(0, 1).numpy()
    if kind not in (None, Photons) or not (law := counting_law(tiles)):
        return None
    means, energies, _ = stack.blocks
    ratio = float(energies.sum() / (stack.mixing @ law.deviation(means).square()).sum())
    return law if abs(ratio - 1) < _SAME_LEVEL else None


def _level_function(stack: Differences, levels: Tensor, kind: Kind) -> tuple[Family, Limits]:
    """For pictures whose variances are these `levels` times the function's.

    Clipped blocks are left out, unless most are; then the function is that of the clipped values.
    """
    weights, blocks = stack.mixing * levels, stack.blocks
    totals = weights.sum(1, keepdim=True) + TINY
    low, high = limits = limits_of(stack.tiles.flatten().numpy())
    clipped = block_means(((stack.tiles <= low) | (stack.tiles >= high)).double())
    columns = weights / totals @ blocks.means, blocks.energies / totals, blocks.textures, clipped
    # Among a few pulses of random height, the variance is no line in their own sum.
    events = float((stack.tiles > stack.tiles.min()).sum()) / blocks.means.numel()
    together = min(len(levels), math.ceil(_LEAST_EVENTS / max(events, 1e-9)))
    means, variances, textures, shares = (
        torch.stack([part.mean(0) for part in column.tensor_split(len(levels) // together)])
        .flatten()
        .numpy()
        for column in torch.broadcast_tensors(*columns)
    )
    if (free := shares < _MOST_CLIPPED).mean() < 0.5:
        free, limits = np.ones_like(free), UNCLIPPED
    order = np.flatnonzero(free & (variances > 1e-9 * variances.mean()))
    if len(order) < _BINS:
        return Gaussian(0.0), UNCLIPPED
    # The bins get narrower towards both ends, which decide the slope.
    cuts, rows = len(order) * (1 - np.cos(np.linspace(0, np.pi, _BINS + 1)[1:-1])) / 2, []
    for members in filter(len, np.split(order[means[order].argsort()], cuts.astype(int))):
        members = members[textures[members] <= np.quantile(textures[members], _FLATTEST)]
        members = members[variances[members] <= _OUTLIER * np.median(variances[members])]
        rows.append((means[members].mean(), variances[members].mean(), len(members)))
    mean, variance, count = np.array(rows).T
    bins = Bins(mean, variance, count, mean[0])
    return best_level_function(bins, kind).anchored(bins), limits


def _levels(bands: Differences, law: Family) -> tuple[Tensor, Tensor]:
    """Each band's variance over the law's, and its logarithm over what it may be for no reason.

    A regression adds the other bands' noise to a band's own. That mixture is undone by the
    multiplicative steps of Richardson and Lucy.
    """
    means, energies, textures = bands.blocks
    variances = law.deviation(means).square()
    textures = textures / ((variances / (variances.mean(1, keepdim=True) + TINY)).mean(0) + TINY)
    flat = textures <= textures.quantile(_FLATTEST)
    # A band of next to no photons says nothing of its level.
    prior = _PRIOR_PHOTONS * law.photon**2 / (flat.float().mean() * bands.tiles[0].numel())
    energies, variances = energies[:, flat] + prior, variances[:, flat] + prior
    energies = energies.minimum(_OUTLIER * energies.mean(1, keepdim=True))
    measured = energies.mean(1) + TINY
    weights = bands.mixing * variances.mean(1) / measured[:, None] + 1e-30
    levels = 1 / weights.sum(1)
    for _ in range(8):
        levels *= weights.T @ (1 / (weights @ levels)) / weights.sum(0)
    misfits = energies - bands.mixing * levels @ variances
    errors = (misfits.square().sum(1).sqrt() / energies.sum(1)).nan_to_num(1, 1)
    levels = levels.clamp(1e-30, 1e30)
    return levels, levels.log() / (_SAME_LEVEL + 2 * errors)


def _level_alone(tiles: Tensor, law: Family) -> float:
    """A band's level by the blind fit of its pictures, and no less than 1. What no other band
    shares may be its own structure, as in the unweighted image of a diffusion series."""
    noise = fit_screened(list(tiles[:, None]), [None] * len(tiles), "auto")
    ratio = noise.deviation(tiles[:, None]).square().sum() / law.deviation(tiles).square().sum()
    return 1.0 if noise.doubts else max(1.0, float(ratio))


def _normalised(stack: Differences, law: Family, levels: Tensor) -> Tensor:
    """What is left, scaled so that the law predicts a mean variance of 1 in each tile."""
    variances = stack.mixing * levels @ law.deviation(stack.tiles).square().mean((2, 3))
    weights = (variances + variances.mean(1, keepdim=True) / 10 + 1e-200).reciprocal()
    weights /= (weights * variances).mean(0).clamp(min=1e-30)
    return stack.left * weights.sqrt()[..., None, None]


def _spectrum(noise: Tensor) -> Tensor:
    """The power spectrum of (K, tiles, h, w), as the median over the tiles.

    Broad changes of the scene look like noise in the lowest bins. So those may lie above the first
    measured bin by no more than that lies above the next.
    """
    white = noise.new_ones(cosines.CELLS, cosines.CELLS)
    if min(noise.shape[2:]) < _LEAST_SPECTRUM:
        return white
    of_tiles, first = cosines.spectrum_of(noise.float(), 2).double().mean(0), _MEASURED_FROM
    fine = of_tiles[:, first + 1 :, first + 1 :]
    fine = fine / (fine.mean((1, 2), keepdim=True) + TINY)
    usual = fine.quantile(0.5, 0)
    chance = _SURE * (fine - usual).abs().mean(0) / math.sqrt(len(fine))
    if ((usual - usual.mean()).abs() <= _WHITE + chance).all():
        return white
    power = of_tiles.quantile(0.5, 0)
    power[0, 0] = math.inf  # the tiles' means were taken off
    for _ in range(2):
        rise = (power[first, first:].sum() / power[first + 1, first:].sum()).clamp(min=1)
        power[:first] = power[:first].minimum(rise * power[first])
        power = power.T
    return power.contiguous()
