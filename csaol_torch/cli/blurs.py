"""The kernels for `csaol deblur`: a file's at the image's pixel size, or those of the optics."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jsonargparse import Namespace
from torch import Tensor

from ..core.tensors import require_finite, require_positive
from ..io.info import SPATIAL
from ..io.named import Image, open_image
from ..physics import psf, stated_optics
from ..physics.optics import Optics
from .messages import report, say

_OF_CHANNELS = ("wavelength", "excitation")
_OPTICS = ("na", *_OF_CHANNELS, "kind", "index", "pinhole")


class Blurs:
    """What the flags alone contradict is refused at once."""

    def __init__(self, options: Namespace) -> None:
        self.flags = {name: options[name] for name in _OPTICS if options[name] is not None}
        if options.kernel and self.flags:
            raise ValueError(
                f"--kernel is the whole blur, so --{next(iter(self.flags))} has no use"
            )
        steps = options.spacing or []
        if len(steps) > 3:
            raise ValueError(f"--spacing takes one number, Y X, or Z Y X, not {len(steps)} numbers")
        for step in steps:
            require_positive(spacing=step)
        steps = steps * 2 if len(steps) == 1 else steps
        self.steps = dict(zip(SPATIAL[3 - len(steps) :], steps, strict=True))
        if self.flags:
            self._check_flags()
        self.given = open_image(options.kernel) if options.kernel else None
        if self.given:
            self.given = self.given.with_values(self.given.read())
            require_finite(self.given.read(), str(options.kernel))

    def _check_flags(self) -> None:
        """With values that contradict nothing in the place of those that the files may state."""
        flags: dict[str, Any] = {"na": 0.01, "wavelength": [500], "kind": "confocal"} | self.flags
        plain = Optics(**(flags | {name: flags.get(name, [None])[0] for name in _OF_CHANNELS}))
        for name in _OF_CHANNELS:
            for value in flags.get(name, ()):
                replace(plain, **{name: value})

    def of(self, image: Image) -> list[Tensor]:
        """One kernel, or one for each channel of `image.flattened`. A mosaic's are for a site."""
        steps, channels = image.info.micrometres | self.steps, _channel_numbers(image)
        count = max(channels) + 1
        if self.given:
            kernels = _from_file(self.given, image, steps, count)
        else:
            kernels = _from_optics(self._optics(image, count), image, steps)
        if image.info.mosaic:
            kernels = [_for_a_site(kernel, image) for kernel in kernels]
        return kernels if len(kernels) == 1 else [kernels[number] for number in channels]

    def _optics(self, image: Image, count: int) -> list[Optics]:
        """Of each channel, or of all. A flag wins over the file."""
        stated = stated_optics.of_each_channel(image.info.metadata, count)
        for name in _OF_CHANNELS:
            if len(values := self.flags.get(name, [None])) not in (1, count):
                raise ValueError(
                    f"--{name} has {len(values)} values, but there are {count} channels"
                )
        found = []
        for number, entries in enumerate(stated):
            flags = dict(self.flags)
            for name in flags.keys() & _OF_CHANNELS:
                flags[name] = flags[name][number % len(flags[name])]
            found.append(_merged(entries, flags, f" for channel {number + 1}" * (count > 1)))
        return found[:1] if len(set(found)) == 1 else found


def _channel_numbers(image: Image) -> list[int]:
    """For each channel of `image.flattened`, which also counts times and positions."""
    leading = image.info.reading_axes()[0]
    sizes = [size if name in "CS" else 1 for _, name, size in leading]
    numbers = np.arange(math.prod(sizes)).reshape(sizes)
    return np.broadcast_to(numbers, [size for *_, size in leading]).ravel().tolist()


def _space(image: Image) -> str:
    """The names of the spatial axes of `image.flattened`, with a dot for one that is no space."""
    kept = image.info.reading_axes()[1]
    return "".join(name if name in SPATIAL and size > 1 else "." for _, name, size in kept)


def _merged(stated: dict[str, Any], flags: dict[str, Any], where: str) -> Optics:
    known = stated_optics.arguments(stated, flags.get("kind")) | flags
    if not known["kind"]:
        raise ValueError(
            f"there is no model of the blur in {stated['mode']}{where}; give --kernel or --kind"
        )
    if missing := [f"--{name}" for name in ("na", "wavelength") if known[name] is None]:
        raise ValueError(
            f"its optics are unknown{where}; give {' and '.join(missing)}, or --kernel"
        )
    return Optics(**known)


def _from_optics(optics: Sequence[Optics], image: Image, steps: dict[str, float]) -> list[Tensor]:
    space, sizes = _space(image), image.info.shape[1:]
    axes = [axis for axis in SPATIAL if axis in space]
    if len(axes) < 2:
        raise ValueError(f"the optics need a picture or a volume, but its axes are {image.axes}")
    if missing := [axis for axis in axes if axis not in steps]:
        advice = f"give --spacing {' '.join(axes)} in µm"
        advice += ", or name frames with --axes" * ("Z" in missing)
        raise ValueError(f"its pixel size along {''.join(missing)} is unknown; {advice}")
    spacing = [steps[axis] for axis in axes]
    most = {axis: psf.largest_size(axis, size) for axis, size in zip(space, sizes, strict=True)}
    kernels = []
    for each in optics:
        shape = [min(n, most[a]) for n, a in zip(each.usual_shape(spacing), axes, strict=True)]
        kernel = each.psf(spacing, shape).permute([axes.index(a) for a in space if a != "."])
        kernels.append(kernel[tuple(None if axis == "." else slice(None) for axis in space)])
    say(f"{image.info.path}: {' | '.join(map(str, optics))} | {_listed(spacing)} µm")
    return kernels


def _from_file(given: Image, image: Image, steps: dict[str, float], count: int) -> list[Tensor]:
    values, space = given.read(), _space(given)
    # A small array has no names for its axes, and for a volume three of them are space.
    if given.info.guessed and values.ndim == 3 == image.info.spatial_dims:
        kernels, space = [values], SPATIAL
    elif len(planes := given.flattened(values)) == count and "C" in given.axes:
        kernels = list(planes)
    else:
        kernels = [planes.mean(0)]
    own = given.info.micrometres
    shared = [axis for axis in space if axis in own and axis in steps]
    factors = psf.resampling_factors(space, own, steps)
    if all(factor == 1 for factor in factors):
        return kernels
    old, new = (_listed([each[axis] for axis in shared]) for each in (own, steps))
    sizes = f"{given.info.path} has pixels of {old} µm, and {image.info.path} of {new} µm"
    if not psf.plausible(factors):
        warnings.warn(f"{sizes}; one must be wrong, so the kernel is used as it is", stacklevel=1)
        return kernels
    report("note", f"{sizes}, so the kernel is resampled")
    return [psf.resampled(psf.cleaned(kernel), factors) for kernel in kernels]


def _for_a_site(kernel: Tensor, image: Image) -> Tensor:
    """On the coarser grid of one site of the image's mosaic, and no larger than that."""
    edge = math.isqrt(len(image.info.mosaic or ""))
    kernel = torch.atleast_2d(psf.cleaned(kernel))
    kernel = psf.resampled(kernel, [1] * (kernel.ndim - 2) + [edge, edge])
    for axis in (-2, -1):
        rim = max(0, kernel.shape[axis] - image.info.shape[axis] // edge + 1) // 2
        kernel = kernel.narrow(axis, rim, kernel.shape[axis] - 2 * rim)
    return kernel


def _listed(steps: Sequence[float]) -> str:
    return " x ".join(f"{step:.4g}" for step in steps)
