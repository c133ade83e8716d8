"""The same work as the fused kernels, written as well as we could in plain torch."""

import functools

import torch
import torch.nn.functional as F

from csaol_torch.core.padding import pad, pad_adjoint
from csaol_torch.kernels.convolutions import separable_form
from csaol_torch.kernels.spec import inertia


def huber_gradients(op):
    """Ways to compute `AnalysisPrior(op, potential="huber").grad` for (B, 1, H, W) images."""
    vertical, horizontal = (factor.detach() for factor in op.factors)
    (down, height), (_, width) = vertical.shape, horizontal.shape
    margins = [(height // 2,) * 2, (width // 2,) * 2]
    matrix = op.matrix().detach()
    sums, matrix = matrix.sum(1)[:, None, None], matrix - matrix.mean(1, keepdim=True)
    box = torch.full_like(matrix[:1], 1 / op.tap_count).reshape(1, 1, height, width)

    def dense(padded, layout):
        filters = matrix.reshape(-1, 1, height, width).to(memory_format=layout)
        responses = F.conv2d(padded.to(memory_format=layout), filters)
        return F.conv_transpose2d(responses.clamp_(-1, 1), filters)

    def separable(padded, layout):
        first = vertical.reshape(down, 1, height, 1).to(memory_format=layout)
        second = horizontal.repeat(down, 1).reshape(-1, 1, 1, width).to(memory_format=layout)
        z = F.conv2d(F.conv2d(padded.to(memory_format=layout), first), second, groups=down)
        z = z.addcmul_(F.conv2d(padded, box), sums, value=-1).clamp_(-1, 1)
        result = F.conv_transpose2d(F.conv_transpose2d(z, second, groups=down), first)
        return result - F.conv_transpose2d(F.conv2d(z, sums[None]), box)

    def unfolded(padded):
        responses = (matrix @ F.unfold(padded, op.patch_shape)).clamp_(-1, 1)
        return F.fold(matrix.T @ responses, padded.shape[2:], op.patch_shape)

    def bordered(way):
        return lambda x: pad_adjoint(
            way(F.pad(x, (*margins[1], *margins[0]), "reflect")), margins, "reflect"
        )

    ways = {"unfold and matmul": bordered(unfolded)}
    for way in (dense, separable):
        for name, layout in (
            ("", torch.contiguous_format),
            (", channels last", torch.channels_last),
        ):
            ways[f"{way.__name__} conv2d{name}"] = bordered(functools.partial(way, layout=layout))
    return ways


def gated_steps():
    """Ways to compute `reference.step_forward` for unstrided pictures, by dense convolutions."""

    def forward(y, removed, previous, weights, spec, dilation, phase, layout):
        bank, _, mixer, gains = separable_form(weights[0], spec)
        filters, (w, c) = bank.to(memory_format=layout), gains[..., None, None]
        margins = [(size // 2 * dilation,) * 2 for size in bank.shape[2:]]
        padded = pad(y - removed, margins, "symmetric").to(memory_format=layout)
        z = F.conv2d(padded, filters, dilation=dilation)
        r = F.conv2d(z * z, mixer[..., None, None], torch.ones(len(mixer))).reciprocal()
        step = F.conv_transpose2d(z * r * torch.addcmul(w, c, r), filters, dilation=dilation)
        kept, momentum = inertia(weights, spec)
        return pad_adjoint(step, margins, "symmetric") + kept * removed - momentum * previous

    return {
        "conv2d": lambda *given: forward(*given, torch.contiguous_format),
        "conv2d, channels last": lambda *given: forward(*given, torch.channels_last),
    }


def patch_sampler(pictures, shape, batch_size):
    """Centred unit patches of (N, H, W) pictures, by one gather."""
    windows = pictures.unfold(1, shape[0], 1).unfold(2, shape[1], 1)

    def sample():
        places = [
            torch.randint(n, (batch_size,), device=pictures.device) for n in windows.shape[:3]
        ]
        patches = windows[tuple(places)].flatten(1)
        return F.normalize(patches - patches.mean(1, keepdim=True)).unflatten(1, shape)

    return sample
