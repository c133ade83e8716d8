"""Ω, Ωᵀ and `Ωᵀφ(Ωx)` on signals with one to three axes, built from the kernels of `ops`."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import padding
from ..core.solvers import Map
from ..core.tensors import working_dtype
from . import ops, reference
from .spec import Stage

_SLAB_VALUES = 2**22  # held at once when a volume is filtered in depth
_BAND_VALUES = 2**20  # responses held at once when a picture goes in bands of rows


class Grid(NamedTuple):
    """Along each axis: how far apart the patches lie, and how far apart a patch's taps."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    @classmethod
    def dense(cls, axes: int) -> Self:
        return cls((1,) * axes, (1,) * axes)


def analyse(
    x: Tensor,
    factors: Sequence[Tensor],
    taps: Sequence[int],
    zero_mean: bool,
    grid: Grid | None = None,
) -> Tensor:
    """The responses of the patches that lie inside x: (N, *spatial) to (N, m, *smaller)."""
    strides, dilations = grid = grid or Grid.dense(len(taps))
    if len(factors) != len(taps):
        patches = analyse(x, _identities(taps, x), taps, False, grid)
        matrix = _dense(factors[0], zero_mean).expand(x.shape[0], -1, -1)
        return torch.bmm(matrix, patches.flatten(2)).unflatten(2, patches.shape[2:])
    z = x[:, None]
    for axis in reversed(range(len(taps))):
        count, groups, sizes = *z.shape[:2], list(z.shape[2:])
        inner = math.prod(sizes[axis + 1 :])
        lines = z.reshape(count, groups * math.prod(sizes[:axis]), sizes[axis], inner)
        lines = ops.correlate(lines, factors[axis], dilations[axis])
        if strides[axis] > 1:
            lines = lines[:, :, :, :: strides[axis]]
        sizes[axis] = lines.shape[3]
        z = lines.reshape(count, len(factors[axis]) * groups, *sizes)
    if not zero_mean:
        return z
    sums, means = _sums(factors).to(z.dtype), analyse(x, _averages(factors), taps, False, grid)
    return torch.baddbmm(
        z.flatten(2), sums.expand(z.shape[0], -1, -1), means.flatten(2), alpha=-1
    ).reshape(z.shape)


def synthesise(
    z: Tensor,
    factors: Sequence[Tensor],
    taps: Sequence[int],
    zero_mean: bool,
    grid: Grid | None = None,
) -> Tensor:
    """The transpose of `analyse`, for an x that ends with its last patch."""
    strides, dilations = grid = grid or Grid.dense(len(taps))
    if len(factors) != len(taps):
        patches = (_dense(factors[0], zero_mean).T @ z.flatten(2)).unflatten(2, z.shape[2:])
        return synthesise(patches, _identities(taps, z), taps, False, grid)
    x = z
    for axis, factor in enumerate(factors):
        count, groups, sizes = *x.shape[:2], list(x.shape[2:])
        groups, inner = groups // len(factor), math.prod(sizes[axis + 1 :])
        lines = x.reshape(count, len(factor), groups * math.prod(sizes[:axis]), sizes[axis], inner)
        if strides[axis] > 1:
            lines = _with_gaps(lines, strides[axis])
        lines = ops.correlate_adjoint(lines, factor, dilations[axis])
        sizes[axis] = lines.shape[2]
        x = lines.reshape(count, groups, *sizes)
    if not zero_mean:
        return x[:, 0]
    sums = _sums(factors).T.expand(z.shape[0], -1, -1)
    by_mean = torch.bmm(sums, z.flatten(2)).unflatten(2, z.shape[2:])
    return x[:, 0] - synthesise(by_mean, _averages(factors), taps, False, grid)


def _with_gaps(lines: Tensor, stride: int) -> Tensor:
    """With zeros where a stride has skipped responses, along the last axis but one."""
    spaced = F.pad(lines.unsqueeze(-2), (0, 0, 0, stride - 1)).flatten(-3, -2)
    return spaced[..., : 1 - stride, :]


def _identities(taps: Sequence[int], like: Tensor) -> list[Tensor]:
    return [torch.eye(size, dtype=like.dtype, device=like.device) for size in taps]


def _averages(factors: Sequence[Tensor]) -> list[Tensor]:
    return [torch.full_like(factor[:1], 1 / factor.shape[1]) for factor in factors]


def _dense(matrix: Tensor, zero_mean: bool) -> Tensor:
    return matrix - matrix.mean(1, keepdim=True) if zero_mean else matrix


def _sums(factors: Sequence[Tensor]) -> Tensor:
    """The sum of each separable filter, as a column."""
    sums = factors[0].sum(1)
    for factor in factors[1:]:
        sums = torch.outer(sums, factor.sum(1)).flatten()
    return sums[:, None]


def stage_for(
    influence: str, zero_mean: bool, shapes: Sequence[Sequence[int]], channels: int = 1
) -> Stage:
    """The stage that `influence_map` runs for separable factors of these shapes."""
    *depth, vertical, horizontal = shapes if len(shapes) > 1 else [(1, 1), *shapes]
    planes = depth[0][0] if depth else channels
    sizes = planes, vertical[0], vertical[1], horizontal[0], horizontal[1]
    return Stage(influence, zero_mean, *sizes, shared_mean=bool(depth) and zero_mean)


def influence_map(
    x: Tensor,
    factors: Sequence[Tensor],
    taps: Sequence[int],
    influence: str,
    parameters: Sequence[Tensor],
    *,
    zero_mean: bool,
    padding_mode: str,
    dilation: int = 1,
) -> Tensor:
    """`Ωᵀφ(Ωx)` for x of shape (B, planes, *spatial), without storing Ωx if Ω is separable.

    Only the gate on images has more than one plane. `parameters` are as in `Stage.weight_shapes`.
    """
    dtype = working_dtype(x.dtype)
    factors, parameters = ([t.to(dtype) for t in group] for group in (factors, parameters))
    if len(factors) != len(taps):
        widths = [padding.margins(size) for size in taps]

        def through(part: Tensor) -> Tensor:
            z = analyse(part, factors, taps, zero_mean)
            z = reference.influence(influence, z.flatten(2), parameters).view_as(z)
            return synthesise(z, factors, taps, zero_mean)

        padded = padding.pad(x[:, 0].to(dtype), widths, padding_mode)
        result = _in_bands(through, padded, taps[0] - 1, len(factors[0]))
        return padding.pad_adjoint(result, widths, padding_mode)[:, None].to(x.dtype)

    *depth, vertical, horizontal = factors if len(taps) > 1 else [x.new_ones(1, 1), *factors]
    shared = bool(depth) and zero_mean
    spec = stage_for(influence, zero_mean, [factor.shape for factor in factors], x.shape[1])
    pieces = [vertical, *parameters, *([depth[0].sum(1)] if shared else []), horizontal]
    weights = torch.cat([piece.flatten() for piece in pieces])
    matrix = (torch.cat([depth[0], *_averages(depth)]) if shared else depth[0]) if depth else None
    return _packed_stage(x, weights, matrix, spec, dilation, padding_mode)


def _in_bands(through: Map, padded: Tensor, overhang: int, filters: int) -> Tensor:
    """Sum `through` over bands of rows, whose responses stay in the CPU's cache."""
    if torch.compiler.is_compiling() or not padded.numel() or not ops.fused_on_cpu(padded):
        return through(padded)
    rows = max(1, _BAND_VALUES // (filters * padded[0, 0].numel()))
    if (together := rows // padded.shape[1]) or padded.requires_grad:
        return torch.cat([through(part) for part in padded.split(together or len(padded))])
    result = torch.zeros_like(padded)
    for n in range(len(padded)):
        for start in range(0, padded.shape[1] - overhang, rows):
            band = slice(n, n + 1), slice(start, start + rows + overhang)
            result[band] += through(padded[band])
    return result


def _packed_stage(
    x: Tensor, weights: Tensor, matrix: Tensor | None, spec: Stage, dilation: int, padding_mode: str
) -> Tensor:
    """`influence_map` for weights laid out as `spec` says; `matrix` filters a volume in depth."""
    if x.ndim == 3:
        return ops.stage(x[:, :, None], weights, spec, dilation, padding_mode)[:, :, 0]
    if matrix is None:
        return ops.stage(x, weights, spec, dilation, padding_mode)

    # A volume is filtered in depth a slab at a time, and each slice's planes go through the kernel.
    widths = [padding.margins(matrix.shape[1], dilation), (0, 0)]
    padded = padding.pad(x.flatten(3).to(weights.dtype), widths, padding_mode)
    count, _, slices, height, width = x.shape
    overhang = padded.shape[2] - slices
    thickness = max(1, _SLAB_VALUES // max(1, count * len(matrix) * height * width))
    done, pending = [], padded.new_zeros(count, 1, overhang, height * width)
    for start in range(0, slices, thickness):
        slab = ops.correlate(padded[:, :, start : start + thickness + overhang], matrix, dilation)
        size = slab.shape[3]
        stack = slab.transpose(1, 3).reshape(count * size, len(matrix), height, width)
        stack = ops.stage(stack, weights, spec, dilation, padding_mode)
        slab = stack.reshape(count, size, 1, len(matrix), height * width).transpose(1, 3)
        spread = ops.correlate_adjoint(slab, matrix, dilation) + F.pad(pending, (0, 0, 0, size))
        finished, pending = spread.split([size, overhang], 2)
        done.append(finished)
    result = padding.pad_adjoint(torch.cat([*done, pending], 2), widths, padding_mode)
    return result.reshape(x.shape).to(x.dtype)
