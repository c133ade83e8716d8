"""What passes through the corrections: some values, and where in the whole they lie."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from ...core.tensors import narrowed
from ...noise.model import NoiseModel
from ...noise.pixels import both
from .arrangement import Region
from .residuals import Residual


@dataclass
class Findings:
    """What a run met on its way, for the report. `warnings` are whole sentences for the user."""

    ignored: int = 0
    hot_pixels: int = 0
    residuals: list[Residual] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Piece:
    """`values` are (images, channels, *space): a whole series, or a block with its halo.

    They may be the user's own, so nothing writes into them. `origin` is the (image, *space) of the
    first value, and `channels` are the numbers of those that are here. Both count on the canvas
    that the corrections so far have left. `valid` is False where a value is no measurement, or
    None. `init` is a solver's first guess.

    While a plan runs, `noises` has each image's. From the stabilising step inwards they are for
    just these channels, and `levels`, (images, channels, 1, …), is the noise's σ. `share` is the
    stretch of the progress that this piece stands for, and its values count in `unit`s of the
    user's. A result has the flat indices of its `hot` pixels.
    """

    values: Tensor
    origin: tuple[int, ...]
    channels: tuple[int, ...]
    valid: Tensor | None = None
    init: Tensor | None = None
    noises: tuple[NoiseModel, ...] = ()
    levels: Tensor | None = None
    findings: Findings = field(default_factory=Findings)
    share: tuple[float, float] = (0, 1)
    strength: float = 1.0
    unit: Tensor | float = 1.0
    hot: Tensor | None = None

    @classmethod
    def whole(cls, batch: Tensor, valid: Tensor | None = None, init: Tensor | None = None) -> Self:
        return cls(batch, (0,) * (batch.ndim - 1), tuple(range(batch.shape[1])), valid, init)

    @property
    def region(self) -> Region:
        """Where it lies, as (images, *space). This cuts a frame or a table to fit the piece."""
        sizes = len(self.values), *self.values.shape[2:]
        return tuple(slice(a, a + size) for a, size in zip(self.origin, sizes, strict=True))

    def but(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def to(self, device: torch.device) -> Self:
        """For a piece that no step has touched yet."""
        given = {name: getattr(self, name) for name in ("values", "valid", "init")}
        return self.but(
            **{name: part.to(device) for name, part in given.items() if part is not None}
        )

    def within(self, start: float, stop: float) -> Self:
        """It stands for the work between these shares of its own."""
        first, last = self.share
        return self.but(share=(first + start * (last - first), first + stop * (last - first)))

    def cut(self, region: Region) -> Self:
        """A part of it, by slices along (images, *space) that count from its own first value."""
        cuts = region[0], slice(None), *region[1:]
        parts = {
            name: narrowed(tensor, cuts)
            for name in ("values", "valid", "init")
            if (tensor := getattr(self, name)) is not None
        }
        origin = tuple(a + (cut.start or 0) for a, cut in zip(self.origin, region, strict=True))
        return self.but(origin=origin, findings=Findings(), **parts)

    def part_of(self, table: Tensor) -> Tensor:
        """Its share of a table for the whole (images, C, *space), in which any axis may be 1."""
        images, *space = self.region
        for axis, cut in zip((0, *range(2, table.ndim)), (images, *space), strict=True):
            if table.shape[axis] > 1:
                table = table.narrow(axis, cut.start, cut.stop - cut.start)
        if table.shape[1] > len(self.channels):
            table = table[:, list(self.channels)]
        return table.to(self.values if table.is_complex() else self.values.real)

    def own_noises(self) -> tuple[NoiseModel, ...]:
        """Each image's noise, for the channels and the pixels that are here."""
        return tuple(map(self._own, self.noises))

    def _own(self, noise: NoiseModel) -> NoiseModel:
        if noise.channels > len(self.channels):
            noise = noise.for_channels(self.channels)
        sizes = self.values.shape[2:]
        if noise.sigma_map is None or noise.sigma_map.shape[-len(sizes) :] == sizes:
            return noise
        cut: Any = ..., *self.region[1:]
        return replace(noise, sigma_map=noise.sigma_map[cut])

    def counted(self, result: Self) -> Tensor | None:
        """Where the values are measurements, and were not found to be hot; None for everywhere."""
        if result.hot is None:
            return self.valid
        counted = torch.ones(self.values.shape, dtype=torch.bool, device=self.values.device)
        counted.view(-1)[result.hot] = False
        return both(self.valid, counted)

    def with_nan(self) -> Tensor:
        """The values, with NaN where they are not valid."""
        if self.valid is None:
            return self.values
        return torch.where(self.valid, self.values, torch.nan)
