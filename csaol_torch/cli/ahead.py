"""Prepare a folder's next file in a thread, while this one is restored."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Self, TypeVar

from ..core.cancelling import cancellable

Prepared = TypeVar("Prepared")


class OneAhead(Generic[Prepared]):
    """An error in `prepare` is raised when its file is taken. Leaving the block cancels it."""

    def __init__(self, prepare: Callable[[Path], Prepared]) -> None:
        self._prepare, self._stop, self._pool = prepare, threading.Event(), ThreadPoolExecutor(1)
        self._begun: dict[Path, Future[Prepared]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown()

    def take(self, file: Path) -> Prepared:
        return self._begun.pop(file).result() if file in self._begun else self._prepare(file)

    @contextmanager
    def preparing(self, file: Path | None) -> Iterator[None]:
        """Its end waits for the thread, since readers and writers both set the warnings' filters,
        which all threads share."""
        if file is not None:
            self._begun[file] = self._pool.submit(self._until_stopped, file)
        yield
        wait(self._begun.values())

    def _until_stopped(self, file: Path) -> Prepared:
        with cancellable(self._stop):
            return self._prepare(file)
