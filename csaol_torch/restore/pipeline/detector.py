"""What the user says of the detector, checked against the image."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from ...io import mosaics
from ...noise.stripes import LEAST_SIZE
from . import frames
from .arrangement import Arrangement

StripeChoice = Literal["auto", "rows", "columns", False] | None
MosaicChoice = str | Literal[False] | None


@dataclass(frozen=True, eq=False)
class Detector:
    """For `stripes` and `mosaic`, None leaves it to the image, and False says that there are none.

    Once it is `fitted_to` an image, `dark` and `flat` are (1 or channels, Y, X), and the flat is
    without the dark.
    """

    stripes: StripeChoice = None
    dark: Any = None
    flat: Any = None
    mosaic: MosaicChoice = None
    fixed_pattern: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if self.stripes not in (None, False, "auto", "rows", "columns"):
            raise ValueError(f"stripes must be 'auto', 'rows' or 'columns', not {self.stripes!r}")
        if self.fixed_pattern not in ("auto", True, False):
            raise ValueError(
                f"fixed_pattern must be 'auto', True or False, not {self.fixed_pattern!r}"
            )
        if self.mosaic is None or self.mosaic is False:
            return
        if not (isinstance(self.mosaic, str) and mosaics.is_pattern(self.mosaic.upper())):
            raise ValueError(
                f"mosaic must be the colours of the repeating square, as RGGB, not {self.mosaic!r}"
            )
        object.__setattr__(self, "mosaic", self.mosaic.upper())

    def with_header(self, mosaic: str | None) -> Self:
        """With what a file says of itself, unless the user has said otherwise."""
        return dataclasses.replace(self, mosaic=mosaic) if self.mosaic is None else self

    def fitted_to(self, layout: Arrangement, shape: Sequence[int], is_complex: bool) -> Self:
        given = {
            "stripes": self.stripes or None,
            "dark": self.dark,
            "flat": self.flat,
            "mosaic": self.mosaic or None,
        }
        names = " and ".join(name for name, value in given.items() if value is not None)
        if not names:
            return self
        if is_complex or not layout.has_planes:
            raise ValueError(f"only real pictures, and stacks of them along Z or T, take {names}")
        _, _, channels, *sizes = layout.sizes(shape)
        edge = math.isqrt(len(self.mosaic)) if self.mosaic else 1
        if self.mosaic and channels > 1:
            raise ValueError(
                f"a mosaic has one value at each pixel, but the image has {channels} channels"
            )
        if min(sizes[-2:]) < edge * (LEAST_SIZE if self.stripes in ("rows", "columns") else 1):
            raise ValueError(
                f"pictures of {sizes[-2]}x{sizes[-1]} pixels are too small for {names}"
            )

        kept = sorted([*layout.channels, *layout.space[-2:]])
        frame = [shape[axis] for axis in kept]
        channel_axes = [kept.index(axis) for axis in layout.channels]
        dark, flat = (
            None if each is None else frames.master(each, f"the {name} frame", frame, channel_axes)
            for name, each in (("dark", self.dark), ("flat", self.flat))
        )
        gains = None if flat is None else frames.illumination_of(flat, dark)
        return dataclasses.replace(self, dark=dark, flat=gains)
