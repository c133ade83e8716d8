"""One piece of work on another thread: how far it is, what it warned of, and how to stop it."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

from ...core.cancelling import Cancelled, cancellable

_running = threading.local()


class Job:
    """The interface reads `share`, from 0 to 1, and `warnings` while the work runs."""

    def __init__(self, work: Callable[["Job"], Any]) -> None:
        self.work, self.share, self._stop = work, 0.0, threading.Event()
        self.warnings: list[str] = []
        _route_warnings()

    def cancel(self) -> None:
        self._stop.set()

    @property
    def cancelled(self) -> bool:
        return self._stop.is_set()

    def on_progress(self, share: float) -> None:
        if self.cancelled:
            raise Cancelled
        self.share = share

    def progress(self, done: int, total: int) -> None:
        """For the library's `progress=`."""
        self.on_progress(done / total)

    def run(self) -> Any:
        _running.job = self
        try:
            self.on_progress(0)
            with cancellable(self._stop):
                return self.work(self)
        finally:
            _running.job = None


class _Router:
    """Gives a job the warnings of its thread. `catch_warnings` would take those of all threads."""

    def __init__(self, otherwise: Callable[..., None]) -> None:
        self.otherwise = otherwise

    def __call__(self, message: Any, category: type[Warning], *where: Any, **named: Any) -> None:
        job = getattr(_running, "job", None)
        if job is not None and issubclass(category, UserWarning):
            job.warnings.append(str(message))
        else:
            self.otherwise(message, category, *where, **named)


def _route_warnings() -> None:
    if not isinstance(warnings.showwarning, _Router):
        warnings.showwarning = _Router(warnings.showwarning)
    # Python shows a warning once, but each run must list its own.
    warnings.filterwarnings("always", category=UserWarning, module=r"csaol_torch\.")
