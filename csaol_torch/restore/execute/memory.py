"""The way of an image that fits the memory: arrange the axes, plan, run, put the axes back."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...core.devices import holding
from ...core.progress import Progress, ProgressCallback, progress_callback, silent, subinterval
from ...core.tensors import Array, as_float, require_finite, working_dtype
from ...io.info import ImageInfo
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


def restore_in_memory(
    image: Any,
    request: Request,
    *,
    mask: Array | None = None,
    init: Array | None = None,
    progress: Progress = False,
) -> Denoised:
    """An `Image` brings its own axes, header and mask, and gives an `Image`."""
    work = Work.of(image, request, mask, init)
    with progress_callback(progress, work.values.numel()) as on_progress:
        return work.run(work.plans(on_progress), on_progress)


class Work(NamedTuple):
    """An image's `values`, arranged as one piece. It is planned where they are, and runs on the
    device of `like`. The result of an `Image` gets the `header`."""

    values: Tensor
    whole: Piece
    request: Request
    like: Tensor
    header: ImageInfo | None

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        image: Any,
        request: Request,
        mask: Array | None = None,
        init: Array | None = None,
        device: torch.device | None = None,
    ) -> Self:
        if isinstance(image, Image):
            request, image = request.for_image(image)
            header, values, mask = request.result_header(image), image.read(), known_in(image, mask)
        else:
            header, values = None, as_float(image)
        dtype = working_dtype(values.dtype)
        like = values.new_empty(0, dtype=dtype, device=holding(dtype, device or values.device))
        request = request.fitted_to(values.shape, like)
        if request.nodata is not None and values.itemsize < 4:  # as half precision has rounded it
            request = request.but(nodata=values.new_tensor(request.nodata).item())
        return cls(values, arranged(values, request.layout, mask, init), request, like, header)

    @property
    def images(self) -> int:
        """In each series."""
        return self.request.layout.sizes(self.values.shape)[1]

    @torch.no_grad()
    def plans(self, on_progress: ProgressCallback = silent) -> list[Plan]:
        """One for each series."""
        found, request = [], self.request
        for number, noises in enumerate(request.stated_noises(self.values.shape)):
            series = series_of(self.whole, request.layout, number, self.images, noises, self.like)
            found.append(request.plan(series))
            on_progress(0)  # a chance to cancel
        return found

    @torch.no_grad()
    def run(self, plans: list[Plan], on_progress: ProgressCallback) -> Denoised:
        whole, images = self.whole.to(self.like.device), self.images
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
        report = Denoised.of(self._as_given(result), plans, runs)
        if report.ignored and not self.values.isfinite().any():
            require_finite(self.values, "the image")
        if self.header is None:
            return report
        return dataclasses.replace(report, image=Image(self.header, report.image))

    def _as_given(self, result: Tensor) -> Tensor:
        """With the axes, the type and the device of `values`."""
        shape = np.multiply(self.values.shape, self.request.factors()).tolist()
        result, dtype = self.request.layout.restored(result, shape), self.values.dtype
        if dtype == torch.float16:
            # Beyond its range lies a mere overshoot, or a sharpened peak that must keep its height.
            top = torch.finfo(dtype).max
            beyond = result.isfinite() & (result.abs() > top)
            if self.request.blurred and beyond.any():
                dtype = torch.float32
            else:
                result = torch.where(beyond, result.clamp(-top, top), result)
        return result.to(self.values.device, dtype)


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
    whole: Piece,
    layout: Arrangement,
    number: int,
    images: int,
    noises: Sequence[NoiseModel] = (),
    like: Tensor | None = None,
) -> Series:
    """One of the `arranged` series, which each have so many `images`."""
    own = _images(whole, number * images, (number + 1) * images)
    like = own.values if like is None else like
    return Series(own.cut, tuple(own.values.shape), layout, like, tuple(noises))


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
