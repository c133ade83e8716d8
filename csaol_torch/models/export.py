"""A network as an ONNX file, for programs without torch."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core import cosines, filling, multilinear
from ..core.extras import needed
from ..core.files import PathLike, atomic
from ..core.padding import margins
from ..kernels.spec import AnyStage, DenseStage, Stage, inertia
from ..nn.network import Network
from ..nn.stages import Stages
from .files import load
from .protocol import recorded_noise, traits_of

_CONVOLUTIONS: dict[int, Any] = {2: F.conv2d, 3: F.conv3d}
_TRANSPOSES: dict[int, Any] = {2: F.conv_transpose2d, 3: F.conv_transpose3d}


def _mirrored(x: Tensor, widths: list[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(widths, 2):
        first, last = x.narrow(axis, 0, before), x.narrow(axis, x.shape[axis] - after, after)
        x = torch.cat([first.flip(axis), x, last.flip(axis)], axis)
    return x


def _folded(x: Tensor, widths: list[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(widths, 2):
        size, later = x.shape[axis] - before - after, [0, 0] * (x.ndim - 1 - axis)
        first, last = (
            x.narrow(axis, 0, before).flip(axis),
            x.narrow(axis, before + size, after).flip(axis),
        )
        x = x.narrow(axis, before, size) + F.pad(first, [*later, 0, size - before])
        x = x + F.pad(last, [*later, size - after, 0])
    return x


class _Step(nn.Module):
    """`reference.step_forward` as three dense convolutions, which every runtime does well."""

    def __init__(self, weights: Tensor, spec: AnyStage, dilation: int) -> None:
        super().__init__()
        dense: Any = dense_form if isinstance(spec, DenseStage) else separable_form
        analysis, synthesis, mixing, gains = dense(weights, spec)
        self.dims, self.dilation = analysis.ndim - 2, dilation
        self.margins = [margins(taps, dilation) for taps in analysis.shape[2:]]
        ones = [1] * self.dims
        self.analysis, self.synthesis = nn.Buffer(analysis.clone()), nn.Buffer(synthesis.clone())
        self.mixing = nn.Buffer(mixing.view(*mixing.shape, *ones).clone())
        self.first, self.second = (nn.Buffer(row.view(-1, *ones).clone()) for row in gains)
        self.kept, self.momentum = (nn.Buffer(t.clone()) for t in inertia(weights[None], spec))
        self.bias = nn.Buffer(torch.ones_like(gains[0]))

    def forward(self, y: Tensor, removed: Tensor, previous: Tensor) -> Tensor:
        convolve, transposed = _CONVOLUTIONS[self.dims], _TRANSPOSES[self.dims]
        z = convolve(_mirrored(y - removed, self.margins), self.analysis, dilation=self.dilation)
        r = convolve(z * z, self.mixing, self.bias).reciprocal()
        gated = z * r * (self.first + self.second * r)
        step = _folded(transposed(gated, self.synthesis, dilation=self.dilation), self.margins)
        return step + self.kept * removed - self.momentum * previous


def dense_form(weights: Tensor, spec: DenseStage) -> tuple[Tensor, ...]:
    """Ω and Ψ as (filters, planes, *taps), the energies' mixer, and the gate's two gains."""
    analysis, synthesis, mixing, gains, _ = spec.unpack(weights)
    return spec.as_bank(analysis), spec.as_bank(synthesis), mixing, gains


def separable_form(weights: Tensor, spec: Stage) -> tuple[Tensor, ...]:
    """As `dense_form`."""
    vertical, coefficients, *mixers, _, horizontal = spec.unpack(weights[: spec.own_weights])
    shape = spec.step_shapes()[0]
    to_planes = weights[spec.own_weights :][: math.prod(shape)].view(shape)[: spec.planes]
    factors = [to_planes, vertical, horizontal] if spec.depth_taps else [vertical, horizontal]
    matrix = multilinear.kronecker(factors)
    matrix = matrix - matrix.mean(1, keepdim=True)
    if spec.channels > 1:
        matrix = multilinear.kronecker([to_planes, matrix])
    bank = matrix.view(-1, spec.channels, *(factor.shape[1] for factor in factors))
    mixing = multilinear.kronecker([m if len(m) > 1 else torch.ones_like(m) for m in mixers])
    return bank, bank, mixing * coefficients[2:].T, coefficients[:2]


def _pooled(x: Tensor, edge: int) -> Tensor:
    """`filling.pooled`, for axes of any length from `edge` on."""
    edges = [edge] * (x.ndim - 2)
    if isinstance(x.shape[2], int):  # the one row of a signal; all other lengths are symbols
        edges[0] = min(edge, x.shape[2])
    return filling.POOLS[x.ndim - 2](x, edges, ceil_mode=True, count_include_pad=False)


class _Plain(nn.Module):
    """The network's own loop, with a module in place of each stage's weights."""

    def __init__(self, net: Network, spectrum: Tensor | None) -> None:
        super().__init__()
        self.planes_of, self.channels_of = net.planes_of, net.channels_of
        spec, runs = net.packed_stages(spectrum, torch.float32)
        self.steps: Any = nn.ModuleList(
            nn.ModuleList(
                _Step(stage[0], spec, dilation)
                for stage, dilation in zip(run.weights, run.dilations, strict=True)
            )
            for run in runs
        )
        with_modules: Any = zip(runs, self.steps, strict=True)
        self.stages = Stages(spec, tuple(run._replace(weights=own) for run, own in with_modules))

    def least_size(self) -> int:
        """A margin mirrors the image only once."""
        return max(
            (max(map(max, step.margins)) + 1) * run.pooling
            for run, steps in zip(self.stages.runs, self.steps, strict=True)
            for step in steps
        )

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        sigma = sigma.view(-1, *[1] * (noisy.ndim - 1))
        mean = noisy.mean(tuple(range(2, noisy.ndim)), keepdim=True)
        y = self.planes_of((noisy - mean) / torch.where(sigma > 0, sigma, 1))
        return noisy - sigma * self.channels_of(self.stages.removed(y, _advance, _pooled))


def _advance(
    y: Tensor, removed: Tensor, previous: Tensor, steps: Sequence[_Step], *_: Any
) -> tuple[Tensor, Tensor]:
    for step in steps:
        removed, previous = step(y, removed, previous), removed
    return removed, previous


def export_onnx(model: nn.Module | PathLike, path: PathLike) -> int:
    """Export an unrolled network to ONNX, as plain convolutions.

    `model` is a network, or a name or file of one. The file at `path` takes `noisy`, (B, C,
    *spatial), and `sigma`, (B,), in the same units; the batch and the spatial sizes are free. It
    returns the least length of a spatial axis in pixels, which is also in the file's metadata. The
    noise fit and the variance-stabilising transform are not part of the file.
    """
    for module in ("onnx", "onnxscript"):
        needed(module, "onnx", "an export")
    net = copy.deepcopy(model) if isinstance(model, nn.Module) else load(model)
    if not isinstance(net, Network):
        raise ValueError(f"only the unrolled networks are exported, not {type(net).__name__}")
    recorded, spectrum = recorded_noise(net), None
    if recorded and recorded.noise.sigmas is None:
        warnings.warn(
            f"the file expects values that are stabilised for: {recorded.noise}", stacklevel=2
        )
    if recorded and traits_of(net).takes_spectrum:
        spectrum = recorded.noise.spectrum_along(cosines.basis(net.channels)).float()[None]
    net = net.cpu().float()
    with torch.no_grad():
        plain = _Plain(net, spectrum).eval()
    least = plain.least_size()
    free, dims = torch.export.Dim.DYNAMIC, net.spatial_dims
    example = (
        torch.zeros(2, net.channels, *[2 * least + 2 * n + 1 for n in range(dims)]),
        torch.ones(2),
    )
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            plain, example, input_names=["noisy", "sigma"], output_names=["denoised"], dynamo=True,
            dynamic_shapes=(dict.fromkeys((0, *range(2, 2 + dims)), free), {0: free}),
            verbose=False,
        )  # fmt: skip
    program.model.metadata_props["least_size"] = str(least)
    with atomic(path) as temporary:
        program.save(temporary, external_data=False)
    return least
