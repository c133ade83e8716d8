"""A denoiser for the movies that take no factor along time, as those with a map of σ."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..core import cosines
from .protocol import stores_responses


class FrameDenoiser(nn.Module):
    """A network for volumes lets the frames help each other, and smears what lasts one frame.

    So a network for pictures then denoises what was removed from each frame, and that is put back:
    a flash, a change of brightness, a fast movement. Of pure noise it leaves next to nothing.
    """

    spatial_dims, channels, takes_spectrum = 3, 1, True

    def __init__(self, volume: Any, picture: Any) -> None:
        super().__init__()
        self.volume, self.picture = volume, picture
        self.reach = volume.reach + picture.reach
        self.alignment = math.lcm(volume.alignment, picture.alignment)
        self.stored_responses = max(volume.stored_responses, picture.stored_responses)

    def stores_responses(self, like: Tensor) -> bool:
        return any(stores_responses(part, like) for part in (self.volume, self.picture))

    def forward(self, noisy: Tensor, sigma: Tensor, spectrum: Tensor | None = None) -> Tensor:
        smooth = self.volume(noisy, sigma, spectrum)
        flat = (
            None if spectrum is None else spectrum.movedim(-3, -1) @ cosines.shares(1).to(spectrum)
        )
        kept = [
            self.picture(removed.transpose(0, 1), level.view(-1, 1, 1, 1), own).transpose(0, 1)
            for removed, level, own in zip(
                noisy - smooth,
                sigma.expand(len(noisy), 1, 1, 1, 1),
                [flat] * len(noisy) if flat is None or flat.ndim == 3 else flat,
                strict=True,
            )
        ]
        return smooth + torch.stack(kept)
