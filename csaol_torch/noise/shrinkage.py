"""From the estimator's answer to the noise that is removed, and to a warning.

Lost detail costs more than remaining noise, so the estimator shrinks a σ of which it is unsure.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import cosines
from .doubts import BY_CAUSE, NO_PICTURE
from .estimator import CAUSES, Estimate

_LEAST = -16.0  # the lowest log-variance, over the pilot fit's
# By how many times the ensemble's variance a log-variance is lowered; in grey, and in colour.
_CAUTION = {False: 4.0, True: 1.0}
_LIKELY_HARM = -3.0  # the log-odds of a worse picture above which there is a warning
_MUCH_LEFT = 0.4  # so there is if less than this share of the estimated variance is removed
# Factors on the σ of correlated noise, chosen on FMD and PolyU-Canon: for grey, and for brightness
# and the opponent colours, whose low-frequency noise a camera's own smoothing hides.
_MARGINS = {False: (1.0,), True: (1.0, 1.0, 1.0)}


class Decision(NamedTuple):
    """The components' (7, 7) `spectra` over the pilot fit's variance, and the `NoiseModel`'s
    `margins` and `doubts`."""

    spectra: Tensor
    margins: tuple[float, ...]
    doubts: tuple[str, ...]


def decided(estimates: Estimate, log_units: np.ndarray, cautious: bool) -> Decision:
    """The ensemble's likeliest noise, or if `cautious` that which leaves the least error."""
    units, shares = torch.from_numpy(log_units)[:, None], cosines.shares(2).flatten()
    mean, colour = estimates.mean(), len(units) == 3

    def spectra(each: Estimate, white: Tensor, shrinkage: Tensor) -> Tensor:
        options = each.level + shrinkage[..., :1], each.spectrum + shrinkage[..., 1:]
        return (torch.where(white > 0, *options) + units).clamp(min=_LEAST).double().exp()

    # Networks that learned from the same examples disagree on a picture unlike all of them.
    disagreement = (spectra(estimates, estimates.choice, estimates.shrinkage) @ shares).log().var(0)
    shrinkage = mean.shrinkage - _CAUTION[colour] * disagreement[:, None]
    likeliest = spectra(mean, mean.white, 0 * shrinkage)
    shrunk = spectra(mean, mean.choice, shrinkage.clamp(max=0))

    strongest, doubt = int((likeliest @ shares).argmax()), None
    much_left = shrunk[strongest] @ shares < _MUCH_LEFT * likeliest[strongest] @ shares
    if much_left or mean.harm[strongest] > _LIKELY_HARM:
        doubt = BY_CAUSE[CAUSES[int(mean.causes[strongest].argmax())]]
        if doubt == NO_PICTURE and not (much_left and mean.choice[strongest] <= 0):
            doubt = BY_CAUSE["texture"]
    chosen = shrunk if cautious and doubt != NO_PICTURE else likeliest
    margins = (shrinkage[:, 1].clamp(min=0) / 2).exp().numpy() * _MARGINS[colour]
    cells = cosines.CELLS, cosines.CELLS
    return Decision(chosen.unflatten(1, cells), tuple(margins.tolist()), (doubt,) if doubt else ())


def aimed(spectra: Tensor, margins: Sequence[float]) -> Tensor:
    """The spectra that a model is told to remove: those that are not white, times their margins."""
    bins = spectra.flatten(1)
    correlated = bins.amax(1) > 2 * bins.amin(1)
    factors = torch.where(correlated, bins.new_tensor(margins).square(), 1)
    return (bins * factors[:, None]).view_as(spectra)
