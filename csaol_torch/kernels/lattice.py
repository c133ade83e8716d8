"""The places at which a strided stage takes its responses."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

RUNS = (1, 2)  # that the kernels have shuffles for


class Lattice(NamedTuple):
    """Along one axis, the places p with (p // run) % stride == offset.

    A filter with the dilation d combines places that are d apart, and along each such chain every
    second place has a response. For an odd d those are the even places or the odd ones, as in a
    strided convolution. For d = 2 or 6 they come in runs of two.
    """

    stride: int
    run: int
    offset: int

    @property
    def first(self) -> int:
        return self.offset * self.run

    @property
    def period(self) -> int:
        return self.stride * self.run

    def sampled(self, values: Tensor, axis: int) -> Tensor:
        """The values at these places. Zeros fill the last run.

        >>> import torch
        >>> Lattice(2, 2, 1).sampled(torch.arange(7), 0).tolist()
        [2, 3, 6, 0]
        """
        if self.stride == 1:
            return values
        whole = _padded(values, axis, 0, -values.shape[axis] % self.period)
        periods = whole.unflatten(axis, (whole.shape[axis] // self.period, self.period))
        return periods.narrow(axis + 1, self.first, self.run).flatten(axis, axis + 1)

    def spread(self, values: Tensor, axis: int, size: int) -> Tensor:
        """The transpose of `sampled`, for an axis of `size`."""
        if self.stride == 1:
            return values
        runs = values.unflatten(axis, (values.shape[axis] // self.run, self.run))
        periods = _padded(runs, axis + 1, self.first, self.period - self.first - self.run)
        return periods.flatten(axis, axis + 1).narrow(axis, 0, size)


class Lattices(NamedTuple):
    deep: Lattice
    down: Lattice
    across: Lattice

    def as_integers(self) -> list[int]:
        """As the fused kernels take them: the run, and the first place of each."""
        return [max(lattice.run for lattice in self), *(lattice.first for lattice in self)]


def run_of(stride: int, dilation: int) -> int:
    return dilation & -dilation if stride > 1 else 1


def require_supported(stride: int, dilation: int) -> None:
    if stride not in (1, 2):
        raise ValueError(f"a stage's stride is 1 or 2, not {stride}")
    if run_of(stride, dilation) not in RUNS:
        raise ValueError(f"a strided stage's dilation is no multiple of 4, but it is {dilation}")


def lattices(strides: tuple[int, int, int], dilation: int, phase: int) -> Lattices:
    """The three bits of `phase` are the offsets: of the columns, the rows and the slices."""
    deep, down, across = (
        Lattice(stride, run_of(stride, dilation), phase // place % stride)
        for stride, place in zip(strides, (4, 2, 1), strict=True)
    )
    return Lattices(deep, down, across)


def _padded(values: Tensor, axis: int, before: int, after: int) -> Tensor:
    return F.pad(values, [0, 0] * (values.ndim - 1 - axis) + [before, after])
