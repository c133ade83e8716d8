"""A network's step as dense convolutions, in ONNX's own operators.

Tracing them through torch would spend minutes on the symbolic sizes of strided convolutions. So the
tracer sees one operator, `step`, which keeps the shape, and `translated` takes its place.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import opset18

from ..core.padding import margins

_op: Any = opset18
_END = 2**62  # of a slice, beyond any axis
_library = torch.library.Library("csaol", "FRAGMENT")
_library.define(
    "onnx_step(Tensor x, Tensor analysis, Tensor synthesis, Tensor mixing, Tensor bias, "
    "Tensor first, Tensor second, int[] taps, int dilation, int[] starts, int[] runs, "
    "int[] periods) -> Tensor"
)
torch.library.register_fake("csaol::onnx_step", lambda x, *_: torch.empty_like(x))
step = torch.ops.csaol.onnx_step.default


def translated(
    x: Any,
    analysis: Any,
    synthesis: Any,
    mixing: Any,
    bias: Any,
    first: Any,
    second: Any,
    taps: Sequence[int],
    dilation: int,
    starts: Sequence[int],
    runs: Sequence[int],
    periods: Sequence[int],
) -> Any:
    """`Ψᵀφ(Ωx)`. Each place of a lattice's run has a strided convolution of its own."""
    widths, axes = [margins(size, dilation) for size in taps], list(range(2, 2 + len(taps)))
    padded = _mirrored(x, widths)
    spacing = {"strides": list(periods), "dilations": [dilation] * len(taps)}

    def through(values: Any) -> Any:
        z = _op.Conv(values, analysis, **spacing)
        r = _op.Reciprocal(_op.Conv(_op.Mul(z, z), mixing, bias))
        gated = _op.Mul(_op.Mul(z, r), _op.Add(first, _op.Mul(second, r)))
        return _op.ConvTranspose(gated, synthesis, **spacing)

    def from_corner(corner: Sequence[int]) -> Any:
        returned = through(_op.Slice(padded, list(corner), [_END] * len(axes), axes))
        returned = _op.Pad(returned, [0, 0, *corner, 0, 0, *periods])
        return _op.Slice(returned, [0] * len(axes), _op.Shape(padded, start=2), axes)

    if max(periods) == 1:
        return _folded(through(padded), widths)
    corners = itertools.product(*(range(n, n + run) for n, run in zip(starts, runs, strict=True)))
    return _folded(functools.reduce(_op.Add, map(from_corner, corners)), widths)


def _part(x: Any, axis: int, start: int, stop: int, step: int = 1) -> Any:
    return _op.Slice(x, [start], [stop], [axis], [step])


def _mirrored(x: Any, widths: Sequence[tuple[int, int]]) -> Any:
    for axis, (before, after) in enumerate(widths, 2):
        head = [_part(x, axis, before - 1, -_END, -1)] if before else []
        tail = [_part(x, axis, -1, -1 - after, -1)] if after else []
        x = _op.Concat(*head, x, *tail, axis=axis)
    return x


def _folded(x: Any, widths: Sequence[tuple[int, int]]) -> Any:
    """The transpose of `_mirrored`."""
    for axis, (before, after) in enumerate(widths, 2):
        if before:
            head = _op.Add(
                _part(x, axis, before, 2 * before), _part(x, axis, before - 1, -_END, -1)
            )
            x = _op.Concat(head, _part(x, axis, 2 * before, _END), axis=axis)
        if after:
            tail = _op.Add(_part(x, axis, -2 * after, -after), _part(x, axis, -1, -1 - after, -1))
            x = _op.Concat(_part(x, axis, 0, -2 * after), tail, axis=axis)
    return x
