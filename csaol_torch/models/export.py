"""A network as an ONNX file, for programs without torch."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core import cosines, filling
from ..core.extras import needed
from ..core.files import PathLike, atomic
from ..core.padding import margins
from ..kernels.convolutions import dense_form, separable_form
from ..kernels.lattice import lattices
from ..kernels.spec import AnyStage, DenseStage, inertia
from ..nn.network import Network
from ..nn.stages import Stages
from .files import load
from .protocol import recorded_noise, traits_of


class _Step(nn.Module):
    """`reference.step_forward` as three dense convolutions, which every runtime does well."""

    def __init__(self, weights: Tensor, spec: AnyStage, dilation: int, phase: int) -> None:
        super().__init__()
        dense: Any = dense_form if isinstance(spec, DenseStage) else separable_form
        analysis, synthesis, mixing, gains = dense(weights, spec)
        self.taps, self.dilation = list(analysis.shape[2:]), dilation
        self.lattices = lattices(spec.strides, dilation, phase)[-len(self.taps) :]
        ones = [1] * len(self.taps)
        self.analysis, self.synthesis = nn.Buffer(analysis.clone()), nn.Buffer(synthesis.clone())
        self.mixing = nn.Buffer(mixing.view(*mixing.shape, *ones).clone())
        self.first, self.second = (nn.Buffer(row.view(-1, *ones).clone()) for row in gains)
        self.kept, self.momentum = (nn.Buffer(t.clone()) for t in inertia(weights[None], spec))
        self.bias = nn.Buffer(torch.ones_like(gains[0]))

    def least_size(self) -> int:
        """A margin mirrors the image only once, and each lattice has its first run in it."""
        return max(margins(max(self.taps), self.dilation)[1] + 1, self.lattices[-1].period)

    def forward(self, y: Tensor, removed: Tensor, previous: Tensor) -> Tensor:
        places = zip(*((each.first, each.run, each.period) for each in self.lattices), strict=True)
        step = torch.ops.csaol.onnx_step(
            y - removed, self.analysis, self.synthesis, self.mixing, self.bias, self.first,
            self.second, self.taps, self.dilation, *map(list, places),
        )  # fmt: skip
        return step + self.kept * removed - self.momentum * previous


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
        runs = net.packed_stages(spectrum, torch.float32).runs
        self.steps: Any = nn.ModuleList(
            nn.ModuleList(
                _Step(stage[0], run.spec, *lattice)
                for stage, *lattice in zip(run.weights, run.dilations, run.phases, strict=True)
            )
            for run in runs
        )
        with_modules: Any = zip(runs, self.steps, strict=True)
        self.stages = Stages(tuple(run._replace(weights=own) for run, own in with_modules))

    def least_size(self) -> int:
        return max(
            step.least_size() * run.pooling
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
    from . import onnx_step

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
            custom_translation_table={onnx_step.step: onnx_step.translated}, verbose=False,
        )  # fmt: skip
    program.model.metadata_props["least_size"] = str(least)
    with atomic(path) as temporary:
        program.save(temporary, external_data=False)
    return least
