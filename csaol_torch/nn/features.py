"""The large network: stages of oriented filters, with feature planes carried between them."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import cosines
from ..core.tensors import require_positive
from ..kernels.constants import constant
from ..kernels.spec import DenseStage
from . import oriented
from .hearing import FLOOR, filter_variances, tuning
from .network import DILATIONS, mix_channels
from .operator import AnalysisOperator
from .oriented import OTHER, OTHER_TAPS, OWN, TAPS, TURNS, centred
from .stages import Spacing, Stages
from .tuning import TunedNetwork

_VECTOR_PLANES = 2


class FeatureDenoiser(TunedNetwork):
    """Stages of x ← x − Ψₜᵀφₜ(Ωₜx) − λₜ(x − y) + βₜ(x − x_previous), on four or five planes.

    With one channel, the planes are the estimate, a second picture that starts as y, and a vector
    field that starts at zero. The last three carry whatever the stages learn to tell each other,
    and each channel of a picture is taken on its own. With three `channels`, the planes are the
    brightness, two opponent colours and the field.

    Ω and Ψ are not separable, so a filter can follow one diagonal. They come in fours, each a
    quarter turn from the last, which leaves a quarter of the weights to learn. It is called as
    `AdaptiveDenoiser` is. `seed` draws the first weights.

    >>> net = FeatureDenoiser(stages=2, filters=8)
    >>> net(torch.rand(4, 1, 32, 32), 0.1).shape
    torch.Size([4, 1, 32, 32])
    """

    working_copies, reach_margin = 4, 1.0
    spec: DenseStage

    def __init__(
        self,
        *,
        stages: int = 20,
        filters: int = 36,
        channels: int = 1,
        dilations: Sequence[int] = DILATIONS,
        modes: int = 5,
        seed: int = 0,
    ) -> None:
        require_positive(
            stages=stages, filters=filters, modes=modes, dilations=min(dilations, default=0)
        )
        if filters % TURNS:
            raise ValueError(f"the filters come in fours, so there cannot be {filters}")
        if channels not in (1, 3):
            raise ValueError(f"the network has one channel or three, not {channels}")
        pictures = max(channels, 2)
        spec = DenseStage(filters, pictures + _VECTOR_PLANES, TAPS, OTHER_TAPS)
        base = torch.empty(stages, filters // TURNS * sum(oriented.widths(spec)))
        if not base.is_meta:
            base.copy_(oriented.first_rows(spec, stages, channels - 1, seed).flatten(1))
        super().__init__(base, (TAPS, TAPS), channels, modes)
        self.spec, self.working_copies = spec, math.ceil(spec.planes / channels)
        self.stored_responses = (filters + len(spec.places())) // spec.planes
        self.dilations = [dilations[index % len(dilations)] for index in range(stages)]

    @classmethod
    def from_arguments(cls, **options: Any) -> Self:  # type: ignore[override]
        return cls(**options)

    def arguments(self) -> dict[str, Any]:
        # A grey network's arguments are those that its earlier checkpoints are compared with.
        colour = {"channels": self.channels} if self.channels > 1 else {}
        return {
            "stages": len(self.dilations),
            "filters": self.spec.filters,
            "dilations": list(self.dilations),
            "modes": self.modes.shape[1],
            **colour,
        }

    @property
    def operators(self) -> list[AnalysisOperator]:
        """Copies of each stage's filters of the brightness, for white noise."""
        banks = oriented.with_turns(self.spec, self.base.detach())[..., :OWN]
        return [AnalysisOperator.from_factors([centred(b)], patch_shape=self.taps) for b in banks]

    @property
    def reach(self) -> int:
        """How many pixels away an input can be and still change an output."""
        return (TAPS - 1) * sum(self.dilations)

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`."""
        row = sum(oriented.widths(self.spec))
        by_stage = {"blocks": len(self.base), "row": row, "both_sides": True}
        return [
            {"params": [self.base], "share": 0.25, **by_stage},
            {"params": [self.modes], "share": 0.5, **by_stage},
            {"params": list(self.reader), "share": 0.1, "row": 1},
        ]

    def packed(self, spectrum: Tensor | None, dtype: torch.dtype) -> Tensor:
        """(stages, items or 1, weights) for the kernels; gates are tuned as in `Layout.pack`."""
        spec = self.spec
        row = oriented.fields(spec, oriented.with_turns(spec, self._rows(spectrum, dtype)))
        scalars = oriented.named_scalars(row.scalars.mean(2) * oriented.SCALAR_UNIT)
        seen, returned = self._by_channel(row.analysis), self._by_channel(row.synthesis)
        mixer, gains = row.roots.square(), row.gains
        if spectrum is not None:
            white, coloured = (
                mixer @ (variances[..., None] + FLOOR)
                for variances in self._variances(seen[: self.channels], spectrum)
            )
            p, q = scalars["exponents"][..., None, None].unbind(2)
            on_sensitivity, on_gains = tuning(white, coloured, p, q)
            mixer, gains = mixer * on_sensitivity, gains * on_gains
        if self.channels == 1:
            # The second picture is read against the estimate, so no filter sees the brightness.
            second = seen[1][..., :OTHER].sum(-1, keepdim=True)
            seen[0] = seen[0] - F.pad(second, [OWN // 2] * 2)
        steps = returned[0] / max(len(self.dilations), 6), torch.cat(returned[1:], -1) * 0.2
        inertia = torch.stack([1 - scalars["pull"] + scalars["momentum"], scalars["momentum"]], 2)
        pieces = (
            torch.cat(seen, -1),
            torch.cat(steps, -1) * (2.4 / spec.filters),
            mixer,
            gains.mT,
            inertia.index_select(3, constant(_group_of_planes, spec, like=inertia)),
        )
        return torch.cat([piece.flatten(2) for piece in pieces], 2).transpose(0, 1).contiguous()

    def _by_channel(self, bank: Tensor) -> list[Tensor]:
        """The zero-mean part of the filters on each channel, and last what is left of them."""
        sizes = [OWN, *[OTHER] * (self.channels - 1)]
        *channels, carried = bank.split([*sizes, bank.shape[-1] - sum(sizes)], -1)
        return [*map(centred, channels), carried]

    def _variances(self, parts: list[Tensor], spectrum: Tensor) -> tuple[Tensor, Tensor]:
        """Of each filter's response, under white noise and under `spectrum`."""
        white, coloured = [], []
        for part, own in zip(parts, spectrum.split(1, 1), strict=True):
            taps = TAPS if part.shape[-1] == OWN else OTHER_TAPS
            found = filter_variances(part, (taps, taps), own, self._spacings())
            white.append(found[0])
            coloured.append(found[1].flatten(2))
        return sum(white[1:], white[0]), sum(coloured[1:], coloured[0])

    def _stages(self, spectrum: Tensor | None, dtype: torch.dtype) -> Stages:
        return Stages.of(self.spec, self.packed(spectrum, dtype), self._spacings())

    def _spacings(self) -> list[Spacing]:
        return [(dilation, 1) for dilation in self.dilations]

    def planes_of(self, y: Tensor) -> Tensor:
        """What the stages start from: the pictures, and a field of zeros."""
        if self.channels == 1:
            pictures = torch.cat([y, y], 1)
        else:
            pictures = mix_channels(constant(cosines.basis, 3, like=y), y)
        return F.pad(pictures, (0, 0, 0, 0, 0, _VECTOR_PLANES))

    def channels_of(self, planes: Tensor) -> Tensor:
        """The way back from `planes_of`."""
        if self.channels == 1:
            return planes[:, :1]
        return mix_channels(constant(cosines.basis, 3, like=planes).T, planes[:, :3])


def _group_of_planes(spec: DenseStage) -> Tensor:
    """Which of the three pulls and momenta each plane takes."""
    others = spec.planes - 1 - _VECTOR_PLANES
    return torch.tensor([0, *[1] * others, *[2] * _VECTOR_PLANES], device="cpu")
