"""Write a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise now the error that writing `path` would raise after a long computation."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "is a folder, but a file name is needed", str(path))
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, so nothing can go in it", str(folder))
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "no permission to write here", str(folder))


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """A temporary name with the same extension, renamed to `path` if the block succeeds."""
    path = Path(path)
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}{''.join(path.suffixes[-2:])}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: PathLike, *, merge: bool = False) -> Iterator[Path]:
    """A temporary folder that replaces `path` if the block succeeds, or whose files join it."""
    path = Path(path).absolute()
    check_writable(path / "_")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (path if merge and path.is_dir() else path.parent) / f".{secrets.token_hex(6)}"
    temporary.mkdir()
    try:
        yield temporary
        if temporary.parent == path:
            for file in temporary.iterdir():
                file.replace(path / file.name)
        else:
            replace_folder(temporary, path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def replace_folder(new: Path, path: Path) -> None:
    old = path.with_name(f".{secrets.token_hex(6)}")
    if path.exists():
        path.rename(old)
    new.rename(path)
    shutil.rmtree(old, ignore_errors=True)
