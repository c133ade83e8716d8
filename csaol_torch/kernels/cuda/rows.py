"""The kernel of `Ωᵀφ(Ωx)` and of its backward pass: a warp walks down a strip of the image.

Each lane has a column. It keeps its last horizontally filtered lines in one ring of registers and
the unfinished sums of the transpose in another, as `kernels.cpu.rows` does in cache, so no response
reaches memory. Programs overlap by the filters' reach, and each writes only its own part of the
padded result. A dilated filter sees a sublattice, and a program stays on one.

The backward pass runs the image and the incoming gradient through as two *sources*. A *group* is
one plane of one source. For a network's step, a line is y − removed, and the planes are mixed on
the way in and on the way out.
"""

import triton
import triton.language as tl

from .influence import gate, gate_backward, potential, potential_backward
from .registers import (
    accumulate,
    added,
    filled,
    mode_gradient,
    mode_product,
    multiplied,
    oldest,
    pushed,
    scalars,
    totals,
)


@triton.jit
def _taps(
    sources: tl.tuple,
    start: tl.tensor,
    columns: tl.tuple,
    stride: tl.tensor,
    PLANES: tl.constexpr,
    FIRST: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tuple:
    """(groups, taps) from line `start` of planes FIRST, FIRST + STEP, …; zero if negative."""
    result = ()
    for group in tl.static_range(len(sources) * PLANES):
        line = sources[group // PLANES] + (FIRST + group % PLANES * STEP) * stride + start
        for tap in tl.static_range(len(columns)):
            present = (start >= 0) & (columns[tap] >= 0)
            result += (tl.load(line + columns[tap], mask=present, other=0.0).to(tl.float32),)
    return result


@triton.jit
def _lines(
    sources: tl.tuple,
    removed: tl.tensor,
    start: tl.tensor,
    columns: tl.tuple,
    stride: tl.tensor,
    PLANES: tl.constexpr,
    STEPPING: tl.constexpr,
) -> tl.tuple:
    """`_taps` of every plane; for a step, those of the first source are less `removed`."""
    result = _taps(sources, start, columns, stride, PLANES, 0, 1)
    if STEPPING:
        gone, left = _taps((removed,), start, columns, stride, PLANES, 0, 1), ()
        for n in tl.static_range(len(gone)):
            left += (result[n] - gone[n],)
        result = left + result[len(gone) :]
    return result


@triton.jit
def _centred(ring: tl.tuple, means: tl.tuple, filter_sums: tl.tuple) -> tl.tuple:
    """`ring` less its share of the patch's mean: what each horizontal filter makes of that."""
    result = ()
    for n in tl.static_range(len(ring)):
        share = means[n * len(means) // len(ring)] * filter_sums[n % len(filter_sums)]
        result += (ring[n] - share,)
    return result


@triton.jit
def _mean_gradients(
    by_shares: tl.tuple,
    means: tl.tuple,
    filter_sums: tl.tuple,
    depth_sums: tl.tuple,
    by_horizontal: tl.tensor,
    by_depth: tl.tensor,
    owned: tl.tensor,
    TAPS: tl.constexpr,
    SHARED: tl.constexpr,
) -> None:
    """Accumulate what the weights owe to the shares that `_centred` takes off."""
    ACROSS: tl.constexpr = len(filter_sums)
    weighted = multiplied(by_shares, means, ACROSS)
    by_sums = totals(multiplied(weighted, depth_sums, ACROSS), len(means), ACROSS)
    for n in tl.static_range(ACROSS * TAPS):
        accumulate(by_horizontal + n, -by_sums[n // TAPS], owned)
    if SHARED:
        by_groups = totals(multiplied(weighted, filter_sums, 1), ACROSS, 1)
        for group in tl.static_range(len(means)):
            accumulate(by_depth + group % len(depth_sums), -by_groups[group], owned)


@triton.jit
def _give(
    line: tl.tensor,
    stride: tl.tensor,
    spread: tl.tuple,
    lane: tl.tensor,
    wanted: tl.tensor,
    TAPS: tl.constexpr,
) -> None:
    """Write a line of each plane, from (planes, TAPS) that each lane sends to its neighbours."""
    for plane in tl.static_range(len(spread) // TAPS):
        total = spread[plane * TAPS]
        for tap in tl.static_range(1, TAPS):
            total += tl.gather(spread[plane * TAPS + tap], tl.maximum(lane - tap, 0), 0)
        tl.store(line + plane * stride, total, mask=wanted)


@triton.jit(
    do_not_specialize=["apart", "height", "width", "dilation", "band_rows", "bands", "strips"]
)
def sweep_kernel(
    images: tl.tensor,
    gradients: tl.tensor,
    removed: tl.tensor,
    weights: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    padded: tl.tensor,
    sums: tl.tensor,
    apart: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    dilation: tl.tensor,
    band_rows: tl.tensor,
    bands: tl.tensor,
    strips: tl.tensor,
    INFLUENCE: tl.constexpr,
    ZERO_MEAN: tl.constexpr,
    PLANES: tl.constexpr,
    DOWN: tl.constexpr,
    DOWN_TAPS: tl.constexpr,
    ACROSS: tl.constexpr,
    TAPS: tl.constexpr,
    SHARED: tl.constexpr,
    WEIGHTS: tl.constexpr,
    STEP_WEIGHTS: tl.constexpr,
    BACKWARD: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    GROUPS: tl.constexpr = PLANES * (1 + BACKWARD)
    STEPPING: tl.constexpr = STEP_WEIGHTS > 0
    MIXES: tl.constexpr = STEPPING and PLANES > 1
    SPREAD: tl.constexpr = GROUPS if MIXES else PLANES
    PARAMETERS: tl.constexpr = DOWN * DOWN_TAPS
    HORIZONTAL: tl.constexpr = WEIGHTS - ACROSS * TAPS
    DEPTH: tl.constexpr = HORIZONTAL - PLANES * SHARED
    program, lane = tl.program_id(0), tl.arange(0, LANES)
    strip, band, image = program % strips, program // strips % bands, program // strips // bands
    top = band % dilation + band // dilation * band_rows * dilation
    column = (
        strip % dilation + (strip // dilation * (LANES - TAPS + 1) + lane - TAPS + 1) * dilation
    )
    rows, pitch = height + (DOWN_TAPS - 1) * dilation, width + (TAPS - 1) * dilation
    stride, padded_stride = height.to(tl.int64) * width, rows.to(tl.int64) * pitch
    planes = image.to(tl.int64) * (PLANES + SHARED)
    sources = (images + planes * stride, gradients + planes * stride)[: 1 + BACKWARD]
    removed += planes * stride
    weights += image.to(tl.int64) * apart
    sums += program.to(tl.int64) * (WEIGHTS + STEP_WEIGHTS)
    mine = lane >= TAPS - 1

    # A lane outside the image reads zeros, which give zero responses, which φ leaves at zero.
    columns, inside = (), (column >= 0) & (column < width)
    for tap in tl.static_range(TAPS):
        columns += (tl.load(across + column + tap * dilation, mask=inside, other=-1),)
    zero, average = (
        tl.zeros([LANES], tl.float32),
        (tl.full([], 1 / (TAPS * DOWN_TAPS), tl.float32),),
    )
    filter_sums = totals(scalars(weights + HORIZONTAL, ACROSS * TAPS), TAPS, 1)
    depth_sums = scalars(weights + DEPTH, PLANES) if SHARED else (tl.full([], 1, tl.float32),)
    ring, line_sums = filled(zero, GROUPS * DOWN_TAPS * ACROSS), filled(zero, GROUPS * DOWN_TAPS)
    pending, by_lines = ring, line_sums

    for step in range(2 - 2 * DOWN_TAPS, tl.minimum(band_rows, tl.cdiv(rows - top, dilation))):
        row = top + step * dilation
        newest = row + (DOWN_TAPS - 1) * dilation
        start = tl.load(down + newest, mask=(newest >= 0) & (newest < rows), other=-1)
        line = _lines(
            sources, removed, start.to(tl.int64) * width, columns, stride, PLANES, STEPPING
        )
        if MIXES:
            line = mode_product(line, weights + WEIGHTS, PLANES, PLANES, TAPS, False)
        filtered = mode_product(line, weights + HORIZONTAL, ACROSS, TAPS, 1, False)
        ring = pushed(ring, filtered, DOWN_TAPS, ACROSS)
        if SHARED:
            line = _taps(sources, start.to(tl.int64) * width, columns, stride, PLANES, PLANES, 0)
        line_sums = pushed(line_sums, totals(line, TAPS, 1), DOWN_TAPS, 1)

        if (step > -DOWN_TAPS) & (row >= 0) & (row < height):
            owned, centred = mine & (step >= 0), ring
            means = multiplied(totals(line_sums, DOWN_TAPS, 1), average, 1)
            if ZERO_MEAN:
                centred = _centred(ring, multiplied(means, depth_sums, 1), filter_sums)
            z = mode_product(centred, weights, DOWN, DOWN_TAPS, ACROSS, False)
            if INFLUENCE != "gate":
                if BACKWARD:
                    z = potential_backward(z, weights + PARAMETERS, INFLUENCE)
                else:
                    z = potential(z, weights + PARAMETERS, INFLUENCE)
            elif BACKWARD:
                z = gate_backward(
                    z, weights + PARAMETERS, sums + PARAMETERS, owned, PLANES, DOWN, ACROSS
                )
            else:
                z = gate(z, weights + PARAMETERS, PLANES, DOWN, ACROSS)
            if BACKWARD:
                mode_gradient(sums, z, centred, owned, DOWN, DOWN_TAPS, ACROSS)
            returned = mode_product(z, weights, DOWN_TAPS, DOWN, ACROSS, True)
            pending = added(pending, returned, 1)
            if ZERO_MEAN:
                by_shares = totals(returned, DOWN_TAPS, ACROSS)
                by_means = totals(multiplied(by_shares, filter_sums, 1), ACROSS, 1)
                by_means = multiplied(multiplied(by_means, depth_sums, 1), (-average[0],), 1)
                by_lines = added(by_lines, by_means, DOWN_TAPS)
                if BACKWARD:
                    _mean_gradients(
                        by_shares, means, filter_sums, depth_sums,
                        sums + HORIZONTAL, sums + DEPTH, owned, TAPS, SHARED,
                    )  # fmt: skip

        if step >= 0:
            finished, by_line = oldest(pending, DOWN_TAPS, ACROSS), oldest(by_lines, DOWN_TAPS, 1)
            if BACKWARD:
                first = tl.load(down + row).to(tl.int64) * width
                unmixed = _lines(sources, removed, first, columns, stride, PLANES, STEPPING)
                taps = unmixed
                if MIXES:
                    taps = mode_product(unmixed, weights + WEIGHTS, PLANES, PLANES, TAPS, False)
                mode_gradient(sums + HORIZONTAL, finished, taps, mine, ACROSS, TAPS, 1)
            spread = mode_product(
                finished[: SPREAD * ACROSS], weights + HORIZONTAL, TAPS, ACROSS, 1, True
            )
            if SHARED:
                spread += filled(totals(by_line[:PLANES], PLANES, 1)[0], TAPS)
            elif ZERO_MEAN:
                spread = added(spread, by_line, TAPS)
            if MIXES:
                if BACKWARD:
                    mode_gradient(sums + WEIGHTS, spread, unmixed, mine, PLANES, PLANES, TAPS)
                spread = mode_product(
                    spread[: PLANES * TAPS], weights + WEIGHTS, PLANES, PLANES, TAPS, True
                )
            target = padded + planes * padded_stride + row.to(tl.int64) * pitch + column
            _give(target, padded_stride, spread, lane, mine & (column < pitch), TAPS)
        pending = pushed(pending, filled(zero, GROUPS * ACROSS), DOWN_TAPS, ACROSS)
        by_lines = pushed(by_lines, filled(zero, GROUPS), DOWN_TAPS, 1)
