"""Whole training steps, compiled: cost, gradient, geodesic and line search. See `descent`."""

import functools
import math
import threading
from typing import NamedTuple

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from .. import search
from ..spec import Objective
from . import simd, threads
from .penalties import coherence_penalty, factor_of, rank_penalty
from .simd import call
from .sparsity import SHARES, TICKET, Sparsity, trace_sparsity
from .threads import call_on_team

for _function in (search.bound, search.first_trial, search.judge, search.record):
    register_jitable(_function)

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


class _Workspace(NamedTuple):
    shapes: np.ndarray
    routines: np.ndarray  # the addresses of the value, the value with gradient, and the team
    arguments: np.ndarray
    weights: np.ndarray
    patches: np.ndarray
    memory: np.ndarray
    nu: float
    kappa: float
    mu: float


def _workspace(objective: Objective, batch_size: int) -> _Workspace:
    owner = torch.get_num_threads(), threads.team_address(), threading.get_ident()
    return _allocate(objective, batch_size, *owner)


@functools.lru_cache(maxsize=4)
def _allocate(objective: Objective, batch_size: int, most: int, team: int, _: int) -> _Workspace:
    machine, single = simd.host(4), np.dtype(np.float32)
    shapes = [Sparsity(objective.shapes, gradient) for gradient in (False, True)]
    routines = [simd.routine(trace_sparsity, shape, machine).address for shape in shapes]
    taps, blocks = math.prod(shapes[0].arrays()[0]), math.ceil(batch_size / machine.block)
    # A thread is worth waking for some ten microseconds of work.
    shares = max(1, min(most, blocks, batch_size * taps // 10_000)) if team else 1
    weights = np.full(shapes[0].weights + 1, objective.nu, single)
    patches = simd.aligned_zeros(blocks * taps * machine.block, single)
    stride = shapes[0].memory_vectors * machine.block
    memory = simd.aligned_zeros(shares * stride, single)
    addresses = [array.ctypes.data for array in (weights, patches, memory)]
    return _Workspace(
        np.array(objective.shapes, np.int64),
        np.array([*routines, team], np.int64),
        np.array([*addresses, stride, blocks, shares, 0], np.int64),
        weights,
        patches.reshape(blocks, taps, machine.block),
        memory.reshape(shares, -1, machine.lanes),
        *map(float, objective[1:]),
    )


def evaluate(objective: Objective, point: Tensor, batch: Tensor, gradient: bool) -> Tensor:
    work, result = _workspace(objective, len(batch)), np.empty(1 + len(point))
    _load(work.patches, batch.float().contiguous().numpy())
    result[0] = _cost(work, len(batch), point.numpy(), result[1:], gradient)
    return torch.from_numpy(result if gradient else result[:1])


def descend(
    objective: Objective, rule: search.Rule, point: Tensor, state: Tensor, batches: Tensor
) -> Tensor:
    work, patches = _workspace(objective, batches.shape[1]), batches.float().contiguous().numpy()
    return torch.from_numpy(_descend(work, rule, point.numpy(), state.numpy(), patches))


@_compiled
def _load(blocks: np.ndarray, batch: np.ndarray) -> None:
    """One patch in each lane. The spare lanes stay zero, and add nothing to the cost."""
    _, taps, width = blocks.shape
    for n in range(len(batch)):
        block, lane = np.uint64(n // width), np.uint64(n % width)
        for tap in range(taps):
            blocks[block, tap, lane] = batch[n, tap]


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def _cost(
    work: _Workspace, size: int, point: np.ndarray, gradient: np.ndarray, wanted: bool
) -> float:
    shapes, routines, arguments, weights, patches, memory, nu, kappa, mu = work
    for index in range(len(point)):
        weights[index] = point[index]
    arguments[TICKET], routine = 0, routines[1] if wanted else routines[0]
    if arguments[SHARES] > 1:
        call_on_team(routines[2], routine, arguments.ctypes.data, arguments[SHARES])
    else:
        call(routine, arguments.ctypes.data)
    gradient[:] = 0
    total, lanes = 0.0, memory.shape[2]
    for share in memory:
        mantissa, exponent = 1.0, 0.0
        for half in range(2):
            for lane in range(lanes):
                mantissa *= share[half, lane]
                exponent += share[2 + half, lane]
        total += (math.log(mantissa) + exponent * math.log(2)) / size
        for index in range(len(point) if wanted else 0):
            partial = np.float32(0)
            for lane in range(lanes):
                partial += share[4 + index, lane]
            gradient[index] += partial * (2 * nu / size)
    for index in range(len(shapes) if kappa else 0):
        weight = kappa / (shapes[index, 1] * math.log(max(patches.shape[1], 2)))
        factor, slope = factor_of(point, shapes, index), factor_of(gradient, shapes, index)
        total += rank_penalty(factor, weight, slope, wanted)
    return total + coherence_penalty(point, shapes, mu, gradient, wanted) if mu else total


@_compiled
def _project(point: np.ndarray, gradient: np.ndarray, starts: np.ndarray) -> float:
    """Make `gradient` tangent, and return its squared length. `starts` delimits the rows."""
    norm = 0.0
    for row in range(len(starts) - 1):
        along = 0.0
        for k in range(starts[row], starts[row + 1]):
            along += gradient[k] * point[k]
        for k in range(starts[row], starts[row + 1]):
            gradient[k] -= along * point[k]
            norm += gradient[k] ** 2
    return norm


@_compiled
def _move(
    point: np.ndarray, tangent: np.ndarray, step: float, starts: np.ndarray, moved: np.ndarray
) -> None:
    """The exponential map of −step · tangent, renormalised: a large κ amplifies any rounding."""
    for row in range(len(starts) - 1):
        speed, length = 1e-300, 0.0
        for k in range(starts[row], starts[row + 1]):
            speed += tangent[k] ** 2
        speed = math.sqrt(speed)
        stay, go = math.cos(step * speed), math.sin(step * speed) / speed
        for k in range(starts[row], starts[row + 1]):
            moved[k] = stay * point[k] - go * tangent[k]
            length += moved[k] ** 2
        scale = 1 / math.sqrt(length)
        for k in range(starts[row], starts[row + 1]):
            moved[k] *= scale


@_compiled
def _descend(
    work: _Workspace, rule: search.Rule, point: np.ndarray, state: np.ndarray, batches: np.ndarray
) -> np.ndarray:
    steps, size, _ = batches.shape
    starts, rows = np.zeros(len(point) + 1, np.int64), 0
    for index in range(len(work.shapes)):
        for _ in range(work.shapes[index, 0]):
            starts[rows + 1] = starts[rows] + work.shapes[index, 1]
            rows += 1
    starts = starts[: rows + 1]
    tangent, moved, unused = np.empty(len(point)), np.empty(len(point)), np.empty(len(point))
    costs = np.empty(steps)
    yes, no = np.bool_(True), np.bool_(False)  # as literals, each would compile `_cost` again
    for index in range(steps):
        _load(work.patches, batches[index])
        before = _cost(work, size, point, tangent, yes)
        norm = _project(point, tangent, starts)
        costs[index] = before if math.isfinite(norm) else math.nan
        step = search.first_trial(state, rule, before, norm, rows)
        after, trial = before, np.int64(0)
        while step > 0:
            _move(point, tangent, step, starts, moved)
            new = _cost(work, size, moved, unused, no)
            verdict = search.judge(state, rule, before, norm, step, trial, new)
            if verdict == search.ACCEPT:
                for k in range(len(point)):
                    point[k] = moved[k]
                after = new
            step, trial = verdict, trial + 1
        search.record(state, after)
    return costs
