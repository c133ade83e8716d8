"""Every hot operation in plain torch: the definition that the fused kernels are tested against."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import padding
from . import ridge
from .descent import descend as descend
from .descent import evaluate as evaluate
from .lattice import lattices
from .pursuit import pursue as pursue
from .spec import (
    MIXERS,
    MOST_ATTEMPTS,
    RETRY,
    STRIDE,
    AnyStage,
    DenseStage,
    Pool,
    PriorStage,
    RidgeStage,
    Stage,
    inertia,
)


def serves(operation: str, device: torch.device, *case: Any) -> bool:
    return True


def correlate(x: Tensor, filters: Tensor, dilation: int) -> Tensor:
    """Valid correlation along one axis: (B, G, L, R) and (m, p) give (B, m, G, L′, R).

    It stacks shifted copies, which is slow, but plain and open to every transform of torch's.
    """
    length = x.shape[2] - (filters.shape[1] - 1) * dilation
    shifts = torch.stack([x.narrow(2, t * dilation, length) for t in range(filters.shape[1])], 1)
    return _mix(filters, shifts)


def correlate_adjoint(responses: Tensor, filters: Tensor, dilation: int) -> Tensor:
    """The transpose of `correlate` in x."""
    first, *shifts = _mix(filters.T, responses).unbind(1)
    overhang = len(shifts) * dilation
    total = F.pad(first, (0, 0, 0, overhang))
    for tap, shift in enumerate(shifts, 1):
        total = total + F.pad(shift, (0, 0, tap * dilation, overhang - tap * dilation))
    return total


def _mix(matrix: Tensor, array: Tensor) -> Tensor:
    """The product of `matrix` with axis 1."""
    mixed = torch.bmm(matrix.expand(array.shape[0], -1, -1), array.flatten(2))
    return mixed.unflatten(2, array.shape[2:])


def influence(name: str, z: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """φ(z) for z of shape (B, *bank, pixels). The gate's bank has the axes of its mixers."""
    if name == "l1":
        return torch.sign(z)
    if name == "gate":
        coefficients, *mixers = parameters
        energy = z * z
        for axis, mixer in enumerate(mixers, 1):
            if len(mixer) > 1:
                energy = _mix(mixer, energy.flatten(0, axis - 1)).reshape(z.shape)
        w, c, s = coefficients.reshape(3, *z.shape[1:4], 1)
        r = 1 / (1 + s * energy)
        return z * r * (w + c * r)
    inverse_scale = parameters[0].reshape(*z.shape[1:-1], 1)
    u = z * inverse_scale
    return u.clamp(-1, 1) if name == "huber" else 2 * inverse_scale * u / (1 + u * u)


def dense_stage(x: Tensor, weights: Tensor, stage: DenseStage, dilation: int) -> Tensor:
    """`Ψᵀφ(Ωx)` for x of shape (B, planes, H, W), with φ the gate."""
    analysis, synthesis, mixer, gains, _ = stage.unpack(weights)
    widths, (height, width) = [padding.margins(stage.taps, dilation)] * 2, x.shape[2:]
    padded, (first, second) = padding.pad(x, widths, "symmetric"), gains[..., None]
    places = [(n, row * dilation, column * dilation) for n, row, column in stage.places()]
    patches = torch.stack([padded[:, n, i : i + height, j : j + width] for n, i, j in places], 1)
    z = _mix(analysis, patches.flatten(2))
    r = 1 / (1 + _mix(mixer, z * z))
    returned = _mix(synthesis.T, z * r * (first + second * r)).view_as(patches)
    overhang, planes = sum(widths[0]), [padded.new_zeros(())] * stage.planes
    for (n, i, j), part in zip(places, returned.unbind(1), strict=True):
        planes[n] = planes[n] + F.pad(part, (j, overhang - j, i, overhang - i))
    return padding.pad_adjoint(torch.stack(planes, 1), widths, "symmetric")


class Passes(NamedTuple):
    """What the stages below are made of."""

    correlate: Callable[[Tensor, Tensor, int], Tensor]
    correlate_adjoint: Callable[[Tensor, Tensor, int], Tensor]
    dense_stage: Callable[[Tensor, Tensor, DenseStage, int], Tensor]
    convolve: ridge.Convolve


PASSES = Passes(correlate, correlate_adjoint, dense_stage, ridge.convolve)
ridge_product = ridge.product


def stage_forward(
    x: Tensor,
    weights: Tensor,
    stage: PriorStage,
    dilation: int,
    mode: str,
    phase: int = 0,
    passes: Passes = PASSES,
) -> Tensor:
    """`Ωᵀφ(Ωx)` for x of shape (B, planes, H, W), with a response at each pixel of its lattice."""
    if isinstance(stage, RidgeStage):
        return ridge.forward(x, weights, stage, dilation, mode, passes.convolve)
    _, of_rows, of_columns = lattices(stage.strides, dilation, phase)
    vertical, *parameters, depth_sums, horizontal = stage.unpack(weights)
    height, width = x.shape[2:]
    widths = [padding.margins(factor.shape[1], dilation) for factor in (vertical, horizontal)]
    padded = padding.pad(x, widths, mode)

    def analyse(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
        rows = passes.correlate(planes.flatten(0, 1)[..., None], across, dilation)[..., 0]
        z = of_rows.sampled(passes.correlate(of_columns.sampled(rows, 3), down, dilation), 3)
        return z.unflatten(0, planes.shape[:2])

    def synthesise(z: Tensor, down: Tensor, across: Tensor) -> Tensor:
        banks = of_rows.spread(z.flatten(0, 1), 3, height)
        rows = of_columns.spread(passes.correlate_adjoint(banks, down, dilation), 3, width)
        planes = passes.correlate_adjoint(rows[..., None], across, dilation)[..., 0]
        return planes.unflatten(0, z.shape[:2])

    z = analyse(padded[:, : stage.planes], vertical, horizontal)
    if stage.zero_mean:
        box = [torch.full_like(f[:1], 1 / f.shape[1]) for f in (vertical, horizontal)]
        sums = torch.outer(vertical.sum(1), horizontal.sum(1))[..., None, None]
        sums = depth_sums.reshape(-1, 1, 1, 1, 1) * sums if stage.shared_mean else sums
        z = z - sums * analyse(padded[:, -1:] if stage.shared_mean else padded, *box)
    z = influence(stage.influence, z.flatten(4), parameters).view_as(z)
    result = synthesise(z, vertical, horizontal)
    if stage.zero_mean:
        by_mean = -(sums * z).sum((1, 2, 3) if stage.shared_mean else (2, 3), keepdim=True)
        averaged = synthesise(by_mean, *box)
        result = torch.cat([result, averaged], 1) if stage.shared_mean else result + averaged
    return padding.pad_adjoint(result, widths, mode)


def stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, stage: PriorStage, dilation: int, mode: str
) -> tuple[Tensor, Tensor]:
    """The gradients of ⟨gradient, stage_forward(x, weights)⟩; they are differentiable in turn."""
    forward = torch.func.vjp(lambda x, w: stage_forward(x, w, stage, dilation, mode), x, weights)
    return forward[1](gradient)


def step_forward(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: AnyStage,
    dilation: int,
    phase: int = 0,
    passes: Passes = PASSES,
) -> Tensor:
    """A network's whole stage: Cᵀ·stage(C(y − removed)) + kept·removed − momentum·previous.

    `weights` has one row, or one for each image, laid out as `Stage.step_shapes` says.
    """
    through: Any = passes.dense_stage
    if isinstance(stage, Stage):
        through = functools.partial(_mixed_stage, phase=phase, passes=passes)
    parts = (y - removed).tensor_split(weights.shape[0])
    step = torch.cat([through(x, weights[n], stage, dilation) for n, x in enumerate(parts)])
    kept, momentum = inertia(weights, stage)
    return step + kept * removed - momentum * previous


def _mixed_stage(
    x: Tensor, row: Tensor, stage: Stage, dilation: int, phase: int, passes: Passes
) -> Tensor:
    """Cᵀ·stage(Cx), where C mixes a picture's channels, or filters a volume in depth."""
    shape = stage.step_shapes()[0]
    own, mixer, _ = row.split([stage.own_weights, math.prod(shape), 2 * stage.channels])
    mixer = mixer.view(shape)

    def through(planes: Tensor) -> Tensor:
        return stage_forward(planes, own, stage, dilation, "symmetric", phase, passes)

    if not shape[0]:
        return through(x)
    if not stage.depth_taps:
        mixed = _mix(mixer, x)
        return _mix(mixer.T, through(mixed))
    (slices, height, width), of_slices = x.shape[2:], lattices(stage.strides, dilation, phase).deep
    widths = [padding.margins(stage.depth_taps, dilation), (0, 0)]
    padded = padding.pad(x.flatten(3), widths, "symmetric")
    planes = of_slices.sampled(passes.correlate(padded, mixer, dilation), 3).transpose(1, 3)
    result = through(planes.flatten(0, 2).unflatten(2, (height, width)))
    returned = of_slices.spread(result.reshape(planes.shape).transpose(1, 3), 3, slices)
    spread = passes.correlate_adjoint(returned, mixer, dilation)
    return padding.pad_adjoint(spread, widths, "symmetric").reshape(x.shape)


def step_backward(gradient: Tensor, y: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    """As `stage_backward`, for `step_forward`'s `removed`, `previous` and `weights`."""
    forward = torch.func.vjp(lambda *varied: step_forward(y, *varied, *others[3:]), *others[:3])
    return forward[1](gradient)


def sample(pool: Pool, key: int, first: int, count: int) -> Tensor:
    """Patches `first` to `first + count` of the stream `key`, flattened.

    A patch with a NaN is drawn again, and so is a flat one with `pool.normalize`. It is NaN if
    every attempt fails.
    """
    device = pool.pixels.device
    counters = torch.arange(first, first + count, device=device) * STRIDE + key
    patches = torch.full((count, math.prod(pool.patch)), math.nan, device=device)
    waiting = torch.arange(count, device=device)
    for attempt in range(MOST_ATTEMPTS):
        drawn = _patches_at(pool, counters[waiting] + torch.full_like(waiting, attempt) * RETRY)
        differences = drawn - drawn[:, :1]
        if pool.center:
            drawn = differences - differences.mean(1, keepdim=True)
        usable = ~differences.isnan().any(1) & (differences.any(1) | (not pool.normalize))
        if pool.normalize:  # by the largest first, so that no square leaves float32's range
            drawn = F.normalize(drawn / drawn.abs().amax(1, keepdim=True), eps=0)
        patches[waiting[usable]] = drawn[usable]
        if not len(waiting := waiting[~usable]):
            break
    return patches


def _patches_at(pool: Pool, state: Tensor) -> Tensor:
    for shift, mixer in zip((30, 27, 31), (*MIXERS, 1), strict=True):
        state = (state ^ ((state >> shift) & (2 ** (64 - shift) - 1))) * mixer
    place = (state & (2**63 - 1)) % pool.ends[-1]
    image = torch.searchsorted(pool.ends, place, right=True)
    place = place - F.pad(pool.ends, (1, 0))[image]
    offset, *sizes = pool.layout[image].T
    index, stride = offset[:, None], torch.ones_like(offset)
    for size, taps in zip(reversed(sizes), reversed(pool.patch), strict=True):
        room = size - taps + 1
        steps = (place % room)[:, None] + torch.arange(taps, device=state.device)
        index = ((steps * stride[:, None])[:, :, None] + index[:, None]).flatten(1)
        place, stride = place // room, stride * size
    return pool.pixels[index]
