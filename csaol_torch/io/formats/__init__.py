"""One module for each file format. A new module here is found by itself."""

import functools
import importlib
import pkgutil
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..info import ImageInfo


class Format(Protocol):
    """What such a module defines. Without `encode`, results go to OME-TIFF. It may add:

    - `ONLY_READ`: suffixes that are not written, each with the one that is written in its place.
    - `HOLDS`: what it takes over from other formats; see `io.layouts`.
    - `require_fits(info)` to refuse a planned file, and `loses(info)` to name what that will lack.
    - `series(path)` and `encode_series(path, pairs)`, if a file may hold several images,
      and `require_together(infos)` to refuse some.
    - `mask(info)`: False where a stored value is missing, if that takes the pixels to tell.
    - `opened(info)`: an array that is read as it is sliced, or None.
    - `owns(folder)`: the entries that make a folder one of its images; and `folder_rule(info)`,
      "replace" or "merge", if `encode` fills a folder.
    """

    NAME: str
    SUFFIXES: tuple[str, ...]

    def header(self, path: Path) -> ImageInfo: ...

    def decode(self, info: ImageInfo) -> np.ndarray: ...

    def encode(self, path: Path, stored: np.ndarray, info: ImageInfo) -> None: ...


@functools.cache
def formats() -> dict[str, Format]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    modules: list[Any] = [importlib.import_module(f".{name}", __name__) for name in names]
    return {module.NAME: module for module in modules}


def suffixes() -> tuple[str, ...]:
    return tuple(suffix for module in formats().values() for suffix in module.SUFFIXES)


def written_in_place_of(path: Path) -> str | None:
    """The suffix that a result gets, if files with this one are only read."""
    suffix = path.suffix.lower()
    for module in formats().values():
        if suffix in module.SUFFIXES:
            usual = None if hasattr(module, "encode") else ".ome.tif"
            return getattr(module, "ONLY_READ", {}).get(suffix, usual)
    return None


def claimant(folder: Path) -> Any:
    """The format of which this folder is an image, or None."""
    modules: list[Any] = [module for module in formats().values() if hasattr(module, "owns")]
    return next((module for module in modules if module.owns(folder)), None)


def format_of(path: Path, source: ImageInfo | None = None) -> Format:
    """By the extension. Without a known one, DICOM is told by its contents or by its `source`."""
    for module in formats().values():
        if path.name.lower().endswith(module.SUFFIXES):
            return module
    if source and source.format == "dicom":
        return formats()[source.format]
    if not source and path.exists() and (found := claimant(path)):
        return found
    raise ValueError(f"{path} has no known image extension ({', '.join(suffixes())})")
