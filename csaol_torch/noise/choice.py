"""From what a user says about the noise to a `NoiseModel` for each image."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.tensors import Level, as_float, noise_levels
from .families.gaussian import Gaussian
from .families.photons import Photons
from .family import families, family_named
from .fitting import fit_noise
from .model import NoiseModel
from .poisson import estimate_poisson_gaussian
from .white import estimate_noise

Noise = NoiseModel | str | os.PathLike[str] | tuple[float, float] | None
WHITE_NAMES = (None, "gaussian", "poisson-gaussian")


def understood(noise: Noise) -> NoiseModel | str | None:
    """A model for a pair (gain, variance) or a JSON file, or a name after checking it."""
    if noise is None or isinstance(noise, NoiseModel):
        return noise
    if isinstance(noise, str) and (noise == "auto" or noise in families()):
        return noise
    if isinstance(noise, str | os.PathLike):
        if not (os.path.exists(noise) or os.fspath(noise).lower().endswith(".json")):
            family_named(os.fspath(noise))
        return NoiseModel.load(noise)
    if not (isinstance(noise, Sequence) and len(noise) == 2):
        raise ValueError(f"noise must be a name, a NoiseModel or (gain, variance), not {noise!r}")
    return NoiseModel((Photons(*map(float, noise)),))


def stated(
    noise: NoiseModel | str | None, sigma: Level | None, batch: Tensor
) -> list[NoiseModel] | None:
    """Each image's model, or None if it is still to be fitted."""
    dims = batch.ndim - 2
    if isinstance(noise, NoiseModel):
        if sigma is not None:
            raise ValueError("a noise model or a gain has its own level, so it takes no sigma")
        noise.require_fits(batch)
        return [noise.in_dimensions(dims)] * len(batch)
    if sigma is None:
        return None
    kind = Gaussian if noise in (None, "auto") else family_named(str(noise))
    try:
        rows = noise_levels(sigma, batch).flatten(1).tolist()
    except ValueError:
        if (maps := as_float(sigma)).shape[-dims:] != batch.shape[2:] or kind is not Gaussian:
            raise
        return _mapped(maps, batch)
    laws = [tuple(kind.from_sigma(s) if s else Gaussian(0.0) for s in row) for row in rows]
    return [NoiseModel(row, spatial_dims=dims) for row in laws]


def for_each(
    noise: Noise, sigma: Level | None, batch: Tensor, valid: Tensor | None
) -> list[NoiseModel]:
    """Each image's model, as stated or else fitted."""
    said, dims = understood(noise), batch.ndim - 2
    return stated(said, sigma, batch) or [
        fit_noise(
            image,
            None if valid is None else valid[n],
            spatial_dims=dims,
            family=str(said or "auto"),
        )
        for n, image in enumerate(batch)
    ]


def _mapped(maps: Tensor, batch: Tensor) -> list[NoiseModel]:
    leading = maps.shape[: 2 - batch.ndim]
    if len(leading) > 2 or any(
        n not in (1, m) for n, m in zip(leading[::-1], batch.shape[1::-1], strict=False)
    ):
        raise ValueError(
            f"sigma has shape {tuple(maps.shape)}, but the images {tuple(batch.shape)}"
        )
    if not (maps.isfinite() & (maps >= 0)).all():
        raise ValueError("sigma must be finite and not negative at every pixel")
    plain = NoiseModel((Gaussian(1.0),), spatial_dims=batch.ndim - 2)
    return [dataclasses.replace(plain, sigma_map=each) for each in maps.expand(batch.shape)]


def white_estimate(image: Tensor, valid: Tensor | None, family: str | None) -> NoiseModel:
    """Each channel's white noise on its own, as the models without a spectrum were built for."""
    image, dims = image if valid is None else torch.where(valid, image, torch.nan), image.ndim - 1
    laws: list[Any] = []
    for channel in image:
        values = channel[channel.isfinite()] if valid is not None else channel.flatten()
        if not len(values) or (len(values) > 1 and (values == values[0]).all()):
            laws.append(Gaussian(0.0))
        elif family == Photons.name:
            laws.append(Photons(*estimate_poisson_gaussian(channel, spatial_dims=dims)))
        else:
            laws.append(Gaussian(float(estimate_noise(channel, spatial_dims=dims))))
    return NoiseModel(tuple(laws), spatial_dims=dims)
