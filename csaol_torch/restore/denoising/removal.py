"""Remove the noise that a `NoiseModel` describes: stabilise, screen, denoise, invert."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core import cosines, filling
from ...models.protocol import Denoiser, traits_of
from ...noise.clipping import Limits
from ...noise.families.photons import Photons
from ...noise.model import NoiseModel
from ...noise.pixels import hot_pixels
from ..applying import apply
from .residuals import Residual, residual_of

_FEW_PHOTONS = 3


class Options(NamedTuple):
    """With `screens`, hot pixels are sought; with `bounded`, results respect the data's bounds."""

    strength: float
    screens: bool
    repair: bool
    bounded: bool
    judged: bool
    running: dict[str, Any]


class Removal(NamedTuple):
    image: Tensor
    hot_pixels: int
    residuals: list[Residual]


def remove(
    batch: Tensor,
    valid: Tensor | None,
    noises: Sequence[NoiseModel],
    model: Denoiser,
    options: Options,
) -> Removal:
    """Denoise a real batch, each image under its own model. Pixels not `valid` come back as is."""
    stable, levels = _stabilised(batch, noises)
    if valid is not None:
        stable = torch.cat(
            [_closed(*pair) for pair in zip(stable.split(1), valid.split(1), strict=True)]
        )
    hot = {}
    for (image, channel), level in _channels(levels) if options.screens else ():
        sigma_map = noises[image].sigma_map
        level *= 1 if sigma_map is None else float(sigma_map.max())
        places, around = hot_pixels(stable[image, channel], level)
        if len(places):
            stable = (
                stable.clone(memory_format=torch.contiguous_format) if stable is batch else stable
            )
            stable[image, channel].view(-1)[places] = around
            hot[image, channel] = places
    result = denoise_stable(
        stable, options.strength * levels, noises, model, **options.running
    ).contiguous()
    aims = [statistics.fmean((*noise.margins, 1)) for noise in noises]
    residuals = [
        residual_of(
            stable[n], result[n], aims[n] * levels[n], noise, valid if valid is None else valid[n]
        )
        for n, noise in enumerate(noises if options.judged else ())
    ]
    del stable
    for n, noise in enumerate(noises):
        if noise.sigmas is None:
            result[n] = noise.invert(result[n])
        for channel, (target, source) in enumerate(zip(result[n], batch[n], strict=True)):
            law = noise.laws[channel % len(noise.laws)]
            if not levels[n, channel] or not options.strength:
                target.copy_(source)
            elif options.bounded:
                known = None if valid is None else valid[n, channel]
                _bound(target, source, known, law, noise.limits[channel % len(noise.limits)])
                _keep_light(target, source, known, law)
    for index, places in () if options.repair else hot.items():
        result[index].view(-1)[places] = batch[index].reshape(-1)[places]
    if valid is not None:
        torch.where(valid, result, batch, out=result)
    return Removal(result, sum(map(len, hot.values())), residuals)


def _channels(levels: Tensor) -> list[tuple[tuple[int, int], float]]:
    rows = levels.flatten(1).tolist()
    return [((n, c), level) for n, row in enumerate(rows) for c, level in enumerate(row) if level]


def _stabilised(batch: Tensor, noises: Sequence[NoiseModel]) -> tuple[Tensor, Tensor]:
    """A batch whose noise is even, and that noise's level as (B, C, 1, …). It may be `batch`."""
    levels = stable_levels(batch, noises)
    for level, noise in zip(levels, noises, strict=True):
        if noise.sigmas:  # plain Gaussian noise stays in the image's units
            level.view(-1).copy_(levels.new_tensor(noise.sigmas))
    if all(noise.sigmas for noise in noises):
        return batch, levels
    parts = [y if n.sigmas else n.stabilize(y) for y, n in zip(batch, noises, strict=True)]
    return torch.stack(parts) if len(parts) > 1 else parts[0][None], levels


def stable_levels(batch: Tensor, noises: Sequence[NoiseModel]) -> Tensor:
    """The level after `NoiseModel.stabilize`, as (B, C, 1, …): 1, or 0 where there is no noise."""
    rows = [[float(getattr(law, "sigma", 1) > 0) for law in noise.laws] for noise in noises]
    rows = [row * (batch.shape[1] // len(row)) for row in rows]
    return batch.real.new_tensor(rows).view(*batch.shape[:2], *[1] * (batch.ndim - 2))


def _closed(image: Tensor, valid: Tensor) -> Tensor:
    result = torch.where(valid, image, 0).contiguous()
    for channel, known in zip(result.split(1, 1), valid.split(1, 1), strict=True):
        channel.copy_(filling.filled(channel, known))
    return result


def _bound(result: Tensor, noisy: Tensor, valid: Tensor | None, law: Any, limits: Limits) -> None:
    """Keep a channel within its clipping, and magnitudes and counts positive."""
    values = noisy if valid is None else noisy[valid]
    if values.numel():
        least, most = map(float, values.aminmax())
        low = max(min(limits[0], least), 0 if least >= 0 else -math.inf)
        result.clamp_(low, max(limits[1], most))
        # The transform flattens what lies far below the law's zero, which no noise reaches.
        if least < (lost := law.zero - 3 * getattr(law, "gain", 0)):
            torch.where(noisy < lost, noisy, result, out=result)


def _keep_light(result: Tensor, noisy: Tensor, valid: Tensor | None, law: Any) -> None:
    """With few photons, a small error in the gain biases the inverse. The data's sum has none."""
    if not isinstance(law, Photons):
        return
    have, want = ((x if valid is None else x[valid]).mean() - law.zero for x in (result, noisy))
    if 0 < have < _FEW_PHOTONS * law.gain and noisy.min() >= law.zero - 0.1 * law.gain:
        least = result.min()
        result.sub_(least).mul_(1 + (want - have) / (have + law.zero - least + 1e-6 * have))
        result.add_(least)


def denoise_stable(
    stable: Tensor, levels: Tensor, noises: Sequence[NoiseModel], model: Denoiser, **running: Any
) -> Tensor:
    """Denoise a stabilised batch, under its spectra, its channels' covariance and its maps."""
    if any(noise.sigma_map is not None for noise in noises):
        return _under_maps(stable, levels, noises, model, running)
    if all(noise.spectrum is None and noise.mixing is None for noise in noises):
        return apply(model, stable, levels, **running)
    traits, channels = traits_of(model), stable.shape[1]
    dims = traits.spatial_dims or stable.ndim - 2
    alone = traits.channels == 1
    bases = [_basis(noise, channels, alone) for noise in noises]
    spectra = torch.stack(
        [
            _with_margin(n.in_dimensions(dims).spectrum_along(basis), n, alone)
            for n, basis in zip(noises, bases, strict=True)
        ]
    )
    powers = (spectra * cosines.shares(dims)).flatten(2).sum(2)
    if not traits.takes_spectrum:
        # Detail lies at the middle frequencies, so the noise there sets the thresholds.
        powers = (spectra.flatten(2) @ cosines.rings(dims).T)[..., 2:4].mean(2)
    if not alone:
        powers = (powers.mean(1) if traits.takes_spectrum else powers.amax(1))[:, None]
    turns = alone and any(noise.mixing is not None for noise in noises) and channels > 1
    scale = levels.amax(1, keepdim=True) if turns else levels
    scale = scale * powers.sqrt().to(levels).view(len(levels), -1, *levels.shape[2:])
    if traits.takes_spectrum:
        running["spectrum"] = (spectra / (powers + 1e-30).view(*powers.shape, *[1] * dims)).to(
            stable
        )
    if not turns:
        return apply(model, stable, scale, **running)
    basis, turned = (
        torch.stack(bases).to(stable),
        functools.partial(torch.einsum, "bkc,bc...->bk..."),
    )
    return turned(basis.mT, apply(model, turned(basis, stable), scale, **running))


def _with_margin(spectra: Tensor, noise: NoiseModel, alone: bool) -> Tensor:
    """Scale each spectrum that is not white. For other mixtures, the first margin serves."""
    cells, margins = spectra.flatten(1), noise.margins or (1.0,)
    own = len(margins) == len(cells) and (noise.mixing is None or not alone)
    factors = cells.new_tensor(margins if own else margins[:1]).square()
    return (cells * torch.where(cells.amax(1) > 2 * cells.amin(1), factors, 1)[:, None]).view_as(
        spectra
    )


def _basis(noise: NoiseModel, channels: int, alone: bool) -> Tensor:
    """The mixtures of channels whose spectra a model needs. One that sees each on its own gets
    those with independent noise."""
    if not alone:
        return cosines.basis(channels)
    if noise.mixing is None or channels == 1:
        return torch.eye(channels, dtype=torch.float64, device="cpu")
    return torch.linalg.eigh(noise.covariance())[1].T


def _under_maps(
    stable: Tensor,
    levels: Tensor,
    noises: Sequence[NoiseModel],
    model: Denoiser,
    running: dict[str, Any],
) -> Tensor:
    """Divide the detail by a smoothed σ. Dividing the brightness too would draw the map into it."""
    maps = torch.stack(
        [
            (y.new_ones(()) if n.sigma_map is None else n.sigma_map.to(y)).expand_as(y)
            for n, y in zip(noises, stable, strict=True)
        ]
    )
    largest = maps.amax().clamp(min=torch.finfo(maps.dtype).tiny)
    smooth = filling.averaged((maps / largest).square(), 1).sqrt_().clamp_(min=1e-4)
    detail = (stable - filling.averaged(stable, 16)).div_(smooth)
    even = [dataclasses.replace(noise, sigma_map=None) for noise in noises]
    removed = detail.sub_(denoise_stable(detail, levels * largest, even, model, **running))
    return torch.addcmul(
        stable, removed, (maps / largest / smooth).clamp_(max=1).square_().mul_(smooth), value=-1
    )
