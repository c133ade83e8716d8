"""Remove noise under its power spectrum, its channels' covariance and its map."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..core import cosines, filling
from ..models.applying import apply
from ..models.protocol import Denoiser, traits_of
from ..noise import shrinkage
from ..noise.model import NoiseModel

MAP_GRID = 16  # pixels; under a map of σ, the model sees the detail that is finer than such blocks


def is_white(noises: Sequence[NoiseModel]) -> bool:
    """Whether both the pixels and the channels are independent."""
    return all(noise.spectrum is None and noise.mixing is None for noise in noises)


def denoised(batch: Tensor, noises: Sequence[NoiseModel], model: Denoiser) -> Tensor:
    """Stabilise each image's noise, remove it, and invert the transform."""
    levels = _stable_levels(batch, noises)
    stable = torch.stack([noise.stabilize(y) for noise, y in zip(noises, batch, strict=True)])
    pairs = zip(noises, denoise_stable(stable, levels, noises, model), strict=True)
    return torch.where(levels > 0, torch.stack([noise.invert(x) for noise, x in pairs]), batch)


def _stable_levels(batch: Tensor, noises: Sequence[NoiseModel]) -> Tensor:
    """The level after `NoiseModel.stabilize`, as (B, C, 1, …): 1, or 0 where there is no noise."""
    rows = [[float(not law.noiseless) for law in noise.laws] for noise in noises]
    rows = [row * (batch.shape[1] // len(row)) for row in rows]
    return batch.real.new_tensor(rows).view(*batch.shape[:2], *[1] * (batch.ndim - 2))


def denoise_stable(
    stable: Tensor, levels: Tensor, noises: Sequence[NoiseModel], model: Denoiser, **running: Any
) -> Tensor:
    """Denoise a stabilised batch, under its spectra, its channels' covariance and its maps."""
    if any(noise.sigma_map is not None for noise in noises):
        return _under_maps(stable, levels, noises, model, running)
    if is_white(noises):
        return apply(model, stable, levels, **running)
    traits, channels = traits_of(model), stable.shape[1]
    dims = traits.spatial_dims or stable.ndim - 2
    alone = traits.channels == 1
    basis_of = {noise: _basis(noise, channels, alone) for noise in set(noises)}
    aimed = {noise: _aimed_spectra(noise, basis, dims, alone) for noise, basis in basis_of.items()}
    bases, spectra = [basis_of[n] for n in noises], torch.stack([aimed[n] for n in noises])
    powers = (spectra * cosines.shares(dims)).flatten(2).sum(2)
    if not traits.takes_spectrum:
        # Detail lies at the middle frequencies, so the noise there sets the thresholds.
        powers = (spectra.flatten(2) @ cosines.rings(dims).T)[..., 2:4].mean(2)
    if not alone:
        powers = (powers.mean(1) if traits.takes_spectrum else powers.amax(1))[:, None]
    rotates = alone and any(noise.mixing is not None for noise in noises) and channels > 1
    scale = levels.amax(1, keepdim=True) if rotates else levels
    scale = scale * powers.sqrt().to(levels).view(len(levels), -1, *levels.shape[2:])
    if traits.takes_spectrum:
        running["spectrum"] = (spectra / (powers + 1e-30).view(*powers.shape, *[1] * dims)).to(
            stable
        )
    if not rotates:
        return apply(model, stable, scale, **running)
    basis, turned = (
        torch.stack(bases).to(stable),
        functools.partial(torch.einsum, "bkc,bc...->bk..."),
    )
    return turned(basis.mT, apply(model, turned(basis, stable), scale, **running))


def _aimed_spectra(noise: NoiseModel, basis: Tensor, dims: int, alone: bool) -> Tensor:
    """Along `basis`. For other mixtures than the fit's own, its first margin serves."""
    margins = noise.margins or (1.0,)
    own = len(margins) == len(basis) and (noise.mixing is None or not alone)
    spectra = noise.in_dimensions(dims).spectrum_along(basis)
    return shrinkage.aimed(spectra, margins if own else margins[:1])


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
    detail = (stable - filling.averaged(stable, MAP_GRID)).div_(smooth)
    even = [dataclasses.replace(noise, sigma_map=None) for noise in noises]
    removed = detail.sub_(denoise_stable(detail, levels * largest, even, model, **running))
    return torch.addcmul(
        stable, removed, (maps / largest / smooth).clamp_(max=1).square_().mul_(smooth), value=-1
    )
