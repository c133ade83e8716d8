"""The way of an image that fits the memory: arrange the axes, plan, run, put the axes back."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.tensors import Array, as_float, require_finite, working_dtype
from ...noise.model import NoiseModel
from ...noise.pixels import two_valued
from ..corrections.missing import Missing
from ..pipeline.arrangement import Arrangement
from ..pipeline.piece import Piece
from ..pipeline.plan import Plan
from ..pipeline.planning import plan_for
from ..pipeline.report import Denoised
from ..pipeline.request import Request
from ..pipeline.series import Series
from ..progress import Progress, progress_callback, subinterval
from ..tiling import BATCH_VALUES


@torch.no_grad()
def denoise_in_memory(
    values: Tensor,
    layout: Arrangement,
    request: Request,
    *,
    mask: Array | None = None,
    init: Array | None = None,
    progress: Progress = False,
) -> Denoised:
    whole = arranged(values, layout, mask, init)
    request = request.fitted_to(layout, values.shape, whole.values)
    images = layout.sizes(values.shape)[1]
    with progress_callback(progress, values.numel()) as on_progress:
        plans = []
        for number, noises in enumerate(request.stated_noises(layout, values.shape)):
            plans.append(plan_for(request, series_of(whole, layout, number, images, noises)))
            on_progress(0)  # a chance to cancel
        if any(isinstance(step, Missing) for step in plans[0].corrections):
            _require_some_finite(values)
        result, runs = None, []
        for first, stop, plan in _batches(plans, images):
            piece = _images(whole, first * images, stop * images)
            part = plan.run(piece, subinterval(on_progress, first / len(plans), stop / len(plans)))
            runs.append(piece.findings)
            if stop - first == len(plans):
                result = part
            else:
                result = torch.empty_like(whole.values) if result is None else result
                result[first * images : stop * images] = part
        on_progress(1)
    assert result is not None
    return Denoised.of(layout.restored(result, values.shape).to(values.dtype), plans, runs)


def arranged(
    values: Tensor, layout: Arrangement, mask: Array | None = None, init: Array | None = None
) -> Piece:
    """All series as one piece, in at least single precision."""
    batch, valid, start = layout.batched(values).to(working_dtype(values.dtype)), None, None
    if mask is not None:
        valid = layout.batched(broadcast_mask(mask, values.shape).to(values.device))
    if init is not None:
        require_finite(start := as_float(init), "init")
        start = layout.batched(_expanded(start, values.shape, "init")).to(batch)
    return Piece.whole(batch, valid, start)


def series_of(
    whole: Piece, layout: Arrangement, number: int, images: int, noises: Sequence[NoiseModel] = ()
) -> Series:
    """One of the `arranged` series, which each have so many `images`."""
    own = _images(whole, number * images, (number + 1) * images)
    return Series(own.cut, tuple(own.values.shape), layout, own.values, tuple(noises))


def broadcast_mask(mask: Any, shape: Sequence[int]) -> Tensor:
    mask = mask if isinstance(mask, Tensor) and mask.dtype == torch.bool else two_valued(mask)
    return _expanded(mask, shape, "the mask")


def _expanded(values: Tensor, shape: Sequence[int], name: str) -> Tensor:
    try:
        return values.expand(*shape)
    except RuntimeError:
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, but the image {tuple(shape)}"
        ) from None


def _images(whole: Piece, start: int, stop: int) -> Piece:
    """These images as a piece that counts from 0, as a series does."""
    space = [slice(None)] * (whole.values.ndim - 2)
    return whole.cut((slice(start, stop), *space)).but(origin=whole.origin)


def _require_some_finite(values: Tensor) -> None:
    if not values.isfinite().any():
        require_finite(values, "the image")


def _batches(plans: Sequence[Plan], images: int) -> Iterator[tuple[int, int, Plan]]:
    """Small series whose plans differ only in the noise run together: first, stop and plan."""
    first = 0
    while first < len(plans):
        plan, stop = plans[first], first + 1
        last = min(len(plans), first + BATCH_VALUES // math.prod(plan.shape))
        while stop < last and _run_alike(plan, plans[stop]):
            stop += 1
        if stop - first > 1:
            each = [other.noises * (images // len(other.noises)) for other in plans[first:stop]]
            plan = dataclasses.replace(plan, noises=tuple(n for own in each for n in own))
        yield first, stop, plan
        first = stop


def _run_alike(plan: Plan, other: Plan) -> bool:
    return (
        all(step.generic for step in (*plan.corrections, *other.corrections))
        and plan.corrections == other.corrections
        and plan.model is other.model
        and plan.tiles == other.tiles
    )
