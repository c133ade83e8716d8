"""Train on noisy images and their targets: clean ones, or second exposures (Noise2Noise)."""

import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..data.pairs import NamedPair
from ..models.protocol import traits_of
from ..noise.model import NoiseModel
from ..noise.pairs import Pair, fit_pairs
from ..noise.recorded import UNLIKE, RecordedNoise
from .crops import Crops, closed, known_mean, uniform
from .supervised import denoised_under

_FITTED_PAIRS = 16


class Kind(NamedTuple):
    """The noise of one instrument, and how far neighbours correlate in its pairs' differences."""

    correlation: float
    recorded: RecordedNoise
    exposures: bool


class Paired:
    """The noise is measured on the first pairs. The network sees what `denoise` will give it.

    Pairs from unlike instruments each get their own noise, and then none is recorded.
    """

    def __init__(self, net: nn.Module, noise: NoiseModel | str) -> None:
        self.net, self.said, self.channels = net, noise, traits_of(net).channels or 1
        self.kinds: list[Kind] = []

    def images(self, pairs: Any) -> Iterator[tuple[str, Tensor]]:
        """Each variance-stabilised pair, with the target's channels after the noisy image's."""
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
            wanted = own.stabilize(target) if kind.exposures else own.stabilized_mean(target)
            yield name, torch.cat([own.stabilize(noisy), wanted])

    def _alike(self, one: float, other: float) -> bool:
        return isinstance(self.said, NoiseModel) or abs(one - other) < UNLIKE

    def _nearest(self, difference: Tensor) -> Kind:
        found = _correlation(difference) if len(self.kinds) > 1 else 0
        return min(self.kinds, key=lambda kind: abs(kind.correlation - found))

    def _fitted(self, correlation: float, pairs: list[Pair]) -> Kind:
        noise, exposures = fit_pairs(pairs, self.said if isinstance(self.said, str) else "auto")
        if isinstance(self.said, NoiseModel):
            noise = self.said.in_dimensions(noise.spatial_dims)
        return Kind(correlation, RecordedNoise.measured(noise, [y for y, _ in pairs]), exposures)

    def _by_channel(self, pairs: Iterable[NamedPair]) -> Iterator[NamedPair]:
        for name, noisy, target in pairs:
            if self.channels not in (1, len(noisy)):
                raise ValueError(
                    f"{name} has {len(noisy)} channels, but the network has {self.channels}"
                )
            for y, x in zip(noisy.split(self.channels), target.split(self.channels), strict=True):
                if self.channels == 1 and not y.nan_to_num().diff().any():
                    continue
                if (y - x).nan_to_num().any():
                    yield name, y, x
                else:  # it would teach the network to keep the noise
                    warnings.warn(f"skipped: {name} equals its target", stacklevel=2)

    def settings(self, crops: Crops) -> dict[str, Any]:
        first, count = self.kinds[0], len(self.kinds)
        noise = first.recorded.to_dict() if count == 1 else {"kinds_of_noise": count}
        return noise | {"targets": "noisy" if first.exposures else "clean"}

    def loss(self, crops: Crops, step: int) -> Tensor:
        pairs, generator = crops.batch(step)
        if all(kind.exposures for kind in self.kinds) and uniform(generator) < 0.5:
            pairs = pairs.roll(self.channels, 1)
        return self.error(crops, pairs, generator)

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        """A second exposure's own noise, which is half their difference's, is taken off."""
        noisy, target = image.chunk(2, 1)
        kinds = list(map(self._nearest, difference := noisy - target))
        result = denoised_under(self.net, closed(noisy), [kind.recorded.noise for kind in kinds])
        halves = image.new_tensor([kind.exposures / 2 for kind in kinds])
        own = halves.view(-1, *[1] * (image.ndim - 1)) * difference.square()
        return known_mean((result - target.nan_to_num()).square() - own, difference)


def _correlation(difference: Tensor) -> float:
    """Between neighbours along the rows and the columns."""
    values = (difference - difference.nanmean()).cpu().double().nan_to_num_(0, 0, 0)
    axes = range(max(1, values.ndim - 2), values.ndim)
    shared = sum((values * values.roll(1, axis)).sum() for axis in axes) / len(axes)
    return float(shared / values.square().sum().clamp(min=1e-300))
