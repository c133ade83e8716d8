"""What a denoiser is trained to do, chosen from what the user has."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ..noise.choice import Noise, understood
from ..noise.model import NoiseModel
from .crops import Crops, Named
from .mixture import SensorNoise
from .paired import Paired
from .stein import UnbiasedRisk
from .supervised import ModelledNoise, Range, WhiteNoise, as_range
from .validation import Metric, Score


class Objective(Protocol):
    """Losses are in units of the noise's variance."""

    @property
    def metric(self) -> Metric:
        """What `score` measures, once the images have been read."""

    def images(self, images: Any) -> Named:
        """What crops are cut from, given the source's named images or pairs."""

    def settings(self, crops: Crops) -> dict[str, Any]:
        """What the result depends on, as JSON values."""

    def loss(self, crops: Crops, step: int) -> Tensor:
        """The loss of batch number `step`."""

    def score(self, crops: Crops, images: list[Tensor], generator: torch.Generator) -> Score:
        """On held-out images, each a batch of one."""


def choose_objective(
    net: nn.Module,
    noise: Noise,
    noisy: bool,
    paired: bool,
    frames: bool,
    sigma: float | Range | None,
) -> Objective:
    levels = as_range(sigma)
    if paired and (levels or noise == "sensors"):
        raise ValueError("pairs show their own noise, so they take no sigma and no added noise")
    if noise == "sensors":
        if noisy:
            raise ValueError("noise='sensors' is added to clean images; leave out noisy")
        return SensorNoise(net, levels)
    said = understood(noise) or ("auto" if paired or (noisy and not levels) else "gaussian")
    if isinstance(said, NoiseModel):
        if levels:
            raise ValueError("a noise model has its own level, so it takes no sigma")
        if said.sigma_map is not None:
            raise ValueError("training takes crops from anywhere, so it cannot use a map of sigma")
    if paired:
        return Paired(net, said, frames)
    if noisy:
        return UnbiasedRisk(net, said, levels)
    if isinstance(said, NoiseModel):
        return ModelledNoise(net, said)
    if said != "gaussian":
        raise ValueError(
            f"{said!r} noise is fitted to noisy images; set noisy too, or give a noise model"
        )
    return WhiteNoise(net, levels)
