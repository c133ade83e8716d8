"""Which device a command runs on."""

import os
import time

import torch

from ..restore.api import denoise

_TRIAL_EDGE = 384  # pixels
_TIMED_CALLS = 3


def choose_device(name: str | None) -> torch.device:
    """The device asked for, or else the fastest. Under torchrun each rank has its own GPU."""
    try:
        device = torch.device(name or _fastest())
    except RuntimeError:
        raise ValueError(f"{name!r} is not a device; try cpu, mps, cuda or cuda:1") from None
    if device.type == "cpu":
        return device
    found = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if found and found.type == device.type else 0
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= count:
        raise ValueError(
            f"{device.type}:{index} was asked for, but torch finds {count or 'no'} "
            f"{device.type.upper()} device{'s' * (count > 1)} here; use --device cpu"
        )
    return torch.device(device.type, index)


def _fastest() -> str:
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
        denoise(noisy, 1.0).cpu()
        times.append(time.perf_counter() - began)
    return min(times)
