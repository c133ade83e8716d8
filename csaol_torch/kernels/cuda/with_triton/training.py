"""Training steps that never wait for the host. See `descent` and `search` for what they compute.

A *round* evaluates the cost and its gradient at a candidate, and then one program decides what
comes next: a trial step, another trial, or the next batch. All rounds are the same launches, so one
CUDA graph of them is replayed until the device has been through its batches.
"""

import functools
import itertools
import math
import threading

import torch
import triton
import triton.language as tl
from torch import Tensor

from ... import search
from ...spec import Objective
from .launch import launch
from .objective import Evaluator

GRAPH_STEPS = 8
_STEP, _CEILING, _COUNT, _TOTAL, _EVALUATIONS, _WINDOW = map(
    tl.constexpr,
    (search.STEP, search.CEILING, search.COUNT, search.TOTAL, search.EVALUATIONS, search.WINDOW),
)
# The progress: the batch, and the end of the batches; the trials that this step has made; its cost,
# squared gradient and size; and then the constants of the search.
_BATCH, _END, _TRIALS, _BEFORE, _NORM, _SIZE, _RULE = map(tl.constexpr, range(7))


class _Rounds:
    """Buffers that stay where they are, and the graph that works on them."""

    @torch.inference_mode(False)  # or no later call outside that mode could write to them
    def __init__(
        self,
        objective: Objective,
        shape: tuple[int, ...],
        window: int,
        device: torch.device,
        _: int,
    ) -> None:
        self.evaluator = Evaluator(objective, shape[1], device)
        lengths = [taps for rows, taps in objective.shapes for _ in range(rows)]
        starts = [0, *itertools.accumulate(lengths)]
        self.starts = torch.tensor(starts, dtype=torch.int32, device=device)
        self.tile = triton.next_power_of_2(len(lengths)), triton.next_power_of_2(max(lengths))
        self.batches = torch.zeros(shape, dtype=torch.float32, device=device)
        zeros = self.evaluator.point.new_zeros
        self.point, self.tangent = zeros(starts[-1]), zeros(starts[-1])
        self.progress, self.state, self.costs = zeros(16), zeros(window), zeros(shape[0])
        self.graph: torch.cuda.CUDAGraph | None = None
        if device.type == "cuda" and shape[0] >= GRAPH_STEPS:
            self.launch(1)  # compiles; with no batches to go, a round changes nothing
            self.graph = torch.cuda.CUDAGraph()
            with (
                torch.cuda.device(device),
                torch.cuda.graph(
                    self.graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
                ),
            ):
                self.launch(2 * GRAPH_STEPS)

    def launch(self, rounds: int) -> None:
        for _ in range(rounds):
            self.evaluator(self.batches, self.progress)
            launch(
                search_kernel, (1,), self.evaluator.total, self.evaluator.point, self.point,
                self.tangent, self.starts, self.progress, self.state, self.costs,
                len(self.starts) - 1, len(self.state) - search.WINDOW, *self.tile,
            )  # fmt: skip

    def advance(self, steps: int) -> None:
        """Enough rounds for `steps` steps of one trial each."""
        if self.graph is None:
            return self.launch(2 * steps)
        for _ in range(math.ceil(steps / GRAPH_STEPS)):
            self.graph.replay()
        return None


_rounds = functools.lru_cache(maxsize=8)(_Rounds)


def descend(
    objective: Objective, rule: search.Rule, point: Tensor, state: Tensor, batches: Tensor
) -> Tensor:
    steps, done = len(batches), 0
    shape = triton.next_power_of_2(steps), *batches.shape[1:]
    rounds = _rounds(objective, shape, len(state), point.device, threading.get_ident())
    rounds.batches[:steps], rounds.point[:], rounds.evaluator.point[:-1] = batches, point, point
    values = [0, steps, 0, 0, 0, 0, *rule, search.GROW, search.SHRINK, search.LARGEST_ANGLE]
    rounds.progress[: len(values)] = state.new_tensor(values)
    rounds.state.copy_(state)
    while done < steps:
        rounds.advance(steps - done)
        fetched = torch.cat([rounds.progress[:1], rounds.state, rounds.costs[:steps]]).cpu()
        done = int(fetched[0])
    point.copy_(rounds.point)
    state.copy_(fetched[1 : 1 + len(state)])
    return fetched[1 + len(state) :]


@triton.jit
def _bound(window: tl.tuple, cost: tl.tensor, required: tl.tensor) -> tl.tensor:
    count, size, total, leaving = window
    filling = tl.where(count == 0, cost, total / tl.maximum(count, 1.0)) - (count + 1) * required
    return tl.where(count < size, filling, leaving - size * required)


@triton.jit(do_not_specialize=["rows", "size"])
def search_kernel(
    evaluated: tl.tensor,
    candidate: tl.tensor,
    point: tl.tensor,
    tangents: tl.tensor,
    starts: tl.tensor,
    progress: tl.tensor,
    state: tl.tensor,
    costs: tl.tensor,
    rows: tl.tensor,
    size: tl.tensor,
    ROWS: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    row = tl.arange(0, ROWS)[:, None]
    entry = tl.load(starts + row, mask=row < rows, other=0) + tl.arange(0, TAPS)[None, :]
    real = entry < tl.load(starts + row + 1, mask=row < rows, other=0)
    batch, trials, cost = (
        tl.load(progress + _BATCH),
        tl.load(progress + _TRIALS),
        tl.load(evaluated),
    )
    running, fresh = batch < tl.load(progress + _END), trials == 0
    lr, backtrack, slope, most, skips, grow, shrink, angle = _scalars(progress + _RULE, 8)

    x = tl.load(point + entry, mask=real, other=0.0)
    gradient = tl.load(evaluated + 1 + entry, mask=real, other=0.0)
    projected = gradient - tl.sum(gradient * x, 1)[:, None] * x
    tangent = tl.where(fresh, projected, tl.load(tangents + entry, mask=real, other=0.0))
    before = tl.where(fresh, cost, tl.load(progress + _BEFORE))
    norm = tl.where(fresh, tl.sum(projected * projected), tl.load(progress + _NORM))
    count, total, remembered = (
        tl.load(state + _COUNT),
        tl.load(state + _TOTAL),
        tl.load(state + _STEP),
    )
    slot = state + _WINDOW + count.to(tl.int64) % size
    leaving, evaluations = tl.load(slot), tl.load(state + _EVALUATIONS)
    window = (count, size, total, leaving)

    # `search.first_trial`
    longest = tl.minimum(tl.load(state + _CEILING), angle * tl.sqrt(rows / norm))
    first = tl.where(lr > 0, lr, tl.minimum(remembered, longest))
    hopeless = (skips != 0) & (before - 2 * first * norm > _bound(window, before, 0.0))
    usable = (norm > 0) & (tl.abs(before + norm) < float("inf"))
    first = tl.where(usable & ~hopeless, first, 0.0)
    # `search.judge`
    tried = tl.load(progress + _SIZE)
    passed = cost <= _bound(window, before, tried * slope * norm)
    lower = cost < before
    accepted = ~fresh & passed & (lower | (lr > 0))
    retry = ~accepted & (trials < most) & (~lower | (lr > 0))
    change = tl.where(lower, tl.where(before - cost > tried * norm / 2, grow, shrink), backtrack)
    remembered = tl.where(fresh | (lr > 0), remembered, tried * change)
    step = tl.where(fresh, first, tl.where(retry, tried * backtrack, 0.0))
    ended, after = step == 0, tl.where(accepted, cost, before)

    x = tl.where(accepted, tl.load(candidate + entry, mask=real, other=0.0), x)
    speed = tl.sqrt(tl.sum(tangent * tangent, 1))[:, None]
    heading = tangent / tl.where(speed > 0, speed, 1.0)
    moved = tl.cos(step * speed) * x - tl.sin(step * speed) * heading
    moved = moved / tl.sqrt(tl.sum(moved * moved, 1))[:, None]
    tl.debug_barrier()  # every warp has read what follows
    if running:
        tl.store(point + entry, x, mask=real)
        tl.store(tangents + entry, tangent, mask=real)
        tl.store(candidate + entry, tl.where(ended, x, moved), mask=real)
        tl.store(progress + _TRIALS, tl.where(ended, 0.0, trials + 1))
        tl.store(progress + _BEFORE, before)
        tl.store(progress + _NORM, norm)
        tl.store(progress + _SIZE, step)
        tl.store(state + _STEP, remembered)
        tl.store(state + _EVALUATIONS, evaluations + 1)
        if ended:  # `search.record`
            tl.store(
                costs + batch.to(tl.int64), tl.where(norm < float("inf"), before, float("nan"))
            )
            tl.store(progress + _BATCH, batch + 1)
            tl.store(state + _TOTAL, total + (after - leaving))
            tl.store(state + _COUNT, count + 1)
            tl.store(slot, after)


@triton.jit
def _scalars(pointer: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    result = ()
    for n in tl.static_range(COUNT):
        result += (tl.load(pointer + n),)
    return result
