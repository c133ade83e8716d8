"""Undo a known blur."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...core import filling, padding
from ...core.tensors import by_parts
from ...models.defaults import is_speed
from ...models.protocol import Denoiser, traits_of
from ...models.tiling import window
from ...physics import background, psf, psf_choice
from ...physics.blur import Blur
from ...physics.bounded import InRoots, PoissonGaussian
from ...physics.likelihood import Measurements, measured, photon_parameters
from ...physics.terms import least_squares
from ..corrections.calibration import Calibration
from ..corrections.defects import Defects
from ..corrections.missing import Missing
from ..corrections.mosaic import Mosaic
from ..corrections.prefilter import Prefilter
from ..corrections.repeats import RepeatedChannels
from ..corrections.rescaling import Rescaling
from ..corrections.stains import Stains
from ..corrections.stripes import Stripes
from ..inverse.options import Prior, SolverOptions
from ..inverse.splitting import Schedule, is_reconstructor, solve, unrolled
from ..pipeline import planning
from ..pipeline.arrangement import steps_of
from ..pipeline.piece import Piece
from ..pipeline.plan import Plan
from ..pipeline.series import Series
from ..pipeline.step import Halo
from .inverse_problem import InverseProblem, InverseRequest, Statistics, closed, sample_after


class _Recipe(NamedTuple):
    """How pictures, or volumes, are deblurred."""

    gaussian: Schedule
    counts: Schedule
    tolerance: float  # for a model that takes no spectrum, and so runs until it settles
    root_base: float  # see `InRoots`
    more_at_first: int  # see `PoissonGaussian`


# Chosen on the pictures of Train400 that training holds out.
_PICTURES = _Recipe(
    gaussian=Schedule(steps=12, first=0.5, last=0.01, floor=3.0, weight=0.7, damping=1.0),
    counts=Schedule(steps=12, first=0.5, last=0.01, floor=2.0, weight=0.3, damping=0.6),
    tolerance=0.01,
    root_base=2.0,
    more_at_first=0,
)
# A volume's denoiser takes most of the time, so its steps are few and long. Chosen on made-up cells
# and on the training part of the brain.
_VOLUMES = _Recipe(
    gaussian=Schedule(
        steps=8, first=0.5, last=0.01, floor=3.8, weight=0.3, damping=0.5,
        first_floor=8.0, least_rho=3e-3, weight_slope=0.7, floor_slope=2.5, dither=0.2,
    ),
    counts=Schedule(
        steps=5, first=0.5, last=0.01, floor=2.7, weight=0.1, damping=0.4, first_floor=6.0,
        least_rho=1e-3, weight_slope=2.5, floor_slope=1.4, dither=0.3, quick_steps=4,
    ),
    tolerance=0.15,
    root_base=0.2,
    more_at_first=8,
)  # fmt: skip
_USUAL_CREST = 9  # standard deviations above the mean; cells and photographs stay below it
_HELD_PER_CREST, _MOST_HELD = 4, 36  # steps
_RIM = 2  # voxels around the frame that are denoised with it
_MARGIN = 0.7  # on the weight for counts, whose multiplier is damped. Chosen on FMD.


@dataclass(frozen=True, eq=False)
class Deconvolution(InverseProblem):
    """Under one of the `kernels`, or one for each channel. `quick` is as for `Prior`."""

    kernels: Sequence[Tensor] = field(repr=False)
    description: str
    quick: Denoiser | None = field(repr=False)

    def kind(self, channel: int) -> Hashable:
        return channel % len(self.kernels)

    def _blur(self, part: Piece) -> Blur:
        own = psf.stacked([self.kernels[channel % len(self.kernels)] for channel in part.channels])
        return Blur(own.to(part.values.real), part.values.shape[2:], per_channel=True)

    def solved(self, part: Piece, statistics: Statistics, options: SolverOptions) -> Tensor:
        y, blur = closed(part), self._blur(part)
        start = y if part.init is None else part.init
        if _is_deep(self.model) and part.init is None:  # long steps would take its noise for detail
            start = by_parts(lambda values: filling.averaged(values, 1), y)
        start = padding.pad(start, blur.margins, "replicate")
        options = options.showing(lambda scene: scene[blur.frame])
        if not is_reconstructor(self.model):
            return self._scene(part.but(values=y), start, blur, statistics, options)[blur.frame]
        init = None if part.init is None else start
        scene = unrolled(self.model, y, blur, statistics.sigma, y.ndim - 2, options, init)
        if self.nonnegative:
            scene = blur.with_flux_of(Measurements(y), scene.clamp_(min=0), 0 * scene, False)
        return scene[blur.frame]

    def _scene(
        self, part: Piece, start: Tensor, blur: Blur, statistics: Statistics, options: SolverOptions
    ) -> Tensor:
        """All that the frame sees. Counts are solved for in their roots, and others less a mean."""
        y, mean, sigma = part.values, statistics.mean, statistics.sigma
        data, prior = measured(y, part.valid, part.noises), self._prior(part, blur, statistics)
        recipe = _VOLUMES if _is_deep(self.model) else _PICTURES
        photons = photon_parameters(part.noises, y) if (blur.kernel >= 0).all() else None
        least = self._least(y, blur, statistics, counts=bool(photons))
        if photons:
            counts = PoissonGaussian(
                blur.A, blur.A_adjoint, data, *photons, mean=mean,
                least=-math.inf if least is None else least, more_at_first=recipe.more_at_first,
            )  # fmt: skip
            roots, schedule = InRoots(counts, recipe.root_base), self._suited(recipe, blur, True)
            options = options.showing(roots.intensity)
            scene = roots.intensity(
                solve(roots, roots.of(start), counts.sigma, prior, schedule, options)
            )
            least = None if least is None else counts.least - counts.shift
        else:
            term, schedule = (
                least_squares(blur, data, part.noises, mean, sigma),
                self._suited(recipe, blur, False),
            )
            prior = prior._replace(least=None if least is None else least - mean)
            scene = mean + solve(
                term, start - mean, sigma, prior, schedule, options.showing(mean.add)
            )
        if least is None:
            return scene
        return blur.with_flux_of(data, scene.maximum(least), least, everywhere=bool(photons))

    def _prior(self, part: Piece, blur: Blur, statistics: Statistics) -> Prior:
        prior = self.prior(statistics)._replace(origin=part.origin[1:], quick=self.quick)
        if _is_deep(self.model):  # the margins may exceed the frame, and the data say little there
            rims = (slice(max(0, cut.start - _RIM), cut.stop + _RIM) for cut in blur.frame[1:])
            return prior._replace(within=window(rims))
        # Point sources go on sharpening for long. They show in the whole image's crest factor.
        crest = ((statistics.most - statistics.mean.real) / statistics.spread).nan_to_num(0, 0, 0)
        held = (_HELD_PER_CREST * (crest - _USUAL_CREST)).clamp(0, _MOST_HELD)
        return prior._replace(held=held.amax(1, keepdim=True))

    def _suited(self, recipe: _Recipe, blur: Blur, counts: bool) -> Schedule:
        """The multiplier holds the noise that passes the blur, over ρ. Under a slight blur that
        would be more than the denoiser's level, and stay in the result as a pattern."""
        passed = float(blur.kernel.flatten(1).norm(dim=1).max())
        plain = recipe.counts if counts else recipe.gaussian
        if not traits_of(self.model).takes_spectrum:
            plain = plain._replace(tolerance=recipe.tolerance)
        if counts:
            return plain._replace(least_weight=_MARGIN * plain.floor * passed)
        if recipe is _VOLUMES or not traits_of(self.model).takes_spectrum:  # they keep their floor
            return plain
        return plain._replace(floor=min(plain.floor, plain.weight / passed))

    def _least(self, y: Tensor, blur: Blur, statistics: Statistics, counts: bool) -> Tensor | None:
        """The scene's lower bound: its background, and zero for counts or positive data."""
        if self.nonnegative is False or y.is_complex():
            return None
        radii = [taps if y.ndim < 5 else taps // 2 + 4 for taps in blur.taps]
        least = background.lower_bound(y, radii, statistics.sigma)
        signed = (statistics.least < 0) & (not (self.nonnegative or counts))
        least = torch.where(signed, least, least.clamp(min=0))
        return padding.pad(least, blur.margins, "replicate")

    def predicted(self, result: Piece) -> Tensor:
        blur = self._blur(result)
        values = closed(result.but(valid=result.values.isfinite()))
        return blur.A(padding.pad(values, blur.margins, "replicate"))

    def words(self) -> list[str]:
        return [f"PSF: {self.description}"]

    def facts(self) -> dict[str, Any]:
        return {"psf": self.description, "kernel_shapes": [list(k.shape) for k in self.kernels]}


def _is_deep(model: Denoiser) -> bool:
    """A network for pictures keeps their recipe, also where it takes a stack slice by slice."""
    return traits_of(model).spatial_dims == 3 and not traits_of(model).iterative


@dataclass(frozen=True, eq=False)
class DeconvolutionRequest(InverseRequest):
    """`kernel` is as `psf_choice.understood` gives it. Once it is `fitted_to` an image, it is a
    list of kernels along the layout's axes of space, with this `description`."""

    kernel: Any = None
    description: str = ""

    blurred = True

    @classmethod
    def of(cls, *given: Any, kernel: Any = None, **options: Any) -> Self:
        return super().of(*given, kernel=psf_choice.understood(kernel), **options)

    def usual_dims(self) -> int:
        deep = is_speed(self.model) and psf_choice.is_volume(self.kernel)
        return 3 if deep else super().usual_dims()

    def fitted_to(self, shape: Sequence[int], like: Tensor) -> Self:
        fitted = super().fitted_to(shape, like)
        layout, stored = fitted.layout, sorted(fitted.layout.space)
        letters = [layout.axes[a] for a in stored] if layout.axes else "ZYX"[-len(stored) :]
        binning = [self.binning.get(letter, 1) for letter in letters]
        sizes = {a: round(shape[n] * f) for a, n, f in zip(letters, stored, binning, strict=True)}
        steps = self.header.micrometres if self.header else {}
        steps = steps | steps_of("".join(layout.axes or letters), self.spacing)
        metadata, channels = self.header.metadata if self.header else {}, layout.sizes(shape)[2]
        grid = psf_choice.Grid(sizes, steps, channels, metadata)
        kernels, words = psf_choice.kernels_for(self.kernel, grid)

        edge = math.isqrt(len(fitted.detector.mosaic or "")) or 1  # each site has a coarser grid
        sites = [edge if letter in "YX" else 1 for letter in letters]
        sides = [shape[axis] // site for axis, site in zip(stored, sites, strict=True)]
        kernels = [
            psf_choice.binned(k, np.multiply(binning, sites).tolist(), sides) for k in kernels
        ]
        # A PSF's axes are its own, however far apart the slices lie.
        order = sorted(range(len(stored)), key=lambda n: letters[n] in "YX")
        layout = dataclasses.replace(layout, space=tuple(stored[n] for n in order))
        kernels = [kernel.permute(order) for kernel in kernels]
        flat = len(order) == 3 and all(len(kernel) == 1 for kernel in kernels)
        if flat and traits_of(self.model).spatial_dims != 3:
            layout, kernels = layout.by_planes(), [kernel[0] for kernel in kernels]
        return fitted.but(layout=layout, kernel=kernels, description=words)

    def plan(self, stored: Series) -> Plan:
        repeats = [RepeatedChannels] * (len(self.kernel) == 1)
        kinds: Any = Missing, Rescaling, Mosaic, Calibration, Stains, *repeats, Stripes
        series = planning.with_noise(self, planning.corrected(self, stored, kinds))
        model, name = planning.chosen_model(self, series, deep=True)
        quick = None
        if self.model is None and _is_deep(model):
            quick, _ = planning.chosen_model(self.but(model="fast"), series, deep=True)
        defects, prefilter = Defects.under(self.kernel), Prefilter.planned(self, series)
        noises = [prefilter.noise_after(noise) if prefilter else noise for noise in series.noises]
        statistics = Statistics.of(sample_after(series, [defects]), noises, model)
        fields = self.shared_fields(model, statistics, series)
        task = Deconvolution(
            **fields, kernels=self.kernel, description=self.description, quick=quick
        )
        return planning.assembled(self, stored, series, (defects, prefilter), task, name)

    def likely_halo(self, shape: Sequence[int]) -> Halo:
        taps = np.max([kernel.shape for kernel in self.kernel], 0).tolist()
        return 0, *(n + 24 if len(taps) < 3 else n // 2 + 8 for n in taps)
