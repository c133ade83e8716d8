"""Point spread functions as they are measured."""

import math
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..core import padding

_LEAST_SIZE = 5  # along a shorter axis, the centre and the edge cannot be told apart
_MOST_OFFSET = 1.5  # pixels
_NEGLIGIBLE = 1e-4  # of the light
_LOBES = 4
_SAME_SIZE, _MOST_RESAMPLING = 0.01, 20


def cleaned(kernel: Tensor) -> Tensor:
    """With its centre in the middle, and without a camera's offset or an empty rim."""
    if kernel.is_complex() or not kernel.numel() or not kernel.isfinite().all():
        return kernel  # `Blur` refuses it
    return _trimmed(without_offset(_recentred(kernel)))


def _recentred(kernel: Tensor) -> Tensor:
    """Programs that convolve by FFT keep the centre at index 0, and the rest wraps around."""
    long = [axis for axis, size in enumerate(kernel.shape) if size >= _LEAST_SIZE]
    lateral = [axis for axis in long if axis >= kernel.ndim - 2]
    # Along one axis alone, a vibration's blur also has bright ends, but no dark middle.
    floor, contrast = (kernel.min(), 4) if len(lateral) > 1 else (0, 100)
    light = (kernel - floor).square()
    wrapped = [axis for axis in long if _wraps(light, axis, contrast)]
    if not (set(lateral) <= set(wrapped) and _fills_the_corners(light, lateral)):
        wrapped = [axis for axis in wrapped if axis not in lateral]
    elif lateral and kernel.ndim == 3 and len(kernel) > 1 and light[0].max() == light.max():
        wrapped = [0, *lateral]  # however few its slices are
    if not wrapped:
        return kernel
    warnings.warn("the kernel was centred at its corner, and has been recentred", stacklevel=5)
    return torch.fft.fftshift(kernel, wrapped)


def _wraps(light: Tensor, axis: int, contrast: float) -> bool:
    """Whether both ends are brighter than the middle by this factor, and more than points."""
    profile = light.movedim(axis, 0).reshape(light.shape[axis], -1).amax(1)
    ends, middle = profile[[0, -1]].min(), profile[len(profile) // 2]
    return bool(ends > contrast * middle + 1e-3 * profile.max() and profile[[1, -2]].max() > middle)


def _fills_the_corners(light: Tensor, axes: Sequence[int]) -> bool:
    """A ring also touches every edge, but between the corners."""
    corners = light
    for axis in axes:
        quarter = math.ceil(light.shape[axis] / 4)
        corners = corners.roll(quarter, axis).narrow(axis, 0, 2 * quarter)
    return bool(corners.sum() > 0.6 * light.sum())


def warn_if_off_centre(kernel: Tensor) -> None:
    """A shaken camera's path has no centre to miss, unless all of it lies to one side."""
    light = torch.where(kernel > 0.02 * kernel.max(), kernel, 0).double().cpu()
    places, weights = light.nonzero(), light[light > 0] / light.sum()
    middle = weights @ places.double()
    offsets = middle - torch.tensor(kernel.shape, device="cpu") // 2
    if offsets.abs().max() < _MOST_OFFSET:
        return
    radius = (weights @ (places - middle).square().sum(1)).sqrt()
    shifts = (2 * middle).round().long() + 1 - torch.tensor(kernel.shape, device="cpu")
    mirrored = light.flip(tuple(range(light.ndim))).roll(shifts.tolist(), tuple(range(light.ndim)))
    symmetric = torch.minimum(light, mirrored).sum() > 0.7 * light.sum()
    if symmetric or offsets.norm() > 1.5 * radius:
        pixels = ", ".join(f"{round(offset, 1) + 0:g}" for offset in offsets.tolist())
        warnings.warn(
            f"the kernel's light lies ({pixels}) pixels off its centre at size // 2, which moves "
            "the result by as much the other way",
            stacklevel=4,
        )


def without_offset(kernel: Tensor) -> Tensor:
    """A camera adds a level to a bead's picture, which as part of a blur would be a wide haze.

    It shows as a plateau: the border is as bright as most of the kernel, and the peak far brighter.
    """
    long = [axis for axis, size in enumerate(kernel.shape) if size >= 7]
    if not long:
        return kernel
    border = torch.cat([kernel.select(axis, end).flatten() for axis in long for end in (0, -1)])
    level = border.median()
    noise = 1.48 * (border - level).abs().median()
    height = kernel.max() - level
    flat = kernel.median() - level <= noise + 0.01 * torch.minimum(level, height) + 2e-3 * height
    heavy = level * kernel.numel() > 0.1 * kernel.sum() > 0
    if not (flat and heavy and level > 2 * noise and height > 10 * noise + 0.1 * level):
        return kernel
    warnings.warn(f"an offset of {level:.4g} was taken off the kernel", stacklevel=5)
    kernel = kernel - level
    return torch.where(kernel > 3 * noise, kernel, 0)


def _trimmed(kernel: Tensor) -> Tensor:
    """The centre stays at size // 2."""
    for axis, size in enumerate(kernel.shape):
        light = kernel.abs().movedim(axis, 0).reshape(size, -1).sum(1)
        outermost = (light + light.flip(0)).cumsum(0)[: (size - 1) // 2]
        empty = int((outermost < _NEGLIGIBLE * light.sum()).sum())
        kernel = kernel.narrow(axis, empty, size - 2 * empty)
    return kernel


def stacked(kernels: Sequence[Tensor]) -> Tensor:
    """(kernels, *largest sizes), with their centres in one place."""
    if len({kernel.ndim for kernel in kernels}) != 1:
        raise ValueError("the channels' kernels must all have the same number of axes")
    sizes = [max(along) for along in zip(*(kernel.shape for kernel in kernels), strict=True)]

    def widened(kernel: Tensor) -> Tensor:
        pairs = list(zip(sizes, kernel.shape, strict=True))
        widths = [(n // 2 - k // 2, (n - 1) // 2 - (k - 1) // 2) for n, k in pairs]
        return padding.pad(kernel, widths, "zeros")

    return torch.stack([widened(kernel) for kernel in kernels])


def largest_size(axis: str, size: int) -> int:
    """The solver takes no kernel wider than the image, and none of it sees beyond its own depth."""
    return 2 * size - 1 if axis == "Z" else size - 1 + size % 2


def resampling_factors(
    axes: str, own: Mapping[str, float], wanted: Mapping[str, float]
) -> list[float]:
    """From a kernel's `own` pixel sizes. It is 1 where one is unknown, or both are about equal."""
    factors = [wanted[axis] / own[axis] if axis in own and axis in wanted else 1 for axis in axes]
    return [1 if abs(factor - 1) < _SAME_SIZE else factor for factor in factors]


def plausible(factors: Sequence[float]) -> bool:
    """Pixel sizes that are too far apart come from a wrong unit."""
    return all(1 / _MOST_RESAMPLING < factor < _MOST_RESAMPLING for factor in factors)


def resampled(kernel: Tensor, factors: Sequence[float]) -> Tensor:
    """For pixels that are `factors` times as large as the kernel's.

    Lanczos' filter for the larger pixel averages a measured kernel's noise, and unlike
    binning does not widen the blur.
    """
    result = kernel
    for axis, factor in enumerate(factors):
        if factor == 1:
            continue
        size = kernel.shape[axis]
        half = math.ceil(size // 2 / factor)
        old = torch.arange(size).to(kernel) - _centre(kernel, axis)
        new = torch.arange(-half, half + 1).to(kernel) * factor
        distances = (new[:, None] - old) / max(factor, 1)
        weights = distances.sinc() * (distances / _LOBES).sinc() * (distances.abs() < _LOBES)
        result = torch.tensordot(weights, result, ([1], [axis])).movedim(0, axis)
    result = result.clamp(min=0) if (kernel >= 0).all() else result
    return result / result.sum()


def _centre(kernel: Tensor, axis: int) -> float:
    """size // 2, unless an even kernel is symmetric about the point between two pixels."""
    size, mirrored = kernel.shape[axis], kernel.flip(axis)
    between = (kernel - mirrored).norm() < (kernel - mirrored.roll(1, axis)).norm()
    return (size - 1) / 2 if between else size // 2
