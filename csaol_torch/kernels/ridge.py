"""A `RidgeStage` in plain torch: its definition, and what runs where no fused kernel serves."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import padding
from .spec import SMALLEST_ENERGY, RidgeStage

Convolve = Callable[[Tensor, Tensor, tuple[int, int], bool], Tensor]


def convolve(x: Tensor, bank: Tensor, dilation: tuple[int, int], transposed: bool) -> Tensor:
    return (F.conv_transpose2d if transposed else F.conv2d)(x, bank, dilation=dilation)


def quadrature_pairs(filters: Tensor) -> Tensor:
    """(filters, rows, columns) as (even and odd part, filter and mirror image, filters, …)."""
    both = torch.stack([filters, filters.flip(2)])
    turned = both.flip(2, 3)
    return torch.stack([both + turned, both - turned]) / 2


def gain(energy: Tensor, coefficients: Tensor, quotient: bool) -> tuple[Tensor, Tensor]:
    """ψ′(r)/r, or ψ(r)/r² for the `quotient`, at r² = `energy`; and r times its slope."""
    inverse, value, slope = (energy + SMALLEST_ENERGY).rsqrt(), energy * 0, energy * 0
    for weight, knee in coefficients.view(2, 2, -1, 1, 1):
        share = (knee * inverse).clamp(max=1)
        value = value + weight * (share - share.square() / 2 if quotient else share)
        slope = slope - weight * share * (1 - share if quotient else share < 1)
    return value, slope


class _Operator:
    """Ω and its transpose. Responses are (B, planes and parts, 2, filters, H, W)."""

    def __init__(
        self, filters: Tensor, stage: RidgeStage, dilation: int, mode: str, convolve: Convolve
    ) -> None:
        taps = stage.vertical_taps, stage.horizontal_taps
        self.bank = quadrature_pairs(filters.unflatten(1, taps)).reshape(-1, 1, *taps)
        self.widths = [padding.margins(count, dilation) for count in taps]
        self.stage, self.dilation, self.mode, self.convolve = stage, dilation, mode, convolve

    def __call__(self, x: Tensor) -> Tensor:
        padded = padding.pad(x.flatten(0, 1), self.widths, self.mode)[:, None]
        z = self.convolve(padded, self.bank, (self.dilation, self.dilation), False)
        return z.reshape(len(x), 2 * self.stage.planes, 2, self.stage.filters, *x.shape[2:])

    def adjoint(self, z: Tensor) -> Tensor:
        banks = z.reshape(len(z) * self.stage.planes, len(self.bank), *z.shape[4:])
        padded = self.convolve(banks, self.bank, (self.dilation, self.dilation), True)
        x = padding.pad_adjoint(padded, self.widths, self.mode)
        return x.reshape(len(z), self.stage.planes, *z.shape[4:])


def forward(
    x: Tensor, weights: Tensor, stage: RidgeStage, dilation: int, mode: str, convolve: Convolve
) -> Tensor:
    """`Ωᵀφ(Ωx)` for x of shape (B, planes, H, W), with φ(z) = z·`gain`."""
    filters, coefficients = stage.unpack(weights)
    op = _Operator(filters, stage, dilation, mode, convolve)
    z = op(x)
    return op.adjoint(z * gain(z.square().sum(1, keepdim=True), coefficients, stage.quotient)[0])


def product(
    x: Tensor,
    v: Tensor,
    weights: Tensor,
    stage: RidgeStage,
    mode: str,
    convolve: Convolve = convolve,
) -> Tensor:
    """The derivative of `forward` at x along v."""
    filters, coefficients = stage.unpack(weights)
    op = _Operator(filters, stage, 1, mode, convolve)
    z, q = op(x), op(v)
    energy, along = ((z * each).sum(1, keepdim=True) for each in (z, q))
    value, slope = gain(energy, coefficients, stage.quotient)
    return op.adjoint(q * value + z * (slope * along / (energy + SMALLEST_ENERGY)))
