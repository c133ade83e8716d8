"""From what a user gives as the blur, or from an image's own optics, to its PSFs."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.tensors import Array, as_float, require_finite
from ..io.info import SPATIAL
from ..io.named import Image, open_image
from . import psf, stated_optics
from .blur import unit_kernel
from .optics import Optics

OF_CHANNELS = ("wavelength", "excitation")
OPTICS = ("na", *OF_CHANNELS, "kind", "index", "pinhole")


class MeasuredPSF(NamedTuple):
    """An image of a point, with its `axes`, which may be `guessed`, and its `spacing` in µm."""

    values: Tensor
    axes: str
    spacing: Mapping[str, float]
    guessed: bool = False
    name: str = "the PSF"


class Grid(NamedTuple):
    """What is known of the blurred image: the `sizes` of its spatial axes, by letter and in its own
    order, their `spacing` in µm, the number of its `channels`, and its file's `metadata`."""

    sizes: dict[str, int]
    spacing: Mapping[str, float]
    channels: int
    metadata: dict[str, Any]


GivenBlur = list[Tensor] | MeasuredPSF | dict[str, Any]


def understood(kernel: Any) -> GivenBlur:
    """Kernels, a PSF's image, or the optics as far as they are given. A file is read here."""
    if kernel is None or isinstance(kernel, Mapping):
        return _checked_optics({k: v for k, v in (kernel or {}).items() if v is not None})
    kernel = open_image(kernel) if isinstance(kernel, str | os.PathLike) else kernel
    if isinstance(kernel, Image):
        info = kernel.info
        kernel = MeasuredPSF(
            kernel.read().cpu(), kernel.axes, info.micrometres, info.guessed, str(info.path)
        )
    if isinstance(kernel, MeasuredPSF):
        require_finite(kernel.values, kernel.name)
        return kernel
    several = isinstance(kernel, Sequence) and len(kernel) > 0 and isinstance(kernel[0], Array)
    return [as_float(each).detach().cpu() for each in (kernel if several else [kernel])]


def _checked_optics(given: dict[str, Any]) -> dict[str, Any]:
    """Values that contradict nothing stand in for those that a file may state."""
    if unknown := given.keys() - set(OPTICS):
        raise ValueError(f"the optics have no {min(unknown)}; there are {', '.join(OPTICS)}")
    given |= {name: np.ravel(given[name]).tolist() for name in given.keys() & OF_CHANNELS}
    harmless: dict[str, Any] = {"na": 0.01, "kind": "confocal"}
    harmless |= given | {"wavelength": 500, "excitation": None}
    plain = Optics(**harmless)
    for name in OF_CHANNELS:
        for value in given.get(name, ()):
            replace(plain, **{name: value})
    return given


def is_volume(blur: GivenBlur) -> bool:
    """Whether the blur itself says that the image has three axes of space."""
    if isinstance(blur, MeasuredPSF):
        return blur.values.ndim == 3 if blur.guessed else "Z" in blur.axes
    return isinstance(blur, list) and blur[0].ndim == 3 and len(blur[0]) > 1


def kernels_for(blur: GivenBlur, grid: Grid) -> tuple[list[Tensor], str]:
    """One kernel or one for each channel, and their description.

    They have the sum 1, and the grid's axes; those of a kernel for pictures have a depth of 1.
    """
    if isinstance(blur, dict):
        optics = _optics(blur, grid)
        kernels, words = _computed(optics, grid)
    else:
        given = _measured(blur, grid) if isinstance(blur, MeasuredPSF) else blur
        kernels = [_fitted(psf.cleaned(kernel), kernel.shape, grid) for kernel in given]
        words = f"{'x'.join(map(str, kernels[0].shape))} pixels"
    if len(kernels) not in (1, grid.channels):
        raise ValueError(f"there are {len(kernels)} kernels for {grid.channels} channels")
    return kernels, words


def _fitted(kernel: Tensor, given: Sequence[int], grid: Grid) -> Tensor:
    axes = list(grid.sizes)
    if len(axes) == 3 and kernel.ndim > 1 and math.prod(kernel.shape[:-2]) == 1:
        depth = next(number for number, axis in enumerate(axes) if axis not in "YX")
        kernel = kernel.reshape(kernel.shape[-2:]).unsqueeze(depth)
    kernel = unit_kernel(kernel, len(axes))
    if any(k > grid.sizes[a] for k, a in zip(kernel.shape, axes, strict=True) if a in "YX"):
        raise ValueError(
            f"the kernel has shape {tuple(given)}, but must be no larger than the image, "
            f"{tuple(grid.sizes.values())}"
        )
    psf.warn_if_off_centre(kernel)
    return kernel


def _optics(given: dict[str, Any], grid: Grid) -> list[Optics]:
    """Of each channel, or of all. What is given wins over the file."""
    count, found = grid.channels, []
    for name in given.keys() & OF_CHANNELS:
        if len(given[name]) not in (1, count):
            raise ValueError(
                f"--{name} has {len(given[name])} values, but there are {count} channels"
            )
    for number, stated in enumerate(stated_optics.of_each_channel(grid.metadata, count)):
        own = {k: v[number % len(v)] if k in OF_CHANNELS else v for k, v in given.items()}
        known = stated_optics.arguments(stated, given.get("kind")) | own
        where = f" for channel {number + 1}" * (count > 1)
        if not known["kind"]:
            raise ValueError(
                f"there is no model of the blur in {stated['mode']}{where}; give --kernel or --kind"
            )
        if missing := [f"--{name}" for name in ("na", "wavelength") if known[name] is None]:
            raise ValueError(
                f"the optics are unknown{where}; give {' and '.join(missing)}, or --kernel"
            )
        found.append(Optics(**known))
    return found[:1] if len(set(found)) == 1 else found


def _computed(optics: Sequence[Optics], grid: Grid) -> tuple[list[Tensor], str]:
    axes = [axis for axis in SPATIAL if grid.sizes.get(axis, 1) > 1]
    if axes[-2:] != ["Y", "X"]:
        raise ValueError("the optics need a picture or a volume, with the axes Y and X")
    if missing := [axis for axis in axes if axis not in grid.spacing]:
        advice = f"give --spacing {' '.join(axes)} in µm"
        advice += ", or name frames with --axes" * ("Z" in missing)
        raise ValueError(f"the pixel size along {''.join(missing)} is unknown; {advice}")
    steps = [grid.spacing[axis] for axis in axes]
    largest = [psf.largest_size(axis, grid.sizes[axis]) for axis in axes]
    kernels = [each.psf(steps, list(map(min, each.usual_shape(steps), largest))) for each in optics]
    shown = optics if len(optics) <= 4 else [optics[0], "...", optics[-1]]
    words = f"{' / '.join(map(str, shown))}; {_listed(steps)} µm"
    return [_along(psf.trimmed(kernel), axes, grid) for kernel in kernels], words


def _along(kernel: Tensor, axes: Sequence[str], grid: Grid) -> Tensor:
    """From a kernel with these `axes` to one with the grid's."""
    kernel = kernel.permute([axes.index(axis) for axis in grid.sizes if axis in axes])
    return kernel[tuple(slice(None) if axis in axes else None for axis in grid.sizes)]


def _measured(given: MeasuredPSF, grid: Grid) -> list[Tensor]:
    """At the image's pixel size. Axes that are neither space nor its channels are averaged."""
    values, axes = given.values, given.axes
    if given.guessed and values.ndim == 3 == len(grid.sizes):  # however few its slices are
        axes = "".join(grid.sizes)
    sizes = dict(zip(axes, values.shape, strict=True))
    depth = [axis for axis in "ZT" if sizes.get(axis, 1) > 1][:1]
    if depth and len(grid.sizes) < 3:
        raise ValueError(f"{given.name} is a volume, but the image has no axis Z")
    space = [axis for axis in axes if axis in (*depth, "Y", "X")]
    planes = values.movedim([axes.index(axis) for axis in space], list(range(-len(space), 0)))
    planes = planes.reshape(-1, *planes.shape[-len(space) :])
    kernels = list(planes) if len(planes) == grid.channels and "C" in axes else [planes.mean(0)]
    factors = psf.resampling_factors("".join(space), given.spacing, grid.spacing)
    if any(factor != 1 for factor in factors):
        shared = [axis for axis in space if axis in given.spacing and axis in grid.spacing]
        old, new = (_listed([each[a] for a in shared]) for each in (given.spacing, grid.spacing))
        outcome = "; one must be wrong, so the kernel is used as it is"
        if psf.plausible(factors):
            outcome = ", so the kernel is resampled"
            kernels = [psf.resampled(psf.cleaned(kernel), factors) for kernel in kernels]
        message = f"{given.name} has pixels of {old} µm, and the image of {new} µm{outcome}"
        warnings.warn(message, stacklevel=1)
    by_name = not given.guessed and set(space) == set(grid.sizes)
    return [_along(kernel, space, grid) for kernel in kernels] if by_name else kernels


def binned(kernel: Tensor, factors: Sequence[float], sizes: Sequence[int]) -> Tensor:
    """For a grid of these `sizes` whose pixels are `factors` times as large."""
    factors = [
        factor if taps > 1 else 1 for factor, taps in zip(factors, kernel.shape, strict=True)
    ]
    if all(factor == 1 for factor in factors):
        return kernel
    kernel = psf.resampled(kernel, factors)
    for axis, (factor, size) in enumerate(zip(factors, sizes, strict=True)):
        rim = max(0, kernel.shape[axis] - size + 1) // 2 if factor != 1 else 0
        kernel = kernel.narrow(axis, rim, kernel.shape[axis] - 2 * rim)
    return kernel / torch.sum(kernel)


def isolation(kernel: Tensor) -> tuple[float, float]:
    """How far a point's peak stands above its neighbours in the plane, over their own range; and
    the same for the four pixels that share a point between them, over the height of their rim."""
    dims = min(2, kernel.ndim)
    padded = torch.nn.functional.pad(kernel, [1, 1] * dims)
    plane = np.unravel_index(int(padded.argmax()), padded.shape)
    around = padded[plane[:-dims]][tuple(slice(n - 1, n + 2) for n in plane[-dims:])]
    *ring, peak = around.flatten().sort().values.tolist()
    low, high = ring[dims - 1], ring[-dims]
    single = (peak - high) / (high - low) if high > low else math.inf if peak > high else 0.0
    # In a round peak, the sixth largest value is a diagonal neighbour's.
    rim = float(padded[plane[:-dims]].flatten().sort().values[-6:][0])
    return single, peak / rim - 1 if rim > 0 else math.inf


def _listed(steps: Sequence[float]) -> str:
    return " x ".join(f"{step:.4g}" for step in steps)
