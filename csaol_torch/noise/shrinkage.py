"""From the estimator's answer to the noise that is removed, and to a warning.

Lost detail costs more than remaining noise, so the estimator shrinks a σ of which it is unsure.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import cosines
from .doubts import BY_CAUSE, NO_PICTURE
from .estimator import CAUSES, Estimate
from .features import LOWEST_BINS

_LEAST = -16.0  # the lowest log-variance, over the pilot fit's
_CAUTION = 4.0  # by how many times the ensemble's variance a log-variance is lowered
# How likely a spectrum must be the picture's own, to be lowered by a factor of e: grey, and colour.
_DOUBT = {False: 0.1, True: 0.06}
_HUES = 3  # times the faintest hue's energy, up to which blotches of colour may be noise
_FAINT_HUE = 0.03  # of the brightness' noise; a JPEG may have rounded a fainter hue away
_LIKELY_HARM = -3.0  # the log-odds of a worse picture above which there is a warning
_MUCH_LEFT = 0.4  # so there is if less than this share of the estimated variance is removed
# Factors on the σ of correlated noise, whose low frequencies a camera's own smoothing hides: for
# grey, and for brightness and the opponent colours. They were chosen on FMD and PolyU-Canon, and
# fade out towards a flat spectrum, and towards this probability of harm.
_MARGINS, _NO_MARGIN = {False: (1.2,), True: (1.35, 1.3, 1.3)}, 0.15


class Decision(NamedTuple):
    """The components' (7, 7) `spectra` over the pilot fit's variance, and the `NoiseModel`'s
    `margins` and `doubts`."""

    spectra: Tensor
    margins: tuple[float, ...]
    doubts: tuple[str, ...]


def decided(
    estimates: Estimate, log_units: np.ndarray, faintest_hue: float, cautious: bool
) -> Decision:
    """The ensemble's likeliest noise, or if `cautious` that which leaves the least error."""
    units, shares = torch.from_numpy(log_units)[:, None], cosines.shares(2).flatten()
    mean, shrinkage = estimates.mean(), _shrinkage(estimates, units)
    likeliest = _spectra(mean, mean.white, 0 * shrinkage, units)
    shrunk = _spectra(mean, mean.choice, shrinkage.clamp(max=0), units)
    if colour := len(units) == 3:
        shrunk = _within_hue(shrunk, mean.choice[:, 0] <= 0, faintest_hue)

    strongest, doubt = int((likeliest @ shares).argmax()), None
    much_left = shrunk[strongest] @ shares < _MUCH_LEFT * likeliest[strongest] @ shares
    if much_left or mean.harm[strongest] > _LIKELY_HARM:
        doubt = BY_CAUSE[CAUSES[int(mean.causes[strongest].argmax())]]
        if doubt == NO_PICTURE and not (much_left and mean.white[strongest] <= 0):
            doubt = BY_CAUSE["texture"]
    chosen = shrunk if cautious and doubt != NO_PICTURE else likeliest

    flatness = (chosen.log() @ shares).exp() / (chosen @ shares)
    safety = (1 - mean.harm[strongest].sigmoid() / _NO_MARGIN).clamp(min=0)
    margins = chosen.new_tensor(_MARGINS[colour]) ** (safety * (2 - 2 * flatness).clamp(0, 1))
    margins *= (shrinkage[:, 1].clamp(min=0) / 2).exp()
    cells = cosines.CELLS, cosines.CELLS
    return Decision(chosen.unflatten(1, cells), tuple(margins.tolist()), (doubt,) if doubt else ())


def _spectra(estimate: Estimate, white: Tensor, shrinkage: Tensor, units: Tensor) -> Tensor:
    """The level where the odds `white` are in its favour, and else the spectrum."""
    options = estimate.level + shrinkage[..., :1], estimate.spectrum + shrinkage[..., 1:]
    return (torch.where(white > 0, *options) + units).clamp(min=_LEAST).double().exp()


def _within_hue(spectra: Tensor, correlated: Tensor, faintest_hue: float) -> Tensor:
    """A camera's blotches have every hue, and a stain has one. Where the estimate has far more
    colour than the faintest hue shows, the picture has passed for noise, by that factor."""
    brightness, *opponents = (spectra[:, LOWEST_BINS].mean(1) * correlated).tolist()
    allowed = _HUES * max(faintest_hue, _FAINT_HUE * brightness, math.exp(_LEAST))
    if max(opponents) <= allowed:
        return spectra
    return torch.where(correlated[:, None], spectra * allowed / max(opponents), spectra)


def _shrinkage(estimates: Estimate, units: Tensor) -> Tensor:
    """(components, 2). Networks that learned from the same examples disagree on a picture unlike
    all of them, so that lowers it. But on a mere texture, a spectrum goes no lower than the doubt
    about it warrants, or a micrograph with no flat part would keep all of its noise."""
    removed = _spectra(estimates, estimates.choice, estimates.shrinkage, units)
    disagreement = (removed @ cosines.shares(2).flatten()).log().var(0)
    of_level, of_spectrum = estimates.shrinkage.mean(0).T - _CAUTION * disagreement
    texture = estimates.causes.mean(0).softmax(-1)[:, CAUSES.index("texture")]
    doubt = estimates.white.sigmoid().mean(0)[:, 0] + 1 - texture
    lowest = -((doubt / _DOUBT[len(units) == 3]) ** 2)
    return torch.stack([of_level, of_spectrum.maximum(lowest)], 1)


def aimed(spectra: Tensor, margins: Sequence[float]) -> Tensor:
    """The spectra that a model is told to remove: those that are not white, times their margins."""
    bins = spectra.flatten(1)
    correlated = bins.amax(1) > 2 * bins.amin(1)
    factors = torch.where(correlated, bins.new_tensor(margins).square(), 1)
    return (bins * factors[:, None]).view_as(spectra)
