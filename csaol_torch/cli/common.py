"""What the commands share: the ranks and the input files."""

import atexit
import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from tqdm import tqdm

from ..io.images import image_files
from .messages import MISTAKES, report


@contextmanager
def process_group(device: torch.device) -> Iterator[Any]:
    """The ranks that torchrun started, or None."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield None
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    # A worker thread that drops its last tensor while Python shuts down aborts the process. The
    # threads end only when their group is freed, and torch's lazy imports keep the default one.
    yield distributed.new_group()
    distributed.destroy_process_group()  # after an error it could wait for a rank that is gone
    atexit.register(gc.collect)


def all_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in image_files(path)]


def for_each_file(files: list[Path], action: Callable[[Path], None], quiet: bool) -> int:
    """Name each file that fails and go on with the others. Returns how many failed."""
    failures = 0
    for file in tqdm(files, unit=" files", disable=quiet or len(files) == 1):
        try:
            action(file)
        except (*MISTAKES, torch.OutOfMemoryError) as problem:
            names_a_file = getattr(problem, "filename", None) or file.name in str(problem)
            report("error", problem if names_a_file else f"{file}: {problem}")
            failures += 1
    return failures
