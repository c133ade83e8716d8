"""Small arrays that live in each thread's registers.

An array is a flat, row-major tuple of vectors with one pixel in each lane. Triton unrolls every
loop here, so no size needs to be a power of two and no value leaves its thread.
"""

import triton
import triton.language as tl


@triton.jit
def scalars(pointer: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    result = ()
    for n in tl.static_range(COUNT):
        result += (tl.load(pointer + n),)
    return result


@triton.jit
def filled(value: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    result = ()
    for _ in tl.static_range(COUNT):
        result += (value,)
    return result


@triton.jit
def added(left: tl.tuple, right: tl.tuple, INNER: tl.constexpr) -> tl.tuple:
    """left + right, where each entry of `right` serves `INNER` entries of `left`."""
    result = ()
    for n in tl.static_range(len(left)):
        result += (left[n] + right[n // INNER],)
    return result


@triton.jit
def multiplied(left: tl.tuple, right: tl.tuple, INNER: tl.constexpr) -> tl.tuple:
    """left · right, where each entry of `right` serves `INNER` entries, and `right` repeats."""
    result = ()
    for n in tl.static_range(len(left)):
        result += (left[n] * right[n // INNER % len(right)],)
    return result


@triton.jit
def totals(values: tl.tuple, SIZE: tl.constexpr, INNER: tl.constexpr) -> tl.tuple:
    """The sums over the middle axis of an array of shape (…, SIZE, INNER)."""
    result = ()
    for n in tl.static_range(len(values) // SIZE):
        total = values[n // INNER * SIZE * INNER + n % INNER]
        for k in tl.static_range(1, SIZE):
            total += values[(n // INNER * SIZE + k) * INNER + n % INNER]
        result += (total,)
    return result


@triton.jit
def oldest(ring: tl.tuple, SIZE: tl.constexpr, INNER: tl.constexpr) -> tl.tuple:
    """Entry 0 of the middle axis of an array of shape (…, SIZE, INNER)."""
    result = ()
    for n in tl.static_range(len(ring) // SIZE):
        result += (ring[n // INNER * SIZE * INNER + n % INNER],)
    return result


@triton.jit
def pushed(ring: tl.tuple, new: tl.tuple, SIZE: tl.constexpr, INNER: tl.constexpr) -> tl.tuple:
    """`ring` without its `oldest` entries, and with `new` as its last."""
    result = ()
    for n in tl.static_range(len(ring)):
        if n // INNER % SIZE == SIZE - 1:
            result += (new[n // (SIZE * INNER) * INNER + n % INNER],)
        else:
            result += (ring[n + INNER],)
    return result


@triton.jit
def mode_product(
    values: tl.tuple,
    matrix: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INNER: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> tl.tuple:
    """(…, COLUMNS, INNER) to (…, ROWS, INNER), by a matrix in memory or by its transpose."""
    BY_ROW: tl.constexpr = 1 if TRANSPOSED else COLUMNS
    BY_COLUMN: tl.constexpr = ROWS if TRANSPOSED else 1
    weights = scalars(matrix, ROWS * COLUMNS)
    result = ()
    for outer in tl.static_range(len(values) // (COLUMNS * INNER)):
        for row in tl.static_range(ROWS):
            for n in tl.static_range(outer * COLUMNS * INNER, (outer * COLUMNS + 1) * INNER):
                total = weights[row * BY_ROW] * values[n]
                for k in tl.static_range(1, COLUMNS):
                    total += weights[row * BY_ROW + k * BY_COLUMN] * values[n + k * INNER]
                result += (total,)
    return result


@triton.jit
def accumulate(sums: tl.tensor, value: tl.tensor, owned: tl.tensor) -> None:
    """Add the owned lanes to a sum. No other program adds to it, so the order never varies."""
    tl.atomic_add(sums, tl.sum(tl.where(owned, value, 0.0)), sem="relaxed")


@triton.jit
def mode_gradient(
    sums: tl.tensor,
    outputs: tl.tuple,
    inputs: tl.tuple,
    owned: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INNER: tl.constexpr,
) -> None:
    """Accumulate the gradient of a `mode_product`'s matrix, from the gradient of its outputs."""
    for row in tl.static_range(ROWS):
        for k in tl.static_range(COLUMNS):
            total = outputs[row * INNER] * inputs[k * INNER]
            for n in tl.static_range(1, len(inputs) // COLUMNS):
                total += (
                    outputs[(n // INNER * ROWS + row) * INNER + n % INNER]
                    * inputs[(n // INNER * COLUMNS + k) * INNER + n % INNER]
                )
            accumulate(sums + (row * COLUMNS + k), total, owned)
