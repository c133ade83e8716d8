"""What the user asked for, as one value. It may leave things open, which a plan does not."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import torch
from torch import Tensor

from ...core.tensors import Level, as_float, require_non_negative, require_positive
from ...models.defaults import is_speed
from ...models.protocol import recorded_noise, traits_of
from ...noise import choice
from ...noise.model import NoiseModel
from .. import model_choice
from .arrangement import Arrangement
from .detector import Detector

Align = bool | Literal["auto"]
SOLVER = {"max_iterations": 5000, "tolerance": 1e-2}


@dataclass(frozen=True, eq=False)
class Request:
    """The options of `denoise`. `model` is a denoiser with this `name`, or a speed.

    `gain_given` says that the noise came as a pair (gain, variance). With `judge`, the residual is
    measured even if the noise was given. `solver` goes to a model that is iterative.
    """

    sigma: Level | None = None
    noise: NoiseModel | str | None = None
    model: Any = None
    name: str = ""
    gain_given: bool = False
    has_init: bool = False
    strength: float = 1.0
    nodata: float | None = None
    repair: bool = False
    tile: int | None = None
    judge: bool = False
    align: Align = "auto"
    detector: Detector = Detector()
    solver: dict[str, Any] = field(default_factory=SOLVER.copy)

    def __post_init__(self) -> None:
        require_non_negative(strength=self.strength)
        require_positive(tile=1 if self.tile is None else self.tile)
        if self.has_init and self.noise not in (None, "gaussian"):
            raise ValueError("only white Gaussian noise takes an init; leave out one or the other")
        if self.align not in ("auto", True, False):
            raise ValueError(f"align must be 'auto', True or False, not {self.align!r}")

    @classmethod
    def of(
        cls, sigma: Level | None, model: model_choice.Choice, noise: choice.Noise, **options: Any
    ) -> Self:
        """From the arguments as a user gives them. Files are read here."""
        named = isinstance(model, str | os.PathLike)
        name = str(model) if named else getattr(model, "__name__", type(model).__name__)
        chosen, said = model_choice.resolve(model), choice.understood(noise)
        return cls(sigma, said, chosen, name, isinstance(noise, tuple | list), **options)

    @property
    def blind(self) -> bool:
        """Whether the noise is to be fitted."""
        return self.sigma is None and not isinstance(self.noise, NoiseModel)

    @property
    def takes_spectrum(self) -> bool:
        return is_speed(self.model) or traits_of(self.model).takes_spectrum

    @property
    def aligns(self) -> bool:
        """A model of the user's choice takes the frames as they lie, unless `align` insists."""
        return is_speed(self.model) if self.align == "auto" else bool(self.align)

    @property
    def screens(self) -> bool:
        """Whether flat fill, repeats and hot pixels are sought.

        A model for white noise gets every pixel, as long as the noise is white too.
        """
        recorded = self.blind and self.noise is None and recorded_noise(self.model) is not None
        white = self.gain_given or self.noise in choice.WHITE_NAMES
        return self.takes_spectrum or recorded or self.repair or not white

    def fitted_to(self, layout: Arrangement, shape: Sequence[int], like: Tensor) -> Self:
        """With the model on the device of `like`. Raises unless it can serve such an image."""
        if 0 in shape:
            raise ValueError(f"the image is empty: its shape is {tuple(shape)}")
        model_choice.require_suits(self.model, layout.sizes(shape)[2], len(layout.space))
        gaussian = self.noise in (None, "gaussian", "auto") or getattr(self.noise, "sigmas", None)
        if like.is_complex() and not gaussian:
            raise ValueError(
                "Poisson-Gaussian and Rician noise are for real images, not complex ones"
            )
        if self.align != "auto" and self.align:
            self._require_movie(layout, shape)
        detector = self.detector.fitted_to(layout, shape, like.is_complex())
        model = self.model if is_speed(self.model) else model_choice.placed(self.model, like)
        return dataclasses.replace(self, model=model, detector=detector)

    def _require_movie(self, layout: Arrangement, shape: Sequence[int]) -> None:
        if "T" not in layout.axes:
            raise ValueError(
                f"align is for movies, but the shape {tuple(shape)} has no axis T; name its axes"
            )
        if layout.frames and traits_of(self.model).spatial_dims == 3:
            raise ValueError(f"aligned frames need a model for pictures, which {self.name} is not")

    def stated_noises(
        self, layout: Arrangement, shape: Sequence[int]
    ) -> list[tuple[NoiseModel, ...]]:
        """For each series, the noise of each image or one for all; nothing if it is `blind`."""
        series, count, *sizes = layout.sizes(shape)
        if self.blind:
            return [()] * series
        if (sites := len(self.detector.mosaic or "")) == getattr(self.noise, "channels", None):
            sizes[0] = sites  # as the fit of a mosaic gives it

        def stated(sigma: Level | None, images: int) -> tuple[NoiseModel, ...]:
            outline = torch.empty_strided(
                [images, *sizes], [0] * (len(sizes) + 1), dtype=torch.float64, device="cpu"
            )
            return tuple(choice.stated(self.noise, sigma, outline) or ())

        if self.sigma is None or isinstance(self.sigma, int | float):
            return [stated(self.sigma, 1)] * series
        if not layout.axes:
            return [(noise,) for noise in stated(self.sigma, series)]
        return [stated(own, len(own)) for own in _by_series(self.sigma, layout, shape)]


def _by_series(sigma: Level, layout: Arrangement, shape: Sequence[int]) -> list[Tensor]:
    """(1 or images, channels) or maps: from one σ for each channel, or an array like the image."""
    series, _, channels, *_ = layout.sizes(shape)
    values = as_float(sigma)
    if values.numel() == 1 or (values.ndim == 1 and len(values) == channels):
        return [values.reshape(1, -1).expand(1, channels)] * series
    pairs = zip(reversed(values.shape), reversed(shape), strict=False)
    if values.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(
            f"sigma has shape {tuple(values.shape)}, but must be one number, one for each of the "
            f"{channels} channels, or fit the shape {tuple(shape)}"
        )
    values = values[(None,) * (len(shape) - values.ndim)]
    if all(values.shape[axis] == 1 for axis in layout.space):
        leading = [1 if axis in layout.space else size for axis, size in enumerate(shape)]
        return list(layout.arranged(values.expand(leading)).flatten(2))
    return list(layout.arranged(values.expand(*shape)))
