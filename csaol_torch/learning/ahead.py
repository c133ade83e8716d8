"""Batches that worker threads prepare while a GPU runs the steps before them."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import torch

Batch = TypeVar("Batch")
_MOST_WORKERS = 8


def workers_for(device: torch.device) -> int:
    """None for the CPU, whose cores the step itself keeps busy."""
    return 0 if device.type == "cpu" else min(_MOST_WORKERS, os.cpu_count() or 1)


class Ahead(Generic[Batch]):
    """`task_for(step)` runs in the caller's thread, and gives the work that a worker then does.

    That work must depend on the step alone. The workers end when this object is freed.
    """

    def __init__(self, task_for: Callable[[int], Callable[[], Batch]], workers: int) -> None:
        self.task_for, self.workers = task_for, workers
        self.pool = ThreadPoolExecutor(workers) if workers else None
        self.pending: dict[int, Future[Batch]] = {}

    def take(self, step: int) -> Batch:
        if self.pool is None:
            return self.task_for(step)()
        for coming in range(step, step + 2 * self.workers):
            if coming not in self.pending:
                self.pending[coming] = self.pool.submit(self.task_for(coming))
        return self.pending.pop(step).result()
