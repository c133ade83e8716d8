"""Training steps on compiled parts: the cost, its gradient and the geodesic. See `descent`."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import search
from ..spec import Objective
from . import compiler, penalties, sparsity, threads
from .simd import OWN, Code
from .sparsity import Sparsity

# Places in the array of doubles through which Python and the routines talk.
_NU, _KAPPA, _MU, _MEAN, _STEP, _COST, _NORM = range(7)
_BATCH = OWN + sparsity.Arguments._fields.index("batch")


class _Arguments(NamedTuple):
    numbers: Any
    point: Any
    gradient: Any
    moved: Any
    scratch: Any
    memory: Any
    shares: Any


class _Workspace:
    """Buffers, and the jobs on them. The cost alone is taken at `moved`, a gradient at `point`."""

    def __init__(self, objective: Objective, size: int, most: int, _: int) -> None:
        machine, shapes = compiler.host(4), objective.shapes
        whole = Sparsity(shapes, True)
        taps, blocks = math.prod(whole.arrays()[0]), math.ceil(size / machine.block)
        # A thread is worth waking for some ten microseconds of work.
        shares = max(1, min(most, blocks, size * taps // 10_000))
        doubles = functools.partial(torch.zeros, dtype=torch.float64, device="cpu")
        self.point, self.gradient, self.moved = doubles(3, whole.weights).numpy()
        numbers = doubles(7)
        self.numbers: Any = numbers.numpy().data
        numbers[:_STEP] = numbers.new_tensor([*objective[1:], 1 / size])
        vectors = [torch.from_numpy(array) for array in (self.point, self.gradient, self.moved)]
        patches = doubles(blocks * taps * machine.block, dtype=torch.float32)
        memory = patches.new_zeros(shares, whole.memory_vectors(machine) * machine.block)
        self.data, self.total = {}, {}
        for gradient, point in ((False, vectors[2]), (True, vectors[0])):
            shape, scratch = Sparsity(shapes, gradient), doubles(penalties.scratch_size(shapes))
            self.data[gradient] = threads.BoundRoutine(
                compiler.routine(sparsity.trace, shape, machine),
                sparsity.Arguments(point, numbers, 0, size, patches, memory),
                shares,
            )
            own = _Arguments(numbers, point, vectors[1], vectors[2], scratch, memory, shares)
            self.total[gradient] = threads.BoundRoutine(
                compiler.routine(_trace_total, shape, machine), own
            )
        self.move = threads.BoundRoutine(compiler.routine(_trace_move, shapes, machine), own)

    def cost(self, gradient: bool, batch: int = 0) -> float:
        """On the batch at this address, or else on the last one. A gradient comes out tangent."""
        self.data[gradient].values[_BATCH] = batch
        self.data[gradient]()
        self.total[gradient]()
        return self.numbers[_COST]


_allocated = functools.lru_cache(maxsize=4)(_Workspace)


def _workspace(objective: Objective, size: int) -> _Workspace:
    most = torch.get_num_threads() if threads.has_team() else 1
    return _allocated(objective, size, most, threading.get_ident())


def evaluate(objective: Objective, point: Tensor, batch: Tensor, gradient: bool) -> Tensor:
    work, batch = _workspace(objective, len(batch)), batch.float().contiguous()
    work.point[:] = work.moved[:] = point.numpy()
    cost = point.new_tensor([work.cost(gradient, batch.data_ptr())])
    return torch.cat([cost, torch.from_numpy(work.gradient)]) if gradient else cost


def descend(
    objective: Objective, rule: search.Rule, point: Tensor, state: Tensor, batches: Tensor
) -> Tensor:
    work, batches = _workspace(objective, batches.shape[1]), batches.float().contiguous()
    work.point[:], memory, costs = point.numpy(), state.numpy().data, []
    rows, pitch = sum(rows for rows, _ in objective.shapes), 4 * math.prod(batches.shape[1:])
    for index in range(len(batches)):
        before, norm = work.cost(True, batches.data_ptr() + index * pitch), work.numbers[_NORM]
        costs.append(before if math.isfinite(norm) else math.nan)
        step, after, trial = search.first_trial(memory, rule, before, norm, rows), before, 0
        while step > 0:
            work.numbers[_STEP] = step
            work.move()
            new = work.cost(False)
            step, trial = search.judge(memory, rule, before, norm, step, trial, new), trial + 1
            if step == search.ACCEPT:
                work.point[:], after = work.moved, new
        search.record(memory, after)
    point.copy_(torch.from_numpy(work.point))
    return torch.tensor(costs, dtype=torch.float64, device="cpu")


def _rows(code: Code, shapes: Any) -> Iterator[tuple[Any, int]]:
    """The start and the length of each row of each factor."""
    start = 0
    for rows, taps in shapes:
        for row in code.loop(rows):
            yield start + row * taps, taps
        start += rows * taps


def _trace_total(code: Code, shape: Sparsity) -> None:
    """Add up what the shares of `sparsity` left, and the penalties."""
    given, cost, machine = code.arguments(_Arguments), code.variable(1, 8), code.machine
    numbers, point, gradient, _, scratch = (code.pointer(a, 1, 8) for a in given[:5])
    code.clear(gradient, shape.weights * shape.gradient)
    for share in code.loop(given.shares):
        memory = code.pointer(given.memory).at(share * shape.memory_vectors(machine))
        mantissa = memory[0].sized(8).total(lambda a, b: a * b)
        exponent = memory[1].sized(8).total()
        cost[0] += (mantissa.function("log") + exponent * math.log(2)) * numbers[_MEAN]
        weight = 2 * numbers[_NU] * numbers[_MEAN]
        for n in code.loop(shape.weights * shape.gradient):
            gradient[n] += memory.at(2).narrow()[n].total().sized(8) * weight
    slope, taps = gradient if shape.gradient else None, math.prod(shape.arrays()[0])
    added = penalties.Penalties(code, shape.shapes, point, scratch, cost, slope)
    with code.when(numbers[_KAPPA].test("!=", 0)):
        for index, (_, columns) in enumerate(shape.shapes):
            added.rank(index, numbers[_KAPPA] / (columns * math.log(max(taps, 2))))
    with code.when(numbers[_MU].test("!=", 0)):
        added.coherence(numbers[_MU])
    # After a pivot of zero the rest is NaN, and the cost is infinite.
    finite = (cost[0] - cost[0]).test("==", 0)
    numbers[_COST], norm = math.inf, code.variable(1, 8)
    with code.when(finite):
        numbers[_COST] = cost[0]
    for start, length in _rows(code, shape.shapes if shape.gradient else ()):
        along = code.variable(1, 8)
        for k in code.loop(length):
            along[0] += gradient[start + k] * point[start + k]
        for k in code.loop(length):
            gradient[start + k] = value = gradient[start + k] - along[0] * point[start + k]
            norm[0] += value * value
    numbers[_NORM] = norm[0]


def _trace_move(code: Code, shapes: Any) -> None:
    """The exponential map of −step · gradient, renormalised: a large κ amplifies any rounding."""
    given = code.arguments(_Arguments)
    numbers, point, tangent, moved = (code.pointer(address, 1, 8) for address in given[:4])
    for start, taps in _rows(code, shapes):
        squares, length = code.variable(1, 8), code.variable(1, 8)
        for k in code.loop(taps):
            squares[0] += tangent[start + k] * tangent[start + k]
        speed = (squares[0] + 1e-300).function("sqrt")
        angle = numbers[_STEP] * speed
        stay, go = angle.function("cos"), angle.function("sin") / speed
        for k in code.loop(taps):
            moved[start + k] = value = stay * point[start + k] - go * tangent[start + k]
            length[0] += value * value
        scale = 1 / length[0].function("sqrt")
        for k in code.loop(taps):
            moved[start + k] *= scale
