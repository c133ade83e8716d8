"""Which device a command runs on."""

import os

import torch

from ..restore.execute.device_choice import fastest_device


def choose_device(name: str | None) -> torch.device:
    """The device asked for, or else the fastest. Under torchrun each rank has its own GPU."""
    try:
        device = torch.device(name or fastest_device())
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
