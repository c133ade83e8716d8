"""Point spread functions as they are measured."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core import padding

_LEAST_SIZE = 5  # along a shorter axis, the centre and the edge cannot be told apart
_MOST_SHIFT = 1.5  # pixels from the centre that pass without a warning
_NEGLIGIBLE = 1e-5  # of the flux, in the two outermost slices along an axis
_LEAST_PLATEAU = 7  # pixels; across fewer, a plateau cannot be told from a tail
_PLATEAU_SLOPE = 0.2  # of its level; a PSF's own tail, at least as steep as 1/r, rises by more
_RINGS = 16  # of equal area in the focal plane; enough to show the dark ones of an Airy pattern
_LEAST_OFFSET = 0.02  # of the flux; a smaller one does no harm
_SYMMETRY = 1e-5  # relative; what float32 arithmetic may leave of a symmetry
_SIGNIFICANT = 4  # standard deviations, which noise reaches in one voxel of 30,000
_SMOOTHING = 1, 2, 4, 8  # pixels; the widths of the Gaussians that find ever fainter haze
_LOBES = 4  # of the Lanczos filter
_SAME_SIZE = 0.01  # pixel sizes that differ by a smaller share are equal
_MOST_RESAMPLING = 20  # pixel sizes that differ by a larger factor have a wrong unit


def cleaned(kernel: Tensor) -> Tensor:
    """With its centre in the middle, and without a camera's offset or an empty rim.

    A kernel that has been cleaned stays as it is.
    """
    if kernel.is_complex() or not kernel.numel() or not kernel.isfinite().all():
        return kernel  # `Blur` refuses it
    # Zeros around a measured kernel would hide its offset.
    return trimmed(without_offset(trimmed(_recentred(kernel))))


def _recentred(kernel: Tensor) -> Tensor:
    """Programs that convolve by FFT keep the centre at index 0, and the rest wraps around."""
    long = [axis for axis, size in enumerate(kernel.shape) if size >= _LEAST_SIZE]
    lateral = [axis for axis in long if axis >= kernel.ndim - 2]
    # Along one axis alone, a vibration's blur also has bright ends, but no dark middle.
    floor, contrast = (kernel.min(), 4) if len(lateral) > 1 else (0, 100)
    flux = (kernel - floor).square()
    wrapped = [axis for axis in long if _wraps(flux, axis, contrast)]
    if not (set(lateral) <= set(wrapped) and _fills_the_corners(flux, lateral)):
        wrapped = [axis for axis in wrapped if axis not in lateral]
    elif lateral and kernel.ndim == 3 and len(kernel) > 1 and flux[0].max() == flux.max():
        wrapped = [0, *lateral]  # however few its slices are
    if not wrapped:
        return kernel
    warnings.warn("the kernel was centred at its corner, and has been recentred", stacklevel=5)
    return torch.fft.fftshift(kernel, wrapped)


def _wraps(flux: Tensor, axis: int, contrast: float) -> bool:
    """Whether both ends are brighter than the middle by this factor, and more than points."""
    profile = flux.movedim(axis, 0).reshape(flux.shape[axis], -1).amax(1)
    ends, middle = profile[[0, -1]].min(), profile[len(profile) // 2]
    return bool(ends > contrast * middle + 1e-3 * profile.max() and profile[[1, -2]].max() > middle)


def _fills_the_corners(flux: Tensor, axes: Sequence[int]) -> bool:
    """A ring also touches every edge, but between the corners."""
    corners = flux
    for axis in axes:
        quarter = math.ceil(flux.shape[axis] / 4)
        corners = corners.roll(quarter, axis).narrow(axis, 0, 2 * quarter)
    return bool(corners.sum() > 0.6 * flux.sum())


def warn_if_off_centre(kernel: Tensor) -> None:
    """A shaken camera's path has no centre to miss, unless all of it lies to one side."""
    flux = torch.where(kernel > 0.02 * kernel.max(), kernel, 0).cpu().double()
    places, weights = flux.nonzero(), flux[flux > 0] / flux.sum()
    middle = weights @ places.double()
    offsets = middle - torch.tensor(kernel.shape, device="cpu") // 2
    if offsets.abs().max() < _MOST_SHIFT:
        return
    radius = (weights @ (places - middle).square().sum(1)).sqrt()
    shifts = (2 * middle).round().long() + 1 - torch.tensor(kernel.shape, device="cpu")
    mirrored = flux.flip(tuple(range(flux.ndim))).roll(shifts.tolist(), tuple(range(flux.ndim)))
    symmetric = torch.minimum(flux, mirrored).sum() > 0.7 * flux.sum()
    if symmetric or offsets.norm() > 1.5 * radius:
        pixels = ", ".join(f"{round(offset, 1) + 0:g}" for offset in offsets.tolist())
        warnings.warn(
            f"the kernel's flux lies ({pixels}) pixels off its centre at size // 2, which moves "
            "the result by as much the other way",
            stacklevel=4,
        )


def without_offset(kernel: Tensor) -> Tensor:
    """Subtract the camera's offset from a bead's picture, where it would act as a wide haze.

    A widefield PSF has a haze of its own, but away from the focal plane. An offset lies under
    everything, and shows as a plateau at that plane's rim, where the PSF itself is nearly zero.
    The noise goes with the offset, and the haze stays.
    """
    values = kernel.detach().cpu().double().numpy()
    rims = [(_rim(planes), number) for number, planes in enumerate(_as_planes(values))]
    if not rims:
        return kernel
    rim, number = min(rims)
    if not _is_offset(rim, values):
        return kernel
    warnings.warn(f"an offset of {rim.level:.4g} was taken off the kernel", stacklevel=5)
    result = _denoised(values - rim.level, rim)
    # Smoothing lays some haze on the focal plane's rim, where it would pass for another offset.
    focus, inwards = _focal_plane(planes := _as_planes(result)[number])
    planes[focus].flat[np.array_split(inwards, 4)[0]] = 0
    return torch.from_numpy(result).to(kernel.device, torch.result_type(kernel, 1.0))


class _Rim(NamedTuple):
    """The outermost quarter of the focal plane.

    `level` is its mean, `error` that mean's standard error, and `noise` its standard deviation.
    `ripple` is how far the next quarter inwards lies above it, or any ring around the peak below
    it, beyond what that noise explains.
    """

    level: float
    error: float
    noise: float
    ripple: float


def _as_planes(values: np.ndarray) -> list[np.ndarray]:
    """(planes, *plane), for each axis that may be the optical one. That one has the lowest rim."""
    if values.ndim != 3:
        wide = max(values.shape, default=0) >= _LEAST_PLATEAU and values.size >= 2 * _LEAST_PLATEAU
        return [values[None]] if wide else []
    stacks = [np.moveaxis(values, axis, 0) for axis in range(3)]
    return [stack for stack in stacks if min(stack.shape[1:]) >= _LEAST_PLATEAU]


def _focal_plane(planes: np.ndarray) -> tuple[int, np.ndarray]:
    """The peak's plane, and its flat indices from the rim to the peak."""
    focus, *peak = np.unravel_index(planes.argmax(), planes.shape)
    distances = np.square(np.indices(planes.shape[1:]).T - peak).sum(-1).T
    return int(focus), np.argsort(-distances, axis=None, kind="stable")


def _rim(planes: np.ndarray) -> _Rim:
    """The level is also averaged over the planes nearby, as far as their rims have no haze."""
    focus, inwards = _focal_plane(planes)
    ordered = planes.reshape(len(planes), -1)[:, inwards]
    rims, inner, *_ = np.array_split(ordered, 4, axis=1)
    outer = pooled = _without_outliers(rims[focus])
    noise, defocus = outer.std(ddof=1), abs(np.arange(len(planes)) - focus)

    def rise(part: np.ndarray, base: np.ndarray) -> float:
        """Of the mean, less three standard errors."""
        return part.mean() - base.mean() - 3 * noise * math.sqrt(1 / len(part) + 1 / len(base))

    for near in 2 ** np.arange(int(defocus.max()).bit_length()):
        added = _without_outliers(rims[(defocus >= near) & (defocus < 2 * near)])
        if rise(added, pooled) >= 0:
            break
        pooled = np.concatenate([pooled, added])
    rings = np.array_split(ordered[focus], min(_RINGS, len(inwards) // 2))
    dips = [rise(outer, _without_outliers(ring)) for ring in rings]
    ripple = max(rise(_without_outliers(inner[focus]), outer), *dips)
    return _Rim(pooled.mean(), noise / math.sqrt(len(pooled)), noise, ripple)


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """Tukey's fences, on percentiles far enough out to differ also for noise under one count."""
    low, high = np.percentile(values, [5, 95])
    return values[(values >= 2 * low - high) & (values <= 2 * high - low)]


def _is_offset(rim: _Rim, values: np.ndarray) -> bool:
    """Whether the rim is a plateau of some weight, under all the kernel and far below its peak."""
    height = values.max() - rim.level
    slack = _PLATEAU_SLOPE * min(rim.level, height / 2)
    if _is_symmetric(values):  # so it has no noise, and what varies at the rim are Airy rings
        plateau = max(rim.ripple, 2 * rim.noise, rim.level - values.min()) <= slack
    else:
        lowest = np.percentile(values, 1) + _SIGNIFICANT * rim.noise  # dead pixels aside
        plateau = max(rim.ripple, rim.level - lowest) <= slack
    heavy = rim.level * values.size > _LEAST_OFFSET * values.sum() > 0
    peaked = height > 10 * rim.noise + 0.1 * rim.level
    return bool(plateau and heavy and peaked and rim.level > rim.noise)


def _is_symmetric(values: np.ndarray) -> bool:
    """About its peak, as far as it reaches to both sides."""
    pairs = zip(np.unravel_index(values.argmax(), values.shape), values.shape, strict=True)
    part = values[tuple(slice(max(2 * at + 1 - size, 0), 2 * at + 1) for at, size in pairs)]
    return np.allclose(part, np.flip(part), rtol=_SYMMETRY, atol=0)


def _denoised(values: np.ndarray, rim: _Rim) -> np.ndarray:
    """Multiscale thresholding: what stands out of the noise is kept as it is, and the rest is
    smoothed ever more, until it does. So a haze far below one voxel's noise keeps its flux."""
    result = np.where(values > _SIGNIFICANT * rim.noise, values, 0)
    for width in _SMOOTHING:
        smooth = ndimage.gaussian_filter(values - result, width)
        averaged = math.prod(min(2 * math.sqrt(math.pi) * width, size) for size in values.shape)
        noise = rim.noise / math.sqrt(averaged)
        result += np.where(abs(smooth) > _SIGNIFICANT * noise + rim.error, smooth, 0)
    return result.clip(min=0)


def trimmed(kernel: Tensor) -> Tensor:
    """Without outer slices of negligible flux. The centre stays at size // 2."""
    shape = kernel.shape
    for axis, size in enumerate(shape):
        flux = kernel.abs().movedim(axis, 0).reshape(size, -1).sum(1)
        negligible = (flux + flux.flip(0))[: (size - 1) // 2] < _NEGLIGIBLE * flux.sum()
        empty = int(negligible.cumprod(0).sum())
        kernel = kernel.narrow(axis, empty, size - 2 * empty)
    return kernel if kernel.shape == shape else trimmed(kernel)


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
