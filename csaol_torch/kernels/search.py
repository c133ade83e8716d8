"""The decisions of a line search under the sliding-window Armijo rule (equations 14 and 15).

They are plain functions of numbers and a state array, which the reference and the CPU share.
"""

import math
from typing import Any, NamedTuple

import numpy as np

# The state: the next first trial and its ceiling; the count and the sum of the costs in the window;
# the cost evaluations made; and then the window, as a ring.
STEP, CEILING, COUNT, TOTAL, EVALUATIONS, WINDOW = range(6)
ACCEPT, REJECT = -1.0, 0.0
GROW = 1.1  # on the step size, after a step that gave over half the promised decrease
SHRINK = 0.9  # after any other accepted step
LARGEST_ANGLE = 0.3  # radians: the root mean square of the rows' moves in one step


class Rule(NamedTuple):
    """With `lr`, Algorithm 1. With `lr=0`, the first trial follows the curvature of the cost."""

    lr: float = 0.0
    backtrack: float = 0.3
    slope: float = 1e-4
    trials: int = 3
    skip_hopeless: bool = True


def new_state(window: int) -> np.ndarray:
    state = np.zeros(WINDOW + window)
    state[STEP] = state[CEILING] = math.inf
    return state


def bound(state: Any, cost: float, required: float) -> float:
    """The largest new cost that lowers the window's average by `required`."""
    count, size = int(state[COUNT]), len(state) - WINDOW
    if count == 0:
        return cost - required
    if count < size:
        return state[TOTAL] / count - (count + 1) * required
    return state[WINDOW + count % size] - size * required


def first_trial(state: Any, rule: Rule, cost: float, norm: float, rows: int) -> float:
    """The first step size to try, or REJECT. `norm` is the squared length of the gradient."""
    if not (norm > 0 and math.isfinite(cost + norm)):
        return REJECT
    step = rule.lr or min(state[STEP], state[CEILING], LARGEST_ANGLE * math.sqrt(rows / norm))
    # If twice the promised decrease would not do, the batch decides, not the step.
    if rule.skip_hopeless and cost - 2 * step * norm > bound(state, cost, 0.0):
        return REJECT
    return step


def judge(
    state: Any, rule: Rule, cost: float, norm: float, step: float, trial: int, new: float
) -> float:
    """ACCEPT, REJECT or the next step size, after trial number `trial` gave the cost `new`."""
    state[EVALUATIONS] += 1
    passed = new <= bound(state, cost, step * rule.slope * norm)
    retry = step * rule.backtrack if trial + 1 < rule.trials else REJECT
    if rule.lr:
        return ACCEPT if passed else retry
    if not new < cost:
        state[STEP] = step * rule.backtrack
        return retry
    # On a parabola, the step to the minimum gains half of what the gradient promises.
    state[STEP] = step * (GROW if cost - new > step * norm / 2 else SHRINK)
    return ACCEPT if passed else REJECT


def record(state: Any, cost: float) -> None:
    """End a step: `cost` enters the window, and the oldest cost leaves it."""
    slot = WINDOW + int(state[COUNT]) % (len(state) - WINDOW)
    state[TOTAL] += cost - state[slot]
    state[slot] = cost
    state[COUNT] += 1
    state[EVALUATIONS] += 1
