"""Undo a known blur."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core import filling, padding
from ...core.solvers import Callback, asks_to_stop, largest_eigenvalue
from ...core.tensors import Array, Level, as_float, by_parts, noise_levels
from ...models.defaults import default_model, is_speed
from ...models.protocol import Denoiser, contrast, traits_of
from ...noise import choice
from ...noise.choice import Noise
from ...noise.model import NoiseModel
from ...noise.white import estimate_noise
from ...physics import psf
from ...physics.blur import Blur, unit_kernel
from ...physics.bounded import InRoots, NonNegative, PoissonGaussian
from ...physics.terms import DataTerm, photon_laws, weighting
from .. import model_choice
from .splitting import Options, Schedule, in_tiles, solve, unit_of
from .trained import is_trained, reconstructed


class _Recipe(NamedTuple):
    """How pictures, or volumes, are deblurred."""

    gaussian: Schedule
    counts: Schedule
    tolerance: float
    root_base: float  # see `InRoots`
    more_at_first: int  # see `PoissonGaussian`


# Chosen on the pictures of Train400 that training holds out.
_PICTURES = _Recipe(
    gaussian=Schedule(steps=12, first=0.5, last=0.01, floor=3.0, weight=0.7, memory=1.0),
    counts=Schedule(steps=12, first=0.5, last=0.01, floor=2.0, weight=0.3, memory=0.6),
    tolerance=0.01,
    root_base=2.0,
    more_at_first=0,
)
# A volume's denoiser takes most of the time, so its steps are few and long. Chosen on made-up cells
# and on the training part of the brain.
_VOLUMES = _Recipe(
    gaussian=Schedule(
        steps=8, first=0.5, last=0.01, floor=3.8, weight=0.3, memory=0.5,
        first_floor=8.0, least_rho=3e-3, caution=0.7, relief=2.5, dither=0.2,
    ),
    counts=Schedule(
        steps=5, first=0.5, last=0.01, floor=2.7, weight=0.1, memory=0.4,
        first_floor=6.0, least_rho=1e-3, caution=2.5, relief=1.4, dither=0.3, quick_steps=4,
    ),
    tolerance=0.15,
    root_base=0.2,
    more_at_first=8,
)  # fmt: skip
_RIM = 2  # voxels around the frame that are denoised with it
_RINGING = 0.01  # of the light, below zero


@torch.no_grad()
def deblur(
    image: Array,
    kernel: Array | Sequence[Array],
    sigma: Level | None = None,
    model: model_choice.Choice = None,
    *,
    spatial_dims: int | None = None,
    noise: Noise = None,
    nonnegative: bool | None = None,
    strength: float = 1.0,
    tile: int | None = None,
    max_iterations: int = 100,
    tolerance: float | None = None,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Undo a convolution with `kernel`, whose centre is at size // 2 and whose sum is scaled to 1.

    The scene just outside the frame is estimated too, so nothing is assumed about the borders and
    they do not ring. A measured kernel loses its camera offset, and one that is centred at its
    corner is recentred, with a warning. One of three axes makes the image a volume, and one of two
    deblurs a stack frame by frame. A list has a kernel for each channel.

    With neither `sigma` nor `noise`, white noise is estimated. `noise="auto"` fits a sensor's, and
    "poisson-gaussian" uses the likelihood of photon counts. `nonnegative` forbids negative light;
    if None, it does so for photon counts, and where positive data would ring far below zero. The
    other arguments are as for `reconstruct`; `tolerance` is by default 0.01 for pictures, and
    0.15 for volumes.

    >>> deblur(torch.linspace(0, 1, 50).expand(40, 50), torch.ones(3, 5), sigma=0.01).shape
    torch.Size([40, 50])
    """
    image, chosen = as_float(image), model_choice.resolve(model, with_physics=True)
    trained = is_trained(chosen, noise)
    kernels = [as_float(each) for each in (kernel if _is_list_of_kernels(kernel) else [kernel])]
    given = kernels[0].shape
    if nonnegative and image.is_complex():
        raise ValueError("a complex image cannot be nonnegative")
    if spatial_dims is None and is_speed(chosen) and len(given) == 3 and given[0] > 1:
        spatial_dims = 3
    batch = model_choice.batch_for(image, chosen, spatial_dims)
    if batch.ndim == 5 and len(given) > 1 and given[:-2] in ((), (1,)):  # frame by frame
        kernels = [each.reshape(1, *each.shape[-2:]) for each in kernels]
        chosen = model_choice.shipped(default_model(chosen)) if is_speed(chosen) else chosen
    chosen, dims = model_choice.placed(chosen, batch), batch.ndim - 2
    # A network for pictures keeps their recipe, also where it takes a stack slice by slice.
    deep = dims == 3 and traits_of(chosen).spatial_dims == 3 and not traits_of(chosen).iterative
    recipe = _VOLUMES if deep else _PICTURES
    tolerance = recipe.tolerance if tolerance is None else tolerance
    options = Options(strength, max_iterations, tolerance, callback)
    kernel = _for_channels(kernels, batch)
    taps = kernel.shape[1:]
    unit = unit_of(batch)
    if sigma is None and noise is None:
        sigma = estimate_noise(batch / unit, spatial_dims=dims, per_channel=True) * unit
    noises = None if noise is None else choice.for_each(noise, sigma, batch, None)
    levels = None if noises else noise_levels(sigma, batch) / unit  # type: ignore[arg-type]
    start = batch if init is None else model_choice.like_batch(init, image, batch)
    spread = contrast(start / unit, chosen)
    if deep and init is None:  # the first long steps would take the noise of the start for detail
        start = by_parts(lambda part: filling.averaged(part, 1), batch)
    quick = model_choice.placed("fast", batch) if deep and model is None else None
    problem = _Problem(
        kernel, chosen, quick, recipe, noises, levels, unit, spread, options, init is not None
    )

    def solved(cut: Any) -> Tensor:
        solver = problem.reconstructed if trained else problem.solved
        return solver(batch[cut], start[cut], nonnegative)

    if noises and any(each.sigma_map is not None for each in noises):
        result = solved(...)
    else:
        result = in_tiles(solved, batch, tile, max(taps) + 24 if dims < 3 else max(taps) // 2 + 8)
    return result.reshape(image.shape).to(image.dtype)


def _is_list_of_kernels(kernel: Any) -> bool:
    return isinstance(kernel, Sequence) and len(kernel) > 0 and isinstance(kernel[0], Array)


def _for_channels(kernels: list[Tensor], batch: Tensor) -> Tensor:
    """(1 or C, *taps), each with the sum 1."""
    if len(kernels) not in (1, batch.shape[1]):
        raise ValueError(f"there are {len(kernels)} kernels for {batch.shape[1]} channels")
    ready = []
    for given in kernels:
        kernel = given.to(batch.device) if given.is_complex() else given.to(batch.real)
        ready.append(kernel := unit_kernel(psf.cleaned(kernel), batch.ndim - 2))
        if any(k > n for k, n in zip(kernel.shape[-2:], batch.shape[2:][-2:], strict=True)):
            raise ValueError(
                f"the kernel has shape {tuple(given.shape)}, but must be no larger than the image, "
                f"{tuple(batch.shape[2:])}"
            )
        psf.warn_if_off_centre(kernel)
    return psf.stacked(ready)


def _rings(result: Tensor, data: Tensor, levels: Tensor | None, unit: float) -> bool:
    """Whether the data are light, and the result holds much that is negative."""
    slack = 0 if levels is None else 6 * levels * unit
    least = data.amin(tuple(range(2, data.ndim)), keepdim=True)
    negative = -result.clamp(max=0).div(unit).sum()
    light = (data >= -slack).all() and (result < 3 * least.clamp(max=0) - slack).any()
    return bool(light and negative > _RINGING * (data / unit - least.clamp(min=0) / unit).sum())


@dataclasses.dataclass(frozen=True)
class _Problem:
    """What the tiles share. `levels` and `spread` are in `unit`s, which keep squares in range."""

    kernel: Tensor
    model: Denoiser
    quick: Denoiser | None  # see `solve`
    recipe: _Recipe
    noises: list[NoiseModel] | None
    levels: Any
    unit: float
    spread: Tensor
    options: Options
    started: bool  # by the user

    def reconstructed(self, image: Tensor, start: Tensor, nonnegative: bool | None) -> Tensor:
        blur, y = Blur(self.kernel, image.shape[2:], per_channel=True), image / self.unit
        options = self.options.in_units(self.unit, lambda z: z[blur.frame])
        init = padding.pad(start / self.unit, blur.margins, "replicate") if self.started else None
        scene = reconstructed(self.model, y, blur, self.levels, y.ndim - 2, options, init)
        if nonnegative:
            scene = _with_the_light_of(y, scene.clamp_(min=0), blur)
        return scene[blur.frame] * self.unit

    def solved(self, image: Tensor, start: Tensor, nonnegative: bool | None) -> Tensor:
        if nonnegative is not None or image.is_complex():
            return self._solved(image, start, nonnegative, self.options)

        def rings(result: Tensor) -> bool:
            return _rings(result, image, self.levels, self.unit)

        def watch(iteration: int, result: Tensor) -> bool:
            told = self.options.callback and asks_to_stop(self.options.callback(iteration, result))
            return told or (iteration == self.recipe.gaussian.steps and rings(result))

        result = self._solved(image, start, None, dataclasses.replace(self.options, callback=watch))
        return self._solved(image, start, True, self.options) if rings(result) else result

    def _solved(
        self, image: Tensor, start: Tensor, nonnegative: bool | None, options: Options
    ) -> Tensor:
        blur, y = Blur(self.kernel, image.shape[2:], per_channel=True), image / self.unit
        laws = photon_laws(self.noises, y) if (blur.kernel >= 0).all() else None
        term: DataTerm
        if laws:
            gain, variance = laws[0] / self.unit, laws[1] / self.unit**2
            nonnegative, mean = nonnegative is not False, y.new_zeros(())
            term = counts = PoissonGaussian(
                blur.A,
                blur.A_adjoint,
                y,
                gain.to(y),
                variance.to(y),
                nonnegative=nonnegative,
                more_at_first=self.recipe.more_at_first,
            )
            levels, schedule = counts.sigma, self.recipe.counts
        else:
            # Without its mean, the image keeps its precision under a large offset.
            mean, schedule = y.mean(tuple(range(2, y.ndim)), keepdim=True), self.recipe.gaussian
            found = weighting(self.noises, image) if self.noises else None
            levels = found.sigma / self.unit if found else self.levels
            term = plain = blur.data_term(y - mean, found.weigh if found else torch.clone)
            if nonnegative:
                like = padding.pad(y, blur.margins, "zeros")
                term = NonNegative(plain, -mean, 1.1 * largest_eigenvalue(plain.normal, like, 10))
        roots = InRoots(counts, self.recipe.root_base) if laws else None
        light = roots.light if roots else lambda z: z + mean
        options = options.in_units(self.unit, lambda z: light(z)[blur.frame])
        start = padding.pad(start / self.unit - mean, blur.margins, "replicate")
        term, start = (roots, roots.of(start)) if roots else (term, start)
        # A volume's margins are often larger than its frame, and the data say little about them.
        within = _widened(blur.frame, _RIM) if self.recipe is _VOLUMES else None
        solution = solve(
            term, start, levels, self.model, schedule, options, self.spread, within, self.quick
        )
        scene = light(solution)
        if nonnegative:
            scene = _with_the_light_of(y, scene.clamp_(min=0), blur)
        return scene[blur.frame] * self.unit


def _widened(frame: Any, rim: int) -> Any:
    return ..., *(slice(max(0, cut.start - rim), cut.stop + rim) for cut in frame[1:])


def _with_the_light_of(y: Tensor, scene: Tensor, blur: Blur) -> Tensor:
    """Cutting off negative values adds light. A smooth factor takes it out where it went in."""
    edge = max(8, math.ceil(max(blur.taps[-2:]) / 2))
    want, have = (filling.averaged(x, edge).clamp(min=0) for x in (y, blur.A(scene)))
    small = 0.05 * have.mean(tuple(range(2, y.ndim)), keepdim=True) + 1e-30
    return scene * padding.pad((want + small) / (have + small), blur.margins, "replicate")
