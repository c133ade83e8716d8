"""What a denoiser is."""

import itertools
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ..core import provenance
from ..kernels.choice import backend_for
from ..nn.operator import AnalysisOperator
from ..noise.recorded import RecordedNoise


class Denoiser(Protocol):
    """The protocol of a Gaussian denoiser: any module or function of `(noisy, sigma)`.

    `noisy` is (B, C, *spatial), and so is the result. `sigma` is the standard deviation of its
    white noise in the same units, with the shape (B, 1, 1, …), or (B, C, 1, …) if the channels'
    levels differ. A denoiser may say more about itself, through attributes with the names of
    `Traits`.
    """

    def __call__(self, noisy: Tensor, sigma: Tensor, /) -> Tensor: ...


class Traits(NamedTuple):
    """What a denoiser may declare. The defaults are safe for any."""

    spatial_dims: int | None = None
    """None takes the image's axes; with fewer than the image has, it gets slices."""

    channels: int | None = None
    """How many it sees at once. With 1 it gets each on its own, and with None as they come."""

    reach: int | None = None
    """The receptive field's radius, in pixels. Only with it are large images tiled."""

    alignment: int = 1
    """Tiles start at multiples of this."""

    stored_responses: int = 1
    """Values it holds for each input value, where the fused kernels do not serve."""

    working_copies: int = 1
    """Its memory, as a multiple of a network's; more makes the tiles smaller."""

    prior_share: float = 1.0
    """The inverse solvers multiply its weight against the data by this."""

    iterative: bool = False
    """Whether it has the keywords `init`, `max_iterations`, `tolerance` and `callback`."""

    takes_spectrum: bool = False
    """Whether it has the keyword `spectrum`, as `AdaptiveDenoiser` has."""

    reach_margin: float = 1.0
    """A factor on its measured receptive field, if that is larger on its own data."""


def traits_of(model: Any) -> Traits:
    return Traits(**{name: getattr(model, name) for name in Traits._fields if hasattr(model, name)})


def stores_responses(model: Any, like: Tensor) -> bool:
    """Whether no fused kernel serves the model here, so that it needs far more memory.

    A model may answer with a method of this name.
    """
    like = like.real if like.is_complex() else like
    if own_answer := getattr(model, "stores_responses", None):
        return bool(own_answer(like))
    return backend_for(like) == "reference"


def recorded_noise(model: Any) -> RecordedNoise | None:
    """The one noise that a network's present weights were trained for, if there is one."""
    trained = isinstance(model, nn.Module) and "fine_variance" in vars(model).get("provenance", ())
    return RecordedNoise.from_dict(provenance.of(model)) if trained else None


def operators_of(model: nn.Module) -> list[AnalysisOperator]:
    """A model's `operators`, or else the analysis operators among its modules."""
    found = [module for module in model.modules() if isinstance(module, AnalysisOperator)]
    return list(getattr(model, "operators", found))


def first_weight(model: Any) -> Tensor | None:
    """A tensor on the model's device and of its precision, if it holds any."""
    held = (
        itertools.chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    )
    return next(filter(torch.is_floating_point, held), None)


def contrast(batch: Tensor, model: Denoiser) -> Tensor:
    """The standard deviation of what the model sees at once."""
    axes = tuple(range(2, batch.ndim))
    variance = (batch - batch.mean(axes, keepdim=True)).abs().square().mean(axes, keepdim=True)
    variance = variance if traits_of(model).channels == 1 else variance.mean(1, keepdim=True)
    return torch.where(variance > 0, variance, 1).sqrt() * (variance > 0)  # with a finite gradient
