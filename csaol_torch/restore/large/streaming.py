"""Denoise a file of any size into a Zarr store, block by block, and go on after a stop."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from ...core.extras import needed
from ...core.files import PathLike, atomic, check_writable, replace_folder
from ...core.tensors import Level
from ...io.formats import zarr as stores
from ...io.info import ImageInfo
from ...io.layouts import warn_of_losses
from ...io.named import Image
from ...io.reading import reading
from ...io.values import cast, ruined_by_rounding
from ...io.writing import check_format
from ...noise import choice
from ...noise.model import NoiseModel
from .. import model_choice
from ..denoising.arrangement import Arrangement
from ..denoising.plans import Plan
from .blocks import Blocks

Region = tuple[slice, ...]


class Streamed(NamedTuple):
    """Each series' noise, the model, and how many `blocks` there are and were `resumed`."""

    noises: list[NoiseModel]
    model: str
    blocks: int
    resumed: int
    warnings: list[str]


@dataclass(frozen=True)
class _Work:
    """All that a worker needs. It reads and writes the files itself."""

    source: Any
    image: Image
    blocks: Blocks
    plans: list[Plan]
    halos: list[int]
    grain: int
    target: ImageInfo
    array: Path
    done: Path

    def __call__(self, index: int, region: Region) -> list[str]:
        wide = tuple(
            slice(max(0, cut.start - halo) // self.grain * self.grain, cut.stop + halo)
            if halo
            else cut
            for cut, halo in zip(region, self.halos, strict=True)
        )
        source = self.image.stored() if self.source is None else self.source
        with reading(self.image.info.path):
            values = np.asarray(source[wide])
        result, found = self.blocks.denoised(values, [cut.start for cut in wide], self.plans)
        inner = (
            slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, wide, strict=True)
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            stored = cast(
                result[tuple(inner)], self.target.dtype, self.target.path, self.image.info.nodata
            )
        order = _stored_order(self.image, self.target)
        array = needed("zarr", "zarr", "Zarr stores").open_array(self.array)
        stored = stored.transpose([*order, *sorted(set(range(stored.ndim)) - set(order))])
        array[tuple(region[axis] for axis in order)] = stored.reshape(stored.shape[: len(order)])
        notes = [str(each.message) for each in caught] + (found.warnings if found else [])
        with atomic(self.done / str(index)) as temporary:
            temporary.write_text(json.dumps(notes), encoding="utf-8")
        return notes


def _stored_order(image: Image, target: ImageInfo) -> list[int]:
    """For each axis of the store, the image's. Another format's axes of length 1 are left out."""
    if image.info.format == stores.NAME:
        return list(range(len(image.shape)))
    info, shown = image.info, image.shown
    leading = [a for a in info.order[: -info.spatial_dims] if info.sizes[a] > 1]
    planned = [shown.index(a) for a in (*leading, *info.order[-info.spatial_dims :])]
    return [planned[axis] for axis in stores.order_of(target)]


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
    dtype: Any = None,
    tile: int | None = None,
    device: torch.device | str = "cpu",
    scheduler: str | None = None,
    progress: bool = False,
) -> Streamed:
    """`denoise` an `Image` into a Zarr store, with a block at a time in memory.

    The work lies in a hidden folder beside `path` until it is whole, and the same call goes on from
    there after a stop. `tile` is a block's edge. `scheduler` is the address of a `dask.distributed`
    cluster whose workers see the same files; without it, this process does the work.
    """
    path, info = Path(path).absolute(), image.info
    if not path.name.lower().endswith(stores.SUFFIXES) or image.mask() is not None:
        raise ValueError(f"only an image without a mask is streamed, and to a .zarr, not to {path}")
    check_writable(path / "_")
    settings = {
        "strength": strength,
        "repair": repair,
        "nodata": info.nodata if nodata is None else nodata,
    }
    layout, chosen = (
        Arrangement.named(image.axes, image.shape, image.spacing),
        model_choice.resolve(model),
    )
    blocks = Blocks(image.shape, layout, sigma, noise, chosen, settings, device)
    source = image.stored()
    with reading(info.path):
        samples = [
            [source[cut] for cut in layout.sample(image.shape, n)] for n in blocks.series[:1]
        ]
        plans = [
            blocks.plan(
                n, [source[cut] for cut in layout.sample(image.shape, n)] if n else samples[0]
            )
            for n in blocks.series
        ]
    notes, (halos, grain) = [], blocks.halos(plans)
    target = check_format(path, like=info, dtype=dtype)
    if dtype is None and target.dtype.kind in "iu" and _is_faint(blocks, plans, samples[0]):
        notes.append(f"{path} is float32, since {target.dtype} would lose the faint light")
        target = check_format(path, like=info, dtype=np.float32)
    del samples
    warn_of_losses(info, target)
    edges = [
        min(e, tile) if tile and h else e for e, h in zip(blocks.edges(halos), halos, strict=True)
    ]
    order = _stored_order(image, target)
    chunks = stores.usual_chunks(target)
    for axis, planned in zip(order, stores.order_of(target), strict=True):
        chunks[planned] = min(chunks[planned], edges[axis])
        if edges[axis] < image.shape[axis]:  # no two blocks may write to one chunk
            edges[axis] -= edges[axis] % chunks[planned]

    folder = path.with_name(f".{path.name}.unfinished")
    job = _fingerprint(image, plans, [settings, str(target.dtype), edges, halos])
    array = _prepared(folder, job, target, chunks)
    held = source if type(source) is np.ndarray else None
    work = _Work(held, image, blocks, plans, halos, grain, target, array, folder / "done")
    regions = dict(enumerate(stores.regions(image.shape, edges)))
    waiting = {n: region for n, region in regions.items() if not (work.done / str(n)).exists()}
    resumed = len(regions) - len(waiting)
    try:
        finished = (
            _on_cluster(work, waiting, scheduler)
            if scheduler
            else map(work, waiting, waiting.values())
        )
        for _ in tqdm(
            finished,
            "denoising",
            len(regions),
            initial=resumed,
            unit=" blocks",
            disable=not progress,
        ):
            pass
    except ValueError:  # the input is at fault, so another run would fail too
        shutil.rmtree(folder, ignore_errors=True)
        raise
    notes += [note for n in regions for note in json.loads((work.done / str(n)).read_bytes())]
    stores.fill_pyramid(folder / "store", target)
    replace_folder(folder / "store", path)
    shutil.rmtree(folder)
    noises = [plan.noise for plan in plans if isinstance(plan.noise, NoiseModel)]
    name = plans[0].name or ("rgb-v2" if chosen is None else type(chosen).__name__)
    return Streamed(noises, name, len(regions), resumed, _merged(notes))


def _is_faint(blocks: Blocks, plans: Sequence[Plan], parts: Sequence[np.ndarray]) -> bool:
    """Whether whole numbers would ruin the result, judged by the brightest part of the sample."""
    part = max(parts, key=lambda each: np.abs(each).mean())
    if np.abs(part).mean() > 10:
        return False
    starts = [0] * part.ndim
    return ruined_by_rounding(blocks.denoised(np.asarray(part), starts, plans, judge=False)[0])


def _fingerprint(image: Image, plans: Sequence[Plan], settings: Any) -> str:
    """Changes with the input's files, the noise, the weights and every setting."""
    digest, root = (
        hashlib.sha256(repr([image.axes, image.shape, settings]).encode()),
        image.info.path,
    )
    for file in sorted(root.rglob("*")) if root.is_dir() else [root]:
        if file.is_file():
            digest.update(repr((file.name, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    for plan in plans:
        digest.update(repr((plan.sigma, plan.noise, plan.name)).encode())
        for weights in getattr(plan.model, "parameters", tuple)():
            digest.update(weights.detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()


def _prepared(folder: Path, job: str, target: ImageInfo, chunks: Sequence[int]) -> Path:
    """The array of an unfinished run of this very job, or else of a new one."""
    record = folder / f"{job}.txt"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "done").mkdir(parents=True)
        array = stores.create(folder / "store", target, chunks)
        with atomic(record) as temporary:
            temporary.write_text(str(array.relative_to(folder)), encoding="utf-8")
    return folder / record.read_text(encoding="utf-8")


def _on_cluster(work: _Work, regions: dict[int, Region], address: str) -> Iterator[list[str]]:
    distributed = needed("distributed", "cluster", "a scheduler")
    dask = needed("dask", "cluster", "a scheduler")
    with distributed.Client(address, set_as_default=False) as client:
        shared = dask.delayed(work, traverse=False)
        futures = client.compute([shared(n, region) for n, region in regions.items()])
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except distributed.KilledWorker as error:
                raise OSError(
                    f"a block keeps killing its worker; try a smaller tile: {error}"
                ) from error


def _merged(notes: Sequence[str]) -> list[str]:
    """Each warning once, with the counts of the blocks added up."""
    counts: dict[str, int] = {}
    for note in notes:
        first, _, rest = note.partition(" ")
        key = rest if first.isdigit() else note
        counts[key] = counts.get(key, 0) + (int(first) if first.isdigit() else 0)
    return [f"{count} {note}" if count else note for note, count in counts.items()]
