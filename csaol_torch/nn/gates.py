"""The weights of a stack of gated stages as one row each, and their packing for the kernels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..core import oblique
from ..kernels.constants import constant
from ..kernels.spec import Stage
from .response_variance import FLOOR, mixed_energies, response_variances, tuning
from .stages import Spacing, Stages


class Packed(NamedTuple):
    """What the stages run on. Each tensor starts with (images or 1, stages)."""

    weights: Tensor
    depth: Tensor | None
    colours: Tensor | None
    kept: Tensor
    momentum: Tensor


class Layout(NamedTuple):
    """Where each weight of a stage stands in its row."""

    taps: tuple[int, ...]
    filters: tuple[int, ...]
    channels: int

    @property
    def bank(self) -> tuple[int, ...]:
        return self.filters if len(self.taps) == 3 else (self.channels, *(1, *self.filters)[-2:])

    @property
    def spec(self) -> Stage:
        planes, down, across = self.bank
        down_taps, across_taps = (1, *self.taps)[-2:]
        sizes = planes, down, down_taps, across, across_taps
        depth_taps = self.taps[0] if len(self.taps) == 3 else 0
        return Stage("gate", True, *sizes, shared_mean=depth_taps > 0, depth_taps=depth_taps)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """By the names of `GatedStage`'s parameters; `exponents` are those of `tuning`."""
        factors = enumerate(zip(self.filters, self.taps, strict=True))
        return {
            **{f"op.weights.{axis}": shape for axis, shape in factors},
            "gains": (2, *self.bank),
            "log_sensitivity": self.bank,
            **{f"mixers.{axis}": (size, size) for axis, size in enumerate(self.bank)},
            **({"channel_filters": (self.channels,) * 2} if self.channels > 1 else {}),
            "pull": (self.channels,),
            "momentum": (self.channels,),
            "exponents": (2,),
        }

    def unpack(self, rows: Tensor) -> dict[str, Tensor]:
        shapes = self.shapes()
        pieces = rows.split([math.prod(shape) for shape in shapes.values()], -1)
        return {
            name: piece.unflatten(-1, shape)
            for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
        }

    def pack(self, rows: Tensor, spectrum: Tensor | None, spacings: Sequence[Spacing]) -> Tensor:
        """Rows (B, stages, weights) as `reference.step_forward` takes them.

        The gates are tuned to spectra (B, channels, *bins) by the rule of `tuning`. `spacings` has
        each stage's dilation and pooling. The pieces stay flat where they can, since on a GPU each
        operation costs the host more than its work costs the device.
        """
        filters, gains, log_sensitivity, roots, colours, pull, momentum, exponents = rows.split(
            self._piece_sizes(), -1
        )
        factors, mixers = self._unit_factors(filters), roots.square()
        gains, sensitivity = gains / math.prod(self.filters), log_sensitivity.exp()
        to_planes = []
        if self.channels > 1:
            colours = oblique.normalize(colours.unflatten(2, (self.channels, self.channels)))
            to_planes = [colours.flatten(2)]
        if spectrum is not None:
            energies = self._energies(factors, mixers, colours, spectrum, spacings)
            on_sensitivity, on_gains = tuning(*energies, *exponents.split(1, 2))
            sensitivity, gains = sensitivity * on_sensitivity, gains * on_gains.repeat(1, 1, 2)
        depth_sums = []
        if len(factors) == 1:
            factors = [torch.ones_like(rows[..., :1]), *factors]
        elif len(factors) == 3:
            depth, taps = factors.pop(0), self.taps[0]
            depth_sums = [depth.unflatten(2, (-1, taps)).sum(3)]
            to_planes = [depth, torch.full_like(depth[..., :taps], 1 / taps)]
        vertical, horizontal = factors
        own = vertical, gains, sensitivity, mixers, *depth_sums, horizontal
        return torch.cat([*own, *to_planes, 1 - pull + momentum, momentum], 2)

    def _piece_sizes(self) -> list[int]:
        """`shapes`, with the factors as one piece and the mixers as another."""
        sizes = {name: math.prod(shape) for name, shape in self.shapes().items()}
        kinds = "op.", "gains", "log_", "mixers", "channel_", "pull", "momentum", "exponents"
        return [sum(n for name, n in sizes.items() if name.startswith(kind)) for kind in kinds]

    def _unit_factors(self, filters: Tensor) -> list[Tensor]:
        """Each flat factor, with rows of unit length."""

        def normalized(flat: Tensor, taps: int) -> Tensor:
            return oblique.normalize(flat.unflatten(2, (-1, taps))).flatten(2)

        sizes = [count * taps for count, taps in zip(self.filters, self.taps, strict=True)]
        if len(set(self.taps)) == 1:
            return list(normalized(filters, self.taps[0]).split(sizes, 2))
        return [normalized(*pair) for pair in zip(filters.split(sizes, 2), self.taps, strict=True)]

    def _energies(
        self,
        factors: Sequence[Tensor],
        mixers: Tensor,
        colours: Tensor,
        spectrum: Tensor,
        spacings: Sequence[Spacing],
    ) -> tuple[Tensor, Tensor]:
        """Each gate's mean energy under white noise and under `spectrum`: (B, stages, gates)."""
        matrices = [f.unflatten(2, (-1, taps)) for f, taps in zip(factors, self.taps, strict=True)]
        pieces = zip(mixers.split([size**2 for size in self.bank], 2), self.bank, strict=True)
        by_axis = [piece.unflatten(2, (size, size)) for piece, size in pieces]
        mixed = colours if self.channels > 1 else None
        white, coloured = (
            mixed_energies(by_axis, variances.unflatten(2, self.bank) + FLOOR).flatten(2)
            for variances in response_variances(matrices, mixed, spectrum, spacings)
        )
        return white, coloured

    def named(self, packed: Tensor) -> Packed:
        """The parts of what `pack` gives."""
        spec, (shape, _) = self.spec, self.spec.step_shapes()
        sizes = [spec.own_weights, math.prod(shape), spec.channels, spec.channels]
        weights, mixer, kept, momentum = packed.split(sizes, 2)
        depth = mixer.unflatten(2, shape) if spec.depth_taps else None
        colours = mixer.unflatten(2, shape) if self.channels > 1 else None
        return Packed(weights, depth, colours, kept, momentum)

    def stages(self, rows: Tensor, spectrum: Tensor | None, spacings: Sequence[Spacing]) -> Stages:
        packed = self.pack(rows, spectrum, spacings)
        if any(spacing.period > 1 for spacing in spacings):
            packed = packed * constant(_spacing_factors, self, tuple(spacings), like=packed)
        return Stages.of(self.spec, packed.transpose(0, 1).contiguous(), spacings)


def _spacing_factors(layout: Layout, spacings: tuple[Spacing, ...]) -> Tensor:
    """On each stage's weights. A strided one's gains make up for the patches that it leaves out.

    A pooled one has no pull and no momentum, and its gates are more sensitive by as much as the
    means of its blocks are less noisy than pixels.
    """
    spec = layout.spec
    factors = torch.ones(len(spacings), spec.step_weights, dtype=torch.float64, device="cpu")
    first, gates = spec.vertical_filters * spec.vertical_taps, math.prod(spec.responses)
    gains, sensitivities = factors[:, first : first + 3 * gates].split([2 * gates, gates], 1)
    for index, spacing in enumerate(spacings):
        gains[index] = math.prod(spec._replace(stride=spacing.stride).strides)
        if spacing.pooling > 1:
            sensitivities[index] = spacing.pooling ** len(layout.taps)
            factors[index, -2 * spec.channels :] = 0
    return factors
