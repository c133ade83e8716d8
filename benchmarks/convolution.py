"""`AnalysisConv`, forward and backward, against the dense convolution in its faster layout."""

import functools

import torch
import torch.nn.functional as F
from common import parser, seconds, start, table

import csaol_torch as cs

CASES = [
    ((7, 7), (1, 1, 512, 512)),
    ((7, 7), (32, 3, 32, 32)),
    ((7, 7), (1, 1, 64, 64)),
    ((5, 5), (8, 1, 129, 127)),
    ((3, 3), (8, 1, 128, 128)),
    ((5, 5, 5), (1, 1, 48, 48, 48)),
    ((3, 3, 3), (2, 1, 32, 32, 32)),
]


def dense(op, channels_last, x):
    filters = op.matrix().reshape(-1, 1, *op.patch_shape)
    planes = F.pad(
        x.flatten(0, 1)[:, None], [op.patch_shape[0] // 2] * 2 * op.spatial_dims, "reflect"
    )
    if channels_last:
        layout = torch.channels_last if op.spatial_dims == 2 else torch.channels_last_3d
        filters, planes = filters.to(memory_format=layout), planes.to(memory_format=layout)
    return (F.conv2d if op.spatial_dims == 2 else F.conv3d)(planes, filters)


def times(layer, op, x):
    incoming = torch.randn_like(layer(x))
    forward = seconds(torch.no_grad()(lambda: layer(x)), 2)
    return forward, seconds(lambda: torch.autograd.grad(layer(x), [x, *op.weights], incoming), 2)


def rows():
    for patch, shape in CASES:
        op, x = cs.AnalysisOperator(patch), torch.randn(shape, requires_grad=True)
        ours = times(cs.AnalysisConv(op), op, x)
        theirs = [times(functools.partial(dense, op, last), op, x) for last in (False, True)]
        cells = [
            f"{1e3 * a:.1f} ms, {min(b) / a:.1f}×" for a, *b in zip(ours, *theirs, strict=True)
        ]
        yield *("×".join(map(str, sizes)) for sizes in (patch, shape)), *cells


if __name__ == "__main__":
    start(parser(__doc__, data=False))
    table(["taps", "input", "forward", "forward and backward"], rows())
