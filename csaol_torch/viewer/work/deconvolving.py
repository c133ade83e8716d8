"""Deconvolve each channel and time of a layer, under a measured PSF or that of the optics."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...core.solvers import Callback
from ...core.tensors import as_float
from ...physics import psf
from ...physics.optics import Optics
from ...restore.execute.blocks import within
from ...restore.inverse import deblur
from ...restore.pipeline.arrangement import Region
from ...restore.progress import ProgressCallback, silent, subinterval
from .jobs import Job, device
from .results import Lazy, View, prepare
from .sources import Level, Source

_BLOCK_EDGES = {2: 2048, 3: 512}  # of a lazy result in Y and X, by the number of axes in space
_MARGIN = 24  # around such a block, beyond the kernel's size
_USUAL_ITERATIONS, _NEARLY_DONE = {2: 14, 3: 8}, 0.95

Blur = Source | Sequence[Optics]


class Options(NamedTuple):
    model: Any
    strength: float
    noise: str | None


def deconvolved(source: Source, blur: Blur, options: Options, view: View, job: Job) -> list[Any]:
    """An array for each level."""
    kernels = _measured(blur, source) if isinstance(blur, Source) else _computed(blur, source)
    if len(kernels) not in (1, source.size("C")):
        raise ValueError(
            f"there are {len(kernels)} wavelengths or PSFs for {source.size('C')} channels"
        )
    problems = [_Problem(source, level, kernels, options) for level in source.levels]
    if not source.lazy:
        return [problems[0].whole(job.on_progress)]
    levels = [Lazy(each.level, each.edges(_BLOCK_EDGES), each.block) for each in problems]
    prepare(levels, view, job.on_progress)
    return [level.result() for level in levels]


def _space(source: Source) -> str:
    if "Y" not in source.axes:
        raise ValueError(f"a PSF needs the axes Y and X, but the layer has {source.axes}")
    return "ZYX" if source.size("Z") > 1 else "YX"


def _computed(optics: Sequence[Optics], source: Source) -> list[Tensor]:
    space = _space(source)
    if any(letter not in source.spacing for letter in space):
        raise ValueError(
            f"the optics need the pixel size; type it above in µm, as {' '.join(space)}"
        )
    steps, largest = [source.spacing[letter] for letter in space], _largest(source, source.shape)
    return [each.psf(steps, list(map(min, each.usual_shape(steps), largest))) for each in optics]


def _largest(source: Source, shape: Sequence[int]) -> list[int]:
    return [psf.largest_size(axis, shape[source.axes.index(axis)]) for axis in _space(source)]


def _measured(given: Source, source: Source) -> list[Tensor]:
    """One kernel, or one for each channel, at the image's pixel size."""
    space, level = _space(given), given.levels[0]
    if len(space) > len(_space(source)):
        raise ValueError("the PSF is a volume, but the layer has no axis Z")
    planes = as_float(given.grouped(level.read(level.whole), space))
    kernels = list(planes) if len(planes) == given.size("C") else [planes.mean(0)]
    factors = psf.resampling_factors(space, given.spacing, source.spacing)
    if all(factor == 1 for factor in factors):
        return kernels
    if not psf.plausible(factors):
        raise ValueError("the PSF's pixel size is far from the layer's; check both layers' scale")
    warnings.warn("the PSF has another pixel size, and was resampled to the layer's", stacklevel=1)
    return [psf.resampled(psf.cleaned(kernel), factors) for kernel in kernels]


class _Problem:
    """One level, with the kernels for its pixels."""

    def __init__(
        self, source: Source, level: Level, kernels: list[Tensor], options: Options
    ) -> None:
        self.source, self.level, self.options = source, level, options
        self.space = _space(source)
        self.together = "S" * ("S" in source.axes) + self.space
        is_finest = level is source.levels[0]
        self.kernels = kernels if is_finest else [self._coarsened(each) for each in kernels]

    def _coarsened(self, kernel: Tensor) -> Tensor:
        factors = self.source.coarsening(self.level)
        kernel = psf.resampled(
            psf.cleaned(kernel), [factors[a] for a in self.space[-kernel.ndim :]]
        )
        for axis, most in enumerate(_largest(self.source, self.level.shape)[-kernel.ndim :]):
            if (size := kernel.shape[axis]) > most:
                kernel = kernel.narrow(axis, size // 2 - most // 2, most)
        return kernel

    def edges(self, longest: dict[int, int] | None = None) -> list[int]:
        """Of the blocks that are solved on their own. Only `longest` cuts along Y and X."""
        edges = []
        for letter, size in zip(self.source.axes, self.level.shape, strict=True):
            if longest and letter in "YX":
                size = min(size, longest[len(self.space)])
            edges.append(size if letter in self.together else 1)
        return edges

    def whole(self, on_progress: ProgressCallback) -> np.ndarray:
        result = np.empty(self.level.shape, np.result_type(self.level.array.dtype, np.float32))
        sides = zip(self.level.shape, self.edges(), strict=True)
        cuts = ([slice(n, n + edge) for n in range(0, size, edge)] for size, edge in sides)
        regions = list(itertools.product(*cuts))
        for done, region in enumerate(regions):
            share = subinterval(on_progress, done / len(regions), (done + 1) / len(regions))
            result[region] = self.block(region, share)
        return result

    def block(self, region: Region, on_progress: ProgressCallback = silent) -> np.ndarray:
        axes = self.source.axes
        channel = region[axes.index("C")].start if "C" in axes else 0
        kernel = self.kernels[channel % len(self.kernels)]
        wide, margin = list(region), max(kernel.shape[-2:]) + _MARGIN
        for axis in map(axes.index, "YX"):
            stop = min(self.level.shape[axis], region[axis].stop + margin)
            wide[axis] = slice(max(0, region[axis].start - margin), stop)
        values = self.level.read(tuple(wide))
        image = as_float(self.source.grouped(values, self.together)[0]).to(device())
        sharp = deblur(
            image, kernel, model=self.options.model, noise=self.options.noise,
            strength=self.options.strength, spatial_dims=len(self.space),
            callback=_counting(image, _USUAL_ITERATIONS[len(self.space)], on_progress),
        )  # fmt: skip
        stored_order = np.argsort([axes.index(letter) for letter in self.together])
        sharp_values = sharp.cpu().numpy().transpose(stored_order).reshape(values.shape)
        return sharp_values[within(region, tuple(wide))]


def _counting(image: Tensor, usual_passes: int, on_progress: ProgressCallback) -> Callback:
    """The solver iterates on each tile until it settles, so its share can only be estimated."""
    passes = 0.0

    def callback(iteration: int, tile: Tensor) -> None:
        nonlocal passes
        passes += tile.numel() / image.numel()
        on_progress(min(passes / usual_passes, _NEARLY_DONE))

    return callback
