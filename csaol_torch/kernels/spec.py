"""The arguments that all implementations of the kernels share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import c4

Shapes = list[tuple[int, int]]


class Stage(NamedTuple):
    """The shape of `Ωᵀφ(Ωx)` on images, for Ω = vertical ⊗ horizontal.

    `influence` names φ: the derivative of the potential "l1", "huber" or "log", or the network's
    "gate". The weights travel as one flat tensor, laid out as `weight_shapes` says.

    A slice of a volume has a plane for each depth filter. Its patches' mean is common to them all:
    with `shared_mean`, the input has one more plane, the average over depth, to take it from. A
    network's step takes the volume itself, and makes those planes of `depth_taps` slices.

    A step with a `stride` of 2 takes its responses at every second place along each axis that has
    several taps. `lattice` says at which.
    """

    influence: str
    zero_mean: bool
    planes: int
    vertical_filters: int
    vertical_taps: int
    horizontal_filters: int
    horizontal_taps: int
    shared_mean: bool = False
    depth_taps: int = 0
    stride: int = 1

    @property
    def kind(self) -> str:
        return self.influence

    def as_integers(self) -> list[int]:
        """The shape, as a torch operator takes it."""
        return [int(n) for n in self[1:]]

    @classmethod
    def from_integers(cls, influence: str, shape: Sequence[int]) -> "Stage":
        zero_mean, planes, down, down_taps, across, across_taps, shared, *of_step = shape
        sizes = planes, down, down_taps, across, across_taps
        return cls(influence, bool(zero_mean), *sizes, bool(shared), *of_step)

    @property
    def input_planes(self) -> int:
        return self.planes + self.shared_mean

    @property
    def channels(self) -> int:
        """Of the images that a step takes."""
        return 1 if self.depth_taps else self.planes

    @property
    def responses(self) -> tuple[int, int, int]:
        return self.planes, self.vertical_filters, self.horizontal_filters

    @property
    def strides(self) -> tuple[int, int, int]:
        """Along the slices, the rows and the columns."""
        taps = self.depth_taps, self.vertical_taps, self.horizontal_taps
        deep, down, across = (self.stride if count > 1 else 1 for count in taps)
        return deep, down, across

    def weight_shapes(self) -> Shapes:
        """The vertical factor, the parameters of φ, the depth filters' sums, the horizontal factor.

        A potential has one coefficient for each response, 1/scale. The gate has three, and then a
        mixing matrix for each axis of `responses`.
        """
        planes, down, across = self.responses
        parameters = [(1, planes * down * across)]
        if self.influence == "gate":
            parameters = [(3, planes * down * across), *((size, size) for size in self.responses)]
        sums = (int(self.shared_mean), planes)
        return [(down, self.vertical_taps), *parameters, sums, (across, self.horizontal_taps)]

    def step_shapes(self) -> Shapes:
        """What follows for a network's step: the matrix that makes the planes of the channels or
        of neighbouring slices, if there are several, and each channel's two coefficients."""
        inputs = self.depth_taps or self.planes
        mixes = self.depth_taps > 0 or self.planes > 1
        return [(self.input_planes * mixes, inputs), (2, self.channels)]

    @property
    def own_weights(self) -> int:
        return _count(self.weight_shapes())

    @property
    def step_weights(self) -> int:
        return self.own_weights + _count(self.step_shapes())

    def unpack(self, weights: Tensor) -> list[Tensor]:
        return _matrices(weights, self.weight_shapes())

    def require_fitting(self, images: Sequence[Tensor], weights: Tensor, stepping: bool) -> None:
        """Compiled code trusts the shapes that it is given."""
        if stepping:
            axes = 3 if self.depth_taps else 2
            _require(images, weights, self.channels, axes, self.step_weights)
        else:
            _require(images, weights, self.input_planes, 2, self.own_weights)


class DenseStage(NamedTuple):
    """The shape of `Ψᵀφ(Ωx)`, for dense filters Ω and Ψ that span several planes.

    They have `taps` pixels a side on the first plane, and `other_taps` on the others. It serves
    only as a network's step, on pictures. With `in_blocks`, which the CPU's kernel needs, its three
    matrices commute with a rotation by 90°, and are given as the blocks of `c4`.
    """

    filters: int
    planes: int
    taps: int
    other_taps: int
    in_blocks: bool = False

    @property
    def kind(self) -> str:
        return "dense"

    def as_integers(self) -> list[int]:
        return [int(n) for n in self]

    @classmethod
    def from_integers(cls, shape: Sequence[int]) -> "DenseStage":
        filters, planes, taps, other_taps, in_blocks = shape
        return cls(filters, planes, taps, other_taps, bool(in_blocks))

    @property
    def input_planes(self) -> int:
        return self.planes

    @property
    def channels(self) -> int:
        return self.planes

    @property
    def depth_taps(self) -> int:
        return 0

    @property
    def vertical_taps(self) -> int:
        return self.taps

    @property
    def horizontal_taps(self) -> int:
        return self.taps

    @property
    def strides(self) -> tuple[int, int, int]:
        return 1, 1, 1

    def places(self) -> list[tuple[int, int, int]]:
        """The plane, row and column of each of a filter's weights."""
        rim = (self.taps - self.other_taps) // 2
        spans = [range(self.taps), *[range(rim, rim + self.other_taps)] * (self.planes - 1)]
        return [(n, row, column) for n, span in enumerate(spans) for row in span for column in span]

    def cycles(self) -> list[tuple[c4.Cycles, c4.Cycles]]:
        """Of the rows and the columns of Ω, Ψ and the mixer."""
        filters = c4.of_filters(self.filters)
        taps = c4.of_taps(self.places(), self.planes, self.taps)
        return [(filters, taps), (filters, taps), (filters, filters)]

    def weight_shapes(self) -> Shapes:
        """Ω, Ψ, the energies' mixer, the gate's two gains, and each plane's two coefficients.

        Noise need not be alike in all directions, so `in_blocks` each filter also has a factor of
        its own on its energy, after its gains.
        """
        if self.in_blocks:
            blocks = [shape for axes in self.cycles() for shape in c4.block_shapes(*axes)]
            return [*blocks, (3, self.filters), (2, self.planes)]
        bank = self.filters, self.taps**2 + (self.planes - 1) * self.other_taps**2
        return [bank, bank, (self.filters, self.filters), (2, self.filters), (2, self.planes)]

    def step_shapes(self) -> Shapes:
        return []

    @property
    def step_weights(self) -> int:
        return _count(self.weight_shapes())

    def unpack(self, weights: Tensor) -> list[Tensor]:
        """The five pieces of a stage that is not `in_blocks`, from weights of either kind."""
        pieces = _matrices(weights, self.weight_shapes())
        if not self.in_blocks:
            return pieces
        *blocks, gates, inertia = pieces
        analysis, synthesis, mixer = (
            c4.from_blocks(blocks[3 * n : 3 * n + 3], *axes) for n, axes in enumerate(self.cycles())
        )
        return [analysis, synthesis, mixer * gates[2:].T, gates[:2], inertia]

    def as_bank(self, filters: Tensor) -> Tensor:
        """Ω or Ψ as a convolution takes it: (filters, planes, taps, taps)."""
        own, others = filters.tensor_split([self.taps**2], 1)
        others = others.unflatten(1, (-1, self.other_taps, self.other_taps))
        rim = (self.taps - self.other_taps) // 2
        widened = torch.nn.functional.pad(others, [rim] * 4)
        return torch.cat([own.unflatten(1, (1, self.taps, self.taps)), widened], 1)

    def require_fitting(self, images: Sequence[Tensor], weights: Tensor, stepping: bool) -> None:
        _require(images, weights, self.planes, 2, self.step_weights)


class RidgeStage(NamedTuple):
    """The shape of the gradient of Σψ(r), for dense filters with an odd number of taps a side.

    Each filter h and its mirror image share a potential ψ. It takes the amplitude r: the length of
    the responses, in all `planes`, to the parts of h that are even and odd about its centre. ψ is
    a weighted sum of two Huber functions, and `ridge.gain` has its slope.

    With `quotient`, ψ/r² stands for ψ′/r, so the result's inner product with x is Σψ itself. The
    backward pass of a stage that is `frozen` leaves out the weights: it is the Hessian's product.
    """

    filters: int
    planes: int
    vertical_taps: int
    horizontal_taps: int
    quotient: bool = False
    frozen: bool = False

    @property
    def kind(self) -> str:
        return "ridge"

    def as_integers(self) -> list[int]:
        return [int(n) for n in self]

    @property
    def tap_count(self) -> int:
        return self.vertical_taps * self.horizontal_taps

    @property
    def input_planes(self) -> int:
        return self.planes

    @property
    def depth_taps(self) -> int:
        return 0

    @property
    def strides(self) -> tuple[int, int, int]:
        return 1, 1, 1

    def weight_shapes(self) -> Shapes:
        """The filters; then the weight and the knee of each one's first and second function."""
        return [(self.filters, self.tap_count), (4, self.filters)]

    @property
    def own_weights(self) -> int:
        return _count(self.weight_shapes())

    def unpack(self, weights: Tensor) -> list[Tensor]:
        return _matrices(weights, self.weight_shapes())

    def require_fitting(self, images: Sequence[Tensor], weights: Tensor, stepping: bool) -> None:
        _require(images, weights, self.planes, 2, self.own_weights)


SMALLEST_ENERGY = 1e-20  # added to r², so that a flat patch has a direction
AnyStage = Stage | DenseStage  # of a network
PriorStage = Stage | RidgeStage


def prior_stage_of(kind: str, shape: Sequence[int]) -> PriorStage:
    """From a stage's `kind` and `as_integers`."""
    if kind != "ridge":
        return Stage.from_integers(kind, shape)
    filters, planes, down, across, quotient, frozen = shape
    return RidgeStage(filters, planes, down, across, bool(quotient), bool(frozen))


def stage_of(kind: str, shape: Sequence[int]) -> AnyStage:
    """From a stage's `kind` and `as_integers`."""
    return DenseStage.from_integers(shape) if kind == "dense" else Stage.from_integers(kind, shape)


def inertia(weights: Tensor, stage: AnyStage) -> tuple[Tensor, ...]:
    """The `kept` and `momentum` that end a step's rows of weights, shaped to scale its images."""
    axes = [1] * (3 if stage.depth_taps else 2)
    return weights[:, -2 * stage.channels :].unflatten(1, (2, stage.channels, *axes)).unbind(1)


def _count(shapes: Shapes) -> int:
    return sum(rows * columns for rows, columns in shapes)


def _require(images: Sequence[Tensor], weights: Tensor, channels: int, axes: int, row: int) -> None:
    first = images[0]
    fits = first.ndim == 2 + axes and first.shape[1] == channels
    fits &= all(image.shape == first.shape for image in images)
    if not fits or weights.shape not in ((row,), (1, row), (len(first), row)):
        shapes = " and ".join(str(tuple(image.shape)) for image in images)
        raise ValueError(f"weights of {tuple(weights.shape)} do not fit images of {shapes}")
    if others := {tensor.device for tensor in (*images, weights)} - {first.device}:
        raise ValueError(f"the input is on {first.device}, but the weights are on {others.pop()}")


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
