"""Bring users' arrays and noise levels into the one layout that the library computes in."""

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .devices import has_double

Array = Tensor | np.ndarray
Level = float | Sequence[float] | Array

_PRECISE = torch.float32, torch.float64, torch.complex64, torch.complex128
_LARGEST_SINGLE = 2**20  # beyond it, float32 has steps of more than an eighth of a count


def as_float(values: Any) -> Tensor:
    """A floating or complex tensor. Integers become float32, or float64 if they are large."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        values = torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    if values.is_floating_point() or values.is_complex():
        return values
    single = values.float()
    if values.itemsize < 4 or not values.numel():
        return single
    least, most = single.aminmax()
    large = max(-least, most) > _LARGEST_SINGLE and has_double(values.device)
    return values.double() if large else single


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """`dtype`, with half precision raised to single."""
    return dtype if dtype in _PRECISE else torch.promote_types(dtype, torch.float32)


def sum_is_finite(values: Tensor) -> bool:
    """True proves that every value is finite, and needs no copy. A sum can also overflow."""
    return cmath.isfinite(values.sum().item())


def require_finite(values: Tensor, name: str) -> None:
    if torch.compiler.is_compiling():  # a graph cannot look at values
        return
    if not sum_is_finite(values) and (count := int((~values.isfinite()).sum())):
        raise ValueError(f"{name} has {count} NaN or infinite value{'s' * (count > 1)}")


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive and finite, not {value}")


def require_non_negative(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, but is {value}")


def shaped(values: Tensor, shape: Sequence[int]) -> Tensor:
    """`reshape`, with no operation at all if the shape is right already."""
    return values if values.shape == tuple(shape) else values.reshape(shape)


def narrowed(values: Tensor, cuts: Sequence[slice]) -> Tensor:
    """The first axes cut by these slices, with no operation for an axis that stays whole."""
    for axis, cut in enumerate(cuts):
        start, stop, _ = cut.indices(values.shape[axis])
        if stop - start < values.shape[axis]:
            values = values.narrow(axis, start, stop - start)
    return values


def by_parts(function: Callable[..., Tensor], *values: Tensor) -> Tensor:
    """Apply a real function to the real and to the imaginary parts."""
    if values[0].is_complex():
        return torch.complex(*(function(*map(part, values)) for part in (torch.real, torch.imag)))
    return function(*values)


def principal_phase(batch: Tensor) -> Tensor:
    """For each channel of a complex batch, the number of modulus 1 along which it varies most.

    It turns with the image. Of its two signs it has that of the mean.
    """
    axes = tuple(range(2, batch.ndim))
    mean = batch.mean(axes, keepdim=True)
    varying = batch - mean
    largest = varying.detach().abs().amax(axes, keepdim=True)
    moment = (varying / (largest + (largest == 0))).square().mean(axes, keepdim=True)
    phase = torch.polar(torch.ones_like(moment.real), moment.angle() / 2)
    return torch.where((mean * phase.conj()).real < 0, -phase, phase)


def in_phase(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """`by_parts` along the `principal_phase` and across it, so that a global phase has no say."""
    if not batch.is_complex():
        return function(batch)
    phase = principal_phase(batch)
    turned = batch * phase.conj()
    return batch + (by_parts(function, turned) - turned) * phase


def require_layout(shape: Sequence[int], spatial_dims: int, name: str = "the image") -> None:
    """Raise unless this is the shape (*spatial), (C, *spatial) or (B, C, *spatial)."""
    if spatial_dims not in (1, 2, 3):
        raise ValueError(f"spatial_dims must be 1, 2 or 3, not {spatial_dims}")
    if not 0 <= len(shape) - spatial_dims <= 2:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but with {spatial_dims} spatial axes it "
            "must be (*spatial), (channels, *spatial) or (batch, channels, *spatial)"
        )


def as_batch(
    images: Tensor, spatial_dims: int, name: str = "the image", *, finite: bool = True
) -> Tensor:
    """View (*spatial) or (C, *spatial) as (B, C, *spatial), after checking the values."""
    require_layout(images.shape, spatial_dims, name)
    if not images.numel():
        raise ValueError(f"{name} is empty: its shape is {tuple(images.shape)}")
    if finite:
        require_finite(images, name)
    return images[(None,) * (spatial_dims + 2 - images.ndim)]


def per_channel(level: Level, batch: Tensor, name: str = "sigma") -> Tensor:
    """One number, or one for each image, channel or both, shaped (B, C, 1, …) like `batch`.

    A list that fits both the images and the channels is read as one value for each image.
    """
    dtype, shape = working_dtype(batch.real.dtype), (*batch.shape[:2], *[1] * (batch.ndim - 2))
    if isinstance(level, int | float):  # made on the device, so that a CUDA graph can capture it
        require_non_negative(**{name: level})
        return torch.full(shape, level, dtype=dtype, device=batch.device)
    if isinstance(level, np.ndarray):
        level = as_float(level)
    values = torch.as_tensor(level, dtype=dtype, device=batch.device)
    if not torch.compiler.is_compiling():
        if values.shape == shape:
            return values
        if values.shape == (shape[0], 1, *shape[2:]):
            return values.expand(shape)
    given, (count, channels, *spatial) = tuple(values.shape), batch.shape
    if values.ndim == 1 and len(values) == count:
        values = values[:, None]
    elif values.ndim > max(2, len(spatial)) and math.prod(given[-len(spatial) :]) == 1:
        values = values.reshape(given[: -len(spatial)])
    values = torch.atleast_2d(values)
    if values.ndim > 2 or len(values) not in (1, count) or values.shape[1] not in (1, channels):
        raise ValueError(
            f"{name} has shape {given}, but must be one number, one for each of the {count} "
            f"images or one for each of the {channels} channels"
        )
    return values.expand(count, channels).reshape(count, channels, *[1] * len(spatial))


def noise_levels(level: Level, batch: Tensor, name: str = "sigma") -> Tensor:
    """`per_channel`, after a look at the values."""
    values = per_channel(level, batch, name)
    if not torch.compiler.is_compiling() and not (values.isfinite() & (values >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative, but is {level}")
    return values
