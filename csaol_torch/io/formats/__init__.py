"""One module for each file format. A new module here is found by itself."""

import functools
import importlib
import pkgutil
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..info import ImageInfo


class Format(Protocol):
    """What such a module defines. With `require_fits(info)`, it can also refuse a planned file."""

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


def format_of(path: Path) -> Format:
    for module in formats().values():
        if path.name.lower().endswith(module.SUFFIXES):
            return module
    raise ValueError(f"{path} has no known image extension ({', '.join(suffixes())})")
