"""Bring a target to the units of its noisy image, and check that both show one scene."""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..core import filling
from ..noise.clipping import UNCLIPPED, limits_of
from .pairs import NamedPair

_SIGNIFICANT = 4.0  # standard errors: chance goes so far in one pair of 15,000
_LAGS = (1, 2, 4, 8)  # pixels; a sensor's noise does not correlate farther
_UNCORRELATED = 0.05  # a correlation that leaves under 5% of the attenuation bias
_CLUSTER = 64  # pixels in a block whose noise hardly correlates with the next block's
_FEWEST_VALUES = 16 * _CLUSTER  # pixels; fewer blocks do not give a standard error
_FITTED_VALUES = 2**20  # pixels; more add nothing to the precision of two numbers
_LEVELS = 16  # bins of brightness in which clipped values are counted
_CLIPPED_SHARE = 0.02  # clipping so many of a bin's values moves its mean by under 0.01 σ
_SCENE_BLOCKS = (16, 64, 256)  # pixels in a block, at each scale on which scenes are compared
_NOISE_CORRELATION = 0.25  # of diagonal blocks; noise under a Gaussian blur of 2 pixels has 0.22
_UNEXPLAINED = 0.16  # of the scene's variance, which is 0.4 of its contrast
_LACKING = 0.5  # of the scene: nearer to an unrelated target's 1 than to a true one's 0

_OTHER_SCENE = "differ in their scene, not only in exposure"
_NO_STRUCTURE = "differ in brightness and share no structure"

Verdict = Literal["matched", "blank", "changed"]


class Line(NamedTuple):
    """noisy ≈ gain · target + offset."""

    gain: float
    offset: float


def matched_exposures(pairs: Iterable[NamedPair], linear: bool = True) -> Iterator[NamedPair]:
    """Each pair, with every channel of the target under a fitted gain and offset.

    Saturated pixels of a target become NaN. A pair that differs in its scene, as where a cell
    fires, is skipped. One pair cannot tell that from a wrong file, so it is the set that is
    refused, once it has been read, unless most pairs match. A pair that differs in brightness and
    has no structure to fit a gain to, such as an empty slice, is skipped and counts for neither. If
    the noise's mean is not `linear` in the signal, as Rician noise's is not, it would bias the fit,
    so only pairs that plainly differ in brightness are fitted.
    """
    blank, changed, usable = [], [], 0
    for name, noisy, target in pairs:
        matches = [_matched(y, x, linear) for y, x in zip(noisy, target, strict=True)]
        verdicts = {verdict for verdict, _ in matches}
        if "changed" in verdicts:
            changed.append(name)
        elif verdicts == {"blank"}:
            blank.append(name)
        else:
            usable += 1
            yield name, noisy, torch.stack([channel for _, channel in matches])
    total = len(blank) + len(changed) + usable

    def summary(names: list[str], problem: str) -> str:
        count = f" ({len(names)} of {total} pairs)" * (total > 1)
        return f"{names[0]} and its target {problem}{count}"

    if changed and len(changed) >= usable:
        raise ValueError(f"{summary(changed, _OTHER_SCENE)}; check how the images are paired")
    if blank and not usable:
        raise ValueError(f"{summary(blank, _NO_STRUCTURE)}; they must show one scene")
    for names, problem in ((changed, _OTHER_SCENE), (blank, _NO_STRUCTURE)):
        if names:
            warnings.warn(f"skipped: {summary(names, problem)}", stacklevel=2)


def _matched(noisy: Tensor, target: Tensor, linear: bool) -> tuple[Verdict, Tensor]:
    """One channel of a target in the noisy image's units, or all NaN if they cannot be found."""
    top = target == target.nan_to_num(-math.inf).max()
    line = None
    if linear or not _alike_in_brightness(noisy, target, linear):
        # The top may be saturated. In a target of two levels it is all the structure that there is.
        line = fit_line(noisy, target.masked_fill(top, torch.nan)) or fit_line(noisy, target)
    if line is not None:
        target = (line.gain * target.double() + line.offset).to(target)
        excess = (noisy - target)[top]
        scatter = _rms((noisy - target)[~top]) / math.sqrt(len(excess))
        if excess.nanmean() > _SIGNIFICANT * scatter:
            target = target.masked_fill(top, torch.nan)
    alike = line is not None or _alike_in_brightness(noisy, target, linear)
    if _scenes_differ(noisy, target if alike else target * 0):
        return "changed", target
    return ("matched", target) if alike else ("blank", torch.full_like(target, torch.nan))


def fit_line(noisy: Tensor, target: Tensor) -> Line | None:
    """Regress one channel on its target by instrumental variables; None if they share no structure.

    Least squares would shrink the gain by the target's share of noise (attenuation bias). The
    target's neighbours z share its scene but not its noise, so cov(noisy, z) / cov(target, z) does
    not. They are taken from the least distance at which the residuals no longer correlate. A gain
    of 1 and an offset of 0 are kept unless the data contradict them.
    """
    noisy, target = (_fitted_part(image).double() for image in (noisy, target))
    known = (noisy - target).isfinite()
    if known.sum() < _FEWEST_VALUES:
        return None
    low, high = limits_of(noisy[known].numpy())
    clipped, best = (noisy <= low) | (noisy >= high), None
    for lag in _LAGS:
        instrument = _neighbours(_centred(target, known), lag)
        used = known & ~_often(clipped, instrument, known)
        y, x, z = (_centred(image, used) for image in (noisy, target, instrument))
        if not (strength := float((x * z).sum())) > 0:
            break
        gain = float((y * z).sum()) / strength
        residual = y - gain * x
        if not gain > _SIGNIFICANT * (error := _error_of_product(residual, z) / strength):
            break
        best = gain, error, used, residual
        if (residual * _neighbours(residual, lag)).sum() <= _UNCORRELATED * residual.square().sum():
            break
    if best is None:
        return None
    gain, error, used, residual = best
    if abs(gain - 1) > _SIGNIFICANT * error:
        return Line(gain, float((noisy - gain * target)[used].mean()))
    total = float((noisy - target)[used].sum())
    shifted = abs(total) > _SIGNIFICANT * _error_of_sum(residual)
    return Line(1.0, total / int(used.sum()) if shifted else 0.0)


def _fitted_part(image: Tensor) -> Tensor:
    """Evenly spaced pixels from all over a large image."""
    step = math.ceil((image.numel() / _FITTED_VALUES) ** (1 / image.ndim))
    return image[(slice(None, None, step),) * image.ndim]


def _often(clipped: Tensor, brightness: Tensor, known: Tensor) -> Tensor:
    """The pixels at whose `brightness` so many values are `clipped` that their mean is biased."""
    if not clipped.any():
        return clipped
    ordered = brightness[known].sort().values
    levels = torch.bucketize(brightness, ordered[:: len(ordered) // _LEVELS + 1].contiguous())
    hits, counts = (levels[part].bincount(minlength=_LEVELS + 1) for part in (clipped, known))
    return (hits > _CLIPPED_SHARE * counts)[levels]


def _scenes_differ(noisy: Tensor, target: Tensor) -> bool:
    """Whether the difference keeps, beyond doubt, a good part of the noisy image's structure.

    Structure is what diagonally adjacent blocks share. Noise, even that of whole rows, is not.
    """
    known = (noisy - target).isfinite()
    images = _centred(noisy, known), _centred(noisy - target, known)
    for pixels in _SCENE_BLOCKS:
        scene, rest = (_blocks(image, pixels) for image in images)
        structure, unexplained = ((part * _neighbours(part, 1)).sum() for part in (scene, rest))
        by_chance = max(_NOISE_CORRELATION, _SIGNIFICANT / math.sqrt(rest.numel()))
        if unexplained > max(_UNEXPLAINED * structure, by_chance * rest.square().sum()):
            return True
        # Fine detail of the target alone, such as beads, would drown that in the difference.
        lacking = (rest * _neighbours(scene, 1)).sum()
        if structure > by_chance * scene.square().sum() and lacking > _LACKING * structure:
            return True
    return False


def _alike_in_brightness(noisy: Tensor, target: Tensor, linear: bool) -> bool:
    """Whether the means agree: within their error, or within σ where the noise has a bias."""
    difference = (noisy - target).double()
    if not (known := difference.isfinite()).any():
        return True
    mean, centred = difference[known].mean(), _centred(difference, known)
    if linear and limits_of(noisy[known].numpy()) == UNCLIPPED and known.sum() >= _FEWEST_VALUES:
        return bool(abs(mean) * known.sum() <= _SIGNIFICANT * _error_of_sum(centred))
    return bool(abs(mean) <= _rms(centred[known]))


def _neighbours(image: Tensor, lag: int) -> Tensor:
    """The mean of the pixels that lie `lag` away on the diagonals, with zeros beyond the border."""
    for axis, size in enumerate(image.shape):
        if size > lag:
            total = torch.zeros_like(image)
            total.narrow(axis, lag, size - lag).add_(image.narrow(axis, 0, size - lag))
            total.narrow(axis, 0, size - lag).add_(image.narrow(axis, lag, size - lag))
            image = total / 2
    return image


def _error_of_sum(terms: Tensor) -> float:
    """A standard error that allows for uneven and locally correlated terms (cluster-robust)."""
    means = _blocks(terms, _CLUSTER)
    return float((means - means.mean()).norm()) * terms.numel() / means.numel()


def _error_of_product(residual: Tensor, instrument: Tensor) -> float:
    """That of their inner product. One bright spot fits itself, so the rest sets a floor."""
    rest, weights = _blocks(residual, _CLUSTER), _blocks(instrument, _CLUSTER)
    floor = float(_rms(rest) * weights.norm()) * residual.numel() / rest.numel()
    return max(_error_of_sum(residual * instrument), floor)


def _blocks(image: Tensor, pixels: int) -> Tensor:
    return filling.pooled(image[None, None], round(pixels ** (1 / image.ndim)))[0, 0]


def _centred(image: Tensor, known: Tensor) -> Tensor:
    return torch.where(known, image - image[known].mean(), 0)


def _rms(values: Tensor) -> Tensor:
    return values.square().nanmean().sqrt()
