"""Ways around what a device lacks: float64 and adaptive pooling on MPS, and repeatable medians."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_ADAPTIVE_POOLS: dict[int, Any] = {
    1: F.adaptive_avg_pool1d,
    2: F.adaptive_avg_pool2d,
    3: F.adaptive_avg_pool3d,
}


@functools.cache
def has_double(device: torch.device) -> bool:
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def holding(dtype: torch.dtype, device: torch.device | str) -> torch.device:
    """`device` if it has this type, and else the CPU."""
    device, double = torch.device(device), dtype in (torch.float64, torch.complex128)
    return torch.device("cpu") if double and not has_double(device) else device


def adaptively_pooled(batch: Tensor, sizes: Sequence[int]) -> Tensor:
    """MPS takes only sizes that divide the batch's."""
    pool = _ADAPTIVE_POOLS[len(sizes)]
    return pool(batch if batch.is_cuda else batch.cpu(), sizes).to(batch.device)


def median_along(values: Tensor, axis: int) -> Tensor:
    """The lower median of what is not NaN. torch's own has no deterministic form on CUDA."""
    if values.is_cpu:
        return values.nanmedian(axis).values
    middle = (values.isnan().logical_not().sum(axis, keepdim=True) - 1).clamp(min=0) // 2
    return values.sort(axis).values.gather(axis, middle).squeeze(axis)
