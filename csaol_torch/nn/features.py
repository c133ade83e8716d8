"""The large network: stages of oriented filters, with feature planes carried between them."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import cosines
from ..core.tensors import require_positive
from ..kernels import c4
from ..kernels.c4 import ROTATIONS
from ..kernels.choice import backend_for
from ..kernels.constants import constant
from ..kernels.spec import DenseStage
from . import oriented
from .network import DILATIONS, mix_channels
from .operator import AnalysisOperator
from .oriented import OTHER, OTHER_TAPS, OWN, TAPS, centred
from .response_variance import FLOOR, filter_variances, tuning
from .stages import Spacing, Stages, spacings_of
from .tuning import TunedNetwork

_VECTOR_PLANES = 2


class FeatureDenoiser(TunedNetwork):
    """An unrolled denoiser with dense, C4 rotation-equivariant filters and carried feature planes.

    Each of the `stages` is x ← x − Ψₜᵀφₜ(Ωₜx) − λₜ(x − y) + βₜ(x − x_previous), on four or five
    planes of a 2-D picture. With one channel, the planes are the estimate, a second picture that
    starts as y, and a vector field that starts at zero. The last three carry learned features from
    stage to stage, and each channel of a picture is taken on its own. With three `channels`, the
    planes are the brightness, two opponent colours and the field.

    Ω and Ψ are not separable, so a filter can follow one diagonal. A stage's `filters` come in
    fours, each the last one rotated by 90°, which leaves a quarter of the weights to learn (as in
    Cohen and Welling, 2016). The call, `dilations`, `pooling` and `modes` are those of
    `AdaptiveDenoiser`. `seed` draws the first weights.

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
        pooling: Sequence[int] = (1,),
        modes: int = 5,
        seed: int = 0,
    ) -> None:
        require_positive(stages=stages, filters=filters)
        if filters % ROTATIONS:
            raise ValueError(f"the filters come in fours, so there cannot be {filters}")
        if channels not in (1, 3):
            raise ValueError(f"the network has one channel or three, not {channels}")
        pictures, spacings = max(channels, 2), spacings_of(stages, dilations, pooling, (1,))
        spec = DenseStage(filters, pictures + _VECTOR_PLANES, TAPS, OTHER_TAPS)
        base = torch.empty(stages, filters // ROTATIONS * sum(oriented.widths(spec)))
        if not base.is_meta:
            base.copy_(oriented.first_rows(spec, stages, channels - 1, seed).flatten(1))
        super().__init__(base, (TAPS, TAPS), channels, modes, spacings)
        self.spec, self.working_copies = spec, math.ceil(spec.planes / channels)
        self.stored_responses = (filters + len(spec.places())) // spec.planes

    @classmethod
    def from_arguments(cls, **options: Any) -> Self:  # type: ignore[override]
        return cls(**options)

    def arguments(self) -> dict[str, Any]:
        # Checkpoints are compared by these, so one that earlier ones lack is left out if it can be.
        colour = {"channels": self.channels} if self.channels > 1 else {}
        pooled = {"pooling": [s.pooling for s in self.spacings]} if self.alignment > 1 else {}
        return {
            "stages": len(self.spacings),
            "filters": self.spec.filters,
            "dilations": self.dilations,
            "modes": self.modes.shape[1],
            **colour,
            **pooled,
        }

    @property
    def operators(self) -> list[AnalysisOperator]:
        """Copies of each stage's filters of the brightness, for white noise."""
        banks = oriented.with_rotations(self.spec, self.base.detach())[..., :OWN]
        return [AnalysisOperator.from_factors([centred(b)], patch_shape=self.taps) for b in banks]

    @property
    def dilations(self) -> list[int]:
        return [spacing.dilation for spacing in self.spacings]

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`."""
        row = sum(oriented.widths(self.spec))
        by_stage = {"blocks": len(self.base), "row": row, "both_sides": True}
        return [
            {"params": [self.base], "share": 0.25, **by_stage},
            {"params": [self.modes], "share": 0.5, **by_stage},
            {"params": list(self.reader), "share": 0.1, "row": 1},
        ]

    def spec_for(self, like: Tensor) -> DenseStage:
        return self.spec._replace(in_blocks=backend_for(like) == "cpu")

    def packed(self, spectrum: Tensor | None, dtype: torch.dtype) -> Tensor:
        """(stages, items or 1, weights), as `spec` lays them out."""
        return self._packed(self.spec, spectrum, dtype)

    def _packed(self, spec: DenseStage, spectrum: Tensor | None, dtype: torch.dtype) -> Tensor:
        """The gates are tuned as in `Layout.pack`."""
        row = oriented.fields(spec, oriented.with_rotations(spec, self._rows(spectrum, dtype)))
        scalars = oriented.named_scalars(row.scalars.mean(2) * oriented.SCALAR_UNIT)
        seen, returned = self._by_channel(row.analysis), self._by_channel(row.synthesis)
        mixer, gains = row.roots.square(), row.gains
        inertia = torch.stack([1 - scalars["pull"] + scalars["momentum"], scalars["momentum"]], 2)
        inertia = inertia.index_select(3, constant(_group_of_planes, spec, like=inertia))
        sensitivity = torch.ones_like(mixer[..., :1])
        if spectrum is not None:
            white, coloured = (
                mixer @ (variances[..., None] + FLOOR)
                for variances in self._variances(seen[: self.channels], spectrum)
            )
            p, q = scalars["exponents"][..., None, None].unbind(2)
            sensitivity, on_gains = tuning(white, coloured, p, q)
            gains = gains * on_gains
        if self.alignment > 1:
            # A pooled stage has no pull and no momentum, and averaging has lowered its noise.
            areas = constant(_pooled_areas, tuple(self.spacings), like=mixer)
            sensitivity, inertia = sensitivity * areas, inertia * (areas == 1)
        analysis, synthesis = self._banks(seen, returned)
        if spec.in_blocks:
            matrices = zip((analysis, synthesis, mixer), spec.cycles(), strict=True)
            blocks = [c4.as_blocks(matrix, *axes) for matrix, axes in matrices]
            pieces = [*blocks, gains.mT, sensitivity, inertia]
        else:
            pieces = [analysis, synthesis, mixer * sensitivity, gains.mT, inertia]
        return torch.cat([piece.flatten(2) for piece in pieces], 2).transpose(0, 1).contiguous()

    def _banks(self, seen: list[Tensor], returned: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Ω and Ψ, from their parts `_by_channel`."""
        if self.channels == 1:
            # The second picture is read against the estimate, so no filter sees the brightness.
            second = seen[1][..., :OTHER].sum(-1, keepdim=True)
            seen = [seen[0] - F.pad(second, [OWN // 2] * 2), seen[1]]
        full_size = sum(spacing.pooling == 1 for spacing in self.spacings)
        steps = returned[0] / max(full_size, 6), torch.cat(returned[1:], -1) * 0.2
        return torch.cat(seen, -1), torch.cat(steps, -1) * (2.4 / self.spec.filters)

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
            found = filter_variances(part, (taps, taps), own, self.spacings)
            white.append(found[0])
            coloured.append(found[1].flatten(2))
        return sum(white[1:], white[0]), sum(coloured[1:], coloured[0])

    def _stages(self, spectrum: Tensor | None, dtype: torch.dtype) -> Stages:
        spec = self.spec_for(self.base)
        return Stages.of(spec, self._packed(spec, spectrum, dtype), self.spacings)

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


def _pooled_areas(spacings: tuple[Spacing, ...]) -> Tensor:
    return torch.tensor([float(s.pooling**2) for s in spacings], device="cpu").view(-1, 1, 1)


def _group_of_planes(spec: DenseStage) -> Tensor:
    """Which of the three pulls and momenta each plane takes."""
    others = spec.planes - 1 - _VECTOR_PLANES
    return torch.tensor([0, *[1] * others, *[2] * _VECTOR_PLANES], device="cpu")
