"""Remove noise from images and volumes."""

import torch
from torch import Tensor

from .. import poisson
from ..noise import estimate_noise
from ..solvers import Callback
from ..tensors import Array, Level, as_float, noise_levels, require_non_negative, require_positive
from . import models


@torch.no_grad()
def denoise(
    noisy: Array,
    sigma: Level | None = None,
    model: models.Choice = None,
    *,
    spatial_dims: int | None = None,
    strength: float = 1.0,
    noise: str | tuple[float, float] = "gaussian",
    tile: int | None = None,
    progress: bool = False,
    max_iterations: int = 5000,
    tolerance: float = 1e-2,
    init: Array | None = None,
    callback: Callback | None = None,
) -> Tensor:
    """Denoise (*spatial), (C, *spatial) or (B, C, *spatial), in its own units and shape.

    `sigma` is the noise's standard deviation: a number, one for each image or channel, or None to
    estimate it. `strength` multiplies it. `noise="poisson-gaussian"` is for noise that grows with
    the signal; its two parameters are estimated for each channel, or given as `(gain, variance)`.

    `model` is a network, an operator, a shipped name or a path. None is the best shipped network:
    `rgb-v1` for three channels, `volume-v1` for three spatial axes, and else `grey-v1`, channel by
    channel. With an operator of m filters, the result minimises τ‖Ωx‖₁ + ‖x − y‖²/2 for
    τ = 1.28·σ/m, and `max_iterations`, `tolerance`, `init` and `callback` go to
    `AnalysisPrior.prox`.

    A large image is processed in tiles, of `tile` pixels a side if given, with the same result.

    >>> from csaol_torch import add_noise, psnr
    >>> clean = torch.linspace(0, 255, 64).expand(64, 64)
    >>> psnr(denoise(add_noise(clean, 25.0)), clean) > 35
    True
    """
    noisy = as_float(noisy)
    require_non_negative(strength=strength)
    require_positive(tile=1 if tile is None else tile)
    batch, chosen = models.prepare(noisy, model, spatial_dims)
    parameters: list[poisson.PoissonGaussian] = []
    if noise != "gaussian":
        if sigma is not None or init is not None:
            raise ValueError("Poisson-Gaussian noise takes neither sigma nor init; leave them out")
        batch, parameters = poisson.stabilize_channels(batch, noise)
        sigma = 1.0
    elif sigma is None:
        sigma = estimate_noise(batch, spatial_dims=batch.ndim - 2, per_channel=True)
    result = models.apply(
        chosen,
        batch,
        strength * noise_levels(sigma, batch),
        tile=tile,
        progress=progress,
        init=None if init is None else models.like_batch(init, noisy, batch),
        max_iterations=max_iterations,
        tolerance=tolerance,
        callback=callback,
    )
    for index, found in enumerate(parameters):
        channel = result[divmod(index, batch.shape[1])]
        channel.copy_(poisson.unstabilize(channel, *found))
    return result.reshape(noisy.shape).to(noisy.dtype)
