"""An array that is too large for memory, cut into blocks that are denoised under common plans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...core.tensors import Level, as_float
from ...kernels.memory import give_back
from ...models.protocol import Denoiser, traits_of
from ...noise import choice
from ...noise.model import NoiseModel
from .. import model_choice
from ..denoising.arrangement import Arrangement
from ..denoising.plans import Plan, levels, plan_for, screened
from ..reach import blotchy, measured_reach

_MOST_CHANNELS, _STEP = 4, 16
_BLOCK_VALUES = {1: 3 * 2**22, 2: 3 * 2**22, 3: 6e6}  # a volume's stages hold twice the copies


@dataclass(frozen=True)
class Blocks:
    """What all blocks share. `settings` go to `Plan.run`."""

    shape: tuple[int, ...]
    layout: Arrangement
    sigma: Level | None
    noise: choice.Noise
    model: Denoiser | None
    settings: dict[str, Any]
    device: torch.device | str = "cpu"

    def __post_init__(self) -> None:
        given = levels(self.sigma, self.layout, self.shape)[0]
        mapped = getattr(choice.understood(self.noise), "sigma_map", None) is not None
        if mapped or (given is not None and (given.ndim > 2 or len(given) > 1)):
            raise ValueError("in chunks, sigma is one number or one for each channel, and no map")
        if self.model is not None and traits_of(self.model).reach is None:
            raise ValueError("chunks need the model's reach; give it that attribute")

    @property
    def series(self) -> range:
        return range(self.layout.sizes(self.shape)[0])

    def plan(self, series: int, parts: Sequence[Any]) -> Plan:
        """From the values of the regions that `Arrangement.sample` gives."""
        sample = [screened(part, None, self.settings["nodata"], self.layout) for part in parts]
        sigma = levels(self.sigma, self.layout, self.shape)[series]
        return plan_for(sample, self.layout, sigma, self.noise, self.model, complete=True)

    def halos(self, plans: Sequence[Plan] = ()) -> tuple[list[int], int]:
        """For each axis, and the multiple at which a block must start.

        Without plans, they serve any that could come.
        """
        dims, colour = len(self.layout.space), self.layout.sizes(self.shape)[2] == 3
        names = ["rgb-v2"] * (colour and self.layout.colour) + ["grey-v2"]
        if dims == 3:
            deep = model_choice.FRAMES if self.layout.frames else "volume-v2"
            names = [deep, *names * (not self.layout.solid)]
        candidates = {plan.model for plan in plans} - {None} or {self.model} - {None}
        halos, grain = [0] * len(self.shape), 1
        for model in candidates or map(model_choice.shipped, names):
            traits = traits_of(model)
            reach = max(measured_reach(model), measured_reach(model, blotchy(model)))
            for axis in self.layout.space[-(traits.spatial_dims or dims) :]:
                halos[axis] = max(halos[axis], reach)
            grain = math.lcm(grain, traits.alignment)
        return [-(-halo // grain) * grain for halo in halos], grain

    def whole_axes(self) -> tuple[int, ...]:
        """The channels stay together, unless there are many that nothing ties."""
        layout, noise = self.layout, choice.understood(self.noise)
        tied = (
            layout.colour
            or len(layout.channels) > 1
            or traits_of(self.model).channels not in (None, 1)
        )
        tied |= isinstance(noise, NoiseModel) and noise.mixing is not None
        return layout.channels if tied or layout.sizes(self.shape)[2] <= _MOST_CHANNELS else ()

    def edges(self, halos: Sequence[int]) -> list[int]:
        """The largest blocks that fit the memory with their halos."""
        free = {*self.layout.space, *self.whole_axes()}
        edges = [size if axis in free else 1 for axis, size in enumerate(self.shape)]

        def read(axis: int) -> int:
            return min(self.shape[axis], edges[axis] + 2 * halos[axis])

        while math.prod(map(read, range(len(edges)))) > _BLOCK_VALUES[len(self.layout.space)]:
            # An axis without a halo is cut for free.
            axes = [a for a in self.layout.space if edges[a] > (2 * _STEP if halos[a] else 1)]
            if not axes:
                break
            axis = max(axes, key=lambda a: edges[a] / (halos[a] + 1e-6))
            smaller = edges[axis] * 15 // 16
            edges[axis] = smaller // _STEP * _STEP if halos[axis] else smaller
        return edges

    def denoised(
        self, values: np.ndarray, starts: Sequence[int], plans: Sequence[Plan], **more: Any
    ) -> Any:
        """The report on a block that begins at `starts`, with its image in the block's layout."""
        layout = self.layout
        series = np.ravel_multi_index(
            [starts[a] for a in layout.series] or [0], [self.shape[a] for a in layout.series] or [1]
        )
        plan, block = plans[int(series)], as_float(values).to(self.device)
        if layout.channels and not self.whole_axes():
            (axis,) = layout.channels
            plan = plan.for_channels(slice(starts[axis], starts[axis] + values.shape[axis]))
        batch = layout.arranged(block)[0]
        if not batch.isfinite().any() or (batch == batch.flatten()[0]).all():
            return values.astype(np.result_type(values.dtype, np.float32)), None
        give_back()
        found = plan.run(batch, **self.settings, **more)
        give_back()
        return layout.restored(found.image, block.shape).cpu().numpy(), found
