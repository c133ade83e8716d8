"""φ and its derivatives on the responses of one row; see `kernels.reference.influence`.

Each backward function takes z and q, and returns the gradient of ⟨q, φ(z)⟩ followed by φ(z).
"""

import triton
import triton.language as tl

from .registers import accumulate, mode_gradient, mode_product, multiplied


@triton.jit
def _potential(z: tl.tensor, slope: tl.tensor, NAME: tl.constexpr) -> tl.tuple:
    """φ(z) and φ′(z)."""
    u = z * slope
    if NAME == "l1":
        value, derivative = tl.where(z > 0, 1.0, tl.where(z < 0, -1.0, z)), z * 0
    elif NAME == "huber":
        value = tl.clamp(u, -1.0, 1.0, propagate_nan=tl.PropagateNan.ALL)
        derivative = tl.where(u * u > 1, 0.0, slope)
    else:
        r = 1 / (1 + u * u)
        value, derivative = u * r * (2 * slope), (2 * r - 1) * r * (2 * slope * slope)
    return value, derivative


@triton.jit
def potential(z: tl.tuple, parameters: tl.tensor, NAME: tl.constexpr) -> tl.tuple:
    slope, result = tl.load(parameters), ()
    for n in tl.static_range(len(z)):
        result += (_potential(z[n], slope, NAME)[0],)
    return result


@triton.jit
def potential_backward(both: tl.tuple, parameters: tl.tensor, NAME: tl.constexpr) -> tl.tuple:
    COUNT: tl.constexpr = len(both) // 2
    slope, by_z, by_q = tl.load(parameters), (), ()
    for n in tl.static_range(COUNT):
        value, derivative = _potential(both[n], slope, NAME)
        by_z += (both[COUNT + n] * derivative,)
        by_q += (value,)
    return by_z + by_q


@triton.jit
def _mixed(values: tl.tuple, mixer: tl.tensor, SIZE: tl.constexpr, INNER: tl.constexpr) -> tl.tuple:
    if SIZE > 1:
        values = mode_product(values, mixer, SIZE, SIZE, INNER, False)
    return values


@triton.jit
def _energies(
    z: tl.tuple, mixers: tl.tensor, PLANES: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr
) -> tl.tuple:
    """z², and what it is after each of the three mixers."""
    squares = multiplied(z, z, 1)
    first = _mixed(squares, mixers, PLANES, DOWN * ACROSS)
    second = _mixed(first, mixers + PLANES * PLANES, DOWN, ACROSS)
    return squares, first, second, _mixed(second, mixers + PLANES * PLANES + DOWN * DOWN, ACROSS, 1)


@triton.jit
def _coefficients(entry: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    return tl.load(entry), tl.load(entry + COUNT), tl.load(entry + 2 * COUNT)


@triton.jit
def gate(
    z: tl.tuple,
    parameters: tl.tensor,
    PLANES: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tl.tuple:
    energy = _energies(z, parameters + 3 * len(z), PLANES, DOWN, ACROSS)[3]
    result = ()
    for n in tl.static_range(len(z)):
        w, c, s = _coefficients(parameters + n, len(z))
        r = 1 / (1 + s * energy[n])
        result += (z[n] * r * (w + c * r),)
    return result


@triton.jit
def _unmixed(
    gradient: tl.tuple,
    inputs: tl.tuple,
    mixer: tl.tensor,
    sums: tl.tensor,
    owned: tl.tensor,
    SIZE: tl.constexpr,
    INNER: tl.constexpr,
) -> tl.tuple:
    """The backward pass of `_mixed`."""
    if SIZE > 1:
        mode_gradient(sums, gradient, inputs, owned, SIZE, SIZE, INNER)
        gradient = mode_product(gradient, mixer, SIZE, SIZE, INNER, True)
    return gradient


@triton.jit
def gate_backward(
    both: tl.tuple,
    parameters: tl.tensor,
    sums: tl.tensor,
    owned: tl.tensor,
    PLANES: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tl.tuple:
    COUNT: tl.constexpr = PLANES * DOWN * ACROSS
    FIRST: tl.constexpr = 3 * COUNT
    SECOND: tl.constexpr = FIRST + PLANES * PLANES
    THIRD: tl.constexpr = SECOND + DOWN * DOWN
    z, q = both[:COUNT], both[COUNT:]
    squares, first, second, energy = _energies(z, parameters + FIRST, PLANES, DOWN, ACROSS)
    gains, by = (), ()
    for n in tl.static_range(COUNT):
        w, c, s = _coefficients(parameters + n, COUNT)
        r = 1 / (1 + s * energy[n])
        by_w = q[n] * z[n] * r
        by_denominator = -by_w * r * (w + 2 * c * r)
        accumulate(sums + n, by_w, owned)
        accumulate(sums + (COUNT + n), by_w * r, owned)
        accumulate(sums + (2 * COUNT + n), by_denominator * energy[n], owned)
        gains += (r * (w + c * r),)
        by += (by_denominator * s,)
    by = _unmixed(by, second, parameters + THIRD, sums + THIRD, owned, ACROSS, 1)
    by = _unmixed(by, first, parameters + SECOND, sums + SECOND, owned, DOWN, ACROSS)
    by = _unmixed(by, squares, parameters + FIRST, sums + FIRST, owned, PLANES, DOWN * ACROSS)
    by_z = ()
    for n in tl.static_range(COUNT):
        by_z += (q[n] * gains[n] + 2 * z[n] * by[n],)
    return by_z + multiplied(z, gains, 1)
