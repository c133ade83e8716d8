"""Train on noisy images and their targets: clean ones, or second exposures (Noise2Noise)."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..data.pairs import NamedPair
from ..models.protocol import traits_of
from ..noise.model import NoiseModel
from ..noise.pairs import fit_pairs
from ..noise.recorded import RecordedNoise
from .crops import Crops, closed, known_mean, uniform
from .supervised import denoised_under

_FITTED_PAIRS = 16


class Paired:
    """The noise is measured on the first pairs. The network sees what `denoise` will give it."""

    recorded: RecordedNoise

    def __init__(self, net: nn.Module, noise: NoiseModel | str) -> None:
        self.net, self.said, self.channels = net, noise, traits_of(net).channels or 1

    def images(self, pairs: Any) -> Iterator[tuple[str, Tensor]]:
        """Each stabilised pair, with the target's channels after the noisy image's."""
        pairs = self._by_channel(pairs)
        if not hasattr(self, "recorded"):
            self._fit(first := list(itertools.islice(pairs, _FITTED_PAIRS)))
            pairs = itertools.chain(first, pairs)
        for name, noisy, target in pairs:
            own = self.recorded.for_image(noisy)
            wanted = own.stabilize(target) if self.exposures else own.stabilized_mean(target)
            yield name, torch.cat([own.stabilize(noisy), wanted])

    def _fit(self, first: list[NamedPair]) -> None:
        if not first:
            raise ValueError("the source has no images")
        family = self.said if isinstance(self.said, str) else "auto"
        noise, self.exposures = fit_pairs([(y, x) for _, y, x in first], family)
        if isinstance(self.said, NoiseModel):
            noise = self.said.in_dimensions(noise.spatial_dims)
        self.recorded = RecordedNoise.measured(noise, [y for _, y, _ in first])

    def _by_channel(self, pairs: Iterable[NamedPair]) -> Iterator[NamedPair]:
        for name, noisy, target in pairs:
            if self.channels not in (1, len(noisy)):
                raise ValueError(
                    f"{name} has {len(noisy)} channels, but the network has {self.channels}"
                )
            for y, x in zip(noisy.split(self.channels), target.split(self.channels), strict=True):
                if self.channels > 1 or y.nan_to_num().diff().any():
                    yield name, y, x

    def settings(self, crops: Crops) -> dict[str, Any]:
        return self.recorded.to_dict() | {"targets": "noisy" if self.exposures else "clean"}

    def loss(self, crops: Crops, step: int) -> Tensor:
        pairs, generator = crops.batch(step)
        if self.exposures and uniform(generator) < 0.5:
            pairs = pairs.roll(self.channels, 1)
        return self.error(crops, pairs, generator)

    def error(self, crops: Crops, image: Tensor, generator: torch.Generator) -> Tensor:
        """A second exposure's own noise, which is half their difference's, is taken off."""
        noisy, target = image.chunk(2, 1)
        result = denoised_under(self.net, closed(noisy), self.recorded.noise)
        errors = (result - target.nan_to_num()).square()
        return known_mean(errors - self.exposures / 2 * (noisy - target).square(), noisy + target)
