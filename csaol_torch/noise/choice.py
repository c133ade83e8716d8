"""From what a user says about the noise to a `NoiseModel` for each image."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ..core.tensors import Level, as_float, noise_levels, require_non_negative
from . import doubts, samples, under_blur
from .families.gaussian import Gaussian
from .families.photons import Photons
from .family import families, family_named
from .fitting import fit_noise, fit_screened
from .model import NoiseModel
from .poisson import estimate_poisson_gaussian
from .recorded import RecordedNoise
from .white import estimate_noise

Noise = NoiseModel | str | os.PathLike[str] | tuple[float, float] | None
WHITE_NAMES = (None, "gaussian", "poisson-gaussian")
_MOST_FRAMES = 64


@torch.no_grad()
def choose_noise(
    parts: Sequence[Tensor],
    noise: Noise = None,
    sigma: Level | None = None,
    *,
    colour: bool = True,
    frames: bool = False,
    recorded: RecordedNoise | None = None,
    takes_spectrum: bool = True,
    screened: bool = False,
    varying: bool | Literal["auto"] = False,
    blurred: bool = False,
) -> NoiseModel:
    """The noise of one image, or of the `parts` of a series: (C, *space), NaN where missing.

    The first of these that applies is taken:

    1. what `noise` and `sigma` state in full;
    2. the noise that a network has `recorded`, unless `noise` names a family;
    3. each channel's white noise, for a model that takes no spectrum, unless `noise` is "auto";
    4. the blind fit, of the family that `noise` names.

    Channels that are no `colour` are fitted apart. With `frames`, the first axis of space is time,
    along which the noise is independent. `screened` parts have no copies, and their flat fill is
    NaN already. `varying` adds a map of σ to the blind fit; "auto" does so where a screened
    picture shows that it needs one. The fit of screened parts which are `blurred` is checked
    against their white floor.
    """
    said, dims = understood(noise), parts[0].ndim - 1
    if given := stated(said, sigma, parts[0][None]):
        return given[0]
    family = said if isinstance(said, str) else None
    parts = _informative(parts)
    if not any(map(_has_values, parts)):
        return NoiseModel((Gaussian(0.0),), spatial_dims=dims)
    if family is None and recorded is not None:
        return recorded.for_image(_joined(parts))
    if family in WHITE_NAMES and not takes_spectrum:
        whole = _joined(parts)
        return white_estimate(whole, _known(whole), family)

    if not varying:
        parts = _informative([sample for part in parts for sample in samples.of(part)])
    shape = parts[0].shape[1:]
    if frames:
        step = len(parts) * parts[0].shape[1] // _MOST_FRAMES + 1
        parts = [frame for part in parts for frame in part[:, ::step].unbind(1)]
    fit = functools.partial(
        _fitted, family=family or "auto", screened=screened, varying=varying, blurred=blurred
    )
    if colour or len(parts[0]) == 1:
        found = fit(parts)
    else:
        channels = zip(*(part.split(1) for part in parts), strict=True)
        found = doubts.joined([fit(channel) for channel in channels])
    if frames and (plane := found.sigma_map) is not None:
        each = plane.unsqueeze(-3).expand(*plane.shape[:-2], *shape)
        found = dataclasses.replace(found, sigma_map=each)
    return found.in_dimensions(dims)


def _fitted(
    parts: Sequence[Tensor],
    family: str,
    screened: bool,
    varying: bool | Literal["auto"],
    blurred: bool,
) -> NoiseModel:
    dims = parts[0].ndim - 1
    if not (parts := list(filter(_has_values, parts))):
        return NoiseModel((Gaussian(0.0),), spatial_dims=dims)
    if varying is True or not screened:
        return fit_noise(parts, spatial_dims=dims, family=family, varying=varying is True)
    if blurred:
        parts = list(map(under_blur.without_defects, parts))
    masks = [_known(part) for part in parts]
    if parts[0].is_complex():
        parts, masks = [part.real for part in parts] + [part.imag for part in parts], 2 * masks
    noise = fit_screened(parts, masks, family, blurred, may_vary=bool(varying))
    kind = None if family == "auto" else family_named(family)
    return under_blur.checked(noise, parts, kind) if blurred else noise


def _informative(parts: Sequence[Tensor]) -> list[Tensor]:
    return [parts[index] for index in samples.informative(parts)]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), 1) if len(parts) > 1 else parts[0]


def _known(part: Tensor) -> Tensor | None:
    return None if part.sum().isfinite() else part.isfinite()


def _has_values(part: Tensor) -> bool:
    return (known := _known(part)) is None or bool(known.any())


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
    if isinstance(sigma, int | float):
        require_non_negative(sigma=sigma)
        law = kind.from_sigma(float(sigma)) if sigma else Gaussian(0.0)
        return [NoiseModel((law,) * batch.shape[1], spatial_dims=dims)] * len(batch)
    try:
        rows = noise_levels(sigma, batch).flatten(1).tolist()
    except ValueError:
        if (maps := as_float(sigma)).shape[-dims:] != batch.shape[2:] or kind is not Gaussian:
            raise
        return _mapped(maps, batch)
    laws = [tuple(kind.from_sigma(s) if s else Gaussian(0.0) for s in row) for row in rows]
    return [NoiseModel(row, spatial_dims=dims) for row in laws]


def for_each(noise: Noise, sigma: Level | None, batch: Tensor) -> list[NoiseModel]:
    """Each image's model, as stated or else fitted."""
    said = understood(noise)
    return stated(said, sigma, batch) or [choose_noise([image], said) for image in batch]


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
