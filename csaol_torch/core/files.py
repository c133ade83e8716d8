"""Write a file whole or not at all."""

import errno
import hashlib
import os
import secrets
import shutil
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

PathLike = str | os.PathLike[str]

_LONGEST_NAME, _LONGEST_SUFFIX = 255, 12  # bytes, on the common file systems; characters


def check_writable(path: PathLike) -> None:
    """Raise now the error that writing `path` would raise after a long computation."""
    _check_place(path := Path(path))
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "is a folder, but a file name is needed", str(path))


def check_writable_folder(path: PathLike, *, merge: bool = False) -> None:
    """The same for a folder that is replaced whole, or with `merge` for one that gets new files."""
    path = Path(path)
    _check_place(path / "_" if merge and os.path.isdir(path) else path)
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, but a folder is needed", str(path))


def _check_place(path: Path) -> None:
    """Permissions do not tell of quotas, full disks or network shares, so a byte is written."""
    if any(len(os.fsencode(name)) > _LONGEST_NAME for name in path.parts):
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), str(path))
    folder = next(filter(os.path.lexists, path.absolute().parents), path)
    if not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, so nothing can go in it", str(folder))
    # Not by `tempfile`, which on Windows takes a refusal for a name in use, and tries without end.
    probe = folder / _hidden_name()
    try:
        probe.write_bytes(b"\0")
    except OSError as error:
        reason = f"nothing can be written in {folder}: {error.strerror}"
        raise OSError(error.errno, reason, str(path)) from None
    finally:
        with suppress(OSError):
            probe.unlink()


def shortened(name: str, spare: int) -> str:
    """`name`, or its start and a digest of it if `spare` more bytes would make it too long.

    >>> shortened("a.tif", 20), len(shortened("a" * 250, 20))
    ('a.tif', 235)
    """
    whole = os.fsencode(name)
    if len(whole) + spare <= _LONGEST_NAME:
        return name
    digest = f"~{hashlib.sha256(whole).hexdigest()[:8]}"
    while len(os.fsencode(name + digest)) + spare > _LONGEST_NAME:
        name = name[:-1]
    return name + digest


@contextmanager
def writing(path: PathLike, only: Container[int | None] | None = None) -> Iterator[None]:
    """A failure of the file system in this block names `path`, if its number is among `only`."""
    try:
        yield
    except OSError as error:
        if only is not None and error.errno not in only:
            raise
        reason = os.strerror(error.errno) if error.errno else error
        raise OSError(error.errno, f"could not be written: {reason}", str(path)) from error


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """A temporary name with the same extension, renamed to `path` if the block succeeds."""
    check_writable(path := Path(path))
    suffixes = [suffix for suffix in path.suffixes[-2:] if len(suffix) <= _LONGEST_SUFFIX]
    temporary = path.with_name(_hidden_name() + "".join(suffixes))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _with_room_left(temporary):
                yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _with_room_left(file: Path) -> Iterator[None]:
    """Encoders in C take a short write for a whole one, or report it without its cause.

    A file that was cut short, by a full disk or by a limit, has no room for one more byte.
    """

    def require_room() -> None:
        with file.open("r+b", buffering=0) as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.write(b"\0")
            stream.truncate(size)

    try:
        yield
    except Exception:
        if file.exists():
            require_room()
        raise
    require_room()


@contextmanager
def atomic_folder(path: PathLike, *, merge: bool = False) -> Iterator[Path]:
    """A temporary folder that replaces `path` if the block succeeds, or whose files join it.

    A folder that is replaced is `locked` meanwhile.
    """
    check_writable_folder(path, merge=merge)
    folder = Path(path).absolute()
    joining = merge and folder.is_dir()
    temporary = (folder if joining else folder.parent) / _hidden_name()
    with nullcontext() if merge else locked(path), writing(path):
        temporary.mkdir(parents=True)
        try:
            yield temporary
            if joining:
                for file in temporary.iterdir():
                    file.replace(folder / file.name)
            else:
                replace_folder(temporary, folder)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Be the only writer of `path` among all processes and threads, or raise an OSError at once.

    The system holds the lock on a hidden file beside it, and frees it if the process dies.
    """
    place = Path(path).absolute()
    file = place.with_name(f".{shortened(place.name, len('..lock'))}.lock")
    with writing(path):
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _acquired(file)
    if descriptor is None:
        reason = "another run is writing it; wait for that one, or choose another output"
        raise OSError(errno.EBUSY, reason, str(path))
    try:
        yield
    finally:
        # No other run may lock a file that is about to go. Windows itself deletes no open file.
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            file.unlink()
        if sys.platform != "win32":
            os.close(descriptor)


def _acquired(file: Path) -> int | None:
    """A descriptor that holds the lock on `file`, or None if another one does."""
    while True:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        if not _try_lock(descriptor):
            os.close(descriptor)
            return None
        # Its last holder may have deleted the file since it was opened.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), file.stat()):
                return descriptor
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    """Also True on a file system without locks, as some clusters have: it must stay writable."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def replace_folder(new: Path, path: Path) -> None:
    old = path.with_name(_hidden_name())
    try:
        if path.exists():
            path.rename(old)
        new.rename(path)
    except BaseException:
        if old.exists() and not path.exists():
            old.rename(path)
        raise
    shutil.rmtree(old, ignore_errors=True)


def _hidden_name() -> str:
    return f".{secrets.token_hex(6)}"
