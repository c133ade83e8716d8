"""Fit a `NoiseModel` to noisy images, with no clean ones."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core import cosines
from ..core.tensors import as_batch, as_float
from . import blocks, doubts, estimator, features, shrinkage
from .bins import Bins
from .blocks import EDGE
from .clipping import cuts, spreads_from
from .copies import Copies
from .counts import counting_law
from .families.gaussian import Gaussian
from .families.photons import TOO_SMALL, Photons
from .family import Family, family_named
from .level_functions import Pilot, fit_pilot, level_functions, level_over
from .maps import level_map, lower_envelope
from .model import NoiseModel
from .pixels import both, valid_pixels, without_fill
from .white import estimate_noise

Masks = Sequence[Tensor | None]
_STRATA, _LEAST_MAPPED = 4, 96  # equal parts of the frame by its map of σ, and its least side
_MOSTLY_FILL = 0.3  # of the pixels, and of the most correlation that neighbours' fill could have


@torch.no_grad()
def fit_noise(
    noisy: Any,
    mask: Any = None,
    *,
    spatial_dims: int | None = None,
    family: str = "auto",
    nodata: float | None = None,
    varying: bool = False,
) -> NoiseModel:
    """The noise of one image, or of a batch or a list of images that share it.

    It finds how the variance follows the brightness, where values were clipped, the spatial
    spectrum, and the covariance between channels. Pixels that are NaN, `nodata`, False in `mask` or
    flat fill are left out; a list of images takes a list of masks. `family` fixes the kind:
    "gaussian", "poisson-gaussian", "curve" or "rician", which "auto" never picks. With `varying`,
    it also fits a smooth map of σ over the frame. Read `doubts` on the result.

    >>> from csaol_torch import add_poisson_noise
    >>> noise = fit_noise(add_poisson_noise(torch.linspace(5, 200, 300).expand(300, 300), 4.0))
    >>> noise.laws[0].name, round(noise.laws[0].gain), noise.white
    ('poisson-gaussian', 4, True)
    """
    several = isinstance(noisy, list | tuple) and all(hasattr(item, "shape") for item in noisy)
    given = list(noisy) if several else [noisy]
    masks = mask if several and isinstance(mask, list | tuple) else [mask] * len(given)
    if not given or len(masks) != len(given):
        raise ValueError(f"there are {len(given)} images and {len(masks)} masks to fit noise to")
    images: list[Tensor] = []
    valid: list[Tensor | None] = []
    for item, item_mask in zip(map(as_float, given), masks, strict=True):
        batch = as_batch(item, 2 if spatial_dims is None else spatial_dims, finite=False)
        usable = without_fill(batch, valid_pixels(item, item_mask, batch, nodata))
        for part in (batch.real, batch.imag) if batch.is_complex() else (batch,):
            images += part.unbind()
            valid += [None] * len(part) if usable is None else usable.unbind()
    if len(counts := {len(image) for image in images}) > 1:
        raise ValueError(
            f"images that share their noise need the same channels, not {sorted(counts)}"
        )
    copies = [Copies.of(image) for image in images]
    if len({tuple(c.axes[0][1].tolist()) if 0 in c.axes else () for c in copies}) > 1:
        copies = [Copies.of(image, channels=False) for image in images]
    noise = fit_screened(
        [c.reduced(image) for c, image in zip(copies, images, strict=True)],
        [v if v is None else c.reduced(v) for c, v in zip(copies, valid, strict=True)],
        family,
    )
    if 0 in copies[0].axes:
        identity = torch.eye(len(copies[0].axes[0][0]), dtype=torch.float64, device="cpu")
        noise = dataclasses.replace(noise, mixing=identity) if noise.mixing is None else noise
        noise = noise.for_channels(copies[0].axes[0][1].tolist())
    return (
        dataclasses.replace(noise, sigma_map=level_map(noise, images, valid)) if varying else noise
    )


def fit_screened(
    images: Sequence[Tensor],
    valid: Masks,
    family: str,
    blurred: bool = False,
    may_vary: bool = False,
) -> NoiseModel:
    """`fit_noise` for real (C, *spatial) images without copies, whose fill is marked already.

    A `blurred` image has no detail that could pass for white noise, so that is not shrunk. If σ
    `may_vary` over the frame, it gets a map where the estimator sees that it does.
    """
    kind, dims = None if family == "auto" else family_named(family), images[0].ndim - 1
    if dims == 1:
        return _of_signals(images, valid, kind)
    tiles = blocks.tiles_to_fit(images, valid)
    counted = [counting_law(channel) if kind in (None, Photons) else None for channel in tiles]
    if all(counted):
        return NoiseModel(tuple(filter(None, counted)), spatial_dims=dims)
    if any(counted):
        return _apart(images, valid, family, blurred)
    if kind is None and _has_two_values(tiles):
        return NoiseModel((Gaussian(0.0),), spatial_dims=dims, doubts=(doubts.TWO_VALUES,))
    if (pilot := fit_pilot(tiles)) is None:
        return _unsure(_white(images, valid, kind), tiles, blurred)
    noise = NoiseModel(tuple(pilot.families), limits=tuple(pilot.limits), spatial_dims=dims)
    if not (live := [channel for channel, binned in enumerate(pilot.binned) if binned]):
        return noise
    if len(live) < len(tiles):
        tiles, pilot = tiles[live], pilot.of_channels(live)
    if (seen := features.survey(tiles, pilot)) is None:
        return _unsure(_refitted(noise, live, pilot.bins, kind, pilot.shared), tiles, blurred)

    estimates = estimator.estimate(seen.features, seen.basis)
    noise = _refitted(noise, live, _corrected(pilot, estimates.mean()), kind, pilot.shared)
    cautious = kind in (None, Gaussian) and not (blurred and estimates.white.mean() > 0)
    spectra, margins, found = shrinkage.decided(
        estimates, seen.features.log_units, seen.faintest_hue, cautious
    )
    if dims == 3:
        spectra = spectra[:, None] * _along_depth(images, valid, live)[:, None, None]
    noise = assembled(noise, live, torch.from_numpy(seen.basis), spectra, pilot.shared)
    margins = () if noise.white else margins
    noise = dataclasses.replace(_anchored(noise, live, pilot, tiles), margins=margins, doubts=found)
    if may_vary and min(images[0].shape[1:]) >= _LEAST_MAPPED and estimates.varies[:, 0].mean() > 0:
        return dataclasses.replace(noise, sigma_map=_cautious_map(noise, images[0], valid[0]))
    return noise


def _anchored(noise: NoiseModel, live: list[int], pilot: Pilot, tiles: np.ndarray) -> NoiseModel:
    """Undoing a clip moves flux, so pixels without a photon must not pass for one: the pilot and
    the histogram have to agree that the lower limit cuts off noise."""
    laws, limits = list(noise.laws), list(noise.limits)
    for channel, bins, first, values in zip(live, pilot.bins, pilot.families, tiles, strict=True):
        law = laws[channel] = laws[channel].anchored(bins)
        low, high = limits[channel]
        if cuts(law, low) and not (cuts(first, low) and spreads_from(low, law, values)):
            limits[channel] = -math.inf, high
    return dataclasses.replace(noise, laws=tuple(laws), limits=tuple(limits))


def _cautious_map(noise: NoiseModel, image: Tensor, valid: Tensor | None) -> Tensor:
    """A map of σ that texture has not raised. Its shape is a lower envelope. That splits the frame
    into strata, each of which gets the level of a fit of its own."""
    shape, stable = lower_envelope(noise, image, valid), noise.stabilize(image)
    centres, factors = [], []
    for stratum in np.array_split(np.sort(shape.numpy(), None), _STRATA):
        inside = ((shape >= stratum[0]) & (shape <= stratum[-1])).to(image.device).expand_as(image)
        laws = fit_screened([stable], [both(valid, inside)], Gaussian.name).laws
        centres.append(np.median(stratum))
        factors.append(max(law.sigma_at(0) for law in laws) / centres[-1])
    return shape * torch.from_numpy(np.interp(shape, centres, factors)).to(shape)


def _has_two_values(tiles: np.ndarray) -> bool:
    def count(values: np.ndarray) -> int:
        return len(np.unique(values[~np.isnan(values)]))

    return count(tiles[..., ::16, ::16]) <= 2 and count(tiles) == 2


def _corrected(pilot: Pilot, estimate: estimator.Estimate) -> list[Bins]:
    """The pilot's level functions at its bins, with the estimator's corrections and errors."""
    found = []
    for binned, function, means, curve, errors in zip(
        pilot.measured,
        pilot.families,
        pilot.sample.means,
        estimate.curve,
        estimate.errors,
        strict=True,
    ):
        centres = (binned.members * means).sum(1)
        variances = binned.variance_at(function, centres) * curve.exp().numpy()
        found.append(
            binned.bins._replace(means=centres, variances=variances, excess=errors.numpy())
        )
    return found


def _refitted(
    noise: NoiseModel, live: list[int], bins: list[Bins], kind: type[Family] | None, shared: bool
) -> NoiseModel:
    fitted = dict(zip(live, level_functions(bins, kind, shared), strict=True))
    laws = tuple(fitted.get(channel, law) for channel, law in enumerate(noise.laws))
    return dataclasses.replace(noise, laws=laws)


def _unsure(noise: NoiseModel, tiles: np.ndarray, blurred: bool) -> NoiseModel:
    """For too few whole blocks. Where fill forms areas that leave none, the rest is a drawing."""
    missing = np.isnan(tiles[0])
    rate, in_pairs = missing.mean(), (missing[..., 1:] & missing[..., :-1]).mean()
    areas = min(rate, (in_pairs - rate**2) / (rate * (1 - rate) + 1e-9)) > _MOSTLY_FILL
    if areas and not blurred and min(missing.shape[1:]) > blocks.WIDE_EDGE:
        return NoiseModel((Gaussian(0.0),), spatial_dims=noise.spatial_dims, doubts=(doubts.LINES,))
    return dataclasses.replace(noise, doubts=(doubts.FEW,))


def _of_signals(signals: Sequence[Tensor], valid: Masks, kind: type[Family] | None) -> NoiseModel:
    """White noise. For photon noise, runs of a signal are folded into square blocks."""
    if kind is not Photons or min(signal.shape[1] for signal in signals) < EDGE**2:
        return _white(signals, valid, kind)

    def folded(signal: Tensor) -> Tensor:
        return signal.unfold(1, EDGE, EDGE)

    masks = [None if mask is None else folded(mask) for mask in valid]
    noise = fit_screened(list(map(folded, signals)), masks, kind.name)
    return NoiseModel(noise.laws, spatial_dims=1)


def _apart(images: Sequence[Tensor], valid: Masks, family: str, blurred: bool) -> NoiseModel:
    fits = []
    for channel in range(len(images[0])):
        masks = [None if mask is None else mask[channel, None] for mask in valid]
        fits.append(
            fit_screened([image[channel, None] for image in images], masks, family, blurred)
        )
    return doubts.joined(fits)


def measured_levels(noise: NoiseModel, image: Tensor) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each channel, brightnesses and the σ of flat blocks there, at the level of `noise`."""
    valid = without_fill(image[None], valid_pixels(image, None, image[None]))
    masks = [None if valid is None else valid[0]]
    pilot = image.ndim > 2 and fit_pilot(blocks.tiles_to_fit([image], masks))
    found = [(np.zeros(0), np.zeros(0))] * len(image)
    for channel, binned in enumerate(pilot.binned if pilot else ()):
        if binned and not (law := noise.laws[channel % len(noise.laws)]).noiseless:
            bins = binned.bins
            found[channel] = bins.means, (bins.variances / level_over(bins, law)) ** 0.5
    return found


def assembled(
    noise: NoiseModel, live: list[int], basis: Tensor, spectrum: Tensor, shared: bool
) -> NoiseModel:
    """Scale the level functions to the whole variance, and keep no matrix that says nothing."""
    if noise.channels == 1 and 0 < (variance := float(spectrum.min())) == float(spectrum.max()):
        return dataclasses.replace(noise, laws=(noise.laws[0].scaled(variance),))  # plain white
    mixing = basis.new_zeros(noise.channels, len(basis))
    mixing[live] = basis.T
    noise = dataclasses.replace(noise, spectrum=spectrum, mixing=mixing)
    variances = noise.covariance().diagonal()
    variances = variances.mean().expand_as(variances) if shared else variances
    variances = torch.where(variances > 0, variances, 1)
    laws = tuple(law.scaled(float(v)) for law, v in zip(noise.laws, variances, strict=True))
    noise = dataclasses.replace(noise, laws=laws, mixing=mixing / variances.sqrt()[:, None])
    identity = torch.eye(noise.channels, dtype=torch.float64, device="cpu")
    if (noise.covariance() - identity)[live][:, live].abs().max() > (0.08 if noise.white else 1e-9):
        return noise
    spectrum = noise.spectrum_along(identity)
    return dataclasses.replace(noise, mixing=None, spectrum=None if noise.white else spectrum)


def _along_depth(images: Sequence[Tensor], valid: Masks, live: list[int]) -> Tensor:
    """The spectrum's profile along a volume's first axis, from planes that hold that axis."""
    tiles = blocks.tiles_to_fit(
        [image.transpose(1, 2) for image in images],
        [mask if mask is None else mask.transpose(1, 2) for mask in valid],
    )[live]
    pilot = fit_pilot(tiles)
    if not (pilot and all(pilot.binned) and (seen := features.survey(tiles, pilot))):
        return cosines.shares(1) ** 0
    estimate = estimator.estimate(seen.features, seen.basis)
    profile = shrinkage.decided(estimate, seen.features.log_units, math.inf, True).spectra.sum(0)
    profile = profile @ cosines.shares(1)
    return profile / (profile @ cosines.shares(1))


def _white(images: Sequence[Tensor], valid: Masks, kind: type[Family] | None) -> NoiseModel:
    dims = images[0].ndim - 1
    if kind is Photons:
        raise ValueError(TOO_SMALL)
    levels = [
        estimate_noise(
            (image if mask is None else torch.where(mask, image, torch.nan)).cpu().double(),
            spatial_dims=dims,
            per_channel=True,
        )
        if mask is None or mask.any()
        else torch.zeros(len(image), dtype=torch.float64, device="cpu")
        for image, mask in zip(images, valid, strict=True)
    ]
    sigmas = torch.stack(levels).median(0).values.tolist()
    laws = [kind.from_sigma(sigma) if kind and sigma else Gaussian(sigma) for sigma in sigmas]
    return NoiseModel(tuple(laws), spatial_dims=dims)
