"""The arguments that all implementations of the kernels share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MOST_CUDA_PRODUCTS = 1400  # filters times their longer side; more run out of registers
MOST_CUDA_DENSE = 64  # dense filters, and the taps of each


class Stage(NamedTuple):
    """The shape of `Ωᵀφ(Ωx)` on images, for Ω = vertical ⊗ horizontal.

    `influence` names φ: the derivative of the potential "l1", "huber" or "log", or the network's
    "gate". The weights travel as one flat tensor, laid out as `weight_shapes` says.

    A slice of a volume has a plane for each depth filter. Its patches' mean is common to them all:
    with `shared_mean`, the input has one more plane, the average over depth, to take it from.
    """

    influence: str
    zero_mean: bool
    planes: int
    vertical_filters: int
    vertical_taps: int
    horizontal_filters: int
    horizontal_taps: int
    shared_mean: bool = False

    def as_integers(self) -> list[int]:
        """The shape, as a torch operator takes it."""
        return [int(n) for n in self[1:]]

    @classmethod
    def from_integers(cls, influence: str, shape: Sequence[int]) -> "Stage":
        zero_mean, planes, down, down_taps, across, across_taps, shared = shape
        return cls(
            influence, bool(zero_mean), planes, down, down_taps, across, across_taps, bool(shared)
        )

    @property
    def input_planes(self) -> int:
        return self.planes + self.shared_mean

    @property
    def responses(self) -> tuple[int, int, int]:
        return self.planes, self.vertical_filters, self.horizontal_filters

    def weight_shapes(self) -> list[tuple[int, int]]:
        """The vertical factor, the parameters of φ, the depth filters' sums, the horizontal factor.

        A potential has one parameter, 1/scale. The gate has three coefficients for each response,
        then a mixing matrix for each axis of `responses`.
        """
        planes, down, across = self.responses
        parameters = [(1, 1)]
        if self.influence == "gate":
            parameters = [(3, planes * down * across), *((size, size) for size in self.responses)]
        sums = (int(self.shared_mean), planes)
        return [(down, self.vertical_taps), *parameters, sums, (across, self.horizontal_taps)]

    def step_shapes(self) -> list[tuple[int, int]]:
        """What follows for a network's step: the planes' mixer, and each one's two coefficients."""
        return [(self.planes * (self.planes > 1), self.planes), (2, self.planes)]

    def unpack(self, weights: Tensor) -> list[Tensor]:
        return _matrices(weights, self.weight_shapes())


class DenseStage(NamedTuple):
    """The shape of `Ψᵀφ(Ωx)`, for dense filters Ω and Ψ that span several planes.

    They have `taps` pixels a side on the first plane, and `other_taps` on the others.
    """

    filters: int
    planes: int
    taps: int
    other_taps: int

    def as_integers(self) -> list[int]:
        return list(self)

    @property
    def input_planes(self) -> int:
        return self.planes

    @property
    def vertical_taps(self) -> int:
        return self.taps

    @property
    def horizontal_taps(self) -> int:
        return self.taps

    def places(self) -> list[tuple[int, int, int]]:
        """The plane, row and column of each of a filter's weights."""
        rim = (self.taps - self.other_taps) // 2
        spans = [range(self.taps), *[range(rim, rim + self.other_taps)] * (self.planes - 1)]
        return [(n, row, column) for n, span in enumerate(spans) for row in span for column in span]

    def weight_shapes(self) -> list[tuple[int, int]]:
        """Ω, Ψ, the energies' mixer, the gate's two gains, and each plane's two coefficients."""
        bank = self.filters, len(self.places())
        return [bank, bank, (self.filters, self.filters), (2, self.filters), (2, self.planes)]

    def step_shapes(self) -> list[tuple[int, int]]:
        """It only serves as a step, so nothing follows."""
        return []

    def unpack(self, weights: Tensor) -> list[Tensor]:
        return _matrices(weights, self.weight_shapes())


def gated(shape: Sequence[int]) -> Stage | DenseStage:
    """The inverse of either kind's `as_integers`, for a network's stage."""
    if len(shape) == len(DenseStage._fields):
        return DenseStage(*shape)
    return Stage.from_integers("gate", shape)


class Pool(NamedTuple):
    """Images of any sizes in one buffer, to draw patches from.

    A row of `layout` is an image's offset in `pixels` and its four sizes (channels, depth, height,
    width); `ends` is the running count of the places where a `patch` fits.
    """

    pixels: Tensor
    layout: Tensor
    ends: Tensor
    patch: tuple[int, int, int, int]
    center: bool
    normalize: bool

    def to(self, device: torch.device) -> "Pool":
        return Pool(self.pixels.to(device), self.layout.to(device), self.ends.to(device), *self[3:])


# Patch n of a stream is drawn at splitmix64(key + n·STRIDE + attempt·RETRY), as signed integers.
STRIDE, RETRY = -0x61C8864680B583EB, 0x2545F4914F6CDD1D
MIXERS = -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15
MOST_ATTEMPTS = 1_000_000


class Objective(NamedTuple):
    """Equation (18) for factors of these shapes, which travel as one flat float64 tensor."""

    shapes: tuple[tuple[int, int], ...]
    nu: float
    kappa: float
    mu: float

    def unpack(self, point: Tensor) -> list[Tensor]:
        return _matrices(point, self.shapes)


def _matrices(flat: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    pieces = flat.split([rows * columns for rows, columns in shapes])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
