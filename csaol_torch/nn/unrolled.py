"""A denoiser made of a few learned steps of `Ωᵀφ(Ωx)`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core import oblique
from ..core.tensors import require_positive
from ..kernels.constants import constant
from ..kernels.filtering import influence_map
from .gates import Layout
from .network import DILATIONS, Network, mix_channels
from .operator import AnalysisOperator
from .response_variance import FIRST_EXPONENTS
from .reuse import reused
from .stages import Spacing, Stages


class GatedStage(nn.Module):
    """`Ωᵀφ(Ωx)` with zero-mean filters, where φ(z) = z·r·(w + c·r) and r = 1/(1 + s·e).

    The energy e is z² mixed across neighbouring filters, by a non-negative matrix along each axis
    of the bank. With several channels, Ω has one more factor, `channel_filters`.
    """

    def __init__(self, op: AnalysisOperator, channels: int, dilation: int, share: float) -> None:
        super().__init__()
        like = op.weights[0].detach()
        self.op = AnalysisOperator.from_factors(list(op.weights) if like.is_meta else op.factors)
        self.dilation, self.share = dilation, share
        bank = op.filters if op.spatial_dims == 3 else (channels, *(1, *op.filters)[-2:])
        self.gains = nn.Parameter(like.new_empty(2, *bank))
        self.log_sensitivity = nn.Parameter(like.new_empty(bank))
        self.mixers = nn.ParameterList(like.new_empty(size, size) for size in bank)
        self.channel_filters = (
            nn.Parameter(like.new_empty(channels, channels)) if channels > 1 else None
        )
        self.pull = nn.Parameter(like.new_empty(channels))
        self.momentum = nn.Parameter(like.new_empty(channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """This stage's share of a mild shrinkage. The spatial filters are left as they are."""
        if self.gains.is_meta:
            return
        self.gains[0], self.gains[1] = 2.4 * self.share, 0.8 * self.share
        self.log_sensitivity.fill_(-0.5)
        self.pull.fill_(0.7 * self.share)
        self.momentum.zero_()
        for mixer in self.mixers:
            mixer.fill_(math.sqrt(0.4 / len(mixer))).fill_diagonal_(
                math.sqrt(0.6 + 0.4 / len(mixer))
            )
        if self.channel_filters is not None:  # for RGB, brightness and two opponent colours
            index = torch.arange(len(self.pull), device=self.pull.device)
            cosines = torch.cos(math.pi * index[:, None] * (index + 0.5) / len(index))
            self.channel_filters.copy_(oblique.normalize(cosines))

    def oblique_parameters(self) -> list[Tensor]:
        return [] if self.channel_filters is None else [self.channel_filters]

    def weights_in(self, layout: Layout) -> list[Tensor]:
        """The flat pieces of this stage's row."""
        named = {
            **{f"op.weights.{axis}": weight for axis, weight in enumerate(self.op.weights)},
            **{f"mixers.{axis}": mixer for axis, mixer in enumerate(self.mixers)},
            "exponents": constant(_first_exponents, like=self.pull),
        }
        pieces = [named[name] if name in named else getattr(self, name) for name in layout.shapes()]
        return [piece.flatten() for piece in pieces]

    def forward(self, x: Tensor) -> Tensor:
        # Ωᵀ Ω is about m times the identity, so a gain of one is a full step.
        coefficients = torch.cat(
            [self.gains / self.op.filter_count, self.log_sensitivity.exp()[None]]
        )
        if self.channel_filters is not None:
            colours = oblique.normalize(self.channel_filters.to(x.dtype))
            x = mix_channels(colours, x)
        step = influence_map(
            x,
            self.op.factors_for(x),
            self.op.patch_shape,
            "gate",
            [coefficients, *(mixer.square() for mixer in self.mixers)],
            zero_mean=True,
            padding_mode="symmetric",  # the one mode that weighs border pixels like all others
            dilation=self.dilation,
        )
        return step if self.channel_filters is None else mix_channels(colours.T, step)


def _first_exponents() -> Tensor:
    return torch.tensor(FIRST_EXPONENTS, dtype=torch.float64, device="cpu")


class UnrolledDenoiser(Network):
    """Unrolled gradient descent with momentum, on learned separable filters, for white noise.

    Each of the `stages` is x ← x − Ωₜᵀφₜ(Ωₜx) − λₜ(x − y) + βₜ(x − x_previous), starting at x = y,
    much as in trainable nonlinear reaction diffusion (Chen and Pock, 2017). Every stage starts from
    a copy of the separable operator `op`, and takes the next of the `dilations`, in pixels. With
    `channels=1`, the network treats any number of channels one by one; with more, its filters see
    across them.

    `net(noisy, sigma)` assumes Gaussian noise of standard deviation `sigma`, in the image's units.
    It works on y/σ with zero-mean filters, so one set of weights serves every noise level, and
    `net(a*y + b, a*sigma) == a*net(y, sigma) + b`.

    >>> net = UnrolledDenoiser(AnalysisOperator(), stages=2)
    >>> net(torch.rand(4, 1, 32, 32), 0.1).shape
    torch.Size([4, 1, 32, 32])
    """

    def __init__(
        self,
        op: AnalysisOperator,
        *,
        stages: int = 8,
        channels: int = 1,
        dilations: Sequence[int] = DILATIONS,
    ) -> None:
        super().__init__()
        if not op.separable:
            raise ValueError(
                "the network needs a separable operator, with one factor for each axis"
            )
        require_positive(stages=stages, channels=channels, dilations=min(dilations, default=0))
        if op.spatial_dims == 3 and channels > 1:
            raise ValueError("a network for volumes has one channel, and treats others one by one")
        self.layout = Layout(op.patch_shape, op.filters, channels)
        self.taps, self.channels, self.spec = op.patch_shape, channels, self.layout.spec
        self.stages = nn.ModuleList(
            GatedStage(op, channels, dilations[index % len(dilations)], 1 / max(stages, 5))
            for index in range(stages)
        )

    @property
    def operators(self) -> list[AnalysisOperator]:
        """The spatial filters of each stage."""
        return [stage.op for stage in self.gated_stages]

    @property
    def gated_stages(self) -> list[GatedStage]:
        return list(self.stages)  # type: ignore[arg-type]

    @property
    def reach(self) -> int:
        """The receptive field's radius, in pixels."""
        return sum((max(s.op.patch_shape) - 1) * s.dilation for s in self.gated_stages)

    @property
    def stored_responses(self) -> int:
        return self.operators[0].filter_count

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`: one for each stage."""
        return [{"params": list(stage.parameters())} for stage in self.stages]

    def forward(
        self, noisy: Any = None, sigma: Any = None, *args: Any, x: Any = None, **kwargs: Any
    ) -> Tensor:
        """Denoise (B, C, *spatial); `sigma` is a number, or one for each image or channel.

        As with deepinv's denoisers, the image may be called `x`, and other arguments are ignored.
        """
        return self._denoised(noisy, x, sigma)

    def rows(self) -> Tensor:
        """(stages, weights): all the parameters, laid out as an `AdaptiveDenoiser`'s `base`."""
        pieces = [piece for stage in self.gated_stages for piece in stage.weights_in(self.layout)]
        return torch.cat(pieces).view(len(self.stages), -1)

    def packed_stages(self, spectrum: Tensor | None, dtype: torch.dtype) -> Stages:
        rows, spacings = self.rows(), [Spacing(stage.dilation) for stage in self.gated_stages]

        def pack() -> Stages:
            return self.layout.stages(rows.to(dtype)[None], None, spacings)

        return reused(self, [rows], (dtype, spacings), pack)

    def arguments(self) -> dict[str, Any]:
        """What the constructors need to build a network of this shape."""
        return {
            "op": self.operators[0].arguments(),
            "stages": len(self.stages),
            "channels": self.channels,
            "dilations": [stage.dilation for stage in self.gated_stages],
        }

    def extra_repr(self) -> str:
        return f"channels={self.channels}, dilations={self.arguments()['dilations']}"
