"""Fit a `NoiseModel` to noisy images, with no clean ones."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core import cosines
from ..core.tensors import as_batch, as_float
from . import blocks, goodness_of_fit, shrinkage, spectrum_estimator
from .bins import EDGE
from .components import Components, components_of
from .copies import Copies
from .counts import counting_law
from .families.gaussian import Gaussian
from .families.photons import TOO_SMALL, Photons
from .family import Family, family_named
from .level_functions import LevelFunctions, fit_level_functions, level_over
from .maps import level_map
from .model import NoiseModel
from .pixels import valid_pixels, without_fill
from .white import estimate_noise

Masks = Sequence[Tensor | None]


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
    images: Sequence[Tensor], valid: Masks, family: str, blurred: bool = False
) -> NoiseModel:
    """`fit_noise` for real (C, *spatial) images without copies, whose fill is marked already.

    A `blurred` image has no print, dithering or points that could pass for noise, so its fit is
    not tested for those.
    """
    kind, dims = None if family == "auto" else family_named(family), images[0].ndim - 1
    if dims == 1:
        return _of_signals(images, valid, kind)
    tiles = blocks.tiles_of(images, valid)
    if any(mask is not None for mask in valid):  # a channel with no valid pixel has no noise
        tiles[np.isnan(tiles).all((1, 2, 3))] = 0
    counted = [counting_law(channel) if kind in (None, Photons) else None for channel in tiles]
    if all(counted):
        return NoiseModel(tuple(filter(None, counted)), spatial_dims=dims)
    if any(counted):
        return _apart(images, valid, family, blurred)
    if blurred:
        return _read(tiles, images, valid, kind, cautious=False)[0]
    if goodness_of_fit.is_drawing(tiles):
        return NoiseModel((Gaussian(0.0),), spatial_dims=dims, doubts=(shrinkage.LINES,))
    noise, components = _read(tiles, images, valid, kind)
    if shrinkage.FEW in noise.doubts and goodness_of_fit.fills_strokes(tiles, noise):
        return NoiseModel((Gaussian(0.0),), spatial_dims=dims, doubts=(shrinkage.LINES,))
    unclipped = [
        channel
        for channel in components
        if not goodness_of_fit.clipping_holds(
            tiles[channel], noise.laws[channel], noise.limits[channel][0]
        )
    ]
    if unclipped:
        noise, components = _read(tiles, images, valid, kind, unclipped)
    if kind is None and goodness_of_fit.slope_is_from_points(tiles, noise):
        noise, components = _read(tiles, images, valid, Gaussian, unclipped)
    return goodness_of_fit.checked(noise, components, tiles) if kind in (None, Gaussian) else noise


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
    return shrinkage.joined(fits)


def _read(
    tiles: np.ndarray,
    images: Sequence[Tensor],
    valid: Masks,
    kind: type[Family] | None,
    unclipped: Sequence[int] = (),
    cautious: bool = True,
) -> tuple[NoiseModel, dict[int, shrinkage.ShrunkEstimate]]:
    """The noise that the blocks show, and for each noisy channel the component that it has most."""
    dims = images[0].ndim - 1
    if (laws := fit_level_functions(tiles, kind, unclipped)) is None:
        return dataclasses.replace(_white(images, valid, kind), doubts=(shrinkage.FEW,)), {}
    live = [channel for channel, bins in enumerate(laws.bins) if bins is not None]
    noise = NoiseModel(tuple(laws.families), limits=tuple(laws.limits), spatial_dims=dims)
    if not live:
        return noise, {}
    laws = _only(laws, live)
    if (parts := components_of(tiles[live] if len(live) < len(tiles) else tiles, laws)) is None:
        return dataclasses.replace(noise, doubts=(shrinkage.FEW,)), {}
    components = _trusted(parts, cautious=cautious and kind in (None, Gaussian))
    spectrum = torch.from_numpy(np.stack([component.spectrum for component in components]))
    if dims == 3:
        spectrum = spectrum[:, None] * _along_depth(images, valid, laws, live)[:, None, None]
    noise = assembled(noise, live, torch.from_numpy(parts.basis), spectrum, laws.shared)
    measured = dict(zip(live, laws.bins, strict=True))
    anchored = tuple(
        law.anchored(bins) if (bins := measured.get(channel)) else law
        for channel, law in enumerate(noise.laws)
    )
    margins = () if noise.white else tuple(component.margin for component in components)
    doubts = shrinkage.doubts_of(components)
    main = [0] * len(live) if parts.colour else np.abs(parts.basis).argmax(0)
    return (
        dataclasses.replace(noise, laws=anchored, doubts=doubts, margins=margins),
        {channel: components[index] for channel, index in zip(live, main, strict=True)},
    )


def _trusted(parts: Components, cautious: bool = False) -> list[shrinkage.ShrunkEstimate]:
    readings = spectrum_estimator.read(parts.found, parts.colour, parts.steepness)
    return shrinkage.weighed(parts.found, readings, parts.colour, cautious)


def measured_levels(noise: NoiseModel, image: Tensor) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each channel, brightnesses and the σ of flat blocks there, at the level of `noise`."""
    valid = without_fill(image[None], valid_pixels(image, None, image[None]))
    laws = image.ndim > 2 and fit_level_functions(
        blocks.tiles_of([image], [None if valid is None else valid[0]]), Gaussian
    )
    found = [(np.zeros(0), np.zeros(0))] * len(image)
    for channel, bins in enumerate(laws.bins if laws else ()):
        law = noise.laws[channel % len(noise.laws)]
        if bins is not None and law != Gaussian(0.0):
            found[channel] = bins.means, (bins.variances / level_over(bins, law)) ** 0.5
    return found


def _only(laws: LevelFunctions, channels: list[int]) -> LevelFunctions:
    return LevelFunctions(
        [laws.families[c] for c in channels],
        [laws.limits[c] for c in channels],
        [laws.bins[c] for c in channels],
        laws.shared,
        laws.correlation[np.ix_(channels, channels)],
    )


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


def _along_depth(
    images: Sequence[Tensor], valid: Masks, laws: LevelFunctions, live: list[int]
) -> Tensor:
    """The spectrum's profile along a volume's first axis, from planes that hold that axis."""
    tiles = blocks.tiles_of(
        [image.transpose(1, 2) for image in images],
        [mask if mask is None else mask.transpose(1, 2) for mask in valid],
    )
    if (parts := components_of(tiles[live], laws)) is None:
        return cosines.shares(1) ** 0
    profile = torch.from_numpy(sum(each.spectrum for each in _trusted(parts))) @ cosines.shares(1)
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
