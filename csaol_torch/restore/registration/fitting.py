"""Refine the shifts of frames that match, and bend the frames where the tissue deforms.

Both are Gauss-Newton steps on the difference between each frame and the mean of all (Lucas and
Kanade's method). The bends have a Gaussian prior, whose scale is the one that makes the frames
most likely; for a rigid specimen that is zero.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from . import warping
from .details import Details, rims
from .likeness import Aligned

MOST_BEND = 8.0  # pixels
_CELL, _MOST_CELLS = 12, {2: 16, 3: 6}
_LEAST_MOVE = 0.04  # pixels; interpolation would cost more than such a move
_EVIDENCE = 12.0  # the log of the odds at which bends are believed
_MOST_STEPS, _LEAST_GAIN = 6, 0.05


class Fit(NamedTuple):
    """`shifts` (T, axes) and `bends` (T, axes, *cells) or None give the `aligned` frames."""

    shifts: Tensor
    bends: Tensor | None
    aligned: Aligned


class _Equations(NamedTuple):
    """For each cell: `normal` (cells, axes, axes) times a frame's move is its `pull`.

    `scatter` is the variance between the frames as they lie now.
    """

    normal: Tensor
    pull: Tensor
    scatter: float


def fitted(details: Details, shifts: Tensor, *, bending: bool = True) -> Fit:
    """From shifts that are right to about a pixel."""
    sizes = details.frames.shape[2:]
    grid = [max(1, min(size // _CELL, _MOST_CELLS[len(sizes)])) for size in sizes]
    shifts, bends = shifts.double().cpu(), None
    shifts = _refined(shifts, _equations(_aligned(details.frames, shifts, None), grid, details))
    aligned, before = _aligned(details.frames, shifts, None), math.inf
    for _ in range(_MOST_STEPS if bending else 0):
        equations = _equations(aligned, grid, details)
        if equations.scatter > (1 - _LEAST_GAIN) * before:
            break
        if (better := _bent(bends, equations, grid)) is None:
            break
        bends, before = better, equations.scatter
        aligned = _aligned(details.frames, shifts, bends)
    return Fit(shifts, bends, aligned)


def _size(moves: Tensor) -> float:
    return float(moves.square().mean().sqrt())


def _aligned(frames: Tensor, shifts: Tensor, bends: Tensor | None) -> Aligned:
    sizes = frames.shape[2:]
    origin, moved, inside = [0] * len(sizes), [], []
    for n, frame in enumerate(frames):
        whole = shifts[n].round()
        starts, offsets = whole.int().tolist(), (shifts[n] - whole).tolist()
        if bends is not None:
            field = warping.spread(bends[n].to(frame), sizes, origin, sizes)
            offsets = [part + offset for part, offset in zip(field, offsets, strict=True)]
        moved.append(warping.warped(warping.cut_out(frame, starts, sizes), offsets))
        inside.append(warping.covered(frame, starts, sizes, offsets, rims(sizes)))
    return Aligned(torch.stack(moved), torch.stack(inside)[:, None])


def _equations(aligned: Aligned, grid: Sequence[int], details: Details) -> _Equations:
    (frames, inside), mean = aligned, aligned.mean()
    dims, count = len(grid), len(frames)
    pool: Any = F.adaptive_avg_pool2d if dims == 2 else F.adaptive_avg_pool3d
    slopes = torch.stack([_slope(mean, axis) for axis in range(1, dims + 1)])
    differences = (frames - mean) * inside
    # A cell counts for less if its frames differ by more than their noise.
    scatter = pool(differences.square().sum((0, 1))[None], grid).flatten() / max(1, count - 1)
    power = scatter.clamp(min=details.noise + 1e-30) * details.grain / len(mean)
    weights = (mean[0].numel() / math.prod(grid) / power).double().cpu()

    products = (slopes[:, None] * slopes).sum(2) * inside.mean(0)
    normal = pool(products, grid).flatten(2).double().cpu() * weights
    pull = pool((differences[:, None] * slopes).sum(2), grid).flatten(2).double().cpu() * weights
    return _Equations(normal.permute(2, 0, 1), -pull.transpose(1, 2), float(scatter.mean()))


def _slope(values: Tensor, axis: int) -> Tensor:
    near, far = (values.roll(-step, axis) - values.roll(step, axis) for step in (1, 2))
    return (8 * near - far) / 12


def _refined(shifts: Tensor, equations: _Equations) -> Tensor:
    """One step for the frames as wholes. Shifts that noise would explain become zero."""
    normal = equations.normal.sum(0)
    ridge = torch.eye(len(normal), dtype=normal.dtype, device="cpu")
    steps = torch.linalg.solve(normal + ridge, equations.pull.sum(1).T).T
    shifts = shifts + steps.clamp(-1, 1)
    apart = shifts - shifts.mean(0)
    surprise = float((apart @ normal * apart).mean())
    return torch.zeros_like(shifts) if surprise < 3 or _size(apart) < _LEAST_MOVE else shifts


@functools.lru_cache(4)
def _prior(grid: tuple[int, ...]) -> Tensor:
    """(cells, modes): smooth fields whose sum, with unit Gaussian weights, has unit variance."""
    axes = [torch.arange(n, dtype=torch.float64, device="cpu") for n in grid]
    places = torch.cartesian_prod(*axes)
    squared = torch.cdist(places, places).square()
    scales = ((1.5, 0.03), (3.0, 0.47), (6.0, 0.5))
    covariance = sum(share * torch.exp(-squared / (2 * length**2)) for length, share in scales)
    variances, modes = torch.linalg.eigh(covariance)
    kept = variances > 3e-4 * variances[-1]
    return modes[:, kept] * variances[kept].sqrt()


def _bent(bends: Tensor | None, equations: _Equations, grid: Sequence[int]) -> Tensor | None:
    """The likeliest bends, or None if the frames give no evidence of any."""
    normal, pull, _ = equations
    count, _, dims = pull.shape
    if bends is not None:
        pull = pull + torch.einsum("cab,tbc->tca", normal, bends.flatten(2))
    modes = _prior(tuple(grid))
    system = torch.einsum("cm,cab,cn->ambn", modes, normal, modes).flatten(2).flatten(0, 1)
    strengths, directions = torch.linalg.eigh(system)
    seen = torch.einsum("cm,tca->tam", modes, pull).flatten(1) @ directions

    variances = torch.logspace(-3, 1, 17, dtype=torch.float64, device="cpu")[:, None]
    widening = 1 + variances * strengths.clamp(min=0)
    explained = (seen.square().sum(0) * variances / widening).sum(1)
    evidence = (explained - (count - 1) * widening.log().sum(1)) / 2
    best = int(evidence.argmax())
    weights = (seen * variances[best] / widening[best]) @ directions.T
    found = (weights.view(count, dims, -1) @ modes.T).view(count, dims, *grid)
    if bends is None and (evidence[best] < _EVIDENCE or _size(found) < _LEAST_MOVE):
        return None
    return found.clamp(-MOST_BEND, MOST_BEND)
