"""An `UnrolledReconstructor` in the place of the solvers' own iterations."""

from typing import Any

from torch import Tensor

from ...core.tensors import Level
from ...models.reconstructor import UnrolledReconstructor
from ...noise.choice import Noise
from .splitting import Options


def is_trained(model: Any, noise: Noise) -> bool:
    """Whether the model is a reconstructor. Such a one knows white noise only."""
    if isinstance(model, UnrolledReconstructor) and noise is not None:
        raise ValueError("a reconstructor is for white noise, so give sigma in place of noise")
    return isinstance(model, UnrolledReconstructor)


def reconstructed(
    net: Any,
    y: Any,
    physics: Any,
    sigma: Level | None,
    spatial_dims: int,
    options: Options,
    init: Any,
) -> Tensor:
    """Its number of iterations is fixed, so the options that end them have no say."""
    return net(
        y,
        physics,
        sigma,
        spatial_dims=spatial_dims,
        strength=options.strength,
        init=init,
        callback=options.callback,
    )
