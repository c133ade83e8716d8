"""Denoise a file of any size into a Zarr store, block by block, and go on after a stop."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...core.files import PathLike, check_writable_folder, locked, writing
from ...core.tensors import Level
from ...io.formats import zarr as stores
from ...io.layouts import warn_of_losses
from ...io.named import Image
from ...io.values import band_axes, ruined_by
from ...io.writing import check_format
from ...noise import choice
from ...noise.model import NoiseModel
from .. import model_choice
from ..pipeline.arrangement import Arrangement
from ..pipeline.detector import Detector, Mosaic, Stripes
from ..pipeline.plan import Plan
from ..pipeline.request import Align, Request
from ..progress import Progress, ProgressCallback, progress_callback, subinterval
from .blocks import Blocks
from .cluster import on_cluster
from .journal import Journal, digest, identity_of, stamp_of
from .store_work import Source, StoreWork, chunks_for

_FAINT = 10  # whole numbers above this lose little


class Streamed(NamedTuple):
    """Each series' noise, the model, and how many `blocks` there are and were `resumed`."""

    noises: list[NoiseModel]
    model: str
    blocks: int
    resumed: int
    warnings: list[str]


def denoise_to_zarr(
    image: Image,
    path: PathLike,
    sigma: Level | None = None,
    model: model_choice.Choice = None,
    *,
    noise: choice.Noise = None,
    strength: float = 1.0,
    nodata: float | None = None,
    repair: bool = False,
    align: Align = "auto",
    stripes: Stripes = None,
    dark: Any = None,
    flat: Any = None,
    mosaic: Mosaic = None,
    fixed_pattern: bool = True,
    dtype: Any = None,
    tile: int | None = None,
    device: torch.device | str = "cpu",
    scheduler: str | None = None,
    progress: Progress = False,
) -> Streamed:
    """`denoise` an `Image` into a Zarr store, with a block at a time in memory.

    The work lies in a hidden folder beside `path` until it is whole, and the same call goes on from
    there after a stop, an error, or an exception from `progress`. `tile` is a block's edge.
    `scheduler` is the address of a `dask.distributed` cluster whose workers see the same files;
    without it, this process does the work.
    """
    request = Request.of(
        sigma, model, noise, strength=strength, nodata=nodata, repair=repair, tile=tile,
        align=align, detector=Detector(stripes, dark, flat, mosaic, fixed_pattern),
    )  # fmt: skip
    return stream(
        image, path, request, dtype=dtype, device=device, scheduler=scheduler, progress=progress
    )[0]


def stream(
    image: Image,
    path: PathLike,
    request: Request,
    *,
    dtype: Any,
    device: torch.device | str,
    scheduler: str | None,
    progress: Progress,
) -> tuple[Streamed, list[Plan]]:
    """`denoise_to_zarr`, and the plans that it ran."""
    path, info, longest = Path(path).absolute(), image.info, request.tile
    if not path.name.lower().endswith(stores.SUFFIXES) or image.mask() is not None:
        raise ValueError(f"only an image without a mask is streamed, and to a .zarr, not to {path}")
    check_writable_folder(path)
    nodata = info.nodata if request.nodata is None else request.nodata
    detector = request.detector.with_header(info.mosaic)
    request = dataclasses.replace(request, nodata=nodata, detector=detector, tile=None, judge=True)
    layout, source = Arrangement.named(image.axes, image.shape, image.spacing), Source(image)
    blocks = Blocks.of(image.shape, source.dtype, layout, request, device)
    journal, notes = Journal.beside(path), []

    with locked(path), progress_callback(progress, int(np.prod(image.shape))) as on_progress:
        plans = [blocks.plan(number, source.read) for number in blocks.series]
        target = check_format(path, like=info, dtype=dtype)
        if dtype is None and target.dtype.kind in "iu" and _is_faint(blocks, plans[0], source):
            notes.append(f"{path} is float32, since {target.dtype} would lose the faint light")
            target = check_format(path, like=info, dtype=np.float32)
        warn_of_losses(info, target)

        halos = blocks.halos([plan.halo() for plan in plans])
        pairs = zip(blocks.edges(halos), halos, strict=True)
        edges = [min(edge, longest) if longest and halo else edge for edge, halo in pairs]
        job = digest([identity_of(image), _decided(plans), str(target.dtype), edges, halos])
        chunks = chunks_for(image, target, edges)
        with writing(path):
            array = journal.opened(job, lambda store: stores.create(store, target, chunks))
        work = StoreWork(
            source, blocks, plans, halos, edges, target, array, journal, stamp_of(image)
        )
        try:
            resumed = _run(work, scheduler, on_progress)
        except ValueError:
            journal.drop_if_empty()
            raise
        on_progress(1)

        count = len(work.regions)
        notes += [note for n in range(count) if (entry := journal.entry(n)) for note in entry.notes]
        with writing(path):
            stores.fill_pyramid(journal.store, target)
            journal.finish(path)
    names = ", ".join(sorted({plan.name for plan in plans}))
    return Streamed([plan.noise for plan in plans], names, count, resumed, _merged(notes)), plans


def _decided(plans: Sequence[Plan]) -> list[Any]:
    """What the plans do, whatever the models are called. Each model's weights come once."""
    models = {id(plan.model): plan.model for plan in plans}
    numbers = [list(models).index(id(plan.model)) for plan in plans]
    steps = [(plan.noises, plan.corrections, plan.strength) for plan in plans]
    return [list(models.values()), numbers, steps]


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


def _is_faint(blocks: Blocks, plan: Plan, source: Source) -> bool:
    """Whether whole numbers would ruin the result, judged by the brightest part of the sample."""
    regions = blocks.sample(0)
    brightest, region = -1.0, regions[0]
    for part in regions:
        if (brightness := np.abs(source.read(part)).mean()) > _FAINT:
            return False
        if brightness > brightest:
            brightest, region = brightness, part
    result, info = blocks.denoised(source.read(region), region, region, plan), source.image.info
    return ruined_by(result.image, info.dtype, band_axes(source.image.axes), info.nodata)


def _merged(notes: Sequence[str]) -> list[str]:
    """Each warning once, with the counts of the blocks added up."""
    counts: dict[str, int] = {}
    for note in notes:
        first, _, rest = note.partition(" ")
        key = rest if first.isdigit() else note
        counts[key] = counts.get(key, 0) + (int(first) if first.isdigit() else 0)
    return [f"{count} {note}" if count else note for note, count in counts.items()]
