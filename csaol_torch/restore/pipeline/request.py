"""What the user asked for, as one value. It may leave things open, which a plan does not."""

import dataclasses
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from ...core.tensors import Level, as_float, require_non_negative, require_positive
from ...io.info import ImageInfo
from ...io.named import Image
from ...models import model_choice
from ...models.defaults import is_speed
from ...models.protocol import recorded_noise, traits_of
from ...noise import choice
from ...noise.model import NoiseModel
from .arrangement import Arrangement, Spacing, steps_of
from .detector import Detector
from .plan import Plan
from .series import Series
from .step import Halo

Switch = bool | Literal["auto"]
_OF_THE_SOLVER = "max_iterations", "tolerance", "callback"


@dataclass(frozen=True, eq=False)
class Request(ABC):
    """The options that tasks share. `model` is a denoiser with this `name`, or a speed.

    `gain_given` says that the noise came as a pair (gain, variance). With `judge`, the residual is
    measured even if the noise was given. The `axes` may be merely `guessed`. `header` is that of
    the image's file. For a level of a pyramid, `binning` says by letter how many times as large its
    pixels are as `spacing` says.
    """

    sigma: Level | None = None
    noise: NoiseModel | str | None = None
    model: Any = None
    name: str = ""
    gain_given: bool = False
    axes: str | None = None
    guessed: bool = False
    spacing: Spacing = None
    spatial_dims: int | None = None
    header: ImageInfo | None = None
    binning: Mapping[str, float] = field(default_factory=dict)
    has_init: bool = False
    strength: float = 1.0
    nodata: float | None = None
    repair: bool = False
    tile: int | None = None
    judge: bool = False
    align: Switch = "auto"
    joint: Switch = "auto"
    detector: Detector = Detector()
    solver: dict[str, Any] = field(default_factory=dict)
    layout: Arrangement = Arrangement((), (), (), (), False)  # once it is `fitted_to` an image

    has_physics: ClassVar[bool] = True
    blurred: ClassVar[bool] = False  # whether the image is known to have no fine detail
    fills_holes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_non_negative(strength=self.strength)
        require_positive(tile=1 if self.tile is None else self.tile)

    @classmethod
    def of(
        cls,
        sigma: Level | None = None,
        model: Any = None,
        noise: choice.Noise = None,
        **options: Any,
    ) -> Self:
        """From the keywords as a user gives them. Files are read here."""

        def taken(names: Sequence[str]) -> dict[str, Any]:
            return {name: options.pop(name) for name in names if name in options}

        named = isinstance(model, str | os.PathLike)
        name = str(model) if named else getattr(model, "__name__", type(model).__name__)
        detector = Detector(**taken([each.name for each in dataclasses.fields(Detector)]))
        solver = {k: v for k, v in taken(_OF_THE_SOLVER).items() if v is not None}
        chosen = model_choice.resolve(model, with_physics=cls.has_physics)
        given = sigma, choice.understood(noise), chosen, name, isinstance(noise, tuple | list)
        return cls(*given, detector=detector, solver=solver, **options)

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @abstractmethod
    def plan(self, stored: Series) -> Plan:
        """Decide all that is open. `stored` brings the noises that the user has stated, if any."""

    @abstractmethod
    def likely_halo(self, shape: Sequence[int]) -> Halo:
        """What a plan for an image of this shape will probably need around a block."""

    def factors(self) -> list[int]:
        """How many times as long the result is along each of the image's axes."""
        return [1] * self.layout.rank

    def result_header(self, image: Image) -> ImageInfo:
        return image.info

    @property
    def blind(self) -> bool:
        """Whether the noise is to be fitted."""
        return self.sigma is None and not isinstance(self.noise, NoiseModel)

    @property
    def takes_spectrum(self) -> bool:
        return is_speed(self.model) or traits_of(self.model).takes_spectrum

    def may_join(self, channels: int) -> bool:
        """Whether a plan may denoise so many channels together."""
        return False

    @property
    def screens(self) -> bool:
        """Whether flat fill, repeats and hot pixels are sought.

        A model for white noise gets every pixel, as long as the noise is white too.
        """
        recorded = self.blind and self.noise is None and recorded_noise(self.model) is not None
        white = self.gain_given or self.noise in choice.WHITE_NAMES
        return self.takes_spectrum or recorded or self.repair or not white

    def for_image(self, image: Image) -> tuple[Self, Image]:
        """With the image's header, and the image under the request's axes and mosaic."""
        image = image if self.axes is None else image.with_axes(self.axes)
        info = dataclasses.replace(image.info, mosaic=self.detector.mosaic or image.info.mosaic)
        return self.but(axes=image.axes, header=info), dataclasses.replace(image, info=info)

    def fitted_to(self, shape: Sequence[int], like: Tensor) -> Self:
        """With its `layout`, what the header says where the user did not, and the model on the
        device of `like`. Raises unless it can serve such an image."""
        if 0 in shape:
            raise ValueError(f"the image is empty: its shape is {tuple(shape)}")
        layout, nodata, detector = self.arranged(shape), self.nodata, self.detector
        if self.header:
            nodata = self.header.nodata if nodata is None else nodata
            detector = detector.with_header(self.header.mosaic)
        model_choice.require_suits(self.model, layout.sizes(shape)[2], len(layout.space))
        gaussian = self.noise in (None, "gaussian", "auto") or getattr(self.noise, "sigmas", None)
        if like.is_complex() and not gaussian:
            raise ValueError(
                "Poisson-Gaussian and Rician noise are for real images, not complex ones"
            )
        detector = detector.fitted_to(layout, shape, like.is_complex())
        model = self.model if is_speed(self.model) else model_choice.placed(self.model, like)
        return self.but(model=model, detector=detector, nodata=nodata, layout=layout)

    def usual_dims(self) -> int:
        """How many of an array's last axes are spatial, if nothing says so."""
        return traits_of(self.model).spatial_dims or 2

    def arranged(self, shape: Sequence[int]) -> Arrangement:
        axes, dims, spacing = self.axes, self.spatial_dims, self.spacing
        if axes is not None and dims is not None:
            raise ValueError("axes says which axes are spatial, so leave out spatial_dims")
        if axes is None and spacing is None:
            dims = self.usual_dims() if dims is None else dims
            if dims == 2 and len(shape) > 2 and shape[-1] in (3, 4) and shape[-3] > 4:
                warnings.warn(
                    f"the shape {tuple(shape)} is read as {shape[-3]} channels of {shape[-1]} "
                    "columns; for a picture with its colours last, give axes='YXS'",
                    stacklevel=1,
                )
            return Arrangement.plain(shape, dims)
        guessed = axes is None or self.guessed or bool(self.header and self.header.guessed)
        if axes is None and spacing is not None:
            count = 2 + ("Z" in spacing) if isinstance(spacing, Mapping) else len(spacing)
            axes = ("PS" + "ZYX"[-(dims or count) :])[-len(shape) :]
        assert axes is not None
        steps = (self.header.spacing if self.header else {}) | steps_of(axes.upper(), spacing)
        steps = {letter: step * self.binning.get(letter, 1) for letter, step in steps.items()}
        return dataclasses.replace(Arrangement.named(axes, shape, steps), guessed=guessed)

    def stated_noises(self, shape: Sequence[int]) -> list[tuple[NoiseModel, ...]]:
        """For each series, the noise of each image or one for all; nothing if it is `blind`."""
        layout = self.layout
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
        if not layout.axes and not (layout.shared and np.ndim(self.sigma) > 2):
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
