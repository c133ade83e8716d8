"""The one rule for every command that writes.

An output replaces only what could be an earlier result of its kind. Originals and files of another
kind need `--overwrite`, and what the command reads besides the originals is never replaced.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ..core.files import check_writable, check_writable_folder, writing
from ..io.formats import zarr as stores
from ..models.files import is_model_file
from ..noise.model import FORMAT

_RECORD = ".csaol-results"


class Kind(NamedTuple):
    name: str
    recognises: Callable[[Path], bool]


def _is_plot(path: Path) -> bool:
    """Of the formats that photographs come in, only PNG names the program that drew it."""
    if path.suffix.lower() != ".png":
        return True
    try:
        with Image.open(path, formats=("PNG",)) as picture:
            return "Matplotlib" in picture.info.get("Software", "")
    except (OSError, Image.DecompressionBombError):
        return False


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return FORMAT.split()[0].encode() in file.read(100)


IMAGE, MODEL = Kind("an image", lambda path: True), Kind("a model", is_model_file)
PLOT, JSON = Kind("a plot", _is_plot), Kind("a noise model or report", _is_ours)
ONNX = Kind("an ONNX file", lambda path: path.suffix.lower() == ".onnx")


def check_outputs(
    outputs: Mapping[Path, Kind],
    overwrite: bool,
    read: Iterable[Any],
    originals: Iterable[Path] = (),
) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy something."""
    kept, guarded = _identities(read), _identities(originals)
    for path, kind in outputs.items():
        check_writable(path)
        if not path.exists():
            continue
        if _identities([path]) & kept:
            raise ValueError(f"{path} is an input and would be lost; choose another --out")
        advice = "would be lost; choose another --out, or add --overwrite"
        if not overwrite and _identities([path]) & guarded:
            raise ValueError(f"{path} is among the originals and {advice}")
        if not overwrite and path.stat().st_size and not kind.recognises(path):
            raise ValueError(f"{path} is not {kind.name} and {advice}")


def check_store(path: Path, overwrite: bool, originals: Iterable[Path]) -> None:
    """The same rule for a Zarr store, which is a folder and is replaced whole."""
    check_writable_folder(path)
    if not path.is_dir() or not any(path.iterdir()):
        return
    if not stores.owns(path):
        raise ValueError(f"{path} is a folder but no Zarr store, and would be lost")
    place = path.resolve()
    if not overwrite and any(each.resolve().is_relative_to(place) for each in originals):
        raise ValueError(
            f"{path} is among the originals and would be lost; choose another --out, or add "
            "--overwrite"
        )


def _identities(paths: Iterable[Any]) -> set[tuple[int, int]]:
    found = [Path(path).stat() for path in paths if path and Path(path).is_file()]
    return {(status.st_dev, status.st_ino) for status in found}


def _digest(path: Path) -> str:
    if path.is_dir():
        return hashlib.sha256(f"{path.name} {path.stat().st_mtime_ns}".encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remember(path: Path) -> None:
    """Note a result that lies in a folder of originals, so that a second run may replace it."""
    record = path.with_name(_RECORD)
    with writing(record), record.open("a", encoding="ascii") as file:
        file.write(f"{_digest(path)}\n")


def is_remembered(path: Path) -> bool:
    record = path.with_name(_RECORD)
    return record.is_file() and _digest(path).encode() in record.read_bytes()
