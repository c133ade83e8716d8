"""Whether what was removed looks like the noise that was meant to go."""

from typing import NamedTuple

from torch import Tensor

from ...noise.model import NoiseModel

_BLOCK, _MOST_VALUES = 8, 2**16


class Residual(NamedTuple):
    """The size of input − result: over all, in the flattest and in the busiest quarter of the
    blocks, each over the noise's σ; and `contrast`, the result's standard deviation over σ.

    Noise is as strong in busy parts as in flat ones, and less of it can be removed there. So a
    residual that is much stronger in the busy parts holds detail.
    """

    removed: float
    flat: float
    busy: float
    contrast: float

    @property
    def holds_structure(self) -> bool:
        return self.busy > max(1, 1.2 * self.flat, 0.09 * self.contrast)


def residual_of(
    noisy: Tensor, denoised: Tensor, levels: Tensor, noise: NoiseModel, valid: Tensor | None
) -> Residual:
    """For one stabilised (C, *spatial) image, on bands of rows that are spread over it."""
    width, count = min(_BLOCK, noisy.shape[-1]), noisy.shape[-1] // min(_BLOCK, noisy.shape[-1])
    height = min(_BLOCK, noisy.shape[-2]) if noisy.ndim > 2 else 1
    step = height * (noisy.numel() // _MOST_VALUES + 1)

    def blocks(image: Tensor) -> Tensor:
        image = image.expand_as(noisy)[..., : count * width]
        image = image if noisy.ndim > 2 else image[:, None]
        return (
            image.unfold(-2, height, step).unflatten(-2, (count, width)).reshape(-1, width * height)
        )

    sigma = blocks(levels if noise.sigma_map is None else levels * noise.sigma_map.to(levels))
    usable = sigma.amin(1) > 0
    usable = usable if valid is None else usable & blocks(valid).all(1)
    sigma, before, after = (part[usable] for part in (sigma, blocks(noisy), blocks(denoised)))
    if len(sigma) < 4:
        return Residual(0.0, 0.0, 0.0, 0.0)
    energy = ((before - after) / sigma).square().mean(1)
    after = (after - after.mean()) / sigma.mean()
    detail = (after - after.mean(1, keepdim=True)).square_().sum(1)
    flat, *_, busy = energy[detail.argsort()].tensor_split(4)
    return Residual(*(float(part.mean().sqrt()) for part in (energy, flat, busy, after.square())))
