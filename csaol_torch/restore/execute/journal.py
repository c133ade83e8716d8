"""The hidden folder of an unfinished store, and what tells whether its blocks are still right."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ...core.files import atomic, replace_folder, shortened
from ...io.named import Image

_ZARR_HEADERS = "zarr.json", ".zattrs", ".zarray"


class Entry(NamedTuple):
    """A finished block: the `stamp` of the input's files, a digest of the `values`, warnings,
    and the number of values that were `clipped` to the store's type."""

    stamp: str | None
    values: str
    notes: list[str]
    clipped: int


class Journal(NamedTuple):
    folder: Path

    @classmethod
    def beside(cls, path: Path) -> Self:
        return cls(path.with_name(f".{shortened(path.name, 12)}.unfinished"))

    @property
    def store(self) -> Path:
        return self.folder / "store"

    def holds(self, job: str) -> bool:
        return (self.folder / f"{job}.txt").exists()

    def opened(self, job: str, create: Callable[[Path], Path]) -> Path:
        """The array of an unfinished run of this very job, or else the one that `create` makes."""
        record = self.folder / f"{job}.txt"
        if not self.holds(job):
            shutil.rmtree(self.folder, ignore_errors=True)
            (self.folder / "done").mkdir(parents=True)
            array = create(self.store)
            with atomic(record) as temporary:
                temporary.write_text(str(array.relative_to(self.folder)), encoding="utf-8")
        return self.folder / record.read_text(encoding="utf-8")

    def entry(self, block: int) -> Entry | None:
        file = self.folder / "done" / str(block)
        return Entry(*json.loads(file.read_bytes())) if file.exists() else None

    def record(self, block: int, entry: Entry) -> None:
        with atomic(self.folder / "done" / str(block)) as temporary:
            temporary.write_text(json.dumps(entry), encoding="utf-8")

    def forget(self, block: int) -> None:
        (self.folder / "done" / str(block)).unlink(missing_ok=True)

    def drop_if_empty(self) -> None:
        if not any((self.folder / "done").glob("[0-9]*")):
            shutil.rmtree(self.folder, ignore_errors=True)

    def finish(self, path: Path) -> None:
        replace_folder(self.store, path)
        shutil.rmtree(self.folder)


def identity_of(image: Image) -> list[Any]:
    """Which image this is, and the header that the store inherits; not its values."""
    info = image.info
    headers = [info.path / name for name in _ZARR_HEADERS]
    described = [header.read_bytes() for header in headers if header.is_file()]
    names = info.metadata.get("channel_names")
    return [
        info.path.resolve(),
        info.series,
        image.axes,
        image.shape,
        info.spacing,
        names,
        described,
    ]


def stamp_of(image: Image) -> str | None:
    """Changes when any of the image's files does. None if its values are not those of the files."""
    if image.values is not None:
        return None
    root = image.info.path
    files = [*(sorted(root.rglob("*")) if root.is_dir() else [root]), *image.info.members]
    states = [(file.name, file.stat()) for file in files if file.is_file()]
    return digest([(name, state.st_size, state.st_mtime_ns) for name, state in states])


def digest(value: Any) -> str:
    """Of everything in a value, to the last bit: a plan with its weights, or a block."""
    found = hashlib.sha256()
    for part in _contents(value):
        found.update(part)
    return found.hexdigest()


def _contents(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.nn.Module):
        value = repr(value), value.state_dict()
    elif dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        value = type(value).__name__, [getattr(value, field.name) for field in fields]
    elif isinstance(value, torch.Tensor):
        value = value.numpy(force=True)
    elif isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        yield f"{len(value)}:".encode()
        for item in value:
            yield from _contents(item)
    elif isinstance(value, np.ndarray):
        yield repr((value.shape, value.dtype)).encode()
        yield np.ascontiguousarray(value).data
    else:
        yield f"{value!r},".encode()
