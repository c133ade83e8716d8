"""Stop a long call from another thread."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


class Cancelled(BaseException):
    """Ends a `cancellable` block. Like Ctrl-C it is no `Exception`, so no handler swallows it."""


def cancellable(stop: threading.Event) -> AbstractContextManager[Any]:
    """Cooperative cancellation: a block that raises `Cancelled` soon after `stop` is set.

    Any thread may set the event `stop`, and it serves every function of the library. A `progress`
    or `callback` function is called only between tiles or iterations, but this ends the block at
    its next operation on a tensor. Only the thread that entered the block is stopped, so Dask's
    workers are not.

    >>> import torch
    >>> from csaol_torch import denoise
    >>> stop = threading.Event()
    >>> stop.set()
    >>> try:
    ...     with cancellable(stop):
    ...         denoise(torch.rand(64, 64))
    ... except Cancelled:
    ...     print("stopped")
    stopped
    """
    return _Watch(stop)


class _Watch(TorchFunctionMode):
    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self.stop = stop

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if self.stop.is_set():
            # Calls without a tensor restore such things as the grad mode, and must go through.
            computes = any(isinstance(argument, Tensor) for argument in args)
            cleaning_up = isinstance(sys.exception(), Cancelled)
            if computes and not cleaning_up:
                raise Cancelled
        return func(*args, **(kwargs or {}))
