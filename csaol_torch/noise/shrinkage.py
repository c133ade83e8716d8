"""Shrink a blind estimate of the noise towards zero where it may be the picture's texture.

Lost detail costs more than remaining noise, so an uncertain σ is lowered. Every factor on a fitted
σ is set here, and every warning in `NoiseModel.doubts` is worded here. Three ratios recur. The
*flat share* is the estimated power over that of the flattest blocks: about 1 if they hold noise
alone. The *unevenness* is that of `features.unevenness`. The *removable share* is how much of the
noise a Wiener filter would remove.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import blocks
from .features import FLAT, SHARES, USUAL, BlockFeatures, power_of, unevenness
from .model import NoiseModel
from .spectrum_estimator import Estimate

FEW = "too few whole blocks of pixels to measure more than a level of white noise"
LINES = "only thin lines lie between flat or missing areas, so no noise was assumed"
TEXTURE = "no flat part tells the noise from the texture, so a low level was taken"
GRAIN = "the noise shows nowhere by itself, so some of the picture's own grain may go with it"
UNLIKE = "the flattest parts are unlike noise, so a pattern, points or a texture may go with it"
PATTERN = (
    "the fine detail is a pattern, as of print or dithering, so only the noise within it was taken"
)
POINTS = (
    "isolated points were taken for sources, and are kept; if they are single photons, say that "
    "the noise is poisson-gaussian"
)
NO_PICTURE = (
    "nothing shows but a grain, which may be correlated noise or the picture's texture; it is "
    "removed only if this noise is given"
)

_MOST = 2.5  # the noise's power is at most this many times the detail of a median block
LEAST = 0.2  # the smallest factor on σ
_WARNING_SHRINKAGE = 0.87  # a smaller factor on σ gets the warning `TEXTURE`
# Real sensors' noise stays within these bounds, and clean textures mostly do not.
_USUAL_ERROR = 0.42  # the estimator's own expected error of the log-spectrum; more shrinks σ
_FLAT_SHARE = 1.15  # of correlated noise; less shrinks σ in proportion
_LOUD = 0.2  # of the picture's variance; louder correlated noise has its unevenness tested
_STATIONARY = 0.97  # the unevenness above which that shrinks σ
_LEAST_FLAT_SHARE = 0.75  # below it, correlated noise shows nowhere by itself
# Removing less than the first share of the noise gains under half a decibel, and risks far more.
# Over each of these ranges of the removable share, the factor on σ rises from `LEAST` to 1.
_WORTH_REMOVING = 0.08, 0.13
_WORTH_IF_UNCERTAIN = 0.24, 0.36
# White noise that is all there is to the flattest blocks has a flat share, an unevenness and a
# kurtosis within these bounds. Few photons have longer tails, but far flatter blocks too.
_ALONE = 0.85, 1.7  # the flat share
_LEVEL = 1.3  # the unevenness
_LONGEST_TAILS = 3.2  # the kurtosis, which is 3 for a Gaussian
_LONGEST_TAILS_OF_WHOLE = 3.0  # the kurtosis, if the noise is most of the picture's variance
_CHANCE_IN_TAILS = 5.0  # over the root of the count of blocks: the allowance for sampling error
_WITH_DETAIL = 0.82  # on the σ of white noise that may hold some of the picture
_WHOLE = 0.7  # of the picture's variance: noise this loud may be the picture
_HIDDEN = 0.25  # white noise is only a guess below this flat share,
_LITTLE = 0.33  # if its removable share is below this too
# Blocks that differ less than correlated noise would are not that noise. By flat share:
_LEAST_UNEVENNESS = (1.25, 1.4), (0.83, 0.68)
# Factors on the σ of correlated noise, chosen on FMD, PolyU-Canon and held-out training pictures.
# In grey they follow the noise's share of a usual block. In colour they are for brightness and the
# opponents, whose low-frequency noise a camera's own smoothing hides.
_GREY_MARGINS = (0.7, 1.1), (0.85, 1.1)  # shares, and the factors at them
_COLOUR_MARGINS = 1.08, 1.4, 1.4
_ROUNDING = 0.75  # in steps between integers
_UNSEEN = 1 / 250  # of the range between the percentiles 1 and 99
_FAINT = 1 / 400  # of the picture's variance


class ShrunkEstimate(NamedTuple):
    """One component's noise power spectrum, after its σ was multiplied by `shrinkage`.

    `margin` is its entry in `NoiseModel.margins`. It is `buried` if it was estimated as correlated,
    but shows nowhere without texture, and `stationary` if it is strong, Gaussian and alike in every
    block. `flat_share` is its power over that of the flattest blocks.
    """

    spectrum: np.ndarray
    shrinkage: float
    margin: float
    warning: str | None
    buried: bool
    stationary: bool
    flat_share: float


def weighed(
    found: Sequence[BlockFeatures], estimates: Sequence[Estimate], colour: bool, cautious: bool
) -> list[ShrunkEstimate]:
    """Shrink each component's estimate. In colour, the opponents take the brightness's factor.

    If `cautious`, noise of which next to nothing could be removed is shrunk much further.
    """
    components, first, most = [], 1.0, 1.0
    for index, (own, estimate) in enumerate(zip(found, estimates, strict=True)):
        # Whatever the estimate, the noise is not much stronger than all of a block's detail.
        usual = power_of(own.energies(USUAL))
        spectrum = estimate.spectrum * min(1, _MOST * usual / power_of(estimate.spectrum))
        shrinkage = first if colour and index else _shrinkage(own, estimate, spectrum)
        first, spectrum = shrinkage, spectrum * shrinkage**2
        grey_margin = np.interp(power_of(spectrum) / usual, *_GREY_MARGINS)
        margin = _COLOUR_MARGINS[index] if colour else float(grey_margin)
        buried = not estimate.white and _is_buried(own, estimate, spectrum, colour)
        stationary = not estimate.white and _is_stationary(own, spectrum)
        uncertain = estimate.white and shrinkage < _WARNING_SHRINKAGE
        lowered = min(most, worth(_removable(own, spectrum), uncertain)) if cautious else 1.0
        if colour and not index and shrinkage < _WARNING_SHRINKAGE:
            most = lowered
        warning = _warning(own, estimate, spectrum, shrinkage * lowered)
        if cautious and estimate.white and warning in (GRAIN, UNLIKE):
            lowered *= _WITH_DETAIL
        spectrum, shrinkage = spectrum * lowered**2, shrinkage * lowered
        components.append(
            ShrunkEstimate(
                spectrum, shrinkage, margin, warning, buried, stationary, _flat_share(own, spectrum)
            )
        )
    return components


def _is_buried(
    found: BlockFeatures, estimate: Estimate, spectrum: np.ndarray, colour: bool
) -> bool:
    """A colour camera's own processing gives its noise long tails, so there they say nothing."""
    unlike_noise = estimate.error > 0.5 or (found.kurtosis > 3.35 and not colour)
    return unlike_noise and _flat_share(found, spectrum) < _LEAST_FLAT_SHARE


def _is_stationary(found: BlockFeatures, spectrum: np.ndarray) -> bool:
    loud = power_of(spectrum) > 0.035 * found.contrast
    return loud and found.kurtosis < 3.05 and unevenness(found, spectrum) < 1


def worth(removable: float, uncertain: bool = False) -> float:
    """The factor on the σ of noise of which only this share could be removed."""
    return float(
        np.interp(removable, _WORTH_IF_UNCERTAIN if uncertain else _WORTH_REMOVING, (LEAST, 1))
    )


def _warning(
    found: BlockFeatures, estimate: Estimate, spectrum: np.ndarray, shrinkage: float
) -> str | None:
    if shrinkage < _WARNING_SHRINKAGE:
        return TEXTURE
    alone = _flat_share(found, spectrum)
    whole = power_of(spectrum) > _WHOLE * found.contrast and alone < _ALONE[1]
    if not estimate.white:
        too_even = unevenness(found, spectrum) < np.interp(alone, *_LEAST_UNEVENNESS)
        return GRAIN if alone < 1 or whole or too_even else None
    if alone < 0.8 and power_of(spectrum) < _FAINT * found.contrast:
        return GRAIN
    if alone < _HIDDEN and _removable(found, spectrum) < _LITTLE:
        return GRAIN
    longest = _LONGEST_TAILS_OF_WHOLE if whole else _LONGEST_TAILS
    long_tails = found.kurtosis > longest + _CHANCE_IN_TAILS / found.block_count**0.5
    only_noise = _ALONE[0] < alone < _ALONE[1]
    return UNLIKE if long_tails and only_noise and unevenness(found, spectrum) < _LEVEL else None


def doubts_of(components: Sequence[ShrunkEstimate]) -> tuple[str, ...]:
    """The warning of the strongest component, if it has one."""
    strongest = max(components, key=lambda each: power_of(each.spectrum) / each.shrinkage**2)
    return (strongest.warning,) if strongest.warning else ()


def aimed(spectra: Tensor, margins: Sequence[float]) -> Tensor:
    """The spectra that a model is told to remove: those that are not white, times their margins."""
    bins = spectra.flatten(1)
    correlated = bins.amax(1) > 2 * bins.amin(1)
    factors = torch.where(correlated, bins.new_tensor(margins).square(), 1)
    return (bins * factors[:, None]).view_as(spectra)


def better_left(noise: NoiseModel, image: Tensor) -> bool:
    """Whether a (C, *spatial) image with this blind fit is to come back as it is.

    So it is if nothing but the noise shows, or if a fit with a warning is about that of rounding:
    to integers, or in a texture to 256 levels.
    """
    if NO_PICTURE in noise.doubts or not noise.doubts or image.is_complex():
        return NO_PICTURE in noise.doubts
    for index, channel in enumerate(image):
        values = blocks.runs(channel, 1, 2048)
        values = values[np.isfinite(values)]
        if not len(values):
            return False
        most = _ROUNDING if (values == values.round()).all() else 0.0
        if TEXTURE in noise.doubts:
            most = max(most, _UNSEEN * np.ptp(np.percentile(values, [1, 99])))
        if noise.laws[index % len(noise.laws)].sigma_at(values.mean()) > most:
            return False
    return not any(level_function.photon == 1 for level_function in noise.laws)


def joined(channels: Sequence[NoiseModel]) -> NoiseModel:
    """One model from each channel's fit. Beside a picture, a channel of mere grain is noise."""
    noise = NoiseModel.joined(channels)
    if all(NO_PICTURE in fit.doubts or fit.laws[0].noiseless for fit in channels):
        return noise
    return dataclasses.replace(noise, doubts=tuple(d for d in noise.doubts if d != NO_PICTURE))


def _flat_share(found: BlockFeatures, spectrum: np.ndarray) -> float:
    return power_of(spectrum) / power_of(found.energies(FLAT))


def _shrinkage(found: BlockFeatures, estimate: Estimate, spectrum: np.ndarray) -> float:
    shrinkage = min(1.0, np.exp(2.2 * (_USUAL_ERROR - estimate.error)))
    if not estimate.white:  # its shape can be checked only where it is about all that there is
        shrinkage *= min(1, _flat_share(found, spectrum) / _FLAT_SHARE)
        if power_of(spectrum) > _LOUD * found.contrast:  # it may be the picture itself
            shrinkage *= min(1, _STATIONARY / unevenness(found, spectrum)) ** 2
    return max(float(shrinkage), LEAST)


def _removable(found: BlockFeatures, spectrum: np.ndarray) -> float:
    """The share of this noise that can be removed.

    It is what a Wiener filter of each block removes, or more if flat pixels lie between edges.
    """
    removed = [
        power_of(spectrum * np.minimum(1, spectrum / found.energies(group)))
        for group in range(len(SHARES))
    ]
    lowest_quartile = 0.45 * spectrum[-2:, -2:].mean() ** 0.5  # of the noise's own steps
    flat_pairs = lowest_quartile / max(found.small_step, lowest_quartile)
    return max(float(np.dot(removed, SHARES)) / power_of(spectrum), flat_pairs**3)
