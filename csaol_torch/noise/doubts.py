"""The warnings of a blind fit. Each has one cause and a remedy."""

import dataclasses
from collections.abc import Sequence

from .model import NoiseModel

_GIVE = "give sigma, or the noise of a flatter picture from this instrument"
FEW = f"too few whole blocks of pixels to measure more than a level of white noise; {_GIVE}"
LINES = f"only thin lines lie between flat or missing areas, so no noise was assumed; {_GIVE}"
TWO_VALUES = (
    "there are only two values, so no noise was assumed; for single photons say that the noise is "
    "poisson-gaussian"
)
# By the estimator's `CAUSES`.
BY_CAUSE = {
    "texture": f"the picture's texture is like noise, so some may be lost or noise left; {_GIVE}",
    "pattern": (
        "the fine detail is a pattern, as of print or dithering, and hides the noise; give sigma"
    ),
    "points": (
        "isolated points are like noise, so faint ones may be lost or noise left; give sigma, or "
        "for single photons say that the noise is poisson-gaussian"
    ),
    "grain": (
        "nothing shows but a grain, which may be correlated noise or the picture itself; it is "
        "removed only if this fit is given as the noise"
    ),
}
NO_PICTURE = BY_CAUSE["grain"]


def in_channels(warning: str, numbers: Sequence[int], count: int) -> str:
    """The warning for those of `count` channels, unless they are all.

    >>> in_channels("it is dark", [0, 2], 3)
    'in channels 1, 3, it is dark'
    """
    if len(numbers) == count:
        return warning
    listed = ", ".join(str(number + 1) for number in numbers)
    return f"in channel{'s' * (len(numbers) > 1)} {listed}, {warning}"


def joined(channels: Sequence[NoiseModel]) -> NoiseModel:
    """One model from each channel's fit, whose warnings name their channels.

    Beside a picture, a channel of mere grain is noise.
    """
    noise = NoiseModel.joined(channels)
    if all(NO_PICTURE in fit.doubts or fit.laws[0].noiseless for fit in channels):
        return noise
    named = [
        in_channels(
            doubt, [n for n, fit in enumerate(channels) if doubt in fit.doubts], len(channels)
        )
        for doubt in noise.doubts
        if doubt != NO_PICTURE
    ]
    return dataclasses.replace(noise, doubts=tuple(named))
