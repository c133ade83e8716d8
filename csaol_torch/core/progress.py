"""Report how far a long job has come, on a bar or to a callback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

Progress = bool | Callable[[int, int], Any]
ProgressCallback = Callable[[float], None]  # takes the share of some work that is done, from 0 to 1

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def silent(share: float) -> None:
    """The callback that does nothing."""


def subinterval(on_progress: ProgressCallback, start: float, stop: float) -> ProgressCallback:
    """The callback of the part of the work that lies between these shares."""
    return lambda share: on_progress(start + share * (stop - start))


@contextmanager
def progress_callback(progress: Progress, total: int) -> Iterator[ProgressCallback]:
    """A function gets `(done, total)` from 0 to `total`, and cancels the job by raising."""
    if not progress:
        yield silent
        return
    hidden, done = callable(progress), 0
    with tqdm(None, "restoring", total, False, disable=hidden, delay=1, bar_format=_BAR) as bar:

        def on_progress(share: float) -> None:
            nonlocal done
            gained = max(0, round(share * total) - done)
            done += gained
            if callable(progress):
                progress(done, total)
            else:
                bar.update(gained)

        on_progress(0)
        yield on_progress
