"""An unrolled denoiser whose stages follow the noise's spectrum."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ..core import filling
from ..core.tensors import require_positive
from ..kernels import ops
from ..kernels.convolution import packed_stage
from ..kernels.memory import room_for
from .gates import Layout, Packed
from .operator import AnalysisOperator
from .tuning import TunedNetwork
from .unrolled import (
    DILATIONS,
    GatedStage,
    UnrolledDenoiser,
    mix_channels,
)

_COARSE = ((2, 1), (4, 1), (2, 2), (4, 2), (2, 1), (4, 1))


class AdaptiveDenoiser(TunedNetwork):
    """The stages of an `UnrolledDenoiser`, for noise of any spectrum.

    `net(noisy, sigma)` removes white noise with the weights `base`. Given a `spectrum`, each gate's
    threshold follows the noise that its filter lets through, and the weights move along `modes`
    learned directions, by amounts that a small layer reads off the spectrum. A stage whose entry
    in `pooling` is above 1 works on an image that many times smaller, and so reaches blotches that
    are wider than a filter. `net(a*y + b, a*sigma) == a*net(y, sigma) + b`.

    >>> net = AdaptiveDenoiser(AnalysisOperator((3, 3)), stages=3, pooling=(1, 2, 1))
    >>> net(torch.rand(4, 1, 32, 32), 0.1, spectrum=torch.ones(1, 7, 7)).shape
    torch.Size([4, 1, 32, 32])
    """

    def __init__(
        self,
        op: AnalysisOperator,
        *,
        stages: int = 8,
        channels: int = 1,
        dilations: Sequence[int] = DILATIONS,
        pooling: Sequence[int] = (1,),
        modes: int = 5,
    ) -> None:
        require_positive(modes=modes, pooling=min(pooling, default=0))
        start = UnrolledDenoiser(op, stages=stages, channels=channels, dilations=dilations)
        layout = Layout(op.patch_shape, op.filters, channels)
        like, width = op.weights[0].detach(), sum(map(math.prod, layout.shapes().values()))
        base = (
            like.new_empty(stages, width)
            if like.is_meta
            else torch.stack([_row(layout, stage) for stage in start.gated_stages])
        )
        super().__init__(base, op.patch_shape, channels, modes)
        self.layout = layout
        self.stored_responses = op.filter_count
        self.spacings = [
            (dilations[index % len(dilations)], pooling[index % len(pooling)])
            for index in range(stages)
        ]

    @classmethod
    @torch.no_grad()
    def from_white(cls, net: UnrolledDenoiser, *, coarse: int = 4, modes: int = 5) -> Self:
        """A network that starts as `net`, with `coarse` idle pooled stages among its own."""
        stages: list[tuple[GatedStage, int, int]] = [(s, 1, s.dilation) for s in net.gated_stages]
        count = len(stages)
        for index in reversed(range(coarse)):
            place = math.ceil(count * (0.3 + 0.65 * (index + 0.5) / coarse))
            fresh = GatedStage(net.operators[0], net.channels, 1, 0.0)
            fresh.log_sensitivity.fill_(0.5)
            stages.insert(place, (fresh, *_COARSE[index % len(_COARSE)]))
        gated, pooling, dilations = zip(*stages, strict=True)
        made = cls(
            net.operators[0],
            stages=len(stages),
            channels=net.channels,
            dilations=dilations,
            pooling=pooling,
            modes=modes,
        )
        made.base.copy_(torch.stack([_row(made.layout, stage) for stage in gated]))
        made.provenance = {"made_from": net.provenance} if net.provenance else {}
        return made

    @property
    def operators(self) -> list[AnalysisOperator]:
        """Copies of each stage's spatial filters for white noise."""
        part = self.layout.unpack(self.base)
        factors = [part[f"op.weights.{axis}"] for axis in range(self.spatial_dims)]
        return [AnalysisOperator.from_factors(stage) for stage in zip(*factors, strict=True)]

    @property
    def reach(self) -> int:
        """How many pixels away an input can be and still change an output."""
        span = max(self.layout.taps) - 1
        return sum(span * d * p + 2 * (p - 1) for d, p in self.spacings)

    @property
    def alignment(self) -> int:
        """A shift of the input by a multiple of this shifts the output alike."""
        return math.lcm(*(pooled for _, pooled in self.spacings))

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`."""
        by_stage = {"blocks": self.base.shape[0], "row": self.base.shape[1]}
        return [
            {"params": [self.base], "share": 0.5, **by_stage},
            {"params": [self.modes], **by_stage},
            {"params": list(self.reader), "share": 0.1, "row": 1},
        ]

    def _removed(self, y: Tensor, spectrum: Tensor | None) -> Tensor:
        packed = self.packed(spectrum, y.dtype)
        each = (*packed.kept.shape, *[1] * self.spatial_dims)
        kept, momentum = (
            packed.kept.reshape(each).unbind(1),
            packed.momentum.reshape(each).unbind(1),
        )
        fused = y.ndim == 4 and ops.fuses_step(y, packed.weights, self.layout.spec)
        whole = packed.steps() if fused else None
        removed = previous = torch.zeros_like(y) if whole else y.new_zeros(())  # y − x, and before
        for index, (stage, (dilation, pooled)) in enumerate(
            zip(_by_stage(packed), self.spacings, strict=True)
        ):
            if whole and pooled == 1:
                step = ops.step(y, removed, previous, whole[index], self.layout.spec, dilation)
                removed, previous = step, removed
                continue
            x = torch.sub(y, removed, out=room_for(y, removed))
            if pooled > 1:
                step = self._coarse_step(x, whole[index] if whole else stage, dilation, pooled)
                removed, previous = removed + step, previous + step
                continue
            step = self._step(x, stage, dilation)
            out = room_for(step, kept[index], removed)
            step = torch.addcmul(step, kept[index], removed, out=out)
            step = torch.addcmul(step, momentum[index], previous, value=-1, out=out)
            removed, previous = step, removed
        return removed

    def packed(self, spectrum: Tensor | None, dtype: torch.dtype) -> Packed:
        """The stages' weights for white noise, or for spectra (items, channels, *cells)."""
        return self.layout.pack(self._rows(spectrum, dtype), spectrum, self.spacings)

    def _step(self, x: Tensor, stage: Sequence[Any], dilation: int) -> Tensor:
        weights, depth, colours = stage
        x = x if colours is None else mix_channels(colours, x)
        steps = [
            packed_stage(
                part, weights[n], None if depth is None else depth[n], self.layout.spec,
                dilation, "symmetric",
            )
            for n, part in enumerate(x.split(1) if len(weights) > 1 else [x])
        ]  # fmt: skip
        step = torch.cat(steps) if len(steps) > 1 else steps[0]
        return step if colours is None else mix_channels(colours.mT, step)

    def _coarse_step(self, x: Tensor, stage: Any, dilation: int, pooled: int) -> Tensor:
        unit = pooled ** (self.spatial_dims / 2)  # white noise keeps its level
        small = filling.pooled(x, pooled) * unit
        if isinstance(stage, Tensor):  # the same kernel as the other stages, so none to compile
            nothing = torch.zeros_like(small)
            step = ops.step(small, nothing, nothing, stage, self.layout.spec, dilation)
        else:
            step = self._step(small, stage, dilation)
        return filling.enlarged(step / unit, pooled, x.shape[2:])

    def arguments(self) -> dict[str, Any]:
        """What the constructors need to build a network of this shape."""
        dilations, pooling = zip(*self.spacings, strict=True)
        return {
            "op": {"patch_shape": list(self.layout.taps), "filters": list(self.layout.filters)},
            "stages": len(self.spacings),
            "channels": self.channels,
            "dilations": list(dilations),
            "pooling": list(pooling),
            "modes": self.modes.shape[1],
        }


def _row(layout: Layout, stage: GatedStage) -> Tensor:
    weights = dict(stage.named_parameters()) | {"exponents": stage.pull.new_tensor([0.8, 0])}
    return torch.cat([weights[name].detach().flatten() for name in layout.shapes()])


def _by_stage(packed: Packed) -> list[tuple[Any, ...]]:
    count = packed.weights.shape[1]
    columns = [[None] * count if part is None else part.unbind(1) for part in packed[:3]]
    return list(zip(*columns, strict=True))
