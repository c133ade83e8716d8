"""A network as an ONNX file, for programs without torch."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core import cosines, filling, multilinear
from ..core.extras import needed
from ..core.files import PathLike, atomic
from ..core.padding import margins
from ..nn.adaptive import AdaptiveDenoiser
from ..nn.features import FeatureDenoiser, first_planes
from ..nn.unrolled import UnrolledDenoiser
from .files import load
from .protocol import recorded_noise, traits_of

_CONVOLUTIONS: dict[int, Any] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSES: dict[int, Any] = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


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


class _Stage(nn.Module):
    """A stage as three dense convolutions, which every runtime does well.

    The banks are (filters, planes, *taps); `gains` and `inertia` have two rows each.
    """

    def __init__(
        self, banks: list[Tensor], mixing: Tensor, gains: Tensor, inertia: Tensor, *spacing: int
    ) -> None:
        super().__init__()
        self.dims, (self.dilation, self.pooled) = banks[0].ndim - 2, spacing
        self.margins = [margins(taps, self.dilation) for taps in banks[0].shape[2:]]
        ones = [1] * self.dims
        self.analysis, self.synthesis = (nn.Buffer(bank.clone()) for bank in banks)
        self.mixing = nn.Buffer(mixing.view(*mixing.shape, *ones).clone())
        self.first, self.second, self.kept, self.momentum = (
            nn.Buffer(row.view(-1, *ones).clone()) for row in (*gains, *inertia)
        )
        self.bias = nn.Buffer(torch.ones_like(gains[0]))

    def forward(self, x: Tensor) -> Tensor:
        sizes, unit = x.shape[2:], self.pooled ** (self.dims / 2)
        if self.pooled > 1:
            x = (
                filling.POOLS[self.dims](x, self.pooled, ceil_mode=True, count_include_pad=False)
                * unit
            )
        x = _mirrored(x, self.margins)
        z = _CONVOLUTIONS[self.dims](x, self.analysis, dilation=self.dilation)
        r = _CONVOLUTIONS[self.dims](z * z, self.mixing, self.bias).reciprocal()
        x = _TRANSPOSES[self.dims](
            z * r * (self.first + self.second * r), self.synthesis, dilation=self.dilation
        )
        x = _folded(x, self.margins)
        return x if self.pooled == 1 else filling.enlarged(x / unit, self.pooled, sizes)


def _separable_stages(net: AdaptiveDenoiser, spectrum: Tensor | None) -> Iterator[_Stage]:
    packed, layout = net.packed(spectrum, torch.float32), net.layout
    for n, spacing in enumerate(net.spacings):
        parts: list[Any] = [part if part is None else part[0, n] for part in packed]
        weights, depth, colours, *inertia = parts
        vertical, coefficients, *mixers, _, horizontal = layout.spec.unpack(weights)
        factors = [vertical, horizontal] if depth is None else [depth[:-1], vertical, horizontal]
        matrix = multilinear.kronecker(factors)
        matrix = matrix - matrix.mean(1, keepdim=True)
        matrix = matrix if colours is None else torch.kron(colours, matrix)
        mixing = multilinear.kronecker([m if len(m) > 1 else torch.ones_like(m) for m in mixers])
        bank, mixing = matrix.view(-1, layout.channels, *layout.taps), mixing * coefficients[2:].T
        yield _Stage([bank, bank], mixing, coefficients[:2], torch.stack(inertia), *spacing)


def _dense_stages(net: FeatureDenoiser, spectrum: Tensor | None) -> Iterator[_Stage]:
    spec = net.spec
    for weights, dilation in zip(net.packed(spectrum, torch.float32), net.dilations, strict=True):
        analysis, synthesis, mixing, gains, inertia = spec.unpack(weights[0])
        banks = weights.new_zeros(2, spec.filters, spec.planes, spec.taps, spec.taps)
        banks[..., *torch.tensor(spec.places()).T] = torch.stack([analysis, synthesis])
        yield _Stage(list(banks), mixing, gains, inertia, dilation, 1)


class _Plain(nn.Module):
    def __init__(self, net: AdaptiveDenoiser | FeatureDenoiser, spectrum: Tensor | None) -> None:
        super().__init__()
        self.carries = isinstance(net, FeatureDenoiser)
        stages: Any = _dense_stages if self.carries else _separable_stages
        self.stages: Any = nn.ModuleList(stages(net, spectrum))

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        sigma = sigma.view(-1, *[1] * (noisy.ndim - 1))
        y = (noisy - noisy.mean(tuple(range(2, noisy.ndim)), keepdim=True)) / torch.where(
            sigma > 0, sigma, 1
        )
        y = first_planes(y) if self.carries else y
        removed = previous = torch.zeros_like(y)
        for stage in self.stages:
            step = stage(y - removed)
            if stage.pooled > 1:
                removed, previous = removed + step, previous + step
            else:
                removed, previous = step + stage.kept * removed - stage.momentum * previous, removed
        return noisy - sigma * (removed[:, :1] if self.carries else removed)


def export_onnx(model: nn.Module | PathLike, path: PathLike) -> int:
    """Write a network of `noisy`, (B, C, *spatial), and `sigma`, (B,), as an ONNX file.

    The batch and the spatial sizes are free. It returns the least length of a spatial axis, which
    is also in the file's metadata. The noise's fit and its stabilisation are not part of the file.
    """
    for module in ("onnx", "onnxscript"):
        needed(module, "onnx", "an export")
    net = copy.deepcopy(model) if isinstance(model, nn.Module) else load(model)
    if not isinstance(net, UnrolledDenoiser | AdaptiveDenoiser | FeatureDenoiser):
        raise ValueError(f"only the unrolled networks are exported, not {type(net).__name__}")
    recorded, spectrum = recorded_noise(net), None
    if recorded and recorded.noise.sigmas is None:
        warnings.warn(
            f"the file expects values that are stabilised for: {recorded.noise}", stacklevel=2
        )
    if recorded and traits_of(net).takes_spectrum:
        spectrum = recorded.noise.spectrum_along(cosines.basis(net.channels)).float()[None]
    net = net.cpu().float()
    net = AdaptiveDenoiser.from_white(net, coarse=0) if isinstance(net, UnrolledDenoiser) else net
    with torch.no_grad():
        plain = _Plain(net, spectrum).eval()
    least = max((max(map(max, stage.margins)) + 1) * stage.pooled for stage in plain.stages)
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
