"""Start a kernel on the device of its tensors."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *others: Any, **options: Any) -> None:
    with torch.cuda.device_of(first):
        kernel[grid](first, *others, **options)
