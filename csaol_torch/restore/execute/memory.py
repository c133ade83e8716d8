"""The way of an image that fits the memory: arrange the axes, plan, run, put the axes back."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.progress import Progress, progress_callback, subinterval
from ...core.tensors import Array, as_float, require_finite, working_dtype
from ...io.named import Image
from ...models.tiling import BATCH_VALUES
from ...noise.model import NoiseModel
from ...noise.pixels import both, two_valued
from ..pipeline.arrangement import Arrangement
from ..pipeline.piece import Piece
from ..pipeline.plan import Plan
from ..pipeline.report import Denoised
from ..pipeline.request import Request
from ..pipeline.series import Series


@torch.no_grad()
def restore_in_memory(
    image: Any,
    request: Request,
    *,
    mask: Array | None = None,
    init: Array | None = None,
    progress: Progress = False,
) -> Denoised:
    """An `Image` brings its own axes, header and mask, and gives an `Image`."""
    if not isinstance(image, Image):
        return _restored(as_float(image), request, mask, init, progress)
    request, image = request.for_image(image)
    header = request.result_header(image)
    report = _restored(image.read(), request, known_in(image, mask), init, progress)
    return dataclasses.replace(report, image=Image(header, report.image))


def _restored(
    values: Tensor, request: Request, mask: Array | None, init: Array | None, progress: Progress
) -> Denoised:
    request = request.fitted_to(
        values.shape, values.new_empty(0, dtype=working_dtype(values.dtype))
    )
    if request.nodata is not None and values.itemsize < 4:  # as half precision has rounded it
        request = request.but(nodata=values.new_tensor(request.nodata).item())
    layout, shape = request.layout, np.multiply(values.shape, request.factors()).tolist()
    whole, images = arranged(values, layout, mask, init), layout.sizes(values.shape)[1]
    with progress_callback(progress, values.numel()) as on_progress:
        plans = []
        for number, noises in enumerate(request.stated_noises(values.shape)):
            plans.append(request.plan(series_of(whole, layout, number, images, noises)))
            on_progress(0)  # a chance to cancel
        result, runs = None, []
        for first, stop, plan in _batches(plans, images):
            piece = _images(whole, first * images, stop * images)
            part = plan.run(piece, subinterval(on_progress, first / len(plans), stop / len(plans)))
            runs.append(piece.findings)
            if stop - first == len(plans):
                result = part
            else:
                result = (
                    part.new_empty(len(whole.values), *part.shape[1:]) if result is None else result
                )
                result[first * images : stop * images] = part
        on_progress(1)
    assert result is not None
    result = layout.restored(result, shape)
    if values.dtype == torch.float16:
        # Beyond its range lies a mere overshoot, or a sharpened peak that must keep its height.
        top = torch.finfo(values.dtype).max
        beyond = result.isfinite() & (result.abs() > top)
        if request.blurred and beyond.any():
            values = values.float()
        else:
            result = torch.where(beyond, result.clamp(-top, top), result)
    report = Denoised.of(result.to(values.dtype), plans, runs)
    if report.ignored and not values.isfinite().any():
        require_finite(values, "the image")
    return report


def known_in(image: Image, mask: Array | None) -> Tensor | None:
    """The file's own mask and the user's together."""
    return both(image.mask(), None if mask is None else broadcast_mask(mask, image.shape))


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


def _batches(plans: Sequence[Plan], images: int) -> Iterator[tuple[int, int, Plan]]:
    """Small series whose plans differ only in the noise run together: first, stop and plan."""
    first = 0
    while first < len(plans):
        plan, stop = plans[first], first + 1
        last = min(len(plans), first + BATCH_VALUES // math.prod(plan.shape))
        while stop < last and _run_alike(plan, plans[stop]):
            stop += 1
        others = plans[first + 1 : stop]
        if others:
            each = [other.noises * (images // len(other.noises)) for other in plans[first:stop]]
            task = plan.task.joined([other.task for other in others], images)
            plan = dataclasses.replace(
                plan, task=task, noises=tuple(n for own in each for n in own)
            )
        yield first, stop, plan
        first = stop


def _run_alike(plan: Plan, other: Plan) -> bool:
    return (
        all(step.generic for step in (*plan.corrections, *other.corrections))
        and plan.corrections == other.corrections
        and plan.task.model is other.task.model
        and plan.task.facts() == other.task.facts()
    )
