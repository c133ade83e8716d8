"""Everything that is decided about one series, and the running of it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.frames import FrameDenoiser
from ...models.protocol import Denoiser, traits_of
from ...noise.model import NoiseModel
from ..corrections.base import Correction, Halo, Inner
from ..progress import ProgressCallback, silent, subinterval
from ..receptive_field import halo_of
from ..removal import denoise_stable
from ..tiling import Tiles, region
from .piece import Piece


@dataclass(frozen=True, eq=False)
class Plan:
    """The `model` of this `name` removes the `noises`, inside the `corrections`, in `tiles`.

    `noise` describes the stored image. `noises`, one for all images or one for each, and `shape`,
    (images, C, *space), are as the corrections leave them. The first correction is the outermost.
    Memory, Dask and streaming all `run` a plan, on the whole series or on blocks of it.
    """

    model: Denoiser = field(repr=False)
    name: str
    noise: NoiseModel
    noises: tuple[NoiseModel, ...] = field(repr=False)
    corrections: tuple[Correction, ...]
    tiles: Tiles
    shape: tuple[int, ...]
    strength: float
    solver: dict[str, Any] = field(repr=False)

    @torch.no_grad()
    def run(self, piece: Piece, on_progress: ProgressCallback = silent) -> Tensor:
        """The piece's values without their noise. What was met goes into its `findings`."""
        step: Inner = functools.partial(self._denoised, on_progress=on_progress)
        for correction in reversed(self.corrections):
            step = functools.partial(correction.around, inner=step)
        if len(self.noises) == 1:
            return step(piece.but(noises=self.noises * len(piece.values)))
        return step(piece.but(noises=self.noises[piece.region[0]]))

    def _denoised(self, piece: Piece, on_progress: ProgressCallback) -> Tensor:
        """The innermost step. A block that starts off the model's grid is extended back to it."""
        assert piece.levels is not None
        traits, values = traits_of(self.model), piece.values
        seen = piece.origin[1:][-(traits.spatial_dims or values.ndim - 2) :]
        added = [0] * (values.ndim - 2 - len(seen)) + [start % traits.alignment for start in seen]
        if any(added):
            values = F.pad(values, [n for a in reversed(added) for n in (a, 0)], "replicate")
        levels = piece.levels if self.strength == 1 else self.strength * piece.levels
        running = {
            "tile": self.tiles,
            "on_progress": subinterval(on_progress, *piece.share),
            "init": piece.init,
            **self.solver,
        }
        result = denoise_stable(values, levels, piece.noises, self.model, **running)
        return result[region(slice(a, None) for a in added)] if any(added) else result

    def halo(self) -> Halo:
        """What a block needs around it along (images, *space), to give what the whole would."""
        halo = model_halo(self.model, len(self.shape) - 2, white=is_white(self.noises))
        for correction in reversed(self.corrections):
            halo = correction.widened(halo)
        return halo

    def _tile_edge(self) -> int | None:
        seen = self.shape[2:][-(traits_of(self.model).spatial_dims or len(self.shape) - 2) :]
        return edge if (edge := self.tiles.edge(seen)) < max(seen) else None

    def words(self, name: str | None = None) -> list[str]:
        """The parts of the printed line. `name` is the user's own for the model."""
        parts = [f"noise: {self.noise}", f"model: {name or self.name}"]
        if steps := [words for step in self.corrections if (words := step.words())]:
            parts.append(f"corrections: {', '.join(steps)}")
        if edge := self._tile_edge():
            parts.append(f"tiles: up to {edge} pixels, with a halo of {self.tiles.halo}")
        return parts

    def facts(self) -> dict[str, Any]:
        """JSON values for the report, beside the noise and the model."""
        edge = self._tile_edge()
        return {
            "strength": self.strength,
            "corrections": [{"name": step.name, **step.facts()} for step in self.corrections],
            "tiles": edge and {"edge": edge, "halo": self.tiles.halo},
        }

    def __str__(self) -> str:
        return " | ".join(self.words())


def is_white(noises: Sequence[NoiseModel]) -> bool:
    """Whether a model gets these noises without a spectrum."""
    return all(noise.spectrum is None and noise.mixing is None for noise in noises)


def model_halo(model: Denoiser, dims: int, *, white: bool) -> Halo:
    """Along (images, *space), for `dims` axes of space. A model for pictures needs no depth."""
    seen = traits_of(model).spatial_dims or dims
    halo = [0] * (1 + dims - seen) + [halo_of(model, white=white)] * seen
    if isinstance(model, FrameDenoiser):  # only its first part looks at other frames
        halo[1] = halo_of(model.volume, white=white)
    return tuple(halo)
