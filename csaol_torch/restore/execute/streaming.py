"""Restore a file of any size into a Zarr store, block by block, and go on after a stop."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...core.files import PathLike, check_writable_folder, locked, writing
from ...core.progress import Progress, ProgressCallback, progress_callback, subinterval
from ...core.tensors import Array
from ...io.formats import zarr as stores
from ...io.info import ImageInfo
from ...io.layouts import warn_of_losses
from ...io.named import Image
from ...io.values import band_axes, clipping_note, ruined_by
from ...io.writing import check_format
from ...noise.model import NoiseModel
from ..pipeline.plan import Plan
from ..pipeline.request import Request
from .blocks import Blocks
from .cluster import on_cluster
from .journal import Journal, digest, identity_of, stamp_of
from .memory import known_in
from .regions import Regions
from .store_work import FileReader, PeaksClipped, StoreWork, chunks_for

_FAINT = 50  # counts; rounding cannot cost a brighter band a hundredth of its flux


class Streamed(NamedTuple):
    """Each series' noise, the model, and how many `blocks` there are and were `resumed`."""

    noises: list[NoiseModel]
    model: str
    blocks: int
    resumed: int
    warnings: list[str]


def stream(
    image: Image,
    path: PathLike,
    request: Request,
    *,
    mask: Array | None = None,
    dtype: Any = None,
    device: torch.device | str = "cpu",
    scheduler: str | None = None,
    progress: Progress = False,
) -> tuple[Streamed, Regions]:
    """As `denoise_to_zarr`, for any request. The regions have the plans that it ran."""
    path, longest = Path(path).absolute(), request.tile
    if not path.name.lower().endswith(stores.SUFFIXES):
        raise ValueError(f"an image is only streamed to a .zarr, not to {path}")
    check_writable_folder(path)
    request, image = request.but(tile=None, judge=True).for_image(image)
    header, source, journal = request.result_header(image), FileReader(image), Journal.beside(path)
    blocks = Blocks.of(image.shape, source.dtype, request, device, known_in(image, mask))
    target = usual = check_format(path, like=header, dtype=dtype)
    warn_of_losses(header, target)

    with locked(path), progress_callback(progress, int(np.prod(image.shape))) as on_progress:
        plans = [blocks.plan(number, source.read) for number in blocks.series]
        halos = blocks.halos([plan.halo() for plan in plans])
        pairs = zip(blocks.edges(halos), halos.widths, strict=True)
        edges = [min(edge, longest) if longest and halo else edge for edge, halo in pairs]
        job = digest([identity_of(image), _decided(plans), blocks.mask, edges, halos])

        def written(target: ImageInfo) -> tuple[StoreWork, int]:
            chunks = chunks_for(image, target, edges, halos.runs)
            with writing(path):
                array = journal.opened(
                    f"{job}-{target.dtype}", lambda store: stores.create(store, target, chunks)
                )
            may_widen = dtype is None and target.dtype.kind in "iu"
            work = StoreWork(
                source,
                blocks,
                plans,
                halos,
                edges,
                target,
                array,
                journal,
                stamp_of(image),
                may_widen,
            )
            try:
                return work, _run(work, scheduler, on_progress)
            except ValueError:
                journal.drop_if_empty()
                raise

        floats = check_format(path, like=header, dtype=np.float32)
        integers = dtype is None and usual.dtype.kind in "iu"
        if integers and (journal.holds(f"{job}-float32") or _is_faint(blocks, plans, source)):
            target = floats
        try:
            work, resumed = written(target)
        except PeaksClipped:
            work, resumed = written(target := floats)
        on_progress(1)
        entries = [entry for n in range(len(work.regions)) if (entry := journal.entry(n))]
        with writing(path):
            stores.fill_pyramid(journal.store, target)
            journal.finish(path)

    notes = [note for entry in entries for note in entry.notes]
    if target is not usual:
        notes.append(
            f"{path} is float32, since {usual.dtype} would lose faint flux or bright peaks"
        )
    if clipped := sum(entry.clipped for entry in entries):
        notes.append(
            clipping_note(clipped, np.iinfo(target.dtype).min, np.iinfo(target.dtype).max, path)
        )
    regions = Regions(blocks, source.read)
    regions.plans.update(enumerate(plans))
    names, noises = ", ".join(sorted({plan.name for plan in plans})), [plan.noise for plan in plans]
    return Streamed(noises, names, len(entries), resumed, list(dict.fromkeys(notes))), regions


def _decided(plans: Sequence[Plan]) -> list[Any]:
    """What the plans do, whatever the models are called."""
    return [(plan.task, plan.noises, plan.corrections, plan.strength) for plan in plans]


def _run(work: StoreWork, scheduler: str | None, on_progress: ProgressCallback) -> int:
    """Do the blocks that are not done, and return how many an earlier run had left."""
    count = len(work.regions)
    waiting = [block for block in range(count) if not work.is_done(block)]
    done = resumed = count - len(waiting)
    on_progress(done / count)
    if scheduler and waiting:
        results = on_cluster(work, waiting, scheduler)
    else:
        shares = ((done + n) / count for n in range(len(waiting)))
        tells = (subinterval(on_progress, share, share + 1 / count) for share in shares)
        results = (work(block, own) for block, own in zip(waiting, tells, strict=True))
    with contextlib.closing(results):
        for number, unchanged in enumerate(results, 1):
            resumed += unchanged
            on_progress((done + number) / count)
    return resumed


def _is_faint(blocks: Blocks, plans: Sequence[Plan], source: FileReader) -> bool:
    """Whether whole numbers would ruin the faintest band, in its brightest part of the sample."""
    space = tuple(axis for axis in range(len(blocks.shape)) if axis not in blocks.layout.channels)
    regions, info = blocks.sample(0), source.image.info
    means = np.stack(
        [np.abs(source.read(part).astype(np.float32)).mean(space).ravel() for part in regions]
    )
    lit = np.where(means.any(0), means.max(0), np.inf)
    if lit.min() > _FAINT:
        return False
    region = regions[means[:, lit.argmin()].argmax()]
    result = blocks.restored(source.read(region), region, region, plans[0])
    return ruined_by(result.image, info.dtype, band_axes(source.image.axes), info.nodata)
