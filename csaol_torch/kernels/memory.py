"""Room for large results on the CPU.

Torch takes a large tensor fresh from the system each time, and touching its pages one by one costs
several times the arithmetic. NumPy asks for huge pages.
"""

import ctypes
import sys
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .choice import backend_for

_LARGE = 2**22


def new_empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    """A contiguous tensor with the dtype of `like`, which is float32 or float64."""
    return torch.from_numpy(np.empty(shape, f"f{like.itemsize}"))


def give_back() -> None:
    """Return freed memory to the system. glibc keeps the gaps between tensors of changing sizes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def room_for(like: Tensor, *operands: Tensor) -> Tensor | None:
    """An `out` argument for a result like this one, or None where torch must allocate it."""
    watched = torch.is_grad_enabled() or torch.compiler.is_compiling()
    if watched or backend_for(like, *operands) != "cpu" or torch.is_autocast_enabled("cpu"):
        return None
    return new_empty(like, like.shape) if like.itemsize >= 4 and like.numel() >= _LARGE else None
