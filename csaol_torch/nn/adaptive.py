"""An unrolled denoiser whose stages follow the noise's spectrum."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from .gates import Packed
from .network import DILATIONS
from .operator import AnalysisOperator
from .stages import Stages, spacings_of
from .tuning import TunedNetwork
from .unrolled import GatedStage, UnrolledDenoiser

_COARSE = ((2, 1), (4, 1), (2, 2), (4, 2), (2, 1), (4, 1))


class AdaptiveDenoiser(TunedNetwork):
    """An unrolled denoiser conditioned on the noise power spectrum, for correlated noise.

    It has the stages of an `UnrolledDenoiser`, and its `op`, `stages`, `channels` and `dilations`.
    `net(noisy, sigma)` removes white Gaussian noise with the weights `base`. Given a `spectrum`,
    each gate's threshold follows the variance of its filter's response, and the weights move along
    `modes` learned directions, by amounts that a small layer computes from the spectrum. A stage
    whose entry in `pooling` is above 1 works on an image that many times smaller, and so removes
    noise that is correlated over more than a filter's width. One whose entry in `strides` is 2
    takes its responses at every second pixel along each axis, and successive ones at different
    offsets. For equal work, many such stages do better than a few of the others.
    `net(a*y + b, a*sigma) == a*net(y, sigma) + b`.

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
        strides: Sequence[int] = (1,),
        modes: int = 5,
    ) -> None:
        start = UnrolledDenoiser(op, stages=stages, channels=channels, dilations=dilations)
        like, width = op.weights[0].detach(), sum(map(math.prod, start.layout.shapes().values()))
        base = like.new_empty(stages, width) if like.is_meta else start.rows().detach()
        spacings = spacings_of(stages, dilations, pooling, strides)
        super().__init__(base, op.patch_shape, channels, modes, spacings)
        self.layout, self.spec = start.layout, start.spec
        self.stored_responses = op.filter_count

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
        made.base.copy_(torch.stack([torch.cat(stage.weights_in(made.layout)) for stage in gated]))
        made.provenance = {"made_from": net.provenance} if net.provenance else {}
        return made

    @property
    def operators(self) -> list[AnalysisOperator]:
        """Copies of each stage's spatial filters for white noise."""
        part = self.layout.unpack(self.base)
        factors = [part[f"op.weights.{axis}"] for axis in range(self.spatial_dims)]
        return [AnalysisOperator.from_factors(stage) for stage in zip(*factors, strict=True)]

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`."""
        by_stage = {"blocks": self.base.shape[0], "row": self.base.shape[1]}
        return [
            {"params": [self.base], "share": 0.5, **by_stage},
            {"params": [self.modes], **by_stage},
            {"params": list(self.reader), "share": 0.1, "row": 1},
        ]

    def packed(self, spectrum: Tensor | None, dtype: torch.dtype) -> Packed:
        """The stages' weights for white noise, or for spectra (items, channels, *bins)."""
        rows = self._rows(spectrum, dtype)
        return self.layout.named(self.layout.pack(rows, spectrum, self.spacings))

    def _stages(self, spectrum: Tensor | None, dtype: torch.dtype) -> Stages:
        return self.layout.stages(self._rows(spectrum, dtype), spectrum, self.spacings)

    def arguments(self) -> dict[str, Any]:
        """What the constructors need to build a network of this shape."""
        dilations, pooling, strides, _ = zip(*self.spacings, strict=True)
        # Checkpoints are compared by these, so one that earlier ones lack is left out if it can be.
        strided = {"strides": list(strides)} if max(strides) > 1 else {}
        return {
            "op": {"patch_shape": list(self.layout.taps), "filters": list(self.layout.filters)},
            "stages": len(self.spacings),
            "channels": self.channels,
            "dilations": list(dilations),
            "pooling": list(pooling),
            "modes": self.modes.shape[1],
            **strided,
        }
