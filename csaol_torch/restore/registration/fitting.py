"""Refine the frames' shifts, and fit a displacement field where the tissue deforms.

Both are Gauss-Newton steps on the difference between each frame and the mean of all (Lucas and
Kanade's method). The field has a Gaussian-process prior, whose variance maximises the marginal
likelihood; for a rigid specimen that is zero.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.devices import adaptively_pooled
from . import warping
from .details import Details, rims

_MOST_DISPLACEMENT = 8.0  # pixels
_CELL = 12  # pixels a side, at least, of a cell of the field's grid
_MOST_CELLS = {2: 16, 3: 6}  # along an axis, by the number of axes
_LEAST_MOVE = 0.04  # pixels; interpolation would cost more than such a move
_LEAST_LOG_ODDS = 12.0  # of a displacement field against none, for it to be used
_MOST_STEPS = 6  # of Gauss-Newton
_LEAST_GAIN = 0.05  # a step that lowers the frames' scatter by a smaller share is the last


class Aligned(NamedTuple):
    """`frames` (T, C, *space) lie on each other. `inside` (T, 1, *space) is 0 past one's edge."""

    frames: Tensor
    inside: Tensor

    def mean(self) -> Tensor:
        return (self.frames * self.inside).sum(0) / self.inside.sum(0).clamp(min=1e-6)


class Fit(NamedTuple):
    """The `aligned` frames, and their `shifts` and `displacements` as in `groups.Group`."""

    shifts: Tensor
    displacements: Tensor | None
    aligned: Aligned


class _Equations(NamedTuple):
    """Each cell's normal equations: `normal` times a frame's displacement is its `right`."""

    normal: Tensor  # (cells, axes, axes)
    right: Tensor  # (T, cells, axes)
    scatter: float  # the variance between the frames as they lie now


def fitted(details: Details, shifts: Tensor, *, non_rigid: bool = True) -> Fit:
    """Sub-pixel registration, from `shifts` that are right to about a pixel."""
    sizes = details.frames.shape[2:]
    grid = [max(1, min(size // _CELL, _MOST_CELLS[len(sizes)])) for size in sizes]
    shifts, displacements = shifts.cpu().double(), None
    shifts = _refined(shifts, _equations(_aligned(details.frames, shifts, None), grid, details))
    aligned, before = _aligned(details.frames, shifts, None), math.inf
    for _ in range(_MOST_STEPS if non_rigid else 0):
        equations = _equations(aligned, grid, details)
        if equations.scatter > (1 - _LEAST_GAIN) * before:
            break
        if (better := _fields(displacements, equations, grid)) is None:
            break
        displacements, before = better, equations.scatter
        aligned = _aligned(details.frames, shifts, displacements)
    return Fit(shifts, displacements, aligned)


def _size(moves: Tensor) -> float:
    return float(moves.square().mean().sqrt())


def _aligned(frames: Tensor, shifts: Tensor, displacements: Tensor | None) -> Aligned:
    sizes = frames.shape[2:]
    origin, moved, inside = [0] * len(sizes), [], []
    for n, frame in enumerate(frames):
        whole = shifts[n].round()
        starts, offsets = whole.int().tolist(), (shifts[n] - whole).tolist()
        if displacements is not None:
            field = warping.spread(displacements[n].to(frame), sizes, origin, sizes)
            offsets = [part + offset for part, offset in zip(field, offsets, strict=True)]
        moved.append(warping.warped(warping.cut_out(frame, starts, sizes), offsets))
        inside.append(warping.covered(frame, starts, sizes, offsets, rims(sizes)))
    return Aligned(torch.stack(moved), torch.stack(inside)[:, None])


def _equations(aligned: Aligned, grid: Sequence[int], details: Details) -> _Equations:
    (frames, inside), mean = aligned, aligned.mean()
    dims, count = len(grid), len(frames)
    slopes = torch.stack([_slope(mean, axis) for axis in range(1, dims + 1)])
    differences = (frames - mean) * inside
    # A cell counts for less if its frames differ by more than their noise.
    scatter = adaptively_pooled(differences.square().sum((0, 1))[None], grid).flatten() / max(
        1, count - 1
    )
    power = scatter.clamp(min=details.noise + 1e-30) * details.grain / len(mean)
    weights = (mean[0].numel() / math.prod(grid) / power).cpu().double()

    products = (slopes[:, None] * slopes).sum(2) * inside.mean(0)
    normal = adaptively_pooled(products, grid).flatten(2).cpu().double() * weights
    right = (
        adaptively_pooled((differences[:, None] * slopes).sum(2), grid).flatten(2).cpu().double()
        * weights
    )
    return _Equations(normal.permute(2, 0, 1), -right.transpose(1, 2), float(scatter.mean()))


def _slope(values: Tensor, axis: int) -> Tensor:
    near, far = (values.roll(-step, axis) - values.roll(step, axis) for step in (1, 2))
    return (8 * near - far) / 12


def _refined(shifts: Tensor, equations: _Equations) -> Tensor:
    """One step for the frames as wholes. Shifts that noise would explain become zero."""
    normal = equations.normal.sum(0)
    ridge = torch.eye(len(normal), dtype=normal.dtype, device="cpu")
    steps = torch.linalg.solve(normal + ridge, equations.right.sum(1).T).T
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


def _fields(last: Tensor | None, equations: _Equations, grid: Sequence[int]) -> Tensor | None:
    """The most probable displacement fields, or None if a rigid scene explains the frames."""
    normal, right, _ = equations
    count, _, dims = right.shape
    if last is not None:
        right = right + torch.einsum("cab,tbc->tca", normal, last.flatten(2))
    modes = _prior(tuple(grid))
    system = torch.einsum("cm,cab,cn->ambn", modes, normal, modes).flatten(2).flatten(0, 1)
    strengths, directions = torch.linalg.eigh(system)
    seen = torch.einsum("cm,tca->tam", modes, right).flatten(1) @ directions

    variances = torch.logspace(-3, 1, 17, dtype=torch.float64, device="cpu")[:, None]
    widening = 1 + variances * strengths.clamp(min=0)
    explained = (seen.square().sum(0) * variances / widening).sum(1)
    log_odds = (explained - (count - 1) * widening.log().sum(1)) / 2
    best = int(log_odds.argmax())
    weights = (seen * variances[best] / widening[best]) @ directions.T
    found = (weights.view(count, dims, -1) @ modes.T).view(count, dims, *grid)
    if last is None and (log_odds[best] < _LEAST_LOG_ODDS or _size(found) < _LEAST_MOVE):
        return None
    return found.clamp(-_MOST_DISPLACEMENT, _MOST_DISPLACEMENT)
