"""How one channel's noise depends on its brightness."""

import functools
import importlib
import math
import pkgutil
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import torch
from torch import Tensor

from .bins import Bins

_FAMILIES: dict[str, type["Family"]] = {}


class Family(ABC):
    """A noise level function. Subclasses are frozen dataclasses of JSON values, found by `name`.

    `penalty` is the evidence that the blind fit needs before it prefers the family to Gaussian
    noise, as a log-likelihood; with None it is used only on request. Noise is `unbiased` if the
    noisy values' mean is the true value.
    """

    name: ClassVar[str]
    penalty: ClassVar[float | None] = None
    unbiased: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        _FAMILIES[cls.name] = cls

    @classmethod
    @abstractmethod
    def fit(cls, bins: Bins) -> tuple[Self, float]:
        """The member that best explains the measured variances, and its `Bins.cost`."""

    @classmethod
    def from_sigma(cls, sigma: float) -> Self:
        """The member of this level, for a family that has just one."""
        raise ValueError(
            f"{cls.name} noise has no single sigma: leave that out, and if the image is too small "
            "to fit the noise, give its parameters"
        )

    @abstractmethod
    def deviation(self, clean: Tensor) -> Tensor:
        """The noise's standard deviation at these true values."""

    @abstractmethod
    def stabilize(self, noisy: Tensor) -> Tensor:
        """A rising function, after which the noise has σ ≈ 1."""

    @abstractmethod
    def invert(self, mean: Tensor) -> Tensor:
        """The true value whose stabilised noisy values have this mean."""

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """The same noise with `factor` times the variance."""

    def in_units(self, factor: float) -> Self | None:
        """The same noise in values that are multiplied by `factor`; None if no member is that."""
        return None

    @property
    def zero(self) -> float:
        """The true value at which the noise vanishes; nothing is known of lower ones."""
        return -math.inf

    @property
    def noiseless(self) -> bool:
        """Whether there is no noise at all."""
        return False

    @property
    def is_speckle(self) -> bool:
        """Whether σ grows so fast that a small error of it would bias `invert` by much."""
        return False

    @property
    def photon(self) -> float:
        """The value of one photon, or 0 if the family counts none."""
        return 0.0

    @property
    def floor(self) -> float:
        """Noise reaches no value below this, and `stabilize` does not tell such values apart."""
        return self.zero - 3 * self.photon

    def expected(self, clean: Tensor) -> Tensor:
        """The mean of the noisy values."""
        return clean

    def from_expected(self, mean: Tensor) -> Tensor:
        """The inverse of `expected`."""
        return mean

    def sigma_at(self, value: float) -> float:
        return float(self.deviation(torch.tensor([value], dtype=torch.float64, device="cpu")))

    def anchored(self, bins: Bins) -> Self:
        """A fitted member, corrected by what the image's means say about the noise's level."""
        return self

    def sample(self, clean: Tensor, unit: Tensor, generator: torch.Generator | None) -> Tensor:
        """Noisy values, from Gaussian noise of unit variance with the wanted correlations.

        If that noise is white, a family may draw its own from `generator`, which is else None.
        """
        return clean + self.deviation(clean) * unit


@functools.cache
def _import_families() -> None:
    package = importlib.import_module(".families", __package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f".{module.name}", package.__name__)


def families() -> dict[str, type[Family]]:
    """Every module of `families/` by its name, and any subclass that a program has defined."""
    _import_families()
    return _FAMILIES


def family_named(name: str) -> type[Family]:
    if name not in families():
        known = ", ".join(map(repr, ["auto", *sorted(families())]))
        raise ValueError(f"noise must be {known} or a NoiseModel, not {name!r}")
    return families()[name]
