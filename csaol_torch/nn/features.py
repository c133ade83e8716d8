"""The large network: stages of oriented filters, with feature planes carried between them."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.tensors import require_positive
from ..kernels import ops, reference
from ..kernels.spec import DenseStage
from .gates import FLOOR, filter_variances
from .operator import AnalysisOperator
from .tuning import TunedNetwork
from .unrolled import DILATIONS

_TAPS, _OTHER_TAPS, _PLANES, _TURNS = 5, 3, 4, 4
_OWN, _OTHER = _TAPS**2, _OTHER_TAPS**2
# A quarter turn leaves the two pictures as they are, and turns the vector of the last two planes.
_TURNED_PLANES = ((0, 1), (1, 1), (3, 1), (2, -1))
# Three pulls, three momenta and two exponents. The vector's planes share theirs.
_SCALARS, _SCALAR_UNIT = 8, 0.2


class FeatureDenoiser(TunedNetwork):
    """Stages of x ← x − Ψₜᵀφₜ(Ωₜx) − λₜ(x − y) + βₜ(x − x_previous), on four planes.

    The planes are the estimate, a second picture that starts as y, and a vector field that starts
    at zero. The last three carry whatever the stages learn to tell each other. Ω and Ψ are not
    separable, so a filter can follow one diagonal. They come in fours, each a quarter turn from
    the last, which leaves a quarter of the weights to learn. It is called as `AdaptiveDenoiser` is,
    and takes each channel of a picture on its own. `seed` draws the first weights.

    >>> net = FeatureDenoiser(stages=2, filters=8)
    >>> net(torch.rand(4, 1, 32, 32), 0.1).shape
    torch.Size([4, 1, 32, 32])
    """

    working_copies, reach_margin = _PLANES, 1.6

    def __init__(
        self,
        *,
        stages: int = 20,
        filters: int = 36,
        dilations: Sequence[int] = DILATIONS,
        modes: int = 5,
        seed: int = 0,
    ) -> None:
        require_positive(
            stages=stages, filters=filters, modes=modes, dilations=min(dilations, default=0)
        )
        if filters % _TURNS:
            raise ValueError(f"the filters come in fours, so there cannot be {filters}")
        spec = DenseStage(filters, _PLANES, _TAPS, _OTHER_TAPS)
        base = torch.empty(stages, filters // _TURNS * sum(_widths(spec)))
        if not base.is_meta:
            base.copy_(_first_rows(spec, stages, seed).flatten(1))
        super().__init__(base, (_TAPS, _TAPS), 1, modes)
        self.spec, self.stored_responses = spec, (filters + len(spec.places())) // _PLANES
        self.dilations = [dilations[index % len(dilations)] for index in range(stages)]

    @classmethod
    def from_arguments(cls, **options: Any) -> Self:  # type: ignore[override]
        return cls(**options)

    def arguments(self) -> dict[str, Any]:
        return {
            "stages": len(self.dilations),
            "filters": self.spec.filters,
            "dilations": list(self.dilations),
            "modes": self.modes.shape[1],
        }

    @property
    def operators(self) -> list[AnalysisOperator]:
        """Copies of each stage's filters of the estimate, for white noise."""
        banks = _with_turns(self.spec, self.base.detach())[..., :_OWN]
        return [AnalysisOperator.from_factors([_centred(b)], patch_shape=self.taps) for b in banks]

    @property
    def reach(self) -> int:
        """How many pixels away an input can be and still change an output."""
        return (_TAPS - 1) * sum(self.dilations)

    def blocks(self) -> list[dict[str, Any]]:
        """Parameter groups for `WhitenedAdam`."""
        by_stage = {"blocks": len(self.base), "row": sum(_widths(self.spec)), "both_sides": True}
        return [
            {"params": [self.base], "share": 0.25, **by_stage},
            {"params": [self.modes], "share": 0.5, **by_stage},
            {"params": list(self.reader), "share": 0.1, "row": 1},
        ]

    def packed(self, spectrum: Tensor | None, dtype: torch.dtype) -> Tensor:
        """(stages, items or 1, weights) for the kernels; gates are tuned as in `Layout.pack`."""
        spec, count = self.spec, len(self.dilations)
        rows = _with_turns(spec, self._rows(spectrum, dtype))
        analysis, synthesis, roots, gains, scalars = rows.split(_widths(spec), -1)
        pull, momentum, exponents = (scalars.mean(2) * _SCALAR_UNIT).split([3, 3, 2], -1)
        own, others = _centred(analysis[..., :_OWN]), analysis[..., _OWN:]
        mixer = roots.square()
        if spectrum is not None:
            spacings = [(dilation, 1) for dilation in self.dilations]
            white, coloured = (
                mixer @ (variances.flatten(2)[..., None] + FLOOR) + 1e-12
                for variances in filter_variances(own, self.taps, spectrum, spacings)
            )
            ratio, (p, q) = (coloured / white).log(), exponents[..., None, None].unbind(2)
            mixer, gains = mixer * (-p * ratio).exp(), gains * (2 * q * (ratio / 2).tanh()).exp()
        # The second picture is read against the estimate, so no filter sees the brightness.
        own = own - F.pad(others[..., :_OTHER].sum(-1, keepdim=True), [_OWN // 2] * 2)
        steps = _centred(synthesis[..., :_OWN]) / max(count, 6), synthesis[..., _OWN:] * 0.2
        inertia = torch.stack([1 - pull + momentum, momentum], 2)
        pieces = (
            torch.cat([own, others], -1),
            torch.cat(steps, -1) * (2.4 / spec.filters),
            mixer,
            gains.mT,
            torch.cat([inertia, inertia[..., -1:]], -1),
        )
        return torch.cat([piece.flatten(2) for piece in pieces], 2).transpose(0, 1).contiguous()

    def _removed(self, y: Tensor, spectrum: Tensor | None) -> Tensor:
        weights = self.packed(spectrum, y.dtype)
        step = ops.step if ops.fuses_step(y, weights, self.spec) else reference.step_forward
        y = first_planes(y)
        removed = previous = torch.zeros_like(y)
        for stage, dilation in zip(weights.unbind(), self.dilations, strict=True):
            removed, previous = step(y, removed, previous, stage, self.spec, dilation), removed
        return removed[:, :1]


def first_planes(y: Tensor) -> Tensor:
    """The noisy picture twice, and a field of zeros."""
    return torch.cat([y, y, *[torch.zeros_like(y)] * (_PLANES - 2)], 1)


def _centred(filters: Tensor) -> Tensor:
    return filters - filters.mean(-1, keepdim=True)


def _widths(spec: DenseStage) -> list[int]:
    """A filter's row: Ω, Ψ, the roots of its energy's shares, two gains, and the scalars."""
    return [len(spec.places()), len(spec.places()), spec.filters, 2, _SCALARS]


def _with_turns(spec: DenseStage, weights: Tensor) -> Tensor:
    """A stage's flat weights as (filters, row): the learned rows, then their three turns."""
    places, count = spec.places(), spec.filters
    taps = [places.index((_TURNED_PLANES[n][0], j, _TAPS - 1 - i)) for n, i, j in places]
    shares = [2 * len(taps) + (n + count // _TURNS) % count for n in range(count)]
    rest = range(2 * len(taps) + count, sum(_widths(spec)))
    # A turn takes the weight at each place to the target, with the sign.
    targets = [*taps, *(len(taps) + tap for tap in taps), *shares, *rest]
    signs = [_TURNED_PLANES[n][1] for n, _, _ in places] * 2 + [1] * (count + len(rest))
    sources = sorted(range(len(targets)), key=targets.__getitem__)
    order, sign = torch.tensor(sources, device=weights.device), weights.new_tensor(signs)
    turns = [weights.unflatten(-1, (-1, len(targets)))]
    for _ in range(_TURNS - 1):
        turns.append((turns[-1] * sign).index_select(-1, order))
    return torch.cat(turns, -2)


def _first_rows(spec: DenseStage, stages: int, seed: int) -> Tensor:
    """Gabor filters of many frequencies, whose gates listen to those with a similar spectrum."""
    count = spec.filters // _TURNS
    with torch.device("cpu"):
        rows = torch.zeros(stages, count, sum(_widths(spec)), dtype=torch.float32)
        index, offsets = torch.arange(count).view(-1, 1, 1), torch.arange(_TAPS) - _TAPS // 2
        # Steps of the golden ratio spread the angles evenly, and differently in each stage.
        angle = (index + 0.37 * torch.arange(stages).view(-1, 1, 1, 1)) * 0.618 % 1 * math.pi / 2
        along = angle.cos() * offsets[:, None] + angle.sin() * offsets
        waves = (1.1 * math.pi * ((index + 0.5) / count) ** 0.62 * along + math.pi / 4).cos()
        window = (-(offsets[:, None] ** 2 + offsets**2) / (2 * _TAPS)).exp()
        generator = torch.Generator().manual_seed(seed)
        analysis, synthesis, roots, gains, scalars = rows.split(_widths(spec), -1)
        for bank in analysis, synthesis:
            bank.normal_(0, 0.1, generator=generator)
            bank[..., :_OWN] = F.normalize(_centred((window * waves).flatten(2)), dim=2)
        every = _with_turns(spec, rows.flatten(1))[..., :_OWN].unflatten(2, (_TAPS, _TAPS))
        amplitudes = torch.fft.fft2(every, (16, 16)).abs().flatten(2)
        overlaps = F.normalize((amplitudes[:, :count] @ amplitudes.mT) ** 6, 1, 2)
        roots.copy_((0.45 * overlaps + 0.15 / spec.filters).sqrt())
        gains[..., 0], gains[..., 1] = 1, 1 / 3
        scalars[..., 0], scalars[..., 6] = 0.7 / max(stages, 6) / _SCALAR_UNIT, 0.8 / _SCALAR_UNIT
    return rows
