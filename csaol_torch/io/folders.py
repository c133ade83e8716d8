"""Find the images in a folder."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.files import PathLike
from .formats import claimant, suffixes


class Contents(NamedTuple):
    """An image may be a folder: a Zarr store, or the one that holds a DICOM series."""

    images: list[Path]
    others: list[Path]


def require_exists(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


def contents(path: Path) -> Contents:
    """What a folder and those below it hold, sorted and without hidden files."""
    require_exists(path)
    if not path.is_dir():
        return Contents([path], [])
    module = claimant(path)
    found, owned = Contents([path] * bool(module), []), set(module.owns(path) if module else ())
    for entry in sorted(path.iterdir()):
        if entry in owned or entry.name.startswith("."):
            continue
        if entry.is_dir():
            if not entry.is_symlink() or claimant(entry):
                for known, new in zip(found, contents(entry), strict=True):
                    known += new
        else:
            (found.images if entry.name.lower().endswith(suffixes()) else found.others).append(
                entry
            )
    return found


def image_files(path: PathLike) -> list[Path]:
    """A file itself, or the images in a folder and below it, sorted; hidden files are left out."""
    if not (found := contents(Path(path)).images):
        raise ValueError(f"the folder {path} has no images ({', '.join(suffixes())})")
    return found


def files_in(folder: Path) -> list[Path]:
    """The image files in a folder itself, and not those below it."""
    require_exists(folder)
    if not folder.is_dir():
        raise ValueError(f"{folder} is no folder, so it has no files to stack")
    named = (f for f in sorted(folder.iterdir()) if f.name.lower().endswith(suffixes()))
    if not (found := [file for file in named if not file.name.startswith(".")]):
        raise ValueError(f"the folder {folder} itself has no images ({', '.join(suffixes())})")
    return found


def paired_files(sources: Sequence[PathLike], partners: PathLike) -> dict[Path, Path]:
    """Each file of `sources` with the one of its name under `partners`, whatever its extension."""
    files = {file: Path(source) for source in sources for file in image_files(source)}
    found = image_files(partners := Path(partners))
    if not partners.is_dir() and len(files) == 1:
        return dict.fromkeys(files, partners)

    def name(file: Path, root: Path) -> str:
        whole = str(file.relative_to(root) if root.is_dir() else file.name)
        return whole[: -max(len(s) for s in (*suffixes(), "") if whole.lower().endswith(s)) or None]

    named: dict[str, list[Path]] = {}
    for file in found:
        named.setdefault(name(file, partners), []).append(file)
    pairs = {}
    for file, root in files.items():
        matches = named.get(name(file, root), [])
        matches = [match for match in matches if match.name == file.name] or matches
        if len(matches) != 1:
            raise ValueError(f"{file} has {len(matches) or 'no'} files of its name in {partners}")
        pairs[file] = matches[0]
    return pairs
