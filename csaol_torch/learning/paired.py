"""Train on noisy images and their targets: clean ones, or other exposures (Noise2Noise)."""

import itertools
import statistics
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..data.exposure import matched_exposures
from ..data.pairs import NamedPair
from ..models.protocol import traits_of
from ..noise.model import NoiseModel
from ..noise.pairs import EQUAL, Pair, fit_pairs, noise_share
from ..noise.recorded import UNLIKE, RecordedNoise
from .crops import Crops, closed, known_mean, uniform
from .supervised import denoised_under
from .validation import Metric, Score, measured_score

_FITTED_PAIRS = 16
_NOISY_TARGETS = 0.7  # a lower `noise_share` leaves a perfect result about 5 dB or less to show


class Kind(NamedTuple):
    """The noise of one instrument, and how far neighbours correlate in its pairs' differences."""

    correlation: float
    recorded: RecordedNoise


class Paired:
    """The noise is measured on the first pairs. The network sees what `denoise` will give it.

    Pairs from unlike instruments each get their own noise, and then none is recorded. Unless they
    are the `frames` of a movie, the targets are first brought to the noisy images' units.
    """

    def __init__(self, net: nn.Module, noise: NoiseModel | str, frames: bool) -> None:
        self.net, self.said, self.channels = net, noise, traits_of(net).channels or 1
        self.frames = frames
        self.kinds: list[Kind] = []
        self.shares: list[float] = []

    @property
    def metric(self) -> Metric:
        return "noisy targets" if statistics.fmean(self.shares) < _NOISY_TARGETS else "targets"

    def images(self, pairs: Any) -> Iterator[tuple[str, Tensor]]:
        """Each variance-stabilised pair, with the target's channels after the noisy image's."""
        if not self.frames:
            said = self.said
            names = [said] if isinstance(said, str) else [family.name for family in said.laws]
            pairs = matched_exposures(pairs, linear="rician" not in names)
        pairs = self._by_channel(pairs)
        first = list(itertools.islice(pairs, _FITTED_PAIRS))
        if not first and not self.kinds:
            raise ValueError("the source has no image that differs from its target")
        for name, noisy, target in itertools.chain(first, pairs):
            correlation = _correlation(noisy - target)
            if not any(self._alike(correlation, kind.correlation) for kind in self.kinds):
                others = [
                    (y, x)
                    for _, y, x in first
                    if y is not noisy and self._alike(correlation, _correlation(y - x))
                ]
                self.kinds.append(self._fitted(correlation, [(noisy, target), *others]))
            kind = self._nearest(noisy - target)
            own = kind.recorded.for_image(noisy)
            stable, wanted = own.stabilize(noisy), own.stabilize(target)
            self.shares.append(share := EQUAL if self.frames else noise_share(stable, wanted))
            # The transform's bias grows with the variance. A quieter target is given the part of
            # the noisy image's bias that it lacks, because `invert` takes all of it off.
            if share > EQUAL:
                wanted = torch.lerp(own.stabilized_mean(target), wanted, 1 / share - 1)
            yield name, torch.cat([stable, wanted])

    def _alike(self, one: float, other: float) -> bool:
        return isinstance(self.said, NoiseModel) or abs(one - other) < UNLIKE

    def _nearest(self, difference: Tensor) -> Kind:
        found = _correlation(difference) if len(self.kinds) > 1 else 0
        return min(self.kinds, key=lambda kind: abs(kind.correlation - found))

    def _fitted(self, correlation: float, pairs: list[Pair]) -> Kind:
        noise = fit_pairs(pairs, self.said if isinstance(self.said, str) else "auto", self.frames)
        if isinstance(self.said, NoiseModel):
            noise = self.said.in_dimensions(noise.spatial_dims)
        return Kind(correlation, RecordedNoise.measured(noise, [y for y, _ in pairs]))

    def _by_channel(self, pairs: Iterable[NamedPair]) -> Iterator[NamedPair]:
        for name, noisy, target in pairs:
            if self.channels not in (1, len(noisy)):
                raise ValueError(
                    f"{name} has {len(noisy)} channels, but the network has {self.channels}"
                )
            for y, x in zip(noisy.split(self.channels), target.split(self.channels), strict=True):
                if self.channels == 1 and (x.isnan().all() or not y.nan_to_num().diff().any()):
                    continue
                if (y - x).nan_to_num().any():
                    yield name, y, x
                else:  # it would teach the network to keep the noise
                    warnings.warn(f"skipped: {name} equals its target", stacklevel=2)

    def settings(self, crops: Crops) -> dict[str, Any]:
        first, count = self.kinds[0], len(self.kinds)
        noise = first.recorded.to_dict() if count == 1 else {"kinds_of_noise": count}
        return noise | {"targets": "noisy" if self.metric == "noisy targets" else "clean"}

    def loss(self, crops: Crops, step: int) -> Tensor:
        """The targets' own share of the difference is taken off, which changes no gradient."""
        pairs, generator = crops.batch(step)
        if set(self.shares) == {EQUAL} and uniform(generator) < 0.5:
            pairs = pairs.roll(self.channels, 1)
        before, after = self._distances(pairs)
        return after - (1 - statistics.fmean(self.shares)) * before

    def score(self, crops: Crops, images: list[Tensor], generator: torch.Generator) -> Score:
        """How much closer to their targets the images come.

        Nothing is taken off for the targets' noise: what moves between two exposures, or what
        their noise has in common, cannot be told from it, and the rest could have any sign.
        """
        distances = map(self._distances, images)
        return measured_score([after / before for before, after in distances if before > 0])

    def _distances(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean squared distance to the targets, before and after denoising."""
        noisy, target = pairs.chunk(2, 1)
        noises = [self._nearest(each).recorded.noise for each in noisy - target]
        result, difference = denoised_under(self.net, closed(noisy), noises), noisy - target
        errors = (result - target.nan_to_num()).square()
        return known_mean(difference.square(), difference), known_mean(errors, difference)


def _correlation(difference: Tensor) -> float:
    """Between neighbours along the rows and the columns."""
    values = (difference - difference.nanmean()).cpu().double().nan_to_num_(0, 0, 0)
    axes = range(max(1, values.ndim - 2), values.ndim)
    shared = sum((values * values.roll(1, axis)).sum() for axis in axes) / len(axes)
    return float(shared / values.square().sum().clamp(min=1e-300))
