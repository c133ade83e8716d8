"""The device on which the commands and the viewer run, unless they are told of one."""

import functools
import os
import time

import torch

from ..tasks.denoising import DenoisingRequest
from .memory import restore_in_memory

_TRIAL_EDGE = 384  # pixels
_TIMED_CALLS = 3


@functools.cache
def fastest_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    # Apple's GPU has no fused kernels, so it may lose against the CPU's.
    has_mps = torch.backends.mps.is_available() and int(os.environ.get("WORLD_SIZE", 1)) == 1
    return "mps" if has_mps and is_faster_than_cpu(torch.device("mps")) else "cpu"


def is_faster_than_cpu(device: torch.device) -> bool:
    try:
        own = seconds_to_denoise(device, _TRIAL_EDGE)
    except (RuntimeError, TypeError):  # an older system lacks some operations
        return False
    return own < seconds_to_denoise(torch.device("cpu"), _TRIAL_EDGE)


def seconds_to_denoise(device: torch.device, edge: int) -> float:
    """The shortest of a few calls, the first of which compiles."""
    generator = torch.Generator().manual_seed(0)
    noisy, times = torch.randn(edge, edge, generator=generator).to(device), []
    for _ in range(_TIMED_CALLS):
        began = time.perf_counter()
        restore_in_memory(noisy, DenoisingRequest.of(1.0)).image.cpu()
        times.append(time.perf_counter() - began)
    return min(times)
